"""Noticing that the rows are those of several series, which a column tells apart."""

import contextlib
import re
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.data.durations import DAY, HOUR
from clipsgd_jax.io.cells.arrays import take, to_numpy
from clipsgd_jax.io.cells.columns import Roles
from clipsgd_jax.io.cells.inputs import SAMPLE_ROWS, Input
from clipsgd_jax.io.cells.numbers import read_numbers
from clipsgd_jax.io.cells.records import CellRows, as_text, matches
from clipsgd_jax.io.cells.stamps import NUMBER
from clipsgd_jax.io.cells.time_column import TimeColumn

_MOST_CANDIDATES, _MOST_SERIES_TRIED, _MOST_LATER_LOOKS = 20, 8, 5
_ROWS_TO_JUDGE = 12
# How many times further apart two series' values are than one series' own successive values. The
# lower ratio counts only where each series also has its own regular times.
_APART, _FAR_APART = 5, 20
_IDENTIFIER = re.compile(r"(?i:(?:.*[\W_])?id)|.*[a-z]I[dD]")


def _codes(cells: pa.Array) -> np.ndarray:
    return to_numpy(as_text(cells).dictionary_encode().indices)


def _distinct(*columns: np.ndarray) -> int:
    return len(np.unique(np.column_stack(columns), axis=0))


