"""Every key's times so far, and the verdict on each row of the next block.

A key whose rows simply go on is handled for the whole block at once. Any other gets a ``Walk``.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from clipsgd_jax.io.packing import packed, unpacked
from clipsgd_jax.io.resuming.by_key import UNKNOWN, HeldRows, HeldTimes, begins, by_owner
from clipsgd_jax.io.resuming.verdicts import DatedRow, Verdict, Walk, by_stamp

LONG_AGO = -1e300  # Where the times of a state from an earlier release begin.
# The columns of a key's times: those of a ``Walk``, and the highest stamp, if only a wrong one.
LATEST, BEFORE, PREVIOUS, FLOOR, HIGHEST = range(5)
_UNSURE = -1  # In the place of a verdict that only a ``Walk`` can give.
_LEAST_EVIDENCE = 4  # Fewer rows that differ are revisions, however short the overlap.
_NEAR_THE_START = 0.01  # As a share of all the times so far.


class Dated(NamedTuple):
    """A block's rows in one reading of their times.

    Attributes:
        local: the times are a local clock's, with no zone.
        may_share_times: other inputs may hold other rows with the same times, as do a model's
            tables, and the partitions of a folder.
    """

    owners: np.ndarray
    times: np.ndarray
    hashes: np.ndarray
    calendar: bool
    local: bool
    may_share_times: bool

    def take(self, rows: np.ndarray) -> "Dated":
        owners, times, hashes = self.owners[rows], self.times[rows], self.hashes[rows]
        return self._replace(owners=owners, times=times, hashes=hashes)


class Judged(NamedTuple):
    """
    Attributes:
        has_stray: some stamp was taken for wrong.
        steps_back: some key's time goes back within the input.
        starts_again: the input's numbers are its own, and do not continue those before.
    """

    verdicts: np.ndarray
    has_stray: bool = False
    steps_back: bool = False
    starts_again: bool = False


def is_skipped(verdicts: np.ndarray) -> np.ndarray:
    return (verdicts > Verdict.NEW) & (verdicts < Verdict.LATE)


def agreement(is_same: np.ndarray, hashes: np.ndarray) -> int:
    """How many rows speak for an overlap. A run of zeros does so only once."""
    return int(np.count_nonzero(is_same & begins(hashes)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Progress:
    """What the present input has shown so far.

    Attributes:
        unmatched: by key, as in a ``Walk``.
        is_apart: most of its rows differ from those that had the same times. None until known.
        overlaps: some of its rows were skipped.
        old_keys, horizon: the number of keys, and the timeline's horizon, when it began.
    """

    unmatched: dict[int, dict[int, float]] = dataclasses.field(default_factory=dict)
    is_apart: bool | None = None
    overlaps: bool = False
    old_keys: int = 0
    horizon: float = LONG_AGO


@dataclasses.dataclass(frozen=True, kw_only=True)
class Timeline:
    """A value: every method returns a new one.

    Attributes:
        reached: a row for each key, with the columns from ``LATEST`` to ``HIGHEST``.
        horizon: all that remains of forgotten keys: the latest time that any had reached.
    """

    reached: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, HIGHEST + 1)))
    times: HeldTimes = dataclasses.field(default_factory=HeldTimes)
    rows: HeldRows = dataclasses.field(default_factory=HeldRows)
    horizon: float = LONG_AGO
    progress: Progress = dataclasses.field(default_factory=Progress)

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Self:
        unmatched = {
            owner: {digest: float(count) for digest, count in counts}
            for owner, counts in stored["progress"]["unmatched"]
        }
        reached = unpacked(stored["reached"], float).reshape(-1, HIGHEST + 1)
        reached[:, FLOOR] = reached[:, LATEST]
        return cls(
            reached=reached,
            times=HeldTimes.restored(stored["times"]),
            rows=HeldRows.restored(stored["rows"]),
            horizon=stored["horizon"],
            progress=Progress(**stored["progress"] | {"unmatched": unmatched}),
        )

    def remember(self) -> dict[str, Any]:
        unmatched = [
            [owner, [[digest, str(count)] for digest, count in counts.items()]]  # It may be inf.
            for owner, counts in self.progress.unmatched.items()
        ]
        return {
            "reached": packed(self.reached),
            "times": self.times.remember(),
            "rows": self.rows.remember(),
            "horizon": self.horizon,
            "progress": vars(self.progress) | {"unmatched": unmatched},
        }

    def begin(self, *, goes_on: bool, is_apart: bool | None = None) -> Self:
        """Start on an input: a new one, or one that ``goes_on`` from each key's latest row."""
        reached = self.reached.copy()
        reached[:, PREVIOUS] = reached[:, LATEST] if goes_on else -np.inf
        progress = Progress(is_apart=is_apart, old_keys=len(reached), horizon=self.horizon)
        return dataclasses.replace(self, reached=reached, progress=progress)

    def keeping(self, kept: np.ndarray) -> Self:
        """Forget the keys that a mask leaves out, and number the others afresh."""
        reached, numbers = self._grown(len(kept)), np.where(kept, np.cumsum(kept) - 1, -1)
        horizon = reached[~kept, LATEST].max(initial=self.horizon).item()
        old = self.progress
        unmatched = {int(numbers[key]): each for key, each in old.unmatched.items() if kept[key]}
        old_keys = int(kept[: old.old_keys].sum())
        return type(self)(
            reached=reached[kept],
            times=self.times.renumbered(numbers),
            rows=self.rows.renumbered(numbers),
            horizon=horizon,
            progress=dataclasses.replace(old, unmatched=unmatched, old_keys=old_keys),
        )

    def _grown(self, keys: int) -> np.ndarray:
        """A copy of ``reached``, with room for so many keys."""
        more = np.full((max(keys - len(self.reached), 0), HIGHEST + 1), -np.inf)
        return np.concatenate([self.reached, more])

    def of_keys(self, owners: np.ndarray, column: int) -> np.ndarray:
        return self._grown(owners.max(initial=0) + 1)[owners, column]

    def starts_again(self, rows: Dated) -> bool:
        """Whether an input's first plain numbers begin where all began, but with other rows."""
        latest = self.of_keys(rows.owners, LATEST)
        if rows.calendar or not np.any(is_earlier := rows.times < latest):
            return False
        first, earliest = rows.times[is_earlier][0], self.times.columns[1].min()
        is_compared, is_same = self.rows.compare(rows.owners, rows.times, rows.hashes)
        if earliest == LONG_AGO:  # Only the last rows are known, if any are.
            has_values = np.any(self.rows.columns[2] != UNKNOWN)
            return bool(first <= 1 and has_values and not is_same.any())
        is_new = ~self.times.holds(rows.owners, rows.times)
        differing = np.count_nonzero(is_earlier & ~is_same & (is_compared | is_new))
        is_near = abs(first - earliest) <= _NEAR_THE_START * (latest.max() - earliest)
        return bool(is_near and differing >= max(agreement(is_same, rows.hashes), 1))

    def _needs_a_walk(self, rows: Dated, reached: np.ndarray) -> np.ndarray:
        """The rows, sorted by key, of the keys that do not simply go on."""
        firsts = np.flatnonzero(begins(rows.owners))
        keys, opening = rows.owners[firsts], rows.times[firsts]
        latest, previous, highest = reached[keys][:, [LATEST, PREVIOUS, HIGHEST]].T
        is_tie = (opening == latest) & (previous == latest)
        is_tie &= ~np.isin(keys, list(self.progress.unmatched))
        goes_on = rows.times >= np.roll(rows.times, 1)
        goes_on[firsts] = ((opening > latest) | is_tie) & (highest == latest)
        sizes = np.diff(firsts, append=len(goes_on))
        return np.repeat(~np.logical_and.reduceat(goes_on, firsts), sizes)

    def _is_apart(self, rows: Dated, is_compared: np.ndarray, is_same: np.ndarray) -> bool | None:
        """An export may begin or end among the rows of a stamp, so such a stamp says nothing."""
        first = self.times.first(rows.owners)
        begins_earlier = np.isin(rows.owners, rows.owners[rows.times < first])
        is_compared = is_compared & ~(begins_earlier & (rows.times == first))
        is_compared &= rows.times < self.of_keys(rows.owners, LATEST)
        if self.progress.is_apart is not None or is_compared.sum() < _LEAST_EVIDENCE:
            return self.progress.is_apart
        differing = int(np.count_nonzero(is_compared & ~is_same))
        return differing >= max(agreement(is_same, rows.hashes), _LEAST_EVIDENCE)

    def _walk(self, rows: Dated, reached: np.ndarray) -> tuple[Judged, np.ndarray, Progress]:
        """Judge rows that are sorted by key, and move ``reached`` on. Also return their stamps."""
        is_compared, is_same = self.rows.compare(rows.owners, rows.times, rows.hashes)
        is_held = self.times.holds(rows.owners, rows.times)
        is_apart = self._is_apart(rows, is_compared, is_same)
        progress = dataclasses.replace(self.progress, is_apart=is_apart)
        is_old = is_held & (rows.times <= reached[rows.owners, BEFORE]) & (not is_apart)
        is_new = ~is_held & (rows.times > reached[rows.owners, LATEST])
        kinds = [is_old & is_same, is_old & ~is_compared, is_new]
        verdicts = np.select(kinds, [Verdict.REPEATED, Verdict.HELD, Verdict.NEW], _UNSURE)
        hard, stamps = ~_is_plain(rows, verdicts), rows.times.copy()
        judged, stamps[hard], progress = self._walk_each_key(
            rows.take(hard), is_held[hard], is_same[hard], reached, progress
        )
        verdicts[hard] = judged.verdicts
        return judged._replace(verdicts=verdicts), stamps, progress

    def _walk_each_key(
        self,
        rows: Dated,
        is_held: np.ndarray,
        is_same: np.ndarray,
        reached: np.ndarray,
        progress: Progress,
    ) -> tuple[Judged, np.ndarray, Progress]:
        cells, unmatched = (rows.times, rows.hashes, is_held, is_same), dict(progress.unmatched)
        held_owners, *held = self.rows.columns
        has_ties = not begins(held_owners, held[0]).all()
        firsts = np.flatnonzero(begins(rows.owners))
        keys = rows.owners[firsts]
        bounds = zip(*(np.searchsorted(held_owners, keys + each) for each in (0, 1)), strict=True)
        verdicts, stamps = np.zeros(len(rows.times), np.int8), rows.times.copy()
        has_stray = steps_back = False
        for key, own, (start, stop) in zip(
            keys.tolist(), map(slice, firsts, [*firsts[1:], None]), bounds, strict=True
        ):
            known = by_stamp(*(each[start:stop].tolist() for each in held))
            latest, before, previous, floor, _ = reached[key].tolist()
            walk = Walk(
                *(latest, before, previous, floor),
                known=known,
                unmatched=dict(unmatched.pop(key, ())),
                has_ties=has_ties,
                is_apart=bool(progress.is_apart) and (has_ties or rows.may_share_times),
                calendar=rows.calendar,
                local=rows.local,
            )
            own_rows = list(map(DatedRow, *(each[own].tolist() for each in cells)))
            verdicts[own], stamps[own] = walk.judge(own_rows)
            reached[key, :HIGHEST] = walk.latest, walk.before, walk.previous, walk.floor
            if walk.unmatched:
                unmatched[key] = walk.unmatched
            has_stray, steps_back = has_stray or walk.has_stray, steps_back or walk.steps_back
        progress = dataclasses.replace(progress, unmatched=unmatched)
        return Judged(verdicts, has_stray, steps_back), stamps, progress

    def take(self, block: Dated, keys: int) -> tuple[Self, Judged]:
        """Judge an input's next rows, and count them as seen. ``keys`` is the number of keys."""
        order = by_owner(block.owners)
        rows, reached, progress = block.take(order), self._grown(keys), self.progress
        walked = self._needs_a_walk(rows, reached)
        judged, stamps = Judged(np.zeros(len(order), np.int8)), rows.times
        if walked.any():
            _go_on(reached, rows.owners[~walked], rows.times[~walked])
            found, own_stamps, progress = self._walk(rows.take(walked), reached)
            judged.verdicts[order[walked]], stamps[walked] = found.verdicts, own_stamps
            judged = found._replace(verdicts=judged.verdicts)
            _skip_with_the_next(judged.verdicts, np.isnan(block.times), order[np.isinf(stamps)])
            is_added = ~is_skipped(judged.verdicts[order]) & np.isfinite(stamps)
            rows = rows._replace(times=stamps).take(is_added)
        else:
            _go_on(reached, rows.owners, rows.times)
        np.maximum.at(reached[:, HIGHEST], rows.owners, rows.times)
        overlaps = progress.overlaps or bool(is_skipped(judged.verdicts).any())
        if overlaps:
            is_forgotten = (block.owners >= progress.old_keys) & (block.times <= progress.horizon)
            judged.verdicts[is_forgotten] = Verdict.HELD
        progress = dataclasses.replace(progress, overlaps=overlaps)
        after = dataclasses.replace(self, reached=reached, progress=progress)
        if len(rows.times):
            times = self.times.plus(keys, rows.owners, rows.times)
            held = self.rows.plus(keys, rows.owners, rows.times, rows.hashes)
            after = dataclasses.replace(after, times=times, rows=held)
        return after, judged


