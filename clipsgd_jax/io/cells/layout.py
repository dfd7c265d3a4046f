"""Where the table is in a text file: its delimiter, its header and its first row."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence

from clipsgd_jax.data.words import is_missing
from clipsgd_jax.io.cells.headers import (
    Header,
    below_annotations,
    has_data,
    has_row_names,
    kind_of,
    stacked,
    with_neighbours,
)
from clipsgd_jax.io.cells.numbers import is_number, split_unit
from clipsgd_jax.io.cells.records import MAX_COLUMNS, TextRecord, records
from clipsgd_jax.io.cells.times import is_epoch, names_time

_DELIMITERS = "\t;,|"
SAMPLE_LINES = 200
_SAMPLE_CELLS = 20_000
_ROWS_OF_A_TABLE = 5  # A header has fewer rows than this that could pass for data.


@dataclasses.dataclass(frozen=True)
class Layout:
    """``header`` has an empty name for each column without one; data follows ``skip`` lines.

    ``former_header`` is the one row that earlier releases took from a header of several.
    """

    delimiter: str
    header: list[str]
    skip: int
    former_header: Sequence[str] = ()


def require_few_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise ValueError(f"there are {count:,} columns, and the limit is {MAX_COLUMNS:,}")


def _is_data(cells: list[str], kinds: list[str]) -> bool:
    """Whether a row is like those at the end of the sample, allowing for a bad cell."""
    pairs = collections.Counter(zip(kinds, map(kind_of, cells), strict=False))
    if pairs["date", "date"]:
        return True
    counting = [str(index) for index in range(len(cells))]
    numbered = cells == ["", *counting[:-1]] or (cells == counting and len(cells) > 2)
    if pairs["date", "text"] or numbered or names_time(cells[0]):
        return False
    alike = pairs["number", "number"] + pairs["measure", "measure"]
    return alike > pairs["number", "text"] + pairs["number", "measure"] + pairs["measure", "text"]


def _names_are_numbers(found: list[TextRecord]) -> bool:
    """Whether the first row is like ``host,200,404`` or ``id,2024,2025``: a name, then codes."""
    (name, *codes), rows = found[0].cells, [record.cells for record in found[1:]]

    def are_codes(cells: list[str]) -> bool:
        return all(re.fullmatch(r"\d{3,4}", cell) for cell in cells) and cells == sorted(set(cells))

    return (
        kind_of(name) == "text"
        and len(codes) > 1
        and are_codes(codes)
        and all(row[0] != name for row in rows)
        and 2 * sum(are_codes(row[1:]) for row in rows) < len(rows)
    )


def _choose_header(
    above: list[TextRecord], body: list[TextRecord], kinds: list[str]
) -> TextRecord | None:
    """Pick the names from among titles, export details, group names and units."""
    labels = {
        (index, cell)
        for record in body
        if _is_data(record.cells, kinds)
        for index, (cell, kind) in enumerate(zip(record.cells, kinds, strict=False))
        if kind == "text" and cell
    }
    candidates = [
        record
        for record in above
        if not record.cells[0].startswith("```")
        and not all(map(is_missing, record.cells))
        and labels.isdisjoint(enumerate(record.cells))
    ]

    def merit(record: TextRecord) -> tuple[float, ...]:
        gaps_below = sum(
            after.start > before.stop
            for before, after in itertools.pairwise(above)
            if before.start >= record.start
        )
        filled = sum(map(bool, record.cells)) + (not record.cells[0])
        is_remark = record.cells[0].startswith("#") or record.cells[0].endswith(":")
        is_title = len(kinds) == 1 and " " in record.cells[0]
        is_detail = has_data(record) and any(
            each.start > record.start and all(kind_of(cell) == "text" for cell in each.cells)
            for each in candidates
            if len(each.cells) == len(kinds) and not names_time(record.cells[0])
        )
        order = record.start if is_remark else -record.start
        faults = gaps_below, is_remark, is_title, is_detail
        return (min(filled, len(kinds)), *(-fault for fault in faults), order)

    return max(candidates, key=merit, default=None)


def _with_delimiter(lines: list[str], delimiter: str, ended: bool) -> tuple[Layout, bool] | None:
    """Find the table if this is the delimiter; also say whether it holds numbers or dates."""
    counts = [line.count(delimiter) + 1 for line in lines if line.strip()]
    if not counts:
        return None
    require_few_columns(min(counts[-2:]))
    lines = lines[: 30 + _SAMPLE_CELLS // counts[-1]]
    closed = [line for line in lines if line.strip() and line.count('"') % 2 == 0]
    widths = [len(record.cells) for record in records(closed, delimiter, 1, ended=True)]
    guess = collections.Counter(widths[::-1] or counts).most_common(1)[0][0]
    found = [
        dataclasses.replace(record, cells=[cell.strip() for cell in record.cells])
        for record in records(lines, delimiter, guess, ended=ended)
        if "".join(record.cells).strip()
    ]
    if not found:
        return None
    data = [record for record in found if has_data(record) and not record.stray]
    if not data:
        if all(map(is_missing, found[0].cells)):
            return Layout(delimiter, [""] * len(found[0].cells), 0), False
        header = max(found[:30], key=lambda record: sum(map(bool, record.cells)))
        return Layout(delimiter, header.cells, header.stop), False
    later = data[len(data) // 4 :]
    width = collections.Counter(len(record.cells) for record in later).most_common(1)[0][0]
    body = [record for record in later if len(record.cells) == width]
    kinds = [
        collections.Counter(
            kind for cell in column if (kind := kind_of(cell)) != "missing"
        ).most_common(1)
        for column in zip(*(record.cells for record in body[:-50:-1]), strict=True)
    ]
    usual = [kind[0][0] if kind else "missing" for kind in kinds]
    if annotated := below_annotations(found):
        return Layout(delimiter, *annotated), True
    if tall := stacked(found, usual):
        former = _choose_header([each for each in found if each.stop <= tall.stop], body, usual)
        return Layout(delimiter, *tall, former.cells if former else ()), True
    quoted = all(lines[record.start].startswith('"') for record in body)
    return _locate(found, body, usual, delimiter, quoted=quoted)


def _counts_on(found: list[TextRecord]) -> bool:
    """Whether the first row's first cell is the start of a count, and so no column's name."""
    firsts = [record.cells[0] for record in found[:4]]
    if len(firsts) < 4 or not all(first.isdecimal() and len(first) < 20 for first in firsts):
        return False
    steps = {int(after) - int(before) for before, after in itertools.pairwise(firsts)}
    return len(steps) == 1 and min(steps) > 0


def _is_title(cells: list[str], width: int, delimiter: str) -> bool:
    is_lone = sum(map(bool, cells)) == 1 and bool(cells[0])
    is_remark = cells[0].startswith("#") and len(cells) != width and (is_lone or delimiter == " ")
    return is_remark or (is_lone and width > 2)


def _locate(
    found: list[TextRecord],
    body: list[TextRecord],
    kinds: list[str],
    delimiter: str,
    *,
    quoted: bool,
) -> tuple[Layout, bool]:
    width = len(kinds)
    if len(found[0].cells) == width and _names_are_numbers(found):
        return Layout(delimiter, found[0].cells, found[0].stop), True
    if len(found[0].cells) == width and _counts_on(found):
        return Layout(delimiter, [""] * width, found[0].start), True
    is_row = [len(record.cells) == width and _is_data(record.cells, kinds) for record in found]
    first = is_row.index(True) if any(is_row) else len(found)
    for index in range(1, min(30, len(found)) if first == 0 else 0):
        # Export details, as in "Interval,60", pass for data until a gap and a row of names.
        cells = found[index].cells
        is_names = len(cells) == width > 1 and all(kind_of(cell) == "text" for cell in cells)
        if is_names and found[index].start > found[index - 1].stop and any(is_row[index:]):
            first = is_row.index(True, index)
            break
    above = [record for record in found[:first] if not _is_data(record.cells, kinds)]
    header = _choose_header(above, body, kinds)
    if header and header.cells[0] == "#" and len(header.cells) == width + 1:  # As NumPy writes it.
        header = dataclasses.replace(header, cells=header.cells[1:])
    if header is None or _is_title(header.cells, width, delimiter):
        rows = [record for record in found if not record.cells[0].startswith("```")]
        start = next(row.start for row in [*rows, *body] if not header or row.start > header.start)
        return Layout(delimiter, [""] * width, start), True
    names = [re.sub(r"^# +", "", header.cells[0]), *header.cells[1:]]
    while (
        len(names) > 1
        and not names[-1]
        and (len(names) > width or kinds[len(names) - 1] == "missing")
    ):
        names.pop()
    if len(names) < width and set(kinds[len(names) :]) == {"missing"}:
        width = len(names)
    if len(names) != width:
        if any(len(record.cells) == len(names) and has_data(record) for record in found[first:]):
            return Layout(delimiter, names, header.stop), True
        if len(names) + 1 != width or not has_row_names(body, kinds, delimiter, quoted=quoted):
            raise _Misfit(header, len(names), body[0])
        names = ["", *names]
    whole = with_neighbours(Header(names, header.stop), header.start, found[:first], kinds)
    return Layout(delimiter, *whole, names), True


class _Misfit(ValueError):
    def __init__(self, header: TextRecord, count: int, row: TextRecord) -> None:
        super().__init__(
            f"the header on line {header.start + 1} has {count} names, but line {row.start + 1} "
            f"has {len(row.cells)} cells; name every column, quote cells that hold the delimiter, "
            "or check --delimiter"
        )


def _is_one_column(lines: list[str], decimal: str | None) -> bool:
    """Whether lines such as ``12,5`` are single numbers rather than two cells."""
    lines = [line.strip() for line in lines if line.strip()]
    rows = [line for line in lines if not is_missing(line)]
    # The header is the line above the first number, below any title.
    first = next((index for index, line in enumerate(rows[:30]) if is_number(line)), 0)
    rows = rows[max(first - 1, 0) :]
    has_header = bool(rows) and not is_number(rows[0])
    if has_header and "," in rows[0] and decimal != ",":
        return False
    numbers = [line for line in rows if is_number(line)]
    with_comma = [line for line in numbers if "," in line]
    if not with_comma or len(numbers) < 0.9 * (len(rows) - has_header):
        return False
    if has_header and any("," in line and kind_of(line) == "text" for line in rows[1:5]):
        return False
    if has_header or decimal == "," or len(with_comma) < 0.9 * len(numbers):
        return True
    firsts = [line.partition(",")[0] for line in with_comma]
    if all(first.isdecimal() and len(first) < 20 for first in firsts):
        steps = {int(b) - int(a) for a, b in itertools.pairwise(firsts)}
        if is_epoch(int(firsts[0])) or (len(firsts) > 2 and len(steps) == 1 and min(steps) > 0):
            return False
    raise ValueError(
        f"{with_comma[0]!r} could be one number or two: pass --delimiter , for two columns, or "
        "--decimal , for one with a decimal comma, or --delimiter ';' --decimal . for thousands"
    )


def _is_spaced(lines: list[str]) -> bool:
    """Whether lines that have no other delimiter are parted by spaces."""
    later = [line.strip() for line in lines[len(lines) // 2 :]]
    counts = {len(line.split(" ")) > 1 and len(line.split()) for line in later}
    if len(counts) != 1 or False in counts:
        return False
    if all(map(is_number, later)) and len(lines[0].split()) in counts:
        raise ValueError(
            f"{later[0]!r} could be one number or several: pass --delimiter space for several "
            "columns, or --delimiter , for one"
        )
    return all(not split_unit(line) and any(map(is_number, line.split())) for line in later)


def second_table(place: str, names: list[str]) -> ValueError:
    return ValueError(
        f"the input holds several tables: the second begins on {place}, with "
        f"{', '.join(filter(None, names))[:80]}; give each a file of its own"
    )


def _require_no_table_above(lines: list[str], layout: Layout) -> None:
    """Details of an export may stand above the header, but not rows that each have a time."""
    rows = 0
    for record in records(lines[: layout.skip], layout.delimiter, len(layout.header), ended=True):
        first, *others = (kind_of(cell.strip()) for cell in record.cells or [""])
        rows += first in ("date", "number") and "number" in others
    if rows >= _ROWS_OF_A_TABLE:
        raise second_table(f"line {layout.skip:,}", layout.header)


def find_layout(
    lines: list[str], *, delimiter: str | None, decimal: str | None, ended: bool
) -> Layout | None:
    """Find the table in the first lines of a file; None if they are all empty."""
    lines = lines[:SAMPLE_LINES]
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?', lines[0])):
        delimiter, lines = delimiter or declared[1], ["", *lines[1:]]
    if delimiter is None and _is_one_column(lines, decimal):
        delimiter = ";"
    filled = [line for line in lines if line.strip() and not line.startswith(("#", "```"))]
    later = filled[len(filled) // 2 :]
    common = [mark for mark in _DELIMITERS if 2 * sum(mark in line for line in later) >= len(later)]
    if not (delimiter or common) and _is_spaced(filled):
        delimiter = " "
    results, misfit = [], None
    for mark in delimiter or common or ",":
        try:
            results.append(_with_delimiter(lines, mark, ended))
        except _Misfit as error:
            misfit = misfit or error
    best = max(
        filter(None, results), key=lambda result: (result[1], any(result[0].header)), default=None
    )
    if misfit and not (best and best[1] and any(best[0].header)):
        raise misfit
    if best and best[1]:
        _require_no_table_above(lines, best[0])
    return best[0] if best else None
