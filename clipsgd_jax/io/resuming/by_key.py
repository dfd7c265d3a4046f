"""What is remembered of each key's rows, in bounded memory: all their times, and some values.

Both classes are values: ``plus`` returns a new one. Rows that were added wait in a list until they
are asked for, so that a pipe's row costs the same however many keys there are. What they hold
depends on the rows alone, and not on when that happens.
"""

import copy
from typing import Any, ClassVar, Self

import numpy as np

from clipsgd_jax.io.packing import packed, unpacked

UNKNOWN = 0  # The hash of rows that are only counted.
EVERY_TIME = 0.0  # The step of a stretch in which any time counts as held.

# How much is kept for all keys together, and the least and most for one key.
_STRETCHES, _STRETCHES_PER_KEY = 1 << 16, (4, 1 << 13)
_ROWS, _ROWS_PER_KEY = 1 << 16, (3, 1 << 10)
_FIRST_ROWS = 8  # They tell an older export from other rows that have the same times.
_LEAST_PER_STAMP = 256
_MOST_WAITING_ROWS, _MOST_WAITING_PARTS = 100_000, 200

Columns = tuple[np.ndarray, ...]


def row_hashes(values: np.ndarray) -> np.ndarray:
    """A number for each row, the same in every release. The mixing is SplitMix64's."""
    bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
    bits = bits + np.arange(1, values.shape[1] + 1, dtype=np.uint64)[None] * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return (bits ^ (bits >> 31)).sum(axis=1)


def by_owner(owners: np.ndarray) -> np.ndarray:
    """The stable order of key numbers. NumPy sorts 16-bit integers in linear time."""
    is_small = owners.max(initial=0) < 1 << 16
    return np.argsort(owners.astype(np.uint16) if is_small else owners, kind="stable")