def _within(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The differences between each row and the one before it with the same code."""
    order = np.argsort(codes, kind="stable")
    return np.diff(values[order])[np.diff(codes[order]) == 0]


def _is_regular(steps: np.ndarray) -> bool:
    """Whether four steps in five are within a tenth of the usual one."""
    usual = np.median(steps)
    return bool(usual > 0 and np.mean(np.abs(steps - usual) <= usual / 10) >= 0.8)


def _separation(codes: np.ndarray, values: np.ndarray) -> float:
    is_known = np.abs(values) < 1e290
    codes, values = codes[is_known], values[is_known]
    across, within = np.diff(values)[np.diff(codes) != 0], _within(codes, values)
    # A code that the value decides, as "low" and "high" are, may hold one value throughout.
    if not len(across) or not within.any():
        return 0.0
    return float(np.median(np.abs(across)) / np.median(np.abs(within[within != 0])))


def _follows_the_calendar(codes: np.ndarray, instants: np.ndarray) -> bool:
    """Whether a column only names the hour, the weekday or the month."""
    months = np.floor(instants).astype("M8[s]").astype("M8[M]").astype(int)
    fields = instants // HOUR % 24, instants // DAY % 7, months % 12
    return any(_distinct(field, codes) == _distinct(field) for field in fields)


class _Look:
    """Some rows in the order of their times, if they have any."""

    def __init__(
        self, rows: CellRows, roles: Roles, clock: TimeColumn | None, names: list[str]
    ) -> None:
        self._times, self._are_dates, order = None, False, np.arange(len(rows))
        if clock and (readings := clock.moments(rows).readings):
            times = next(iter(readings.values())).instants
            order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
            self._times, self._are_dates = times[order], NUMBER not in readings
        cells = dict(zip(roles.names, rows.columns, strict=True))
        self._roles, self._count = roles, len(order)
        self._codes = {name: _codes(cells[name])[order] for name in names}
        self._values = {
            name: read_numbers(cells[name], roles.formats[name], rows.lines)[0][order]
            for name in roles.values[:_MOST_SERIES_TRIED]
        }

    def _is_label(self, name: str) -> bool:
        return name not in self._roles.values or bool(_IDENTIFIER.fullmatch(name))

    def _sharing_times(self, times: np.ndarray) -> list[str]:
        """The fewest columns that leave a row to each time, where times are shared."""
        moments = _distinct(times)
        if self._count < 1.5 * moments:
            return []
        candidates = []
        for name, codes in self._codes.items():
            kinds = _distinct(codes)
            # A series comes again, unless these are its first times. An event's identifier never.
            recurs = kinds < 0.75 * self._count or moments < 3
            is_at_most_times = 2 * _distinct(times, codes) >= moments * kinds and kinds > 1
            if recurs and (self._is_label(name) or (is_at_most_times and 3 * kinds <= self._count)):
                candidates.append(name)
        chosen: list[str] = []
        while candidates and moments < 0.9 * self._count:
            known = [times, *(self._codes[name] for name in chosen)]
            gains = {name: _distinct(*known, self._codes[name]) for name in candidates}
            best = max(candidates, key=lambda name: (gains[name], -_distinct(self._codes[name])))
            if gains[best] < 1.2 * moments:
                break
            chosen, moments = [*chosen, best], gains[best]
        # In a log of events, no columns tell apart all the rows of one second.
        return chosen if moments >= 0.9 * self._count else []

    def _takes_turns(self, name: str) -> bool:
        """Whether a column's values alternate, each with its own times or at its own level."""
        codes, times = self._codes[name], self._times
        if 3 * _distinct(codes) > self._count or np.mean(np.diff(codes) != 0) < 0.2:
            return False
        has_own_times = times is not None and _is_regular(_within(codes, times))
        if times is not None and self._are_dates and _follows_the_calendar(codes, times):
            return False
        if times is not None and has_own_times and not _is_regular(np.diff(times)):
            return True
        others = (values for other, values in self._values.items() if other != name)
        apart = max((_separation(codes, values) for values in others), default=0)
        return self._is_label(name) and apart > (_APART if has_own_times else _FAR_APART)

    def key(self) -> list[str]:
        if self._times is not None and (shared := self._sharing_times(self._times)):
            return shared
        names = self._codes if self._count >= _ROWS_TO_JUDGE else ()
        return [name for name in names if self._takes_turns(name)][:1]


def _candidates(sample: CellRows, roles: Roles) -> list[str]:
    """Columns of text, and those of whole numbers that have other series beside them."""
    texts = [name for name, why in roles.unused.items() if why in ("text", "a label")]
    cells = dict(zip(roles.names, sample.columns, strict=True))
    numbers = roles.values[:_MOST_CANDIDATES] if roles.time and len(roles.values) > 1 else []
    whole = [name for name in numbers if matches(as_text(cells[name]), r"\d+").all()]
    return [*texts, *whole][:_MOST_CANDIDATES]


def _slice(rows: CellRows, start: int) -> CellRows:
    span = slice(start, start + SAMPLE_ROWS)
    return CellRows([column[span] for column in rows.columns], rows.lines[span], rows.ragged[span])


def _joined(first: CellRows, second: CellRows) -> CellRows:
    columns = list(map(pa.concat_arrays, zip(first.columns, second.columns, strict=True)))
    return CellRows(
        columns, np.append(first.lines, second.lines), np.append(first.ragged, second.ragged)
    )


def _later_rows(
    source: Input, sample: CellRows, roles: Roles, names: list[str]
) -> Generator[CellRows, None, None]:
    """The rows from where a column that has kept one value for long takes a new one.

    A file may hold all of one series before the next, or one series may begin late.
    """
    seen = {}
    for index in map(roles.names.index, names):
        if np.count_nonzero(np.diff(_codes(sample.columns[index]))) < len(sample) / 100:
            seen[index] = as_text(sample.columns[index]).unique()
    if source.live or source.is_whole or not seen:
        return
    looks = 0
    with contextlib.closing(source.again()) as blocks:
        for rows in blocks:
            for index, known in seen.items():
                is_new = ~to_numpy(pc.is_in(as_text(rows.columns[index]), known)) & ~rows.ragged
                if is_new.any():
                    later = _slice(rows, int(is_new.argmax()))
                    seen[index] = pa.concat_arrays([known, as_text(later.columns[index]).unique()])
                    yield from (later, _joined(sample, later))
                    looks += 1
            if looks >= _MOST_LATER_LOOKS:
                return


def require_one_series(
    source: Input, sample: CellRows, roles: Roles, clock: TimeColumn | None
) -> None:
    """Refuse rows that belong to several series, which would be learned as one that leaps about."""
    sample = sample.without(sample.ragged)
    if not len(sample) or not (names := _candidates(sample, roles)):
        return
    key = _Look(sample, roles, clock, names).key()
    with contextlib.closing(_later_rows(source, sample, roles, names)) as later:
        while not key and (rows := next(later, None)):
            key = _Look(rows.without(rows.ragged), roles, clock, names).key()
    if key:
        raise _several_series(key, roles)


def _several_series(key: list[str], roles: Roles) -> ValueError:
    series = ",".join([name for name in roles.values if name not in key][:12])
    return ValueError(
        f"the rows are those of several series, one for each {' and '.join(key)}: pass --by "
        f"{','.join(key)} to follow each, or --columns {series} to take all rows as one"
    )


def _constants(sample: CellRows, roles: Roles) -> dict[str, str]:
    """The columns of text that have one value throughout, and those values."""
    found: dict[str, str] = {}
    for name, why in roles.unused.items():
        if why in ("text", "a label"):
            values = take(as_text(sample.columns[roles.names.index(name)]), ~sample.ragged).unique()
            if len(values) == 1 and len(found) < _MOST_CANDIDATES:
                found[name] = values[0].as_py()[:100]
    return found


def _span(sample: CellRows, clock: TimeColumn) -> list[float]:
    """Most of the sample's times lie between these two, whatever a mistyped one says."""
    times = next((each.instants for each in clock.moments(sample).readings.values()), np.zeros(0))
    times = times[~np.isnan(times)]
    return np.quantile(times, [0.1, 0.9]).tolist() if len(times) and not clock.recurs else []


def first_file(sample: CellRows, roles: Roles, clock: TimeColumn) -> dict[str, Any] | None:
    """What ``require_the_same_series`` compares later files with, as JSON values."""
    labels = _constants(sample, roles)
    span = _span(sample, clock) if labels else []
    return {"labels": labels, "span": span} if span else None


def require_the_same_series(
    sample: CellRows, roles: Roles, clock: Callable[[], TimeColumn]
) -> None:
    """Refuse a file that has the first file's times under another name, as another host's has."""
    assert roles.first_file is not None
    labels, (start, end) = roles.first_file["labels"], roles.first_file["span"]
    own = _constants(sample, roles)
    key = [name for name, value in labels.items() if own.get(name, value) != value]
    if key and (span := _span(sample, clock())) and span[0] <= end and start <= span[1]:
        raise _several_series(key[:1], roles)
