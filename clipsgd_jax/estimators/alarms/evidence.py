"""What a detector says of a row, and the score that a ratio to the usual peak stands for."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.stats.arithmetic import UNBOUNDED, Limits

# About one row in two hundred passes the usual peak of a hundred, whatever the noise. Beyond it the
# tail is taken to be a power, heavier than any with a variance, since the peak is only estimated.
SCORE_AT_PEAK, TAIL_INDEX = 2.38, 1.6
NOTABLE = 2.445  # A ratio that just alarms at the default rate.


class Reason(enum.IntEnum):
    """Stored in states, so the numbers never change."""

    JUMP = 0
    NEW_LEVEL = 1
    NOISIER = 2
    FLAT = 3
    QUIETER = 4
    BROKEN_CORRELATION = 5
    MISTAKES = 6
    SILENCE = 7
    TREND = 8


class Moment(NamedTuple):
    row: jax.Array  # From zero, among the stream's own.
    instant: jax.Array  # As in ``Times``; NaN without any.


class Shown(NamedTuple):
    """A value, with what was expected in its place."""

    value: jax.Array
    expected: jax.Array
    lower: jax.Array
    upper: jax.Array

    @property
    def is_inside(self) -> jax.Array:
        return (self.lower <= self.value) & (self.value <= self.upper) & (self.upper < jnp.inf)


class Onset(NamedTuple):
    """Where a change began, which may be many rows before it is found."""

    ago: jax.Array  # In rows; zero for this one.
    instant: jax.Array
    level: jax.Array  # Just before.


class Course(NamedTuple):
    """Where a series, or each column, is heading: enough to tell whether it is back to normal.

    Attributes:
        rest: the value less its repeating shape.
        before: the level of those before whatever this row shows.
        level: their recent mean, which starts again at each change.
        shape: the mean of what was taken off. It makes a level one of the values themselves.
        moved: the level has been found to have moved, on this row.
        gradual: it has been moving ever since the last such finding.
        flat, quiet, rough: the steps between rows have stopped, or are far smaller than usual, or
            larger.
        zero: the value is zero.
        bounds: no level of the values lies beyond these.
    """

    rest: jax.Array
    before: jax.Array
    level: jax.Array
    shape: jax.Array
    moved: jax.Array
    gradual: jax.Array
    flat: jax.Array
    quiet: jax.Array
    rough: jax.Array
    zero: jax.Array
    bounds: Limits = UNBOUNDED

    @classmethod
    def steady(cls, rest: jax.Array, before: jax.Array, level: jax.Array) -> "Course":
        no = jnp.array(False)
        return cls(rest, before, level, jnp.zeros(()), no, no, no, no, no, no)


class Evidence(NamedTuple):
    """
    Attributes:
        side: 1 above what was expected, −1 below, and 0 for neither.
        change: its size, in the units of ``shown``.
        causes: the columns behind the score; ``column`` is the first of them, and is ``shown``.
    """

    score: jax.Array
    present: jax.Array
    reason: jax.Array
    side: jax.Array
    shown: Shown
    change: jax.Array
    onset: Onset
    course: Course
    column: jax.Array
    causes: jax.Array

    @classmethod
    def of_row(
        cls, score: jax.Array, present: jax.Array, reason: Reason, shown: Shown, course: Course
    ) -> "Evidence":
        """Of something that begins on this row, in a single column."""
        zero, error = jnp.zeros(()), shown.value - shown.expected
        onset = Onset(zero, zero + jnp.nan, course.before)
        described = zero + reason, jnp.sign(error), shown, jnp.abs(error)
        return cls(score, present, *described, onset, course, zero, zero == 0)


def score_of(ratio: jax.Array) -> jax.Array:
    """−log10 of the share of rows that pass a multiple of the usual peak.

    >>> [round(float(score_of(ratio)), 2) for ratio in (0.5, 1.0, 10.0)]
    [0.84, 2.38, 3.98]
    """
    within = jnp.minimum(ratio, 1)
    return SCORE_AT_PEAK * within * jnp.sqrt(within) + TAIL_INDEX * jnp.log10(jnp.maximum(ratio, 1))
