"""The knots of a repeating shape, and what one pass of the cycle teaches each.

A shape is piecewise linear, and its *knots* are the points between which it is interpolated.
A knot is read when the rows reach it, and they are judged against that reading until they leave.
So it learns once a pass, however many rows that takes, and a row touches two knots of each cycle.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.pytree import Scalar, component, select, static
from clipsgd_jax.estimators.series.periods import Place
from clipsgd_jax.stats.arithmetic import per

# A shape is learned slowly and quickly, each of the values and of their logarithms.
CHANNELS = SLOW, FAST, SLOW_LOG, FAST_LOG = range(4)
IS_LOG = np.array([False, False, True, True])
IS_FAST = np.array([False, True, False, True])
FIRST_PASS = -1.0  # As a knot's ``repeats``: any trend of the first pass is still in its shape.
VISITS, COLUMNS = len(CHANNELS), len(CHANNELS) + 3  # Of the table.


class Knot(NamedTuple):
    shape: jax.Array  # With a last axis for the channels.
    visits: jax.Array
    far: jax.Array  # The last pass's error, if all its rows were far off to one side; or zero.
    repeats: jax.Array  # How many passes in succession have agreed with the one before on that.

    @classmethod
    def of(cls, cells: jax.Array) -> "Knot":
        return cls(cells[..., :VISITS], *(cells[..., VISITS + each] for each in range(3)))

    @classmethod
    def unvisited(cls, *counts: int) -> "Knot":
        return cls.of(jnp.zeros((*counts, COLUMNS)))

    def cells(self) -> jax.Array:
        return jnp.concatenate([self.shape, *(each[..., None] for each in self[1:])], axis=-1)


class CurrentKnots(NamedTuple):
    """The two knots of each cycle that the rows are between, and what those rows have said."""

    numbers: jax.Array
    knots: Knot  # As they were read.
    steps: jax.Array  # By channel: weighted and summed.
    weight: jax.Array
    least: jax.Array  # By channel: the least error of the nearest rows. NaN before any.
    far: jax.Array  # All of those rows were far off.


def _fresh(numbers: jax.Array, knots: Knot) -> CurrentKnots:
    channels, each = jnp.zeros(knots.shape.shape), jnp.zeros(numbers.shape)
    return CurrentKnots(numbers, knots, channels, each, channels + jnp.nan, each > 0)


@component
class Knots:
    """The seasonal update of exponential smoothing, made once a pass::

        knot ← knot + rate · (the weighted mean of the clipped errors around it)

    Our own addition is that a far error which recurs pass after pass is taken whole.

    Attributes:
        steady: the cycles that learn only slowly.
        slow, fast: rates per pass. Each starts at 2/(visits + 1), so the first passes fade.
        repeats: a knot gives way to a far error when this many more passes agree on it.
        renewed_visits: what it then counts for, so that its rate is high again.
        agreement: as a share of the error. No simple fraction, which counts would meet exactly.
    """

    steady: tuple[bool, ...] = static()
    slow: Scalar = 0.05
    fast: Scalar = 0.5
    repeats: Scalar = 2.0
    renewed_visits: Scalar = 2.0
    agreement: Scalar = 0.4871

    def init(self, cycles: int) -> CurrentKnots:
        return _fresh(jnp.tile(jnp.arange(2.0), (cycles, 1)), Knot.unvisited(cycles, 2))

    def _agrees(self, knot: Knot, error: jax.Array) -> jax.Array:
        return jnp.abs(error - knot.far) < self.agreement * jnp.abs(error)

    def expects(self, knot: Knot, error: jax.Array) -> jax.Array:
        """Whether an error repeats a far one, at a knot that is new or is about to give way."""
        return self._agrees(knot, error) & ((knot.visits <= 1) | (knot.repeats + 1 >= self.repeats))

    def moved(self, current: CurrentKnots, numbers: jax.Array, read: Knot) -> CurrentKnots:
        """Take up other knots. One that is current already keeps its reading and its pass."""

        def keep(after: CurrentKnots, side: int) -> CurrentKnots:
            same = numbers == current.numbers[:, side, None]
            return jax.tree.map(
                lambda old, new: jnp.where(
                    jnp.expand_dims(same, range(2, new.ndim)), old[:, side, None], new
                ),
                current,
                after,
            )

        return keep(keep(_fresh(numbers, read), 0), 1)

    def forgetting(self, current: CurrentKnots, which: jax.Array) -> CurrentKnots:
        shape, visits = (
            jnp.where(which[..., None], 0, current.knots.shape),
            current.knots.visits * ~which,
        )
        return current._replace(knots=current.knots._replace(shape=shape, visits=visits))

    def accumulate(
        self,
        current: CurrentKnots,
        place: Place,
        *,
        errors: jax.Array,
        steps: jax.Array,
        far: jax.Array,
        trust: jax.Array,
    ) -> CurrentKnots:
        """Note a row's errors, and the steps that they ask for. The last two are for each cycle."""
        first, weights = jnp.isnan(current.least), place.weights * trust[:, None]
        least = jnp.clip(errors, jnp.minimum(current.least, 0), jnp.maximum(current.least, 0))
        return current._replace(
            steps=current.steps + weights[..., None] * steps,
            weight=current.weight + weights,
            least=jnp.where(
                place.nearest[..., None], jnp.where(first, errors, least), current.least
            ),
            far=jnp.where(
                place.nearest, far[:, None] & (current.far | first[..., SLOW]), current.far
            ),
        )

    def updated(self, current: CurrentKnots) -> Knot:
        """The knots as they will be, if no more rows come to them in this pass."""
        knot, share = current.knots, jnp.minimum(current.weight, 1)
        visits, begun = knot.visits + share, jnp.minimum(knot.visits, 1)
        fast = IS_FAST[None] & ~np.array(self.steady)[:, None]
        rates = jnp.where(fast, self.fast, self.slow)[:, None]
        rates = jnp.maximum(rates, per(1 + begun, visits + begun)[..., None])
        step = rates * per(share, current.weight)[..., None] * current.steps

        far, repeats = self._recurrence(current)
        gives_way = repeats >= self.repeats
        shape = knot.shape + jnp.where((gives_way & (begun > 0))[..., None], current.least, step)
        visits = jnp.where(gives_way, self.renewed_visits, visits)
        return Knot(shape, visits, far * ~gives_way, repeats * ~gives_way)

    def _recurrence(self, current: CurrentKnots) -> tuple[jax.Array, jax.Array]:
        """Each knot's ``far`` and ``repeats`` after this pass. With no near row, they stay."""
        knot, error = current.knots, current.least[..., SLOW]
        far = jnp.where(current.far, error, 0)
        repeats = jnp.where(self._agrees(knot, far), knot.repeats + 1, 0)
        return select(jnp.isnan(error), (knot.far, knot.repeats), (far, repeats))
