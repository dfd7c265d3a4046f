"""Repeating shapes, as a cascade: each cycle learns what the ones before it have left."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.protocol import InPlace
from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.estimators.series import periods
from clipsgd_jax.estimators.series.clock import Tick
from clipsgd_jax.estimators.series.knots import (
    CHANNELS,
    COLUMNS,
    FIRST_PASS,
    IS_LOG,
    SLOW,
    Hand,
    Knot,
    Knots,
)
from clipsgd_jax.estimators.series.periods import Period, Place
from clipsgd_jax.estimators.series.shrinkage import Evidence, Shrinkage, ShrinkageState
from clipsgd_jax.stats.arithmetic import Limits, modulo, per


class CyclesState(NamedTuple):
    """Apart from the table, each array has an entry for each cycle, and most for each channel."""

    table: InPlace
    hand: Hand
    level: jax.Array  # What the shape is measured from.
    slope: jax.Array  # Of that level, per pass.
    scale: jax.Array
    shrinkage: ShrinkageState


class Shaped(NamedTuple):
    """The K cycles at a row."""

    place: Place
    believed: jax.Array  # (K, 2): the knots that have been visited, and are plausible.
    known: jax.Array  # (K,): one of them bears on the row.
    shapes: jax.Array  # (K, channels): as learned,
    shrunk: jax.Array  # and as far as they are trusted.
    earlier: jax.Array  # The sum of those of the cycles before.
    vouched: jax.Array  # (K,): each one's prediction, if several passes are behind it; or NaN.


class Lesson(NamedTuple):
    """The first three are by channel."""

    values: jax.Array  # The prediction stands in for a suspect one,
    excess: jax.Array  # which was this much more.
    noise: jax.Array  # The least that a scale may be.
    moved: jax.Array  # The series has a new level.
    elapsed: jax.Array  # Steps since the last value.


@component
class Cycles:
    """Seasonal exponential smoothing with clipped errors. With x what earlier cycles have left::

        e = clip(x − level − shape)     level ← level + follow/steps · e     knot ← knot + rate · e

    The first pass takes any trend for part of the shape. Where the second begins, the mismatch
    becomes the level's slope, and is taken out of each knot as it comes round.

    Attributes:
        given: the user named the periods, so there is a shape to learn before rows are judged.
        follow, turn: the rates of the level and its slope per pass: too slow to follow the cycle.
        clip, far: in scales. A far error teaches no knot, so an outage stays out of the shape.
        early, placeholder: in visits. The first is the weight of a row that an earlier cycle has
            yet to learn; a knot with less than the second gives way to the next pass.
        least_memory: in rows. A scale remembers one pass, or this if it is longer.
    """

    periods: tuple[Period, ...] = static()
    dates: bool = static()
    given: bool = static()
    knots: Knots
    shrinkage: Shrinkage
    follow: Scalar = 1.5
    turn: Scalar = 0.8
    clip: Scalar = 4.0
    far: Scalar = 10.0
    early: Scalar = 1e-4
    placeholder: Scalar = 5e-3
    least_memory: Scalar = 25.0

    def init(self) -> CyclesState:
        each = jnp.zeros((len(self.periods), len(CHANNELS)))
        table = InPlace(jnp.zeros(COLUMNS * sum(period.knots for period in self.periods)))
        hand = self.knots.init(len(self.periods))
        return CyclesState(table, hand, each, each, each, self.shrinkage.init(each))

    def start(self, summary: dict[str, jax.Array]) -> CyclesState:
        """Carry on from a stored summary's shapes. Those that multiply are learned again."""
        first, adds = self.init(), ~IS_LOG[None]
        shape, level, scale, gain, offset, rows = (
            summary[name][:, None] * adds
            for name in ("shape", "level", "scale", "gain", "offset", "rows")
        )
        knots = Knot.unvisited(len(shape))._replace(shape=shape, visits=summary["visits"])
        table = knots.cells().ravel()
        hand = first.hand._replace(knots=Knot.of(table[self._cells(first.hand.numbers)]))
        shrinkage = self.shrinkage.start(gain, offset, summary["size"][:, None] * adds, rows)
        return CyclesState(InPlace(table), hand, level, first.slope, scale, shrinkage)

    def _cells(self, numbers: jax.Array) -> jax.Array:
        """Where the columns of (K, 2) knots lie in the one table that holds all the cycles."""
        sizes = np.array([[period.knots] for period in self.periods])
        rows = computed_once(
            modulo(numbers, sizes).astype(int) + (np.cumsum(sizes)[:, None] - sizes)
        )
        return COLUMNS * rows[..., None] + np.arange(COLUMNS)[None, None]

    def _passes(self, numbers: jax.Array) -> jax.Array:
        return numbers / np.array([[period.knots] for period in self.periods])

    def advance(self, state: CyclesState, tick: Tick) -> tuple[CyclesState, Place]:
        """Write the knots in hand to the table, and take those on either side of a row."""
        place = computed_once(periods.place(self.periods, tick, self.dates))
        taught, is_first = (
            self.knots.taught(state.hand),
            jnp.floor(self._passes(state.hand.numbers)) == 0,
        )
        taught = taught._replace(repeats=jnp.where(is_first, FIRST_PASS, taught.repeats))
        written = state.table.array.at[self._cells(state.hand.numbers)].set(
            computed_once(taught).cells(),
            mode="promise_in_bounds",
            unique_indices=True,
        )
        read = Knot.of(written.at[self._cells(place.numbers)].get(mode="promise_in_bounds"))
        passes = self._passes(place.numbers)
        # A gap may have kept a knot from its second pass until a later one.
        second = (jnp.floor(passes) == 1) | ((passes >= 2) & (read.repeats == FIRST_PASS))
        tilt = (second & (read.visits > 0)) * (passes - jnp.floor(passes))
        shape = read.shape - tilt[..., None] * state.slope[:, None]
        read = read._replace(shape=shape, repeats=jnp.maximum(read.repeats, 0))
        hand = computed_once(self.knots.moved(state.hand, place.numbers, read))
        return state._replace(table=InPlace(written), hand=hand), place

    def shortest(self, place: Place) -> jax.Array:
        """The steps in the shortest cycle that forecasts are judged by; infinite without one."""
        main = np.array([not period.minor for period in self.periods])
        return jnp.min(jnp.where(main & place.active, jnp.round(place.steps), jnp.inf))

    def phase(self, place: Place) -> tuple[jax.Array, jax.Array]:
        """How far a row is through that cycle, and its steps; zero and one without it."""
        steps = self.shortest(place)
        chosen = jnp.round(place.steps) == steps
        passes = self._passes(place.numbers)[:, 0]
        share = jnp.max(jnp.where(chosen, passes - jnp.floor(passes), 0))
        return share, jnp.where(steps < jnp.inf, steps, 1)

    def predict(self, state: CyclesState, at: tuple[Place, Limits]) -> Shaped:
        """``at`` is the row's place, and limits past which a knot of one visit is not believed."""
        (place, limits), earlier, each = at, jnp.zeros(len(CHANNELS)), []
        passes = self._passes(place.numbers)
        for k in range(len(self.periods)):
            knot, shrinkage = jax.tree.map(lambda a, k=k: a[k], (state.hand.knots, state.shrinkage))
            values = earlier[SLOW] + state.level[k, SLOW] + knot.shape[:, SLOW]
            believed = (knot.visits > 1) | ((knot.visits > 0) & ~limits.exclude(values))
            # A late row may meet a knot again within the first pass, which is no second one.
            believed &= (jnp.abs(passes[k]) >= 1) | (shrinkage.rows[SLOW] > 0)
            weights = place.weights[k] * believed
            known, weights = computed_once((jnp.sum(weights) > 0, per(weights, jnp.sum(weights))))
            shape = jnp.sum(weights[:, None] * knot.shape, axis=0)
            shrunk = computed_once(self.shrinkage.predict(shrinkage, (shape, known)))
            vouched = jnp.where(
                jnp.sum(weights * knot.visits) > 1, jnp.sum(weights * values), jnp.nan
            )
            each.append((believed, known, shape, shrunk, earlier, vouched))
            earlier = earlier + shrunk
        return computed_once(Shaped(place, *map(jnp.stack, zip(*each, strict=True))))

    def is_blind(self, shaped: Shaped) -> jax.Array:
        """Whether a row falls where no shape has yet been seen."""
        return jnp.any(shaped.place.active) & ~jnp.any(shaped.known)

    def explains(self, state: CyclesState, shaped: Shaped, value: jax.Array) -> jax.Array:
        """Whether a value repeats a far one, at a knot that is new or is about to give way."""
        rests = (value - shaped.earlier[:, SLOW] - state.level[:, SLOW])[:, None]
        own = rests - state.hand.knots.shape[..., SLOW]
        return jnp.any(shaped.place.nearest & self.knots.expects(state.hand.knots, own))

    def update(
        self, state: CyclesState, shaped: Shaped, lesson: Lesson
    ) -> tuple[CyclesState, jax.Array]:
        """Learn from a value. Also says whether a cycle has just ended its second pass."""
        place, rests = shaped.place, lesson.values[None] - shaped.earlier
        learning, first = shaped.known[:, None], state.shrinkage.rows == 0
        anchored, period = learning & (first | lesson.moved), place.steps[:, None]
        level = state.level + jnp.minimum(lesson.elapsed / period, 1) * state.slope
        level = computed_once(jnp.where(anchored, rests - shaped.shapes, level))
        second_pass = first & ~lesson.moved & (self._passes(place.numbers)[:, :1] < 2)
        slope = jnp.where(second_pass, level - state.level, state.slope)
        errors = computed_once(rests - level - shaped.shapes)
        scale = jnp.maximum(state.scale, lesson.noise[None])
        clipped = computed_once(jnp.clip(errors, -self.clip * scale, self.clip * scale))
        far = shaped.known & (jnp.abs(errors[:, SLOW]) > self.far * scale[:, SLOW])

        # A knot that is not believed takes the whole of what is left, and so has no error.
        # With no other row to spoil, it may take a suspect one: it is then not believed either.
        whole = (rests - level + place.exact[:, None] * lesson.excess[None])[:, None]
        # The first pass's last knot is still in hand when the level moves on to the second.
        whole += (jnp.floor(self._passes(place.numbers)) == 0)[..., None] * slope[:, None]
        believed, new = shaped.believed[..., None], place.active & ~shaped.known
        # What a cycle sees while an earlier one is new is that one's shape, and only a placeholder.
        early = jnp.stack([jnp.any(new[:k]) for k in range(len(new))]) & new
        placeholder = (state.hand.knots.visits < self.placeholder)[..., None]
        steps = jnp.where(
            placeholder, errors[:, None], jnp.where(far[:, None], 0, clipped)[:, None]
        )
        hand = self.knots.told(
            self.knots.forgetting(state.hand, ~shaped.believed),
            place,
            errors=jnp.where(believed, errors[:, None], 0) + lesson.excess[None, None],
            steps=jnp.where(believed, steps, whole),
            far=far | (lesson.excess[SLOW] != 0),
            trust=jnp.where(early, self.early, 1),
        )

        evidence = Evidence(rests, self.clip * scale, period, lesson.moved)
        shrinkage, _ = self.shrinkage.update(state.shrinkage, shaped.shapes, evidence)
        rate = 1 / jnp.minimum(shrinkage.rows, jnp.maximum(period, self.least_memory))
        learned = (
            level + jnp.minimum(self.follow / period, 0.5) * clipped,
            slope + self.turn / period * clipped * (shrinkage.rows > period),
            scale + rate * (jnp.abs(clipped) - scale),
            shrinkage,
        )
        kept = jax.tree.map(lambda new, old: jnp.where(learning, new, old), learned, state[2:])
        tested = learning & (shrinkage.rows == jnp.round(period))
        return CyclesState(state.table, hand, *kept), jnp.any(tested[:, SLOW])
