"""Consecutive rows, as a model takes them."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from clipsgd_jax.io.overlap import Overlap
from clipsgd_jax.io.time_column import RowTimes


class Position(NamedTuple):
    """A place in the input.

    Attributes:
        mark: finds the place again, and says how columns and times are read there.
        file: how many files with rows came before this one in the run.
        line: that of the last row read; 0 before the first, and None in a pipe.
        overlap: the rows of this file that are to be skipped.
        keys: how many key numbers have been given out.
        is_sound: the rows before do not look like the start of an unreadable stretch.
    """

    mark: dict[str, Any]
    file: int
    line: int | None
    overlap: Overlap
    keys: int = 0
    is_sound: bool = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """Rows of one file.

    Attributes:
        values: (rows, columns), with NaN where a cell was not read. A text feature's are hashes.
        lines: the rows' places in the file. They start again in the next.
        file: its name, if the run has several.
        target: numbers or text labels.
        time: as it was typed; ``times`` is as it was read.
        day_and_time: where the time of day has a column of its own, both as typed.
        is_labelled: the rows that the column of labels marks.
        key: each row's key as one text, which joins the ``key_columns``.
        key_numbers: counts keys as they first appear.
        takeovers: the rows at which a new key takes the number of an expired one.
    """

    values: np.ndarray
    lines: np.ndarray
    file: str | None = None
    target: np.ndarray | None
    time: pa.Array | None
    times: RowTimes | None
    day_and_time: pa.Array | None = None
    is_labelled: np.ndarray | None = None
    key: pa.Array | None
    key_columns: list[pa.Array]
    key_numbers: np.ndarray | None = None
    takeovers: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    end: Position

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def restarted(self) -> np.ndarray:
        """The numbers whose earlier rows were another key's."""
        return self.takeovers if self.key_numbers is None else self.key_numbers[self.takeovers]

    def _slice(self, start: int, stop: int) -> "Batch":
        span, times = slice(start, stop), self.times
        fields: dict[str, Any] = {
            name: each[span]
            for name, each in vars(self).items()
            if isinstance(each, np.ndarray | pa.Array)
        }
        first, last = np.searchsorted(self.takeovers, [start, stop])
        fields |= {
            "times": times
            and times._replace(instants=times.instants[span], offsets=times.offsets[span]),
            "key_columns": [column[span] for column in self.key_columns],
            "takeovers": self.takeovers[first:last] - start,
        }
        return dataclasses.replace(self, **fields)

    def pieces(self) -> Iterator[tuple[slice, "Batch"]]:
        """Cut it so that, within a piece, each number is one key's."""
        if self.key_numbers is None or not len(self.takeovers):
            yield slice(None), self
            return
        order = np.argsort(self.key_numbers, kind="stable")
        previous = np.full(len(self), -1)  # The row before with the same number.
        previous[order[1:]] = np.where(np.diff(self.key_numbers[order]) == 0, order[:-1], -1)
        start = 0
        for row in self.takeovers.tolist():
            if previous[row] >= start:
                yield slice(start, row), self._slice(start, row)
                start = row
        yield slice(start, None), self._slice(start, len(self))