def _is_plain(rows: Dated, verdicts: np.ndarray) -> np.ndarray:
    """Which rows a ``Walk`` can leave out: those in the middle of a rising stretch of one verdict.

    A key that goes back anywhere needs all its rows, since they may come again.
    """
    owners, times = rows.owners, rows.times
    goes_on = ~begins(owners, verdicts) & (verdicts != _UNSURE)
    goes_on &= (times > np.roll(times, 1)) | (verdicts == Verdict.HELD)
    dated = np.flatnonzero(~np.isnan(times))
    goes_back = (np.diff(times[dated]) < 0) & (np.diff(owners[dated]) == 0)
    goes_on &= ~np.isin(owners, owners[dated[1:][goes_back]])
    return np.roll(goes_on, 1) & goes_on & np.roll(goes_on, -1) & np.roll(goes_on, -2)


def _go_on(reached: np.ndarray, owners: np.ndarray, times: np.ndarray) -> None:
    """Move keys on by rows that are sorted, and that do not go back."""
    if len(owners):
        is_step = begins(owners, times)
        owners, times = owners[is_step], times[is_step]
        lasts = np.append(np.flatnonzero(begins(owners))[1:], len(owners)) - 1
        keys = owners[lasts]
        latest, before = reached[keys, LATEST], reached[keys, BEFORE]
        before = np.where(times[lasts] > latest, latest, before)
        reached[keys, BEFORE] = np.where(begins(owners)[lasts], before, times[lasts - 1])
        reached[keys, LATEST] = reached[keys, PREVIOUS] = times[lasts]


def _skip_with_the_next(verdicts: np.ndarray, lacks_time: np.ndarray, rows: np.ndarray) -> None:
    """A row with no time, before any of its key's, was seen if the next dated row was."""
    dated = np.flatnonzero(~lacks_time)
    rows = rows[lacks_time[rows] & (rows < dated.max(initial=0))]
    verdicts[rows[is_skipped(verdicts[dated[np.searchsorted(dated, rows)]])]] = Verdict.HELD
