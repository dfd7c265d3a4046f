"""Group rows into incidents: one alarm for each, and a record of what happened."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.alarms.evidence import Course, Evidence, Reason, Shown
from clipsgd_jax.adaptive.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select, static

FALSE_ALARM_RATE = 1e-3
SIDES = {"both": 0.0, "up": 1.0, "down": -1.0}


class Moment(NamedTuple):
    row: jax.Array  # From zero, among the stream's own.
    instant: jax.Array  # As in ``Times``; NaN without any.
    offset: jax.Array


class Record(NamedTuple):
    """An incident so far. The score and all after it are the peak's."""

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


class Outcome(NamedTuple):
    alarm: jax.Array
    firing: jax.Array
    closed: jax.Array  # The incident in the state before the row has ended.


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
        leap: a score this far above an incident's peak starts a new one, once it is a lull old.
        settle: in rows: when a level or a spread that stays becomes normal.
        noisy: the rough rows that make "noisier" the reason.
    """

    threshold: Scalar
    side: Scalar = 0.0
    columns: tuple[int, ...] = static(default=())
    lull: Scalar = 30.0
    leap: Scalar = 0.5
    settle: Scalar = 300.0
    noisy: Scalar = 25.0

    @classmethod
    def at_rate(cls, rate: float, direction: str, columns: tuple[int, ...]) -> "Incidents":
        return cls(-math.log10(rate), SIDES[direction], columns)

    def init(self) -> IncidentState:
        zero, nan, zeros = jnp.zeros(()), jnp.full((), jnp.nan, float), jnp.zeros(self.columns)
        moment = Moment(zero, nan, zero)
        record = Record(moment, moment, moment, zero, zero, zero, Shown(*[nan] * 4), zero)
        return IncidentState(zero, Watch(zero, zero, zero, zero > 0, zeros, zeros), record, zeros > 0)

    def start(self, summary: dict[str, jax.Array]) -> IncidentState:
        """An incident that was open stays so for a lull."""
        first, is_open = self.init(), summary["open"] > 0
        rows = summary.get("rows", summary["age"] + is_open)
        moment = first.record.start._replace(row=jnp.maximum(rows - 1 - summary["age"], 0))
        record = first.record._replace(start=moment, end=moment, peak=moment)
        watch = first.watch._replace(left=self.lull * is_open, age=summary["age"], reported=is_open)
        return IncidentState(rows, watch, record._replace(score=summary["highest"]), first.causes)

    def _displacement(self, watch: Watch, course: Course) -> tuple[jax.Array, ...]:
        """Each column's reach, whether it is away from its old level, and whether it is back."""
        moved = course.level - watch.before
        reach = jnp.maximum(watch.reach, course.shifted * jnp.abs(moved) / 2)
        reach = jnp.where(course.settled | (watch.age >= self.settle), 0, reach)
        displaced = (reach > 0) & (jnp.abs(moved) > reach)
        offset = (course.rest - watch.before) * jnp.sign(moved)
        return reach, displaced & (offset > reach), displaced & (jnp.abs(offset) <= reach)

    def _reason(self, state: IncidentState, seen: Evidence, away: jax.Array) -> jax.Array:
        """Flatness outranks a level, and that a spread. A level that has gone back was a jump."""
        reason, young = state.record.reason, state.watch.age < self.settle
        reason = jnp.where(state.watch.rough >= self.noisy, Reason.NOISIER, reason)
        left = young & (state.record.reason == Reason.NEW_LEVEL) & (state.watch.left <= 1)
        reason = jnp.where(left, Reason.JUMP, reason)
        reason = jnp.where(away | (state.record.reason == Reason.NEW_LEVEL) & ~left, Reason.NEW_LEVEL, reason)
        was_flat = (state.record.reason == Reason.FLAT) | (state.record.reason == Reason.QUIETER)
        flat = (seen.reason == Reason.FLAT) | (seen.reason == Reason.QUIETER)
        flat &= seen.score > self.threshold
        return jnp.where(flat, seen.reason, jnp.where(was_flat, state.record.reason, reason))

    def step(
        self, state: IncidentState, seen: Evidence, stamp: tuple[jax.Array, jax.Array]
    ) -> tuple[IncidentState, Outcome]:
        watch, record, course = state.watch, state.record, seen.course
        is_open, young = watch.left > 0, watch.age < self.settle
        reach, away, back = self._displacement(watch, course)
        away, back = (is_open & jnp.any(each & state.causes) for each in (away, back))
        rough, flat = (jnp.any(each & state.causes) for each in (course.rough, course.flat))
        high = (seen.score > self.threshold) & ~back
        wanted = (self.side == 0) | (seen.side == self.side)
        worse = (watch.age >= self.lull) & (seen.score > record.score + self.leap)
        opens = high & (~is_open | jnp.where(watch.reported, worse & wanted, worse | wanted))
        abnormal = high | (is_open & (away | flat | (rough & young)))
        opens, abnormal, high = computed_once((opens, abnormal, high))

        now, zero = Moment(state.rows, *stamp), jnp.zeros(())
        reason = seen.reason.astype(float)
        here = Record(now, now, now, reason, seen.score, seen.side, seen.shown, seen.column)
        higher = high & (seen.score > record.score)
        kept = select(higher, here, record)._replace(
            start=record.start,
            end=select(abnormal, now, record.end),
            reason=self._reason(state, seen, away),
        )
        watch = watch._replace(
            left=jnp.where(abnormal, self.lull, jnp.maximum(watch.left - seen.present, 0)),
            age=watch.age + seen.present,
            rough=watch.rough + rough,
            reach=reach,
        )
        begun = Watch(zero + self.lull, zero, zero, wanted, course.before, 0 * reach)
        watch, record, causes = select(
            opens, (begun, here, seen.causes), (watch, kept, state.causes | (seen.causes & high))
        )
        closed = is_open & state.watch.reported & (opens | (watch.left == 0))
        outcome = Outcome(opens & wanted, watch.reported & (watch.left > 0), closed)
        return IncidentState(state.rows + 1, watch, record, causes), outcome
