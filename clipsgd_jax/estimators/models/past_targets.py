"""The last targets, cleaned for the experts that look back, and the range of all of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.estimators.models.ranges import Ranges, RangesState, Sighting
from clipsgd_jax.stats.arithmetic import Limits


class PastState(NamedTuple):
    ranges: RangesState
    low: jax.Array  # The extremes of the accepted targets. One that is far is kept for one row.
    high: jax.Array
    last: jax.Array  # Cleaned, as are the next two.
    before: jax.Array
    level: jax.Array
    predicted: jax.Array  # For the last target.
    jumped: jax.Array  # The last target was far from that, and from the one before.
    persistence: jax.Array  # The share of recent jumps that the next target confirmed.

    @property
    def raw(self) -> jax.Array:
        """The last target as it came; NaN before the first."""
        return self.ranges.window[0, 0]


class Past(NamedTuple):
    lags: jax.Array  # The last target, its change, and its distance from the recent level.
    usual: Limits  # Beyond these a target is far.
    allowed: Limits  # Every prediction is held within these.


class Outcome(NamedTuple):
    target: jax.Array
    predicted: jax.Array
    scale: jax.Array
    explained: jax.Array  # The features account for the target, however far it is.


@component
class PastTargets:
    """Keeps one corrupt target from spoiling the next prediction.

    After a jump, the experts see the prediction in the target's place, unless most of the stream's
    jumps have lasted. A far target is accepted once the features or the next target confirm it.

    Attributes:
        margin: as a share of the range. It lets a prediction lead a steady trend.
        jump: in scales.
        persistence_rate, level_rate: of exponential averages, over jumps and over rows.
    """

    ranges: Ranges
    margin: Scalar = 0.2
    jump: Scalar = 15.0
    persistence_rate: Scalar = 0.1
    level_rate: Scalar = 0.2

    def _at(
        self, ranges: RangesState, low: jax.Array, high: jax.Array, last: jax.Array
    ) -> PastState:
        return PastState(
            ranges, low, high, last, last, last, last, jnp.array(False), jnp.array(0.5)
        )

    def init(self) -> PastState:
        return self._at(self.ranges.init(), *[jnp.zeros(())] * 3)

    def start(self, summary: dict[str, jax.Array]) -> PastState:
        center, spread = summary["target_center"], summary["target_spread"]
        ranges = self.ranges.start(center[None], spread[None], summary["rows"])
        low, high, last = (
            summary["target_low"],
            summary["target_high"],
            summary["recent_targets"][0],
        )
        return self._at(ranges, low, high, jnp.clip(jnp.nan_to_num(last), low, high))

    def _usual(self, ranges: RangesState) -> Limits:
        return Limits(*(limit[0] for limit in self.ranges.predict(ranges)))

    def predict(self, state: PastState, _: None = None) -> Past:
        lags = jnp.stack([state.last, state.last - state.before, state.last - state.level])
        margin = self.margin * (state.high - state.low)
        return Past(
            lags, self._usual(state.ranges), Limits(state.low - margin, state.high + margin)
        )

    def update(self, state: PastState, past: Past, outcome: Outcome) -> tuple[PastState, jax.Array]:
        """Take in a target, and return whether all that was learned of the targets is stale."""
        target, far = outcome.target, past.usual.exclude(outcome.target)
        seen = Sighting(target[None], (far & outcome.explained)[None])
        ranges, renewed = self.ranges.update(state.ranges, self.ranges.predict(state.ranges), seen)
        usual, step = self._usual(ranges), jnp.abs(target - state.raw)

        repeated = step < jnp.abs(target - state.ranges.center[0]) / 2
        accepted = ~far | outcome.explained | repeated
        lasted = state.jumped & (step < jnp.abs(target - state.predicted))
        rate = self.persistence_rate * state.jumped
        persistence = state.persistence + rate * (lasted - state.persistence)
        miss = jnp.minimum(jnp.abs(target - outcome.predicted), step)
        jumped = (miss > self.jump * outcome.scale) & (outcome.scale > 0)
        jumped &= ~lasted & ~outcome.explained

        kept = jnp.where(accepted, target, jnp.clip(target, *past.usual))
        last = jnp.where(jumped & ~(accepted & (persistence > 0.5)), outcome.predicted, kept)
        revised = jnp.where(lasted, jnp.clip(state.raw, state.low, state.high), state.predicted)
        # An accepted jump takes the earlier targets along, or it would pass for a trend.
        before = jnp.where(state.jumped, revised, state.last)
        leap = jnp.where(jumped, last - outcome.predicted, 0)
        level = state.level + leap + (before - state.last)
        after = PastState(
            ranges,
            jnp.minimum(kept, jnp.maximum(state.low, usual.low)),
            jnp.maximum(kept, jnp.minimum(state.high, usual.high)),
            last,
            before + leap,
            jnp.clip(level + self.level_rate * (last - level), *usual),
            outcome.predicted,
            jumped,
            persistence,
        )
        center, first = ranges.center[0], jnp.clip(target, *usual)
        anew = self._at(ranges, jnp.minimum(center, first), jnp.maximum(center, first), first)
        return select(renewed[0], anew._replace(persistence=persistence), after), renewed[0]
