"""The rule for dated rows, one key at a time: a time is learned once, and in order."""

import collections
import dataclasses
import enum
import itertools
import math
from typing import NamedTuple

from clipsgd_jax.data.durations import DAY, HOUR, MOST_OF_A_YEAR
from clipsgd_jax.data.zones import is_repeated_hour
from clipsgd_jax.io.resuming.by_key import UNKNOWN

_FAR_STEPS = 100  # A leap of so many steps that the next row takes back was a wrong stamp.
_JUDGED_STAMPS = 13  # A year of months has three lengths, and events have about a dozen.


class Verdict(enum.IntEnum):
    """What a row is. The first is learned, the next three are skipped, and the rest are late."""

    NEW = 0
    REPEATED = 1  # An earlier row had its time and its values.
    HELD = 2  # An earlier row had its time, and values that are no longer known.
    REVISED = 3  # An earlier row had its time, and other values.
    LATE = 4  # Its time is before one that an earlier run reached.
    MISSED = 5  # Its time is before one that this run reached, and it stands in an overlap.
    BACKWARDS = 6  # The same outside an overlap: the input is out of order.


class DatedRow(NamedTuple):
    """
    Attributes:
        is_held: the key has had its time.
        is_same: the key has had its time with these values.
    """

    time: float
    digest: int
    is_held: bool
    is_same: bool


class _Place(NamedTuple):
    """
    Attributes:
        stamp: the row's time; that of the row before, if it has none or a wrong one.
        is_fresh: it moves the key's time on, and so is certainly new.
        is_behind: the key has reached a later time.
    """

    row: int
    stamp: float
    is_fresh: bool
    is_behind: bool


