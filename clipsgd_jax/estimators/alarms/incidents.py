"""Group rows into incidents: one alarm for each, and a record of what happened."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select, static
from clipsgd_jax.data.durations import LEAP_STEPS
from clipsgd_jax.estimators.alarms.evidence import Evidence, Moment, Reason, Shown
from clipsgd_jax.estimators.alarms.silence import Silence, SilenceState

FALSE_ALARM_RATE = 1e-3
SIDES = {"both": 0.0, "up": 1.0, "down": -1.0}


class Record(NamedTuple):
    """An incident so far. The score is its highest, and all after that are the peak's."""

    start: Moment
    end: Moment  # The last row that was not normal.
    peak: Moment
    reason: jax.Array
    score: jax.Array
    side: jax.Array
    shown: Shown
    column: jax.Array


class Watch(NamedTuple):
    """What keeps an incident open. The last two have an entry for each column."""

    left: jax.Array  # The normal rows still needed to end it; zero outside one.
    age: jax.Array
    rough: jax.Array  # Its rows with larger steps than usual.
    reported: jax.Array  # It is on a side that alarms.
    before: jax.Array  # The level that it began from,
    reach: jax.Array  # and half of how far that has moved; zero if it has not.


class IncidentState(NamedTuple):
    rows: jax.Array
    watch: Watch
    record: Record
    causes: jax.Array
    silence: SilenceState


class Timing(NamedTuple):
    instant: jax.Array  # A step after the last row's, if the stamp is missing or not believed.
    latest: jax.Array  # That, or a later stamp that the next row may yet bear out.
    step: jax.Array  # The usual one.
    present: jax.Array  # The row has a value, whether or not it is judged.


class Displacement(NamedTuple):
    reach: jax.Array
    away: jax.Array  # A column is at a level that it has moved to,
    back: jax.Array  # or is near its old one again.


class AlarmOutputs(NamedTuple):
    """The last three are vectors: whether it has happened on this row, and then its record."""

    alarm: jax.Array
    firing: jax.Array
    opened: jax.Array
    closed: jax.Array
    silences: jax.Array  # Only the moments on either side.


def _emitted(happened: jax.Array, *record: object) -> jax.Array:
    parts = [jnp.ravel(each) for each in jax.tree.leaves((happened, record))]
    nothing = jnp.zeros(sum(map(len, parts)))
    return rarely(happened, lambda: jnp.concatenate(parts, dtype=float), nothing)


def _redated(record: Record, now: Moment, step: jax.Array) -> Record:
    """If time has leapt back from the last row, that row's stamp was wrong."""

    def redated(moment: Moment) -> Moment:
        wrong = (moment.row == now.row - 1) & (moment.instant - now.instant > LEAP_STEPS * step / 2)
        return moment._replace(instant=jnp.where(wrong, now.instant - step, moment.instant))

    start, end, peak = map(redated, record[:3])
    return record._replace(start=start, end=end, peak=peak)


def _in_order(record: Record) -> Record:
    """A clock may be set back during an incident, which still does not end before it starts."""
    peak = record.peak._replace(instant=jnp.fmax(record.peak.instant, record.start.instant))
    end = record.end._replace(instant=jnp.fmax(record.end.instant, peak.instant))
    return record._replace(peak=peak, end=end)


def _is_worse(new: Record, old: Record) -> jax.Array:
    """The further of one column's values is, since the first of a burst always scores highest."""
    far, before = (jnp.abs(each.shown.value - each.shown.expected) for each in (new, old))
    comparable = (new.column == old.column) & (new.side != 0) & (new.side == old.side)
    return jnp.where(comparable, far > before, new.score > old.score)


