"""What is reported of an incident, and how a row adds to that."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import select
from clipsgd_jax.data.durations import LEAP_STEPS
from clipsgd_jax.estimators.alarms.evidence import Course, Evidence, Moment, Shown


class Levels(NamedTuple):
    before: jax.Array
    after: jax.Array
    slope: jax.Array  # Per row, up to the last time that the level was found to have moved.

    @classmethod
    def of(
        cls, course: Course, column: jax.Array, rests: tuple[jax.Array, jax.Array], rows: jax.Array
    ) -> "Levels":
        """From a column's two levels without its shape, which are some rows apart.

        An outage at a cycle's peak falls further than the mean level has room to, hence the bounds.
        """
        levels = (course.bounds.hold(each + course.shape) for each in rests)
        before, after = (of_column(each, column) for each in levels)
        return cls(before, after, (after - before) / rows)


class Record(NamedTuple):
    """An incident so far. The score is its highest, and the next three fields are the peak's."""

    start: Moment
    end: Moment  # The last row that was not normal.
    peak: Moment
    reason: jax.Array
    score: jax.Array
    side: jax.Array
    shown: Shown
    column: jax.Array
    levels: Levels
    recovered: jax.Array

    @classmethod
    def blank(cls) -> "Record":
        zero, nan = jnp.zeros(()), jnp.full((), jnp.nan, float)
        never, unknown = Moment(zero, nan), (Shown(*[nan] * 4), zero, Levels(*[nan] * 3), zero)
        return cls(never, never, never, zero, zero, zero, *unknown)

    @classmethod
    def of_row(cls, seen: Evidence, now: Moment) -> "Record":
        """That of an incident that this row has shown."""
        ago, course = seen.onset.ago, seen.course
        instant = jnp.where(jnp.isnan(now.instant), now.instant, seen.onset.instant)
        start = select(ago > 0, Moment(now.row - ago, instant), now)
        after = jnp.where(ago > 0, course.level, course.rest)
        levels = Levels.of(course, seen.column, (course.before, after), ago + 1)
        described = seen.reason, seen.score, seen.side, seen.shown, seen.column
        return cls(start, now, now, *described, levels, jnp.zeros(()))

    def is_worse_than(self, old: "Record") -> jax.Array:
        """The further of one column's values is, since the first of a burst scores highest."""
        far, before = (jnp.abs(each.shown.value - each.shown.expected) for each in (self, old))
        comparable = (self.column == old.column) & (self.side != 0) & (self.side == old.side)
        return jnp.where(comparable, far > before, self.score > old.score)

    def redated(self, now: Moment, step: jax.Array) -> "Record":
        """If time has leapt back from the last row, that row's stamp was wrong."""

        def redated(moment: Moment) -> Moment:
            leapt = moment.instant - now.instant > LEAP_STEPS * step / 2
            wrong = (moment.row == now.row - 1) & leapt
            return moment._replace(instant=jnp.where(wrong, now.instant - step, moment.instant))

        start, end, peak = map(redated, self[:3])
        return self._replace(start=start, end=end, peak=peak)

    def in_order(self) -> "Record":
        """A clock may be set back during an incident, which still does not end before it starts."""
        peak = self.peak._replace(instant=jnp.fmax(self.peak.instant, self.start.instant))
        end = self.end._replace(instant=jnp.fmax(self.end.instant, peak.instant))
        return self._replace(peak=peak, end=end)


def of_column(array: jax.Array, column: jax.Array) -> jax.Array:
    """One entry of an array over the columns, of which a lone series has none."""
    if not array.ndim:
        return array
    return jnp.sum(jnp.where(jnp.arange(len(array), dtype=float) == column, array, 0))


def emitted(happened: jax.Array, *record: object) -> jax.Array:
    """One vector: whether something has happened on this row, and if so its numbers."""
    parts = [jnp.ravel(each) for each in jax.tree.leaves((happened, record))]
    nothing = jnp.zeros(sum(map(len, parts)))
    return rarely(happened, lambda: jnp.concatenate(parts, dtype=float), nothing)