@dataclasses.dataclass(slots=True)
class Walk:
    """Judges one key's next rows, and moves on with them. A time that is not known is -inf.

    Attributes:
        latest: the furthest time learned; ``before`` is the one before it.
        previous: the stamp of the key's last row in this input.
        floor: what ``latest`` was when the run began.
        known: by stamp, how many learned rows had each hash.
        unmatched: those of the ``previous`` stamp that this input has not yet shown again.
        has_ties: the job has had rows of one key that share a stamp.
        is_apart: the input is known to hold other rows, whatever their times.
        has_stray, steps_back: what the rows showed.
    """

    latest: float
    before: float
    previous: float
    floor: float
    known: dict[float, dict[int, float]]
    unmatched: dict[int, float]
    has_ties: bool
    is_apart: bool
    calendar: bool
    local: bool
    has_stray: bool = False
    steps_back: bool = False

    def _disproves_latest(self, time: float) -> bool:
        """Whether a row goes on from the time before the latest, far behind that one."""
        leap, step = self.latest - time, time - self.before
        if step < 0 or (step == 0 and self.previous != self.latest):
            return False
        is_far = step > 0 and leap >= _FAR_STEPS * step
        return (leap >= MOST_OF_A_YEAR or (is_far and leap >= DAY)) if self.calendar else is_far

    def _is_far_behind(self, row: DatedRow, following: float | None, last: float) -> bool:
        """Whether a row alone is a year or more before the ``last`` time."""
        has_short_steps = 0 < self.latest - self.before < MOST_OF_A_YEAR / 3
        if not (self.calendar and has_short_steps and last - row.time >= MOST_OF_A_YEAR):
            return False
        if following is None:
            return not (row.is_held if self.previous == -math.inf else row.is_same)
        return not (row.is_same or following < last)

    def _repeats_the_hour(self, row: DatedRow, last: float) -> bool:
        """An input may begin in the second showing of the hour, or overlap the first."""
        hour = row.time // HOUR
        goes_back = not row.is_same if self.previous == -math.inf else row.time < last
        return self.local and goes_back and hour == last // HOUR and is_repeated_hour(int(hour))

    def _place_earlier(self, row: DatedRow, following: float | None) -> tuple[float, bool]:
        """The stamp of a row that is not after the latest, and whether it is fresh."""
        is_first = self.previous == -math.inf
        last = self.latest if is_first else self.previous
        if self._disproves_latest(row.time):
            is_fresh = row.time == self.before or not row.is_held
            self.latest = self.before = row.time
            self.floor, self.has_stray = min(self.floor, row.time), True
            return row.time, is_fresh
        if self._is_far_behind(row, following, last):
            self.before, self.has_stray = self.latest, True  # The next such row is no stray.
            return last, is_first
        if self._repeats_the_hour(row, last):
            return last, is_first
        self.steps_back |= row.time < self.previous
        return row.time, False

    def _places(self, rows: list[DatedRow]) -> list[_Place]:
        """Without the rows whose stamp was found to be wrong when they first came."""
        places = []
        for index, row in enumerate(rows):
            if row.time > self.latest:
                if row.is_same and row.time - self.previous > 2 * (self.latest - self.before):
                    continue
                stamp, is_fresh = row.time, True
                self.before, self.latest = self.latest, stamp
            elif math.isnan(row.time):
                stamp, is_fresh = self.previous, self.previous == -math.inf
            else:
                following = rows[index + 1].time if index + 1 < len(rows) else None
                stamp, is_fresh = self._place_earlier(row, following)
            self.previous = stamp
            places.append(_Place(index, stamp, is_fresh, -math.inf < stamp < self.latest))
        return places

    def _match(self, digests: list[int], *, may_revise: bool) -> list[Verdict]:
        """Pair the rows of one stamp with the ``unmatched``: equal ones first."""
        left, found = self.unmatched, []
        for digest in digests:
            found.append(Verdict.REPEATED if digest in left else Verdict.NEW)
            _take_one(left, digest)
        may_be_held = may_revise or Verdict.REPEATED in found or left.get(UNKNOWN) == math.inf
        for index, verdict in enumerate(found):
            if verdict == Verdict.NEW and UNKNOWN in left and may_be_held:
                found[index] = Verdict.HELD
                _take_one(left, UNKNOWN)
            elif verdict == Verdict.NEW and left and may_revise:
                found[index] = Verdict.REVISED
                _take_one(left, next(iter(left)))
        return found

    def _has_buckets(self) -> bool:
        """Whether the key has one row for each step of time, so that a time names a row.

        Otherwise its rows are events. One with other values is then another row, unless the input
        has been repeating the rows before it.
        """
        stamps = sorted(itertools.islice(reversed(self.known), _JUDGED_STAMPS))
        steps = [f"{after - before:.3g}" for before, after in itertools.pairwise(stamps)]
        return not self.has_ties and len(set(steps)) <= 1 + len(steps) // 2

    def _earlier_rows(self, place: _Place, row: DatedRow) -> dict[int, float]:
        if place.is_fresh or self.is_apart:
            return {}
        if place.stamp in self.known:
            return dict(self.known[place.stamp])
        return {UNKNOWN: math.inf} if row.is_held else {}

    def judge(self, rows: list[DatedRow]) -> tuple[list[Verdict], list[float]]:
        """Each row's verdict and stamp."""
        verdicts, stamps = [Verdict.REPEATED] * len(rows), [-math.inf] * len(rows)
        last, in_overlap = self.previous, -math.inf < self.previous < self.latest
        for stamp, group in itertools.groupby(self._places(rows), lambda place: place.stamp):
            places = list(group)
            first, digests = places[0], [rows[place.row].digest for place in places]
            if stamp != last or first.is_fresh:
                self.unmatched = self._earlier_rows(first, rows[first.row])
            found, last = [Verdict.NEW] * len(places), stamp
            if self.unmatched:
                may_revise = in_overlap or (len(places) == 1 and self._has_buckets())
                found = self._match(digests, may_revise=may_revise)
                in_overlap |= Verdict.REPEATED in found or Verdict.HELD in found
            in_overlap &= first.is_behind
            for place, digest, verdict in zip(places, digests, found, strict=True):
                if verdict == Verdict.NEW:
                    counts = self.known.setdefault(stamp, {})
                    counts[digest] = counts.get(digest, 0) + 1
                    verdict = self._lateness(stamp, in_overlap) if first.is_behind else verdict
                verdicts[place.row], stamps[place.row] = verdict, stamp
        return verdicts, stamps

    def _lateness(self, stamp: float, in_overlap: bool) -> Verdict:
        if stamp < self.floor:
            return Verdict.LATE
        return Verdict.MISSED if in_overlap else Verdict.BACKWARDS


def _take_one(counts: dict[int, float], digest: int) -> None:
    if counts.get(digest, 0) > 1:
        counts[digest] -= 1
    else:
        counts.pop(digest, None)


def by_stamp(
    times: list[float], digests: list[int], counts: list[int]
) -> dict[float, dict[int, float]]:
    """Rows in the form of ``Walk.known``."""
    known = collections.defaultdict[float, dict[int, float]](dict)
    for time, digest, count in zip(times, digests, counts, strict=True):
        known[time][digest] = known[time].get(digest, 0) + count
    return known