@component
class Incidents:
    """An incident starts at a high score, and ends after a lull.

    A row is normal if its score is low and the series is back where it was: at its old level, and
    neither flat nor rough. Going back is a jump too, but it does not count as one.

    Attributes:
        columns: the shape of a row: () for one series.
        side: the only one that alarms; 0 for both. Incidents on the other are followed all the
            same, or their ends would alarm.
        lull: in normal rows.
        leap, grace: a score so far above an incident's peak starts a new one, after so many rows.
        settle: in rows: when a level or a spread that stays becomes normal.
        noisy: the rough rows that make "noisier" the reason.
    """

    threshold: Scalar
    side: Scalar = 0.0
    columns: tuple[int, ...] = static(default=())
    silence: Silence = Silence()
    lull: Scalar = 30.0
    leap: Scalar = 0.5
    grace: Scalar = 10.0
    settle: Scalar = 300.0
    noisy: Scalar = 25.0

    @classmethod
    def at_rate(cls, rate: float, direction: str, columns: tuple[int, ...]) -> "Incidents":
        return cls(-math.log10(rate), SIDES[direction], columns)

    def init(self) -> IncidentState:
        zero, nan, zeros = jnp.zeros(()), jnp.full((), jnp.nan, float), jnp.zeros(self.columns)
        never = Moment(zero, nan)
        record = Record(never, never, never, zero, zero, zero, Shown(*[nan] * 4), zero)
        watch = Watch(zero, zero, zero, zero > 0, zeros, zeros)
        return IncidentState(zero, watch, record, zeros > 0, self.silence.init())

    def start(self, summary: dict[str, jax.Array]) -> IncidentState:
        """An incident that was open stays so for a lull, with as much of its record as is known."""
        first, is_open, age = self.init(), summary["open"] > 0, summary["age"]
        rows = summary["rows"]
        moment = first.record.start._replace(row=jnp.maximum(rows - 1 - age, 0))
        bare = first.record._replace(
            start=moment, end=moment, peak=moment, score=summary["highest"]
        )
        record = jax.tree.map_with_path(
            lambda path, each: summary.get(f"record{jax.tree_util.keystr(path)}", each), bare
        )
        watch = first.watch._replace(left=self.lull * is_open, age=age, reported=is_open)
        return IncidentState(
            rows, watch, record, summary.get("causes", first.causes), first.silence
        )

    def _displacement(self, state: IncidentState, seen: Evidence) -> Displacement:
        watch, course, is_open = state.watch, seen.course, state.watch.left > 0
        moved = course.level - watch.before
        reach = jnp.where(watch.reach > 0, watch.reach, course.shifted / 2)
        reach = jnp.where(reach > 0, jnp.maximum(reach, jnp.abs(moved) / 2), 0)
        reach = jnp.where(is_open, reach, watch.reach)
        reach = jnp.where(course.settled | (watch.age >= self.settle), 0, reach)
        moving = state.causes & (reach > 0)
        offset = course.rest - watch.before
        away = moving & (jnp.abs(moved) > reach) & (offset * jnp.sign(moved) > reach)
        # A slow chart may find the way back only after the incident has ended.
        late = (seen.reason == Reason.NEW_LEVEL) & (jnp.abs(moved) <= reach)
        back = moving & jnp.where(is_open, jnp.abs(offset) <= reach, late)
        return Displacement(reach, is_open & jnp.any(away), jnp.any(back))

    def _reason(
        self, held: jax.Array, watch: Watch, found: jax.Array, away: jax.Array
    ) -> jax.Array:
        """Flatness outranks a level, and that a spread. A level that has gone back was a jump.

        ``found`` is the reason of a row with a high score.
        """

        def is_flat(reason: jax.Array) -> jax.Array:
            return (reason == Reason.FLAT) | (reason == Reason.QUIETER)

        gone_back = (watch.left == 0) & (watch.age < self.settle + self.lull / 2)
        level = away | ((held == Reason.NEW_LEVEL) & ~gone_back)
        other = jnp.where(held == Reason.NEW_LEVEL, Reason.JUMP, held)
        other = jnp.where(watch.rough >= self.noisy, Reason.NOISIER, other)
        other = jnp.where(level, Reason.NEW_LEVEL, other)
        return jnp.where(is_flat(found), found, jnp.where(is_flat(held), held, other))

    def step(
        self, state: IncidentState, seen: Evidence, timing: Timing | None
    ) -> tuple[IncidentState, AlarmOutputs]:
        old, record, course = state.watch, state.record, seen.course
        is_open, (reach, away, back) = old.left > 0, self._displacement(state, seen)
        rough, flat = (jnp.any(each & state.causes) for each in (course.rough, course.flat))
        high = (seen.score > self.threshold) & ~back
        wanted = (self.side == 0) | (seen.side == self.side)
        worse = (old.age >= self.grace) & (seen.score > record.score + self.leap)
        opens = high & (~is_open | jnp.where(old.reported, worse & wanted, worse | wanted))
        noisier = old.rough >= self.noisy
        abnormal = high | (is_open & (away | flat | (rough & noisier & (old.age < self.settle))))
        opens, abnormal, high = computed_once((opens, abnormal, high))

        zero = jnp.zeros(())
        now = Moment(state.rows, timing.instant if timing else zero + jnp.nan)
        if timing:
            record = _redated(record, now, timing.step)
        watch = old._replace(
            left=jnp.where(abnormal, self.lull, jnp.maximum(old.left - seen.present, 0)),
            age=old.age + seen.present,
            rough=old.rough + rough,
            reach=reach,
        )
        here = Record(
            now, now, now, zero + seen.reason, seen.score, seen.side, seen.shown, seen.column
        )
        kept = select(high & _is_worse(here, record), here, record)._replace(
            score=jnp.where(high, jnp.maximum(seen.score, record.score), record.score),
            start=record.start,
            end=select(abnormal, now, record.end),
            reason=self._reason(record.reason, watch, jnp.where(high, seen.reason, -1), away),
        )
        kept = computed_once(select(opens, record, _in_order(kept) if timing else kept))
        causes = state.causes | (seen.causes & high & ~opens)
        blamed = [[causes], [seen.causes]] if self.columns else [[], []]
        closed = _emitted(is_open & old.reported & (opens | (watch.left == 0)), kept, *blamed[0])
        opened = _emitted(opens & wanted, here, *blamed[1])
        # One that starts within another ends with it, when the series is back where that began.
        own = course.before, course.shifted / 2
        origin = select(old.reported & is_open & (reach > 0), (old.before, reach), own)
        begun = Watch(zero + self.lull, zero, zero, wanted, *origin)
        causes_now = seen.causes | (state.causes & is_open & old.reported & (reach > 0))
        watch, record, causes = select(opens, (begun, here, causes_now), (watch, kept, causes))

        silence, broken = state.silence, zero > 0
        if timing:
            latest = now._replace(instant=timing.latest)
            silence, broken = self.silence.step(silence, latest, timing.present, timing.step)
        silences = _emitted(broken, state.silence.last, state.silence.resumed)
        firing = watch.reported & (watch.left > 0)
        after = IncidentState(state.rows + 1, watch, record, causes, silence)
        return after, AlarmOutputs(opens & wanted, firing, opened, closed, silences)
