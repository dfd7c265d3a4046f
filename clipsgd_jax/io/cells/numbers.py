"""Text cells to numbers, with either decimal mark, thousands separators and units."""

import collections
import contextlib
import dataclasses
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.data.words import MISSING
from clipsgd_jax.io.cells.arrays import (
    EMPTY,
    from_numpy,
    is_in,
    null_unless,
    take,
    text_array,
    to_numpy,
)
from clipsgd_jax.io.cells.records import matches
from clipsgd_jax.io.cells.units import ratio

FLAG_WORDS = ("false", "true")
_SPACES = " '’_\u00a0\u202f"


def _number(decimal: str, group: str) -> str:
    """A pattern for both Python and pyarrow. Indian grouping, as in 12,34,567, is included."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{2,3}})*[{group}{_SPACES}]\d{{3}}"
    plain = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    return rf"[+\-−]?(?:{plain}|{grouped}(?:[{decimal}]\d*)?)"


_PATTERNS = {".": _number(".", ","), ",": _number(",", ".")}
_POINT, _COMMA = (re.compile(_PATTERNS[mark]) for mark in ".,")
_WITH_UNIT = re.compile(
    rf"(?:(?P<sign>[+-]?)(?P<before>[$€£¥₹]) ?)?(?P<number>{_PATTERNS['.']}|{_PATTERNS[',']})"
    r"\s?(?P<after>[%°$€£¥₹]?[A-Za-zµμ/]{0,7}|[kKMGT] [a-z/]{3,5})"
)
# Accountants' negatives, for both Python and pyarrow: (5), ($5), $ (5), (5) €, and 5-.
_NEGATIVES = {
    r"^([$€£¥₹]?) *\( *([$€£¥₹]? ?[\d.,][^()]*?) *\)( ?[%$€£¥₹]?)$": r"-\1\2\3",
    r"^([\d.,]*\d)-$": r"-\1",
}
# A value beyond what can be measured, or published: <0.5, >= 100.
_BOUND = r"^(?:[<>]=?|[≤≥]) *"


def _signed(cell: str) -> str:
    for pattern, replacement in _NEGATIVES.items() if ")" in cell or cell.endswith("-") else ():
        cell = re.sub(pattern, replacement, cell)
    return cell


def is_number(cell: str) -> bool:
    cell = _signed(cell)
    return bool(_POINT.fullmatch(cell) or _COMMA.fullmatch(cell))


def truth_of(cell: str) -> bool | None:
    """Whether a cell says yes, or is a number other than zero; None for any other word."""
    word = cell.strip().lower()
    if is_number(word):
        return bool(re.match(r"[^e]*[1-9]", word))
    if word in ("true", "t", "yes", "y"):
        return True
    return False if word in ("false", "f", "no", "n") or word in MISSING else None


def split_unit(cell: str) -> tuple[str, str] | None:
    """Part a cell such as ``18 ms`` or ``$5`` into its number and its unit, which may be empty."""
    if is_number(cell := _signed(cell)):
        return cell, ""
    if not (found := _WITH_UNIT.fullmatch(cell)):
        return None
    return (found["sign"] or "") + found["number"], (found["before"] or "") + found["after"]


def limit_of(cell: str) -> str | None:
    """What follows the sign of a censored value, such as ``<1``; None for any other cell."""
    found = re.match(_BOUND, cell)
    return cell[found.end() :] if found and split_unit(cell[found.end() :]) else None


def decimal_votes(numbers: list[str]) -> collections.Counter[str]:
    """Count the numbers that can be read with only one of the two decimal marks."""
    votes: collections.Counter[str] = collections.Counter()
    for number in numbers:
        point, comma = bool(_POINT.fullmatch(number)), bool(_COMMA.fullmatch(number))
        if point != comma:
            votes["." if point else ","] += 1
    return votes


@dataclasses.dataclass(frozen=True)
class NumberFormat:
    """How a column writes its numbers. Those in another scale are converted to its ``unit``.

    ``decimal`` is None while nothing shows which mark is in use. A cell is then read with the
    mark that fits it, and one that both fit, such as ``1,200``, is an error. ``1.200`` is such a
    cell only where ``point_is_ambiguous``. A column that ``is_flag`` writes true and false.
    """

    decimal: str | None = None
    unit: str = ""
    point_is_ambiguous: bool = False
    is_flag: bool = False


def _read_with(cells: pa.Array, decimal: str) -> np.ndarray:
    cells = null_unless(matches(cells, _PATTERNS[decimal]), cells)
    cells = pc.replace_substring_regex(cells, f"[{_SPACES}{',' if decimal == '.' else '.'}]", "")
    cells = pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")
    return to_numpy(cells.cast(pa.float64()))


def _tidy(cells: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        # Full-width digits become ordinary ones, but 10² must not become 102.
        has_power = from_numpy(matches(cells, r".*\p{No}.*"))
        cells = pc.if_else(has_power, cells, pc.utf8_normalize(cells, "NFKC"))
    cells = pc.utf8_trim_whitespace(cells)
    if pc.match_substring_regex(cells, r"\)|\d-$").true_count:
        for pattern, replacement in _NEGATIVES.items():
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _read_text(cells: pa.Array, form: NumberFormat, lines: np.ndarray) -> np.ndarray:
    if form.decimal:
        return _read_with(cells, form.decimal)
    point, comma = _read_with(cells, "."), _read_with(cells, ",")
    ambiguous = ~np.isnan(point) & ~np.isnan(comma) & (point != comma)
    if not form.point_is_ambiguous:
        ambiguous &= matches(cells, ".*,.*")
    if ambiguous.any():
        row = int(ambiguous.argmax())
        raise ValueError(
            f"{cells[row].as_py()!r} on line {lines[row]:,} is ambiguous: pass --decimal . to "
            f"read it as {point[row]:g}, or --decimal , to read it as {comma[row]:g}"
        )
    return np.where(np.isnan(point), comma, point)


def _converted(cells: pa.Array, form: NumberFormat, lines: np.ndarray) -> np.ndarray:
    """Read cells whose unit is not the column's."""
    parts = [split_unit(cell) or ("", "") for cell in cells.to_pylist()]
    factors = [ratio(unit, form.unit) for _, unit in parts]
    numbers = [number if factor else "" for (number, _), factor in zip(parts, factors, strict=True)]
    values = _read_text(text_array(numbers), form, lines).tolist()
    # Fifteen digits drop the rounding of 1.1 * 1000.
    products = (value * float(factor or 1) for value, factor in zip(values, factors, strict=True))
    return np.array([float(f"{each:.15g}") for each in products])


