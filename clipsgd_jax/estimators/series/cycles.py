"""Repeating shapes, as a cascade: each cycle learns what the ones before it have left."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.protocol import InPlace
from clipsgd_jax.core.pytree import Scalar, component, select, static
from clipsgd_jax.estimators.series import periods
from clipsgd_jax.estimators.series.clock import Tick
from clipsgd_jax.estimators.series.knots import (
    CHANNELS,
    COLUMNS,
    FIRST_PASS,
    IS_LOG,
    SLOW,
    CurrentKnots,
    Knot,
    Knots,
)
from clipsgd_jax.estimators.series.periods import Period, Place
from clipsgd_jax.estimators.series.shrinkage import Shrinkage, ShrinkageInput, ShrinkageState
from clipsgd_jax.stats.arithmetic import Limits, modulo, per
from clipsgd_jax.stats.running import ema


class CyclesState(NamedTuple):
    """Apart from the table, each array has an entry for each cycle, and most for each channel."""

    table: InPlace
    current: CurrentKnots
    level: jax.Array  # What the shape is measured from.
    slope: jax.Array  # Of that level, per pass.
    scale: jax.Array
    shrinkage: ShrinkageState


class Shapes(NamedTuple):
    """The K cycles at a row."""

    place: Place
    believed: jax.Array  # (K, 2): the knots that have been visited, and are plausible.
    known: jax.Array  # (K,): one of them bears on the row.
    learned: jax.Array  # (K, channels): the shapes as they were learned.
    shrunk: jax.Array  # The same, as far as they are trusted.
    earlier: jax.Array  # The sum of the shrunk shapes of the cycles before.
    established: jax.Array  # (K,): each one's prediction, if several passes are behind it; or NaN.


class CyclesInput(NamedTuple):
    """The first three are by channel."""

    values: jax.Array  # The prediction stands in for a suspect one.
    excess: jax.Array  # The value as it came, less that.
    noise: jax.Array  # The least that a scale may be.
    moved: jax.Array  # The series has a new level.
    elapsed: jax.Array  # Steps since the last value.


@component
class Cycles:
    """Additive Holt-Winters smoothing (Winters, 1960), with clipped errors.

    With x what the earlier cycles have left, and n the steps in a pass::

        e = clip(x − level − shape)
        level ← level + slope/n + follow/n · e
        slope ← slope + turn/n · e
        knot ← knot + rate · e

    On the channels that hold logarithms, that is a multiplicative shape. The rest is our own.

    The first pass takes any trend for part of the shape. Where the second begins, the mismatch
    becomes the level's slope, and is taken out of each knot as it comes round.

    Attributes:
        given: the user named the periods, so there is a shape to learn before rows are judged.
        follow, turn: the rates of the level and its slope per pass: too slow to follow the cycle.
        most_follow: the level's highest rate per row, which short cycles reach.
        clip, far: in scales. A far error teaches no knot, so an outage stays out of the shape.
        early, placeholder: in visits. The first is the weight of a row that an earlier cycle has
            yet to learn; a knot with less than the second gives way to the next pass.
        least_memory: in rows. A scale remembers one pass, or this if it is longer.
        least_steps, least_minor_steps: a cycle is used if a pass has more steps than the first, or
            a minor one than the second. They are just under two and six.
    """

    periods: tuple[Period, ...] = static()
    dates: bool = static()
    given: bool = static()
    knots: Knots
    shrinkage: Shrinkage
    follow: Scalar = 1.5
    turn: Scalar = 0.8
    most_follow: Scalar = 0.5
    clip: Scalar = 4.0
    far: Scalar = 10.0
    early: Scalar = 1e-4
    placeholder: Scalar = 5e-3
    least_memory: Scalar = 25.0
    least_steps: Scalar = 1.9
    least_minor_steps: Scalar = 5.9

    def init(self) -> CyclesState:
        each = jnp.zeros((len(self.periods), len(CHANNELS)))
        table = InPlace(jnp.zeros(COLUMNS * sum(period.knots for period in self.periods)))
        current = self.knots.init(len(self.periods))
        return CyclesState(table, current, each, each, each, self.shrinkage.init(each))

    def start(self, summary: dict[str, jax.Array]) -> CyclesState:
        """Carry on from a stored summary's shapes. Those that multiply are learned again."""
        first, adds = self.init(), ~IS_LOG[None]
        shape, level, scale, gain, offset, rows = (
            summary[name][:, None] * adds
            for name in ("shape", "level", "scale", "gain", "offset", "rows")
        )
        knots = Knot.unvisited(len(shape))._replace(shape=shape, visits=summary["visits"])
        table = knots.cells().ravel()
        current = first.current._replace(knots=Knot.of(table[self._cells(first.current.numbers)]))
        shrinkage = self.shrinkage.start(gain, offset, summary["size"][:, None] * adds, rows)
        return CyclesState(InPlace(table), current, level, first.slope, scale, shrinkage)

    def _cells(self, numbers: jax.Array) -> jax.Array:
        """Where the columns of (K, 2) knots lie in the one table that holds all the cycles."""
        sizes = np.array([[period.knots] for period in self.periods])
        rows = computed_once(
            modulo(numbers, sizes).astype(int) + (np.cumsum(sizes)[:, None] - sizes)
        )
        return COLUMNS * rows[..., None] + np.arange(COLUMNS)[None, None]

    def _passes(self, numbers: jax.Array) -> jax.Array:
        return numbers / np.array([[period.knots] for period in self.periods])

    def _place(self, tick: Tick) -> Place:
        places = []
        for period in self.periods:
            least = self.least_minor_steps if period.minor else self.least_steps
            places.append(periods.place(period, tick, self.dates, least))
        return Place(*map(jnp.stack, zip(*places, strict=True)))

    def advance(self, state: CyclesState, tick: Tick) -> tuple[CyclesState, Place]:
        """Write the current knots to the table, and read those on either side of a row."""
        place, table = computed_once(self._place(tick)), self._written(state)
        read = Knot.of(table.at[self._cells(place.numbers)].get(mode="promise_in_bounds"))
        read = self._detrended(read, self._passes(place.numbers), state.slope)
        current = computed_once(self.knots.moved(state.current, place.numbers, read))
        return state._replace(table=InPlace(table), current=current), place

    def _written(self, state: CyclesState) -> jax.Array:
        knots, numbers = self.knots.updated(state.current), state.current.numbers
        is_first = jnp.floor(self._passes(numbers)) == 0
        knots = knots._replace(repeats=jnp.where(is_first, FIRST_PASS, knots.repeats))
        return state.table.array.at[self._cells(numbers)].set(
            computed_once(knots).cells(), mode="promise_in_bounds", unique_indices=True
        )

    def _detrended(self, knots: Knot, passes: jax.Array, slope: jax.Array) -> Knot:
        """Take the first pass's trend out of knots that are read for the second time."""
        # A gap may have kept a knot from its second pass until a later one.
        second = (jnp.floor(passes) == 1) | ((passes >= 2) & (knots.repeats == FIRST_PASS))
        tilt = (second & (knots.visits > 0)) * (passes - jnp.floor(passes))
        shape = knots.shape - tilt[..., None] * slope[:, None]
        return knots._replace(shape=shape, repeats=jnp.maximum(knots.repeats, 0))

    def shortest(self, place: Place) -> jax.Array:
        """The steps in the shortest cycle that forecasts are judged by; infinite without one."""
        main = np.array([not period.minor for period in self.periods])
        return jnp.min(jnp.where(main & place.active, jnp.round(place.steps), jnp.inf))

    def phase(self, place: Place) -> tuple[jax.Array, jax.Array]:
        """How far a row is through that cycle, and its steps; zero and one without it."""
        steps = self.shortest(place)
        chosen = jnp.round(place.steps) == steps
        sizes = np.array([period.knots for period in self.periods])
        share = jnp.max(jnp.where(chosen, modulo(place.numbers[:, 0], sizes) / sizes, 0))
        return share, jnp.where(steps < jnp.inf, steps, 1)

    def predict(self, state: CyclesState, place: Place, limits: Limits) -> Shapes:
        """A knot that has had only one visit is not believed if it lies outside the limits."""
        earlier, each = jnp.zeros(len(CHANNELS)), []
        passes = self._passes(place.numbers)
        for k in range(len(self.periods)):
            knot, shrinkage = jax.tree.map(
                lambda a, k=k: a[k], (state.current.knots, state.shrinkage)
            )
            values = earlier[SLOW] + state.level[k, SLOW] + knot.shape[:, SLOW]
            believed = (knot.visits > 1) | ((knot.visits > 0) & ~limits.exclude(values))
            # A late row may meet a knot again within the first pass, which is no second one.
            believed &= (jnp.abs(passes[k]) >= 1) | (shrinkage.rows[SLOW] > 0)
            weights = place.weights[k] * believed
            known, weights = computed_once((jnp.sum(weights) > 0, per(weights, jnp.sum(weights))))
            shape = jnp.sum(weights[:, None] * knot.shape, axis=0)
            shrunk = computed_once(self.shrinkage.predict(shrinkage, shape, known))
            established = jnp.where(
                jnp.sum(weights * knot.visits) > 1, jnp.sum(weights * values), jnp.nan
            )
            each.append((believed, known, shape, shrunk, earlier, established))
            earlier = earlier + shrunk
        return computed_once(Shapes(place, *map(jnp.stack, zip(*each, strict=True))))

    def is_blind(self, shapes: Shapes) -> jax.Array:
        """Whether a row falls where no shape has yet been seen."""
        return jnp.any(shapes.place.active) & ~jnp.any(shapes.known)

    def explains(self, state: CyclesState, shapes: Shapes, value: jax.Array) -> jax.Array:
        """Whether a value repeats a far one, at a knot that is new or is about to give way."""
        rests = (value - shapes.earlier[:, SLOW] - state.level[:, SLOW])[:, None]
        own = rests - state.current.knots.shape[..., SLOW]
        return jnp.any(shapes.place.nearest & self.knots.expects(state.current.knots, own))

    def update(
        self, state: CyclesState, shapes: Shapes, row: CyclesInput
    ) -> tuple[CyclesState, jax.Array]:
        """Learn from a value. Also says whether a cycle has just ended its second pass."""
        rests, steps = row.values[None] - shapes.earlier, shapes.place.steps[:, None]
        level, slope = self._trend(state, shapes, row, rests)
        scale = jnp.maximum(state.scale, row.noise[None])
        errors = computed_once(rests - level - shapes.learned)
        clipped = computed_once(jnp.clip(errors, -self.clip * scale, self.clip * scale))
        now = state._replace(level=level, slope=slope, scale=scale)
        current = self._accumulate(now, shapes, row, errors, clipped)

        sample = ShrinkageInput(rests, self.clip * scale, steps, row.moved)
        shrinkage = self.shrinkage.update(state.shrinkage, shapes.learned, sample)
        rate = 1 / jnp.minimum(shrinkage.rows, jnp.maximum(steps, self.least_memory))
        learned = (
            level + jnp.minimum(self.follow / steps, self.most_follow) * clipped,
            slope + self.turn / steps * clipped * (shrinkage.rows > steps),
            ema(scale, jnp.abs(clipped), rate),
            shrinkage,
        )
        known = shapes.known[:, None]
        kept = select(known, learned, (state.level, state.slope, state.scale, state.shrinkage))
        ended = known & (shrinkage.rows == jnp.round(steps))
        return CyclesState(state.table, current, *kept), jnp.any(ended[:, SLOW])

    def _trend(
        self, state: CyclesState, shapes: Shapes, row: CyclesInput, rests: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The level and its slope at a row. A shape's first use, or a shift, sets the level."""
        place, first_use = shapes.place, state.shrinkage.rows == 0
        level = state.level + jnp.minimum(row.elapsed / place.steps[:, None], 1) * state.slope
        is_set = shapes.known[:, None] & (first_use | row.moved)
        level = computed_once(jnp.where(is_set, rests - shapes.learned, level))
        second_pass = first_use & ~row.moved & (self._passes(place.numbers)[:, :1] < 2)
        return level, jnp.where(second_pass, level - state.level, state.slope)

    def _accumulate(
        self,
        state: CyclesState,
        shapes: Shapes,
        row: CyclesInput,
        errors: jax.Array,
        clipped: jax.Array,
    ) -> CurrentKnots:
        """Note the step that a row asks of each current knot."""
        place, believed = shapes.place, shapes.believed[..., None]
        far = shapes.known & (jnp.abs(errors[:, SLOW]) > self.far * state.scale[:, SLOW])
        placeholder = (state.current.knots.visits < self.placeholder)[..., None]
        steps = jnp.where(
            placeholder, errors[:, None], jnp.where(far[:, None], 0, clipped)[:, None]
        )

        # A knot that is not believed takes the whole of what is left, and so has no error.
        # With no other row to spoil, it may take a suspect one: it is then not believed either.
        left = row.values[None] - shapes.earlier - state.level
        whole = (left + place.exact[:, None] * row.excess[None])[:, None]
        # The first pass's last knot is still current when the level moves on to the second.
        whole += (jnp.floor(self._passes(place.numbers)) == 0)[..., None] * state.slope[:, None]

        # What a cycle sees while an earlier one is new is that one's shape, and only a placeholder.
        new = place.active & ~shapes.known
        early = jnp.stack([jnp.any(new[:k]) for k in range(len(new))]) & new
        return self.knots.accumulate(
            self.knots.forgetting(state.current, ~shapes.believed),
            place,
            errors=jnp.where(believed, errors[:, None], 0) + row.excess[None, None],
            steps=jnp.where(believed, steps, whole),
            far=far | (row.excess[SLOW] != 0),
            trust=jnp.where(early, self.early, 1),
        )
