"""A running account of what could not be read, in bounded memory."""

import collections

import numpy as np
import pyarrow as pa

from clipsgd_jax.io.columns import Roles
from clipsgd_jax.io.names import listed

_REPORTED_LINES = 5


class _Tally:
    """A count of rows, with the line numbers of the first few."""

    def __init__(self) -> None:
        self.count, self.lines, self.example = 0, list[int](), ""

    def add(self, lines: np.ndarray) -> None:
        self.count += len(lines)
        self.lines += lines[: _REPORTED_LINES - len(self.lines)].tolist()

    def where(self, unit: str) -> str:
        more = ", ..." if self.count > len(self.lines) else ""
        return f"{unit}{'s' * (self.count > 1)} {', '.join(map(str, self.lines))}{more}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Problems:
    """``unit`` is what the input's positions are called: lines, or a Parquet file's rows."""

    def __init__(self, roles: Roles, unit: str) -> None:
        self._roles, self._unit = roles, unit
        self.rows = 0
        self.ragged, self.skipped = _Tally(), _Tally()
        self._times = _Tally()
        self._bad = collections.defaultdict[str, _Tally](_Tally)
        self._good = collections.Counter[str]()

    def count_cells(
        self, name: str, cells: pa.Array, values: np.ndarray, bad: np.ndarray, lines: np.ndarray
    ) -> None:
        self._good[name] += int(np.count_nonzero(~np.isnan(values)))
        if bad.any():
            tally = self._bad[name]
            tally.example = tally.example or str(cells[int(bad.argmax())].as_py())[:40]
            tally.add(lines[bad])

    def count_times(self, lines: np.ndarray, cells: pa.Array, bad: np.ndarray) -> None:
        if bad.any():
            cell = cells[int(bad.argmax())].cast(pa.string()).as_py() or ""
            self._times.example = self._times.example or cell[:40]
            self._times.add(lines[bad])

    def time_notes(self) -> list[str]:
        """The times that could not be read, for a command that uses them."""
        tally = self._times
        note = (
            f"{counted(tally.count, 'unreadable time')} in {self._roles.time} taken as one step "
            f"after the row before, such as {tally.example!r}: {tally.where(self._unit)}"
        )
        return [note] if tally.count else []

    def notes(self) -> list[str]:
        """What could not be read so far."""
        unit, notes = self._unit, []
        gaps = {name: self.rows - good for name, good in self._good.items() if good < self.rows}
        if gaps:
            counts = [f"{count:,} in {name}" for name, count in gaps.items()]
            notes.append(f"missing values: {listed(counts)}")
        for name, tally in list(self._bad.items())[:10]:
            notes.append(
                f"{counted(tally.count, 'bad cell')} in {name} taken as missing, such as "
                f"{tally.example!r}: {tally.where(unit)}"
            )
        if len(self._bad) > 10:
            notes.append(f"bad cells also in {listed(list(self._bad)[10:])}")
        if self.ragged.count:
            notes.append(
                f"{counted(self.ragged.count, 'row')} with the wrong number of cells or a stray "
                f"quote taken as missing: {self.ragged.where(unit)}"
            )
        if self.skipped.count:
            notes.append(f"left out a totals row or repeated header: {self.skipped.where(unit)}")
        return notes

    def require_readable(self, least: int) -> None:
        """Raise if most rows, or most of a column's cells, and at least ``least``, were bad."""
        unit = self._unit
        if self.ragged.count >= least and 2 * self.ragged.count > self.rows:
            raise ValueError(
                f"most rows do not have the {len(self._roles.names)} cells of the header "
                f"({self.ragged.where(unit)}); check --delimiter"
            )
        for name, tally in self._bad.items():
            if tally.count >= max(least, self._good[name] + 1) and name not in self._roles.presumed:
                raise ValueError(
                    f"the column {name!r} is mostly unreadable: {tally.count:,} cells are not "
                    f"numbers, such as {tally.example!r} on {unit} {tally.lines[0]}"
                )