def _read_measures(cells: pa.Array, form: NumberFormat, lines: np.ndarray) -> np.ndarray:
    bare = cells
    if unit := unicodedata.normalize("NFKC", form.unit):
        bare = pc.replace_substring_regex(cells, rf"^([+-]?)\Q{unit}\E ?| ?\Q{unit}\E$", r"\1")
    values = _read_text(bare, form, lines).copy()
    other = np.isnan(values) & ~missing_cells(bare)
    # Among ms, 950 is 950 ms, but among thousands 0.95 K. Beside 250m, 1 may be 1m or 1000m.
    if unit == "m" or (unit and ratio("", unit)):
        other |= to_numpy(pc.equal(bare, cells)) & (np.abs(values) > 0)
    if other.any():
        values[other] = _converted(take(cells, other), form, lines[other])
    return values


def _read_censored(cells: pa.Array, form: NumberFormat, lines: np.ndarray) -> np.ndarray:
    """A value below a positive limit is half that limit, as is usual. Any other is its limit."""
    limits = _read_measures(pc.replace_substring_regex(cells, _BOUND, ""), form, lines)
    return np.where(matches(cells, "[<≤].*") & (limits > 0), limits / 2, limits)


def censored_cells(cells: pa.Array, values: np.ndarray) -> np.ndarray:
    """Which cells gave their value as a limit."""
    text = cells.buffers()[2] if is_text(cells) else None
    # A glance at the bytes spares most columns the search: of numbers, none is above "9".
    if not text or np.frombuffer(text, np.uint8).max() < ord("<"):
        return np.zeros(len(cells), bool)
    return matches(cells, r"\s*[<>≤≥＜＞].*") & ~np.isnan(values)


def is_text(cells: pa.Array) -> bool:
    return cells.type == pa.string()


def missing_cells(trimmed: pa.Array) -> np.ndarray:
    return is_in(pc.ascii_lower(trimmed.fill_null(EMPTY)), MISSING)


def read_numbers(
    cells: pa.Array, form: NumberFormat, lines: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return finite numbers or NaN, and which cells were neither numbers nor marked as missing."""
    point_is_decimal = form.decimal == "." or not (form.decimal or form.point_is_ambiguous)
    values = None
    if not is_text(cells):
        values = to_numpy(cells.cast(pa.float64(), safe=False))
    elif form.is_flag:
        cells = pc.utf8_trim_whitespace(cells)
        words = text_array([*FLAG_WORDS, "0", "1"])
        values = to_numpy(pc.index_in(pc.ascii_lower(cells), words).cast(pa.float64())) % 2
    elif point_is_decimal and not form.unit:
        with contextlib.suppress(pa.ArrowInvalid):
            empty = pc.equal(cells, EMPTY)
            present = pc.if_else(empty, pa.NULL, cells) if empty.true_count else cells
            values = to_numpy(present.cast(pa.float64()))
    if values is None:
        cells = _tidy(cells)
        values = _read_measures(cells, form, lines)
        if np.isnan(values).any() and (censored := matches(cells, _BOUND + ".+")).any():
            values[censored] = _read_censored(take(cells, censored), form, lines[censored])
    bad = ~np.isfinite(values)
    if not bad.any():
        return values, bad
    missing = missing_cells(cells) if is_text(cells) else np.isnan(values)
    return np.where(bad, np.nan, values), bad & ~missing
