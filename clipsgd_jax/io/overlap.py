"""Exports that overlap: each key's last rows, and the rows of a new file that come up to them."""

import collections
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from clipsgd_jax.io.keys import Keys, RowKeys
from clipsgd_jax.io.packing import packed, unpacked
from clipsgd_jax.io.time_column import Moments

_ROWS_PER_STAMP = 256  # Of more rows that share a key's last stamp, the earlier are only counted.


def row_hashes(values: np.ndarray) -> np.ndarray:
    """A number for each row, the same in every release. The mixing is SplitMix64's."""
    bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
    bits = bits + np.arange(1, values.shape[1] + 1, dtype=np.uint64)[None] * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return (bits ^ (bits >> 31)).sum(axis=1)


class Scanned(NamedTuple):
    """A block of a new file. ``hashes`` gives ``row_hashes`` of the rows that a mask chooses."""

    lines: np.ndarray
    keys: RowKeys
    moments: Moments
    hashes: Callable[[np.ndarray], np.ndarray]


class Overlap(NamedTuple):
    """The rows of a file that were seen before.

    Attributes:
        ends: by key, the line of its last such row, and the latest time that it had reached.
        spared: lines before those that are new, although they share the last stamp.
    """

    ends: dict[str, tuple[int, float | None]]
    spared: list[int]

    def after(self, line: int) -> "Overlap":
        ends = {name: end for name, end in self.ends.items() if end[0] > line}
        return Overlap(ends, [each for each in self.spared if each > line])

    def covers(self, lines: np.ndarray, keys: RowKeys, instants: np.ndarray) -> np.ndarray:
        """A row with a later time is new wherever it stands, as in a newest-first export."""
        ends = np.array([self.ends.get(name, (0, None)) for name in keys.names], float)
        line, latest = ends[keys.places].T
        return (lines <= line) & ~(instants > latest) & ~np.isin(lines, self.spared)


def _seen(known: list[int], count: int, found: list[int]) -> list[int]:
    """The places among a stamp's ``found`` rows of those seen; none unless the last is there."""
    places = [place for place, each in enumerate(found) if each == known[-1]]
    if not places:
        return []
    if count > len(known):
        return list(range(max([each for each in places if each < count] or places[:1]) + 1))
    left, seen = collections.Counter(known), []
    for place, each in enumerate(found):
        if left[each] > 0:
            left[each] -= 1
            seen.append(place)
    return seen


def _grouped(numbers: np.ndarray, items: np.ndarray) -> dict[int, list[int]]:
    groups = collections.defaultdict(list)
    for number, item in zip(numbers.tolist(), items.tolist(), strict=True):
        groups[number].append(item)
    return groups