def _order_of(owners: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The stable order by owner, and then by number. Times are mostly in order already."""
    order = by_owner(owners)
    if np.any((np.diff(numbers[order]) < 0) & (np.diff(owners[order]) == 0)):
        order = np.argsort(numbers, kind="stable")
        return order[by_owner(owners[order])]
    return order


def _in_order(columns: Columns) -> Columns:
    order = _order_of(columns[0], columns[1])
    return tuple(each[order] for each in columns)


def begins(*columns: np.ndarray) -> np.ndarray:
    """Which rows differ from the row before in any column."""
    found = np.ones(len(columns[0]), bool)
    found[1:] = np.any([each[1:] != each[:-1] for each in columns], axis=0)
    return found


def _ends_of(is_first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the first row of its group and the one past the last."""
    edges = np.append(np.flatnonzero(is_first), len(is_first))
    sizes = np.diff(edges)
    return np.repeat(edges[:-1], sizes), np.repeat(edges[1:], sizes)


class _Table:
    """Columns that begin with each row's ``owners``, a key's number, and its ``times``."""

    _TYPES: ClassVar[dict[str, type]]

    def __init__(self, columns: Columns | None = None, keys: int = 1) -> None:
        self._held = columns or tuple(np.zeros(0, kind) for kind in self._TYPES.values())
        self._waiting: tuple[Columns, ...] = ()
        self._keys, self._waiting_rows = keys, 0

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Self:
        return cls(tuple(unpacked(stored[name], kind) for name, kind in cls._TYPES.items()))

    def remember(self) -> dict[str, Any]:
        return dict(zip(self._TYPES, map(packed, self.columns), strict=True))

    def _merged(self, added: Columns) -> Columns:
        raise NotImplementedError

    def _room(self, total: int, limits: tuple[int, int]) -> int:
        return min(max(total // self._keys, limits[0]), limits[1])

    def _merge(self) -> None:
        if self._waiting:
            merged = self._merged(tuple(map(np.concatenate, zip(*self._waiting, strict=True))))
            kinds = self._TYPES.values()
            self._held = tuple(map(np.asarray, merged, kinds))
            self._waiting, self._waiting_rows = (), 0

    @property
    def columns(self) -> Columns:
        """Sorted by owner, and then by time."""
        self._merge()
        return self._held

    def plus(self, keys: int, *added: np.ndarray) -> Self:
        """With some more rows. ``keys`` is how many share the room."""
        other = copy.copy(self)
        other._keys, other._waiting = keys, (*self._waiting, added)
        other._waiting_rows += len(added[0])
        if other._waiting_rows > max(_MOST_WAITING_ROWS, len(self._held[0])):
            other._merge()
        elif len(other._waiting) > _MOST_WAITING_PARTS:
            other._waiting = (tuple(map(np.concatenate, zip(*other._waiting, strict=True))),)
        return other

    def renumbered(self, numbers: np.ndarray) -> Self:
        """With each owner's new number, in the same order. Those with -1 are dropped."""
        owners, *rest = self.columns
        kept = numbers[owners] >= 0
        return type(self)((numbers[owners[kept]].astype(np.int32), *(each[kept] for each in rest)))


class HeldTimes(_Table):
    """A set of times for each key, in run-length encoding.

    An entry holds its own time, and every multiple of its step from there up to the next entry. So
    a series with a regular step needs two entries for each gap, however long it is. Where a key has
    too many entries, old ones are joined under the step ``EVERY_TIME``.
    """

    _TYPES: ClassVar = {"owners": np.int32, "times": float, "steps": float}

    def _stretches(self, owners: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and step of the entry in which each time lies; NaN before a key's first."""
        held_owners, starts, steps = self._held
        if not len(starts):
            return np.full(len(times), np.nan), np.full(len(times), np.nan)
        at = (
            np.searchsorted(pairs_of(held_owners, starts), pairs_of(owners, times), side="right")
            - 1
        )
        is_own = (at >= 0) & (held_owners[at] == owners)
        return np.where(is_own, starts[at], np.nan), np.where(is_own, steps[at], np.nan)

    def first(self, owners: np.ndarray) -> np.ndarray:
        """The earliest time of each key, or infinity."""
        held_owners, times, _ = self.columns
        found = np.full(max(owners.max(), held_owners.max(initial=0)) + 1, np.inf)
        np.minimum.at(found, held_owners, times)
        return found[owners]

    def holds(self, owners: np.ndarray, times: np.ndarray) -> np.ndarray:
        self._merge()
        return _is_on_the_grid(times, *self._stretches(owners, times))

    def _merged(self, added: Columns) -> Columns:
        owners, times = added
        held_owners, held_times, held_steps = self._held
        last = np.full(max(owners.max(initial=0), held_owners.max(initial=0)) + 1, -np.inf)
        np.maximum.at(last, held_owners, held_times)
        early = np.flatnonzero(times < last[owners])
        starts, steps = self._stretches(owners[early], times[early])
        is_held = _is_on_the_grid(times[early], starts, steps)
        # A time within a stretch parts it at the two neighbours on its grid.
        parts = ~is_held & ~np.isnan(starts)
        within, starts, steps = early[parts], starts[parts], steps[parts]
        below = starts + np.floor((times[within] - starts) / steps) * steps
        owners_within = owners[within]
        owners, times = np.delete(owners, early[is_held]), np.delete(times, early[is_held])
        # An infinite step stands for the distance to the next entry. Of equal times, the first
        # is kept.
        groups = [
            (owners_within, below, np.full(len(below), np.inf)),
            (held_owners, held_times, held_steps),
            (owners_within, below + steps, steps),
            (owners, times, np.full(len(times), np.inf)),
        ]
        merged = _in_order(tuple(map(np.concatenate, zip(*groups, strict=True))))
        is_first = begins(*merged[:2])
        owners, times, steps = (each[is_first] for each in merged)
        distances = np.where(owners[1:] == owners[:-1], np.diff(times), np.inf)
        steps[:-1] = np.where(np.isinf(steps[:-1]), distances, steps[:-1])
        changes = begins(owners, steps)
        return self._trimmed(owners[changes], times[changes], steps[changes])

    def _trimmed(self, owners: np.ndarray, times: np.ndarray, steps: np.ndarray) -> Columns:
        """Keep each key's latest entries, and of the others those with the longest gaps."""
        room = self._room(_STRETCHES, _STRETCHES_PER_KEY)
        is_first = begins(owners)
        is_exact = _ends_of(is_first)[1] - np.arange(len(owners)) <= room
        old = np.flatnonzero(~is_exact)
        old = old[_order_of(owners[old], -steps[old])]
        is_exact[old] = np.arange(len(old)) - _ends_of(begins(owners[old]))[0] < room // 2
        kept = is_exact | is_first | np.roll(is_exact, 1)
        return owners[kept], times[kept], np.where(is_exact, steps, EVERY_TIME)[kept]


def pairs_of(owners: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Complex numbers sort by their real part, and then by the other."""
    pairs = owners.astype(complex)
    pairs.imag = times
    return pairs


def _is_on_the_grid(times: np.ndarray, starts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        nearest = starts + np.round((times - starts) / steps) * steps
        is_near = np.abs(nearest - times) <= 2 * np.spacing(np.abs(times))
    return (times == starts) | is_near | ((steps == EVERY_TIME) & ~np.isnan(times))


class HeldRows(_Table):
    """The hashes of each key's first few rows and its latest ones, by whole stamps.

    Of very many rows that share a stamp, the earlier are one entry with the hash ``UNKNOWN``.
    """

    _TYPES: ClassVar = {"owners": np.int32, "times": float, "hashes": np.uint64, "counts": np.int64}

    def _merged(self, added: Columns) -> Columns:
        both = zip(self._held, (*added, np.ones(len(added[0]), np.int64)), strict=True)
        owners, times, hashes, counts = _in_order(tuple(map(np.concatenate, both)))
        room = self._room(_ROWS, _ROWS_PER_KEY)
        (key_first, key_stop), (first, stop) = map(
            _ends_of, (begins(owners), begins(owners, times))
        )
        is_early = first - key_first < min(_FIRST_ROWS, room // 4)
        kept = np.flatnonzero(is_early | (key_stop - stop < room))
        is_counted = stop[kept] - kept > max(_LEAST_PER_STAMP, _ROWS // self._keys)
        owners, times, hashes = (
            owners[kept],
            times[kept],
            np.where(is_counted, UNKNOWN, hashes[kept]),
        )
        starts = np.flatnonzero(begins(owners, times) | ~is_counted)
        return owners[starts], times[starts], hashes[starts], np.add.reduceat(counts[kept], starts)

    def compare(
        self, owners: np.ndarray, times: np.ndarray, hashes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which rows have a stamp whose values are known, and which have those very values."""
        held_owners, held_times, held_hashes, _ = self.columns
        known = np.isin(held_owners, owners) & (held_hashes != UNKNOWN)
        held = row_hashes(np.column_stack([held_owners[known], held_times[known]]))
        stamps = row_hashes(np.column_stack([owners, times]))
        # NumPy 2.0's other method overflows on numbers of all 64 bits.
        is_known = np.isin(stamps, held, kind="sort")
        return is_known, np.isin(stamps + hashes, held + held_hashes[known], kind="sort")
