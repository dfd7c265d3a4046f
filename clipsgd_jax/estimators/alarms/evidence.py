"""What a detector says of a row, and the score that a ratio to the usual peak stands for."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp

# About one row in two hundred passes the usual peak of a hundred, whatever the noise. Beyond it the
# tail is taken to be a power, heavier than any with a variance, since the peak is only estimated.
SCORE_AT_PEAK, TAIL_INDEX = 2.38, 1.6
NOTABLE = 2.7  # A ratio that just alarms at the default rate.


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


class Moment(NamedTuple):
    row: jax.Array  # From zero, among the stream's own.
    instant: jax.Array  # As in ``Times``; NaN without any.


class Shown(NamedTuple):
    """A value, with what was expected in its place."""

    value: jax.Array
    expected: jax.Array
    lower: jax.Array
    upper: jax.Array


class Course(NamedTuple):
    """Where a series, or each column, is heading: enough to tell whether it is back to normal.

    Attributes:
        rest: the value less its repeating shape.
        before, level: the robust level of those, before whatever this row shows and after it.
        shifted: by how much the level has just been found to have moved; zero on other rows.
        flat, rough: the steps between rows are far smaller than usual, or larger.
        settled: it has been flat so long that this is now normal.
    """

    rest: jax.Array
    before: jax.Array
    level: jax.Array
    shifted: jax.Array
    flat: jax.Array
    rough: jax.Array
    settled: jax.Array

    @classmethod
    def steady(cls) -> "Course":
        return cls(*[jnp.zeros(())] * 4, *[jnp.array(False)] * 3)


class Evidence(NamedTuple):
    """
    Attributes:
        side: 1 above what was expected, −1 below, and 0 for neither.
        causes: the columns behind the score; ``column`` is the first of them, and is ``shown``.
    """

    score: jax.Array
    present: jax.Array
    reason: jax.Array
    side: jax.Array
    shown: Shown
    course: Course
    column: jax.Array
    causes: jax.Array


def score_of(ratio: jax.Array) -> jax.Array:
    """−log10 of the share of rows that pass a multiple of the usual peak.

    >>> [round(float(score_of(ratio)), 2) for ratio in (0.5, 1.0, 10.0)]
    [0.84, 2.38, 3.98]
    """
    within = jnp.minimum(ratio, 1)
    return SCORE_AT_PEAK * within * jnp.sqrt(within) + TAIL_INDEX * jnp.log10(jnp.maximum(ratio, 1))