class LastRows:
    """By key number: the last stamp, the rows that had it, and the latest time reached.

    A stamp is an instant, or a hash of the cell where no spelling is sure. Of expired keys there
    remains only the ``horizon``, the latest time that any had reached.
    """

    def __init__(self, stored: dict[str, Any] | None) -> None:
        def array(name: str, dtype: type) -> np.ndarray:
            return unpacked(stored[name] if stored else "", dtype)

        self._stamps, self._latest = array("stamps", float), array("latest", float)
        self._counts = array("counts", np.int64)
        self._rows = [(array("owners", np.int32), array("hashes", np.uint64))]
        self._horizon = float(array("horizon", float).max(initial=-np.inf))
        self._added = 0

    def __bool__(self) -> bool:
        return bool(self._counts.any())

    def remember(self) -> dict[str, Any]:
        owners, hashes = self._compact()
        arrays = {"stamps": self._stamps, "latest": self._latest, "counts": self._counts}
        arrays |= {"owners": owners, "hashes": hashes, "horizon": np.array([self._horizon])}
        return {name: packed(array) for name, array in arrays.items()}

    def _compact(self) -> tuple[np.ndarray, np.ndarray]:
        """Drop the rows of earlier stamps. Return each row's key number and hash."""
        if self._added:
            owners, hashes = map(np.concatenate, zip(*self._rows, strict=True))
            order = np.argsort(owners, kind="stable")
            owners, hashes = owners[order], hashes[order]
            from_the_end = np.searchsorted(owners, owners, side="right") - np.arange(len(owners))
            kept = from_the_end <= np.minimum(self._counts[owners], _ROWS_PER_STAMP)
            self._rows, self._added = [(owners[kept], hashes[kept])], 0
        return self._rows[0]

    def _reserve(self, count: int) -> None:
        if count > len(self._stamps):
            more = max(count - len(self._stamps), len(self._stamps) // 4)
            self._stamps = np.append(self._stamps, np.full(more, np.nan))
            self._latest = np.append(self._latest, np.full(more, -np.inf))
            self._counts = np.append(self._counts, np.zeros(more, np.int64))

    def forget(self, numbers: np.ndarray) -> None:
        numbers = numbers[numbers < len(self._stamps)]
        self._horizon = max(self._horizon, self._latest[numbers].max(initial=-np.inf))
        self._stamps[numbers], self._latest[numbers], self._counts[numbers] = np.nan, -np.inf, 0

    def add(
        self, numbers: np.ndarray, stamps: np.ndarray, instants: np.ndarray, hashes: np.ndarray
    ) -> None:
        """Take the next rows. Those whose stamp is NaN cannot be found again."""
        self._reserve(int(numbers.max()) + 1)
        np.maximum.at(self._latest, numbers, np.where(np.isnan(instants), -np.inf, instants))
        numbers, stamps, hashes = (each[~np.isnan(stamps)] for each in (numbers, stamps, hashes))
        before = self._stamps[numbers]
        self._stamps[numbers] = stamps  # Of repeated indices, the last is assigned.
        self._counts[numbers[self._stamps[numbers] != before]] = 0
        at_last = self._stamps[numbers] == stamps
        np.add.at(self._counts, numbers[at_last], 1)
        self._rows.append((numbers[at_last], hashes[at_last]))
        self._added += int(at_last.sum()) + 10
        if self._added > len(self._rows[0][0]) + 10_000:
            self._compact()

    def find(self, blocks: Iterable[Scanned], keys: Keys) -> Overlap:
        """Look through a new file for each key's last row."""
        self._reserve(len(keys.names))
        horizon = max(self._horizon, self._latest[list(keys.free)].max(initial=-np.inf))
        has_typed = bool(np.any((self._counts > 0) & ~(self._stamps <= self._latest)))
        matches, expired = [], dict[str, tuple[int, float | None]]()
        for lines, (names, places), moments, hashes in blocks:
            numbers = np.array([keys.numbers.get(name, -1) for name in names])[places]
            stamps = np.where(numbers < 0, np.nan, self._stamps[numbers])
            at_last = moments.instants == stamps
            if has_typed:
                at_last |= moments.as_typed() == stamps
            if at_last.any():
                matches.append((numbers[at_last], lines[at_last], hashes(at_last)))
            old = (numbers < 0) & (moments.instants <= horizon)
            for place, line in zip(places[old].tolist(), lines[old].tolist(), strict=True):
                expired[names[place]] = line, horizon
        if not matches:
            return Overlap({}, [])
        ends, spared = self._ends(*map(np.concatenate, zip(*matches, strict=True)))
        named = {keys.names[number] if keys.names else "": end for number, end in ends.items()}
        return Overlap(named and expired | named, spared)

    def _ends(
        self, numbers: np.ndarray, lines: np.ndarray, hashes: np.ndarray
    ) -> tuple[dict[int, tuple[int, float | None]], list[int]]:
        known, all_lines = _grouped(*self._compact()), _grouped(numbers, lines)
        ends, spared = {}, []
        for number, found in _grouped(numbers, hashes).items():
            if seen := _seen(known[number], int(self._counts[number]), found):
                own, latest = all_lines[number], float(self._latest[number])
                ends[number] = own[seen[-1]], latest if self._stamps[number] <= latest else None
                spared += [own[place] for place in sorted(set(range(seen[-1])) - set(seen))]
        return ends, spared
