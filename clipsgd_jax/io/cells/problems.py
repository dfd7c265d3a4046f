"""A running account of what could not be read, in bounded memory."""

import collections

import numpy as np
import pyarrow as pa

from clipsgd_jax.data.wording import counted, listed
from clipsgd_jax.io.cells.columns import ENOUGH_CELLS, Roles
from clipsgd_jax.io.cells.inputs import Input
from clipsgd_jax.io.cells.numbers import censored_cells
from clipsgd_jax.io.cells.strings import as_strings

_REPORTED_LINES = 5
_REMARKS = 20


class _Tally:
    """A count of rows, with the line numbers of the first few, all from one file."""

    def __init__(self, problems: "Problems") -> None:
        self._problems, self.count, self.lines, self.example = problems, 0, list[int](), ""
        self._file, self._unit = problems.file, problems.unit

    def add(self, lines: np.ndarray) -> None:
        if not self.count:
            self._file, self._unit = self._problems.file, self._problems.unit
        self.count += len(lines)
        if self._file == self._problems.file:
            self.lines += lines[: _REPORTED_LINES - len(self.lines)].tolist()

    def where(self, most: int = _REPORTED_LINES) -> str:
        lines = self.lines[:most]
        more = ", ..." if self.count > len(lines) and most > 1 else ""
        file = f" of {self._file}" if self._file else ""
        return (
            f"{self._unit}{'s' if len(lines) > 1 else ''} {', '.join(map(str, lines))}{file}{more}"
        )


class Problems:
    """The account of a whole run.

    Attributes:
        file: the one being read, if the run has several.
        unit: what its places are called: lines, or a Parquet file's rows.
        repeated: the rows that were skipped because their times had been learned.
        revised: those of them that had other values.
    """

    def __init__(self) -> None:
        self.file: str | None = None
        self.unit, self.rows, self.repeated, self.revised = "line", 0, 0, 0
        self._late, self._first_late = 0, ""
        self._time: str | None = None
        self._flaw, self._presumed, self._ends_badly = "", set[str](), False
        self.ragged, self.skipped, self._times = _Tally(self), _Tally(self), _Tally(self)
        self._bad = collections.defaultdict[str, _Tally](lambda: _Tally(self))
        self._censored = collections.defaultdict[str, _Tally](lambda: _Tally(self))
        self._good = collections.Counter[str]()
        self._remarks: list[str] = []

    def begin(self, roles: Roles, source: Input) -> None:
        """Start on a file."""
        self.unit, self._time, self._flaw = source.unit, roles.time, source.flaw or self._flaw
        self._presumed = set(roles.presumed)

    def remark(self, notes: list[str]) -> None:
        """Keep notes on the whole of the present file."""
        for note in notes[: _REMARKS - len(self._remarks)]:
            self._remarks.append(f"{self.file}: {note}" if (self.file or "") not in note else note)

    def count_rows(self, lines: np.ndarray, ragged: np.ndarray) -> None:
        """Start on a batch."""
        self.rows += len(lines)
        self.ragged.add(lines[ragged])
        self._ends_badly = bool(ragged[-ENOUGH_CELLS:].all())

    def count_cells(
        self, name: str, cells: pa.Array, values: np.ndarray, bad: np.ndarray, lines: np.ndarray
    ) -> None:
        self._good[name] += int(np.count_nonzero(~np.isnan(values)))
        if (censored := censored_cells(cells, values)).any():
            tally = self._censored[name]
            tally.example = tally.example or cells[int(censored.argmax())].as_py().strip()[:40]
            tally.add(lines[censored])
        if bad.any():
            tally = self._bad[name]
            tally.example = tally.example or str(cells[int(bad.argmax())].as_py())[:40]
            tally.add(lines[bad])
            self._ends_badly |= name not in self._presumed and bool(bad[-ENOUGH_CELLS:].all())

    def count_times(self, lines: np.ndarray, cells: pa.Array, bad: np.ndarray) -> None:
        if bad.any():
            cell = as_strings(cells.slice(int(bad.argmax()), 1))[0].as_py() or ""
            self._times.example = self._times.example or cell[:40]
            self._times.add(lines[bad])

    def count_late(self, count: int, first: str) -> None:
        self._late, self._first_late = self._late + count, self._first_late or first

    def time_notes(self) -> list[str]:
        """The times that could not be read, for a command that uses them."""
        tally = self._times
        note = (
            f"{counted(tally.count, 'unreadable time')} in {self._time} taken as one step "
            f"after the row before, such as {tally.example!r}: {tally.where()}"
        )
        return [note] if tally.count else []

    def notes(self) -> list[str]:
        """What could not be read so far."""
        notes = list(self._remarks)
        if self.repeated:
            note = f"skipped {counted(self.repeated, 'row')} that earlier input also held"
            if self.revised:
                note += f"; {self.revised:,} revised, whose earlier values stand"
            notes.append(note)
        if self._late:
            notes.append(
                f"{counted(self._late, 'late row')} written but not learned, since later times "
                f"had been: {self._first_late}{', ...' if self._late > 1 else ''}"
            )
        gaps = {name: self.rows - good for name, good in self._good.items() if good < self.rows}
        if gaps:
            counts = [f"{count:,} in {name}" for name, count in gaps.items()]
            notes.append(f"missing values: {listed(counts)}")
        for name, tally in list(self._bad.items())[:10]:
            notes.append(
                f"{counted(tally.count, 'bad cell')} in {name} taken as missing, such as "
                f"{tally.example!r}: {tally.where()}"
            )
        if len(self._bad) > 10:
            notes.append(f"bad cells also in {listed(list(self._bad)[10:])}")
        for name, tally in list(self._censored.items())[:10]:
            notes.append(
                f"{counted(tally.count, 'censored value')} in {name}, such as {tally.example!r}, "
                f"taken as half an upper limit or as a lower limit: {tally.where()}"
            )
        if len(self._censored) > 10:
            notes.append(f"censored values also in {listed(list(self._censored)[10:])}")
        if self.ragged.count:
            notes.append(
                f"{counted(self.ragged.count, 'row')} {self._flaw} taken as missing: "
                f"{self.ragged.where()}"
            )
        if self.skipped.count:
            notes.append(f"left out a totals row or repeated header: {self.skipped.where()}")
        return notes

    def _unreadable(self, least: int) -> str | None:
        if self.ragged.count >= least and 2 * self.ragged.count > self.rows:
            return f"the input is mostly rows {self._flaw}: {self.ragged.where()}"
        for name, tally in self._bad.items():
            if tally.count >= max(least, self._good[name] + 1) and name not in self._presumed:
                return (
                    f"the column {name!r} is mostly unreadable: {tally.count:,} cells are not "
                    f"numbers, such as {tally.example!r} on {tally.where(1)}"
                )
        return None

    @property
    def is_sound(self) -> bool:
        """Whether a run that is refused later would have used up no unreadable stretch so far."""
        return not (self._ends_badly or self._unreadable(ENOUGH_CELLS))

    def require_readable(self, least: int) -> None:
        """Raise if most rows, or most of a column's cells, and at least ``least``, were bad."""
        if problem := self._unreadable(least):
            raise ValueError(problem)
