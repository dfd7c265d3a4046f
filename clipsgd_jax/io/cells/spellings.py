"""Which spelling a time column is in, as far as its cells show."""

import collections
import itertools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from clipsgd_jax.data.words import is_missing
from clipsgd_jax.io.cells import stamps
from clipsgd_jax.io.cells.arrays import text_array
from clipsgd_jax.io.cells.stamps import (
    COMPACT,
    NUMBER,
    QUARTER,
    SERIAL,
    SHORT_MONTHS,
    STORED,
    UNIX,
    WRITTEN,
    YEAR_FIRST,
    read_stamps,
)
from clipsgd_jax.io.cells.strings import as_strings
from clipsgd_jax.io.cells.times import is_epoch, is_serial_day, names_a_count

TRIED_CELLS = 20
_HALF_A_YEAR = 185 * 86_400
_SURE_CELLS = 50  # So many that fit one spelling alone are no typing mistakes.
_SHARE_OF_DATES = 0.9  # Of numbers that must be dates too; a count that passes 202401 has fewer.


def date_order(spelling: str) -> str | None:
    """Such as "dmy", for a spelling whose numbers could be in another order."""
    order = "".join(field[0] for field in spelling.split("%")[1:])
    return order.lower() if order in ("dmY", "dmy", "mdY", "mdy", "ymd") else None


def present(cells: pa.Array) -> list[str]:
    """The first cells that hold something."""
    texts = as_strings(cells[:1000]).to_pylist()
    return list(itertools.islice((x for x in texts if x and not is_missing(x)), TRIED_CELLS))


def fitting(cell: str, name: str, decimal: str) -> list[str]:
    """The spellings that fit a cell of the named column, the likeliest first."""

    def value(spelling: str) -> float:
        return float(read_stamps(text_array([cell]), spelling, decimal).instants[0])

    if np.isnan(number := value(NUMBER)):
        forms = [each for each in (*WRITTEN, COMPACT[0]) if stamps.could_be(cell, each)]
        return [each for each in (*forms, QUARTER) if not np.isnan(value(each))]
    dates = [each for each in COMPACT if not names_a_count(name) and not np.isnan(value(each))]
    units = [
        each for each, size in UNIX.items() if is_epoch(number) and 1 <= number / size / 1e9 < 3
    ]
    return [*dates, *units, *[SERIAL] * is_serial_day(name, number), NUMBER]


def _span(instants: np.ndarray) -> float:
    """How far the time travels. A wrong order of day, month and year makes it leap about."""
    return float(np.abs(np.diff(instants)).sum())


def _of_numbers(counts: dict[str, int], preferred: list[str]) -> list[str]:
    most = max(counts.values())
    good = [each for each, count in counts.items() if count >= _SHARE_OF_DATES * most]
    return [each for each in good if each in preferred][:1] or sorted(good, key=NUMBER.__eq__)[:1]


def _are_months(cells: pa.Array, spelling: str) -> bool:
    """Whether Jan-10 is followed by Feb-10. Jan-11 would make it the tenth of January."""
    instants = read_stamps(cells, spelling).instants
    steps = np.diff(np.unique(instants[~np.isnan(instants)]))
    named = [
        cell[:3].lower() for cell in dict.fromkeys(cells.cast(pa.string()).to_pylist()) if cell
    ]
    moves = sum(before != after for before, after in itertools.pairwise(named))
    return bool(len(steps)) and 2 * moves >= len(named) and float(np.median(steps)) < _HALF_A_YEAR


def _rivals(first: str, others: list[str], blocks: Iterable[pa.Array]) -> list[str]:
    """Read on until one order of day, month and year is sure; return those that remain."""
    spellings = [first, *others]
    pairs = list(itertools.permutations(spellings, 2))
    alone, spans = collections.Counter[tuple[str, str]](), dict.fromkeys(pairs, 0.0)

    def beats(one: str, other: str, *, at_end: bool) -> bool:
        lead, is_steadier = alone[one, other], spans[one, other] <= spans[other, one]
        if other in YEAR_FIRST and not alone[other, one] and is_steadier and at_end:
            return True  # Nearly every 15/01/24 fits this rare order too, so no cell rules it out.
        is_clear = lead > 10 * alone[other, one]
        return is_clear and (lead >= _SURE_CELLS or (at_end and is_steadier))

    def remaining(*, at_end: bool) -> list[str]:
        losers = {other for one, other in pairs if beats(one, other, at_end=at_end)}
        return [each for each in spellings if each not in losers] or spellings

    for cells in blocks:
        instants = {each: read_stamps(cells, each).instants for each in spellings}
        for one, other in pairs:
            fits, other_fits = ~np.isnan(instants[one]), ~np.isnan(instants[other])
            alone[one, other] += int(np.sum(fits & ~other_fits))
            spans[one, other] += _span(instants[one][fits & other_fits])
        sure = remaining(at_end=False)
        if len(set(sure) - set(YEAR_FIRST)) <= 1 and len(remaining(at_end=True)) == 1:
            break
    return remaining(at_end=True)


def of_file(
    name: str,
    sample: pa.Array,
    blocks: Iterable[pa.Array],
    *,
    decimal: str,
    order: str | None,
    preferred: list[str],
) -> list[str]:
    """The spelling of a file's times: none if most are unreadable, or several if none is sure.

    ``blocks`` are all the column's cells, which are read only if the sample leaves a doubt.
    ``order`` is the user's, and ``preferred`` is the spelling of earlier input, which breaks a tie.
    """
    if pa.types.is_temporal(sample.type):
        return (
            [STORED] if pa.types.is_date(sample.type) or pa.types.is_timestamp(sample.type) else []
        )
    # Trying every spelling would be most of the work on a folder of small parts.
    is_known = len(preferred) == 1 and not date_order(preferred[0]) and len(sample)
    if is_known and not np.isnan(read_stamps(sample, preferred[0], decimal).instants).any():
        return preferred
    found = dict.fromkeys(each for cell in present(sample) for each in fitting(cell, name, decimal))
    counts = {
        each: int(np.sum(~np.isnan(read_stamps(sample, each, decimal).instants)))
        for each in found
        if not order or date_order(each) in (None, order)
    }
    filled = sum(not is_missing(cell or "") for cell in sample.cast(pa.string()).to_pylist())
    if not counts or 2 * max(counts.values()) < filled:
        return []
    best = max(counts, key=lambda each: counts[each])
    if best in (NUMBER, SERIAL, *UNIX, *COMPACT):
        return _of_numbers(counts, preferred)
    if best in SHORT_MONTHS and best not in preferred and not _are_months(sample, best):
        return []
    others = [each for each in counts if each != best and date_order(each) and date_order(best)]
    left = _rivals(best, others, blocks) if others else [best]
    return [each for each in left if each in preferred] or left


def of_cell(
    name: str, cell: str, *, decimal: str, order: str | None, preferred: list[str]
) -> list[str]:
    """The spellings that a pipe's first time leaves open. Its later rows are not yet known."""
    found = fitting(cell, name, decimal)
    found = [each for each in found if not order or date_order(each) in (None, order)]
    sure = [each for each in found if each not in SHORT_MONTHS]
    found = [each for each in found if each in preferred] or sure
    if NUMBER in found:
        return found[:1]
    return [each for each in found if each not in YEAR_FIRST] or found
