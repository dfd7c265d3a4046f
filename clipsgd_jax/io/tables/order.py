"""Noticing disorder: in files before any row is learned, and in a pipe as the rows come."""

import contextlib
import enum
from collections.abc import Callable

import numpy as np

from clipsgd_jax.io.resuming.overlap import Learned, Stamped
from clipsgd_jax.io.resuming.timeline import Judged, agreement
from clipsgd_jax.io.resuming.verdicts import Verdict
from clipsgd_jax.io.tables.passage import Passage

# Unordered input is sorted in memory. At these limits the command needs about 2 GB.
MAX_UNORDERED_ROWS, MAX_UNORDERED_VALUES = 5_000_000, 10_000_000
# A pipe may have a straggler, but no more than one row in ten of its latest twenty.
_ROWS_PER_STRAGGLER, _WATCHED_ROWS = 10, 20
_MOST_REVISED = 20  # Of one key's rows, when a poll goes over the one before.


class Order(enum.Enum):
    ORDERED = enum.auto()
    UNORDERED = enum.auto()
    # A stamp seems mistyped, which only all the rows together can tell from a misplaced row.
    DOUBTFUL = enum.auto()


def most_unordered_rows(width: int) -> int:
    return min(MAX_UNORDERED_ROWS, MAX_UNORDERED_VALUES // max(width, 1))


def disagreement(rows: Stamped, judged: Judged) -> int:
    """How many more rows differ from those that had their times than speak for an overlap.

    An input that goes back over its own times is several polls if this is negative. Otherwise it is
    several tables, one below the other, and all its rows count.
    """
    revised = int(np.count_nonzero(judged.verdicts == Verdict.REVISED))
    return revised - agreement(judged.verdicts == Verdict.REPEATED, rows.hashes)


def never_goes_back(passage: Passage, give_up: Callable[[], bool]) -> bool:
    """Whether files are in order over all keys together. Most are, and this is quick to see."""
    latest = -np.inf
    with contextlib.suppress(ValueError):  # The run itself reports it, after the rows before it.
        for reader in passage.readers():
            for readings in reader.instants():
                times, *others = readings.values()
                times = np.append(latest, times[~np.isnan(times)])
                if others or give_up() or np.any(times[1:] < times[:-1]):
                    return False
                latest = times[-1]
    return True


def order_of(passage: Passage, learned: Learned, give_up: Callable[[], bool]) -> Order:
    """Go through files as the run would, but learn nothing, and say if the run can do so."""
    count, file, has_stray, steps_back, balance = 0, 0, False, False, 0
    learned = learned.for_a_trial()
    # The run itself reports an error, after the rows before it.
    with contextlib.suppress(ValueError), contextlib.closing(passage.blocks()) as blocks:
        for block in blocks:
            if give_up():  # Then no row is learned before the run ends.
                return Order.UNORDERED
            if block is None or (rows := block.stamped) is None:
                continue
            if rows.file != file:
                if steps_back and balance >= 0:
                    return Order.UNORDERED
                file, steps_back, balance = rows.file, False, 0
            learned, judged = learned.take(rows)
            if np.any(judged.verdicts > Verdict.LATE):
                return Order.UNORDERED
            count, has_stray = count + len(rows.hashes), has_stray or judged.has_stray
            if steps_back := steps_back or judged.steps_back:
                balance += disagreement(rows, judged)
    fits = count <= most_unordered_rows(len(passage.reader.roles.values))
    if steps_back and (balance > 0 or (balance == 0 and fits)):
        return Order.UNORDERED
    return Order.DOUBTFUL if has_stray and fits else Order.ORDERED


class Guard:
    """Watches rows that are learned as they come, and finds where they run backwards."""

    def __init__(self) -> None:
        self._latest = np.zeros(0, bool)

    def first_backwards(self, rows: Stamped, judged: Judged) -> int | None:
        """The row of the next block at which to refuse the input, if there is one."""
        if judged.steps_back and disagreement(rows, judged) > _MOST_REVISED * len(rows.keys.names):
            return int(np.argmax(judged.verdicts == Verdict.REVISED))
        is_backwards = judged.verdicts == Verdict.BACKWARDS
        both = np.append(self._latest, is_backwards)
        self._latest = both[-_WATCHED_ROWS:]
        places = np.flatnonzero(both)
        counts = 1 + np.arange(len(places)) - np.searchsorted(places, places - _WATCHED_ROWS + 1)
        is_many = counts * _ROWS_PER_STRAGGLER > np.minimum(places + 1, _WATCHED_ROWS)
        found = places[is_many] - (len(both) - len(is_backwards))
        return int(found[found >= 0][0]) if np.any(found >= 0) else None
