"""The last targets, cleaned for the experts that look back, and the range of all of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.estimators.models.ranges import Ranges, RangesState
from clipsgd_jax.stats.arithmetic import Limits
from clipsgd_jax.stats.running import ema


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

    @property
    def lags(self) -> jax.Array:
        return jnp.stack([self.last, self.last - self.before, self.last - self.level])


class PredictedTarget(NamedTuple):
    target: jax.Array
    predicted: jax.Array
    scale: jax.Array  # The mean size of the predictions' errors.
    explained: jax.Array  # The features account for the target, however far it is.


@component
class PastTargets:
    """Keeps one corrupt target from spoiling the next prediction, by rules of our own.

    After a jump, the experts see the prediction in the target's place, unless most of the stream's
    jumps have lasted. A far target is accepted once the features or the next target confirm it.

    Attributes:
        margin: as a share of the range. It lets a prediction lead a steady trend.
        jump: in scales. A target this far from the prediction, and from the last one, has jumped.
        repeat: a far target confirms the last if it is within this share of its own distance from
            the centre.
        lasting: a jump is believed at once if more than this share of recent ones have lasted.
        persistence_rate, level_rate: of exponential averages, over jumps and over rows.
    """

    ranges: Ranges
    margin: Scalar = 0.2
    jump: Scalar = 15.0
    repeat: Scalar = 0.5
    lasting: Scalar = 0.5
    persistence_rate: Scalar = 0.1
    level_rate: Scalar = 0.2

    def _at(
        self, ranges: RangesState, low: jax.Array, high: jax.Array, last: jax.Array
    ) -> PastState:
        """A state in which all earlier targets were ``last``, and nothing is known of jumps."""
        undecided = jnp.asarray(self.lasting, float)
        return PastState(ranges, low, high, last, last, last, last, jnp.array(False), undecided)

    def init(self) -> PastState:
        zero = jnp.zeros(())
        return self._at(self.ranges.init(), zero, zero, zero)

    def start(self, summary: dict[str, jax.Array]) -> PastState:
        center, spread = summary["target_center"], summary["target_spread"]
        ranges = self.ranges.start(center[None], spread[None], summary["rows"])
        low, high = summary["target_low"], summary["target_high"]
        last = jnp.clip(jnp.nan_to_num(summary["recent_targets"][0]), low, high)
        return self._at(ranges, low, high, last)

    def usual(self, ranges: RangesState) -> Limits:
        """Beyond these a target is far."""
        return Limits(*(limit[0] for limit in self.ranges.limits(ranges)))

    def allowed(self, state: PastState) -> Limits:
        """Every prediction is held within these."""
        margin = self.margin * (state.high - state.low)
        return Limits(state.low - margin, state.high + margin)

    def _jumps(self, state: PastState, row: PredictedTarget) -> tuple[jax.Array, jax.Array]:
        """Whether the last target's jump has lasted, and whether this target is a new jump."""
        step = jnp.abs(row.target - state.raw)
        lasted = state.jumped & (step < jnp.abs(row.target - state.predicted))
        miss = jnp.minimum(jnp.abs(row.target - row.predicted), step)
        large = (miss > self.jump * row.scale) & (row.scale > 0)
        return lasted, large & ~lasted & ~row.explained

    def _earlier(
        self, state: PastState, lasted: jax.Array, leap: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The target before this one and the level, in the light of this one.

        A jump that has lasted is restored, and one that has not is replaced by its prediction. A
        ``leap`` that is believed at once takes both along, or it would pass for a trend.
        """
        revised = jnp.where(lasted, jnp.clip(state.raw, state.low, state.high), state.predicted)
        before = jnp.where(state.jumped, revised, state.last)
        return before + leap, state.level + leap + (before - state.last)

    def _restarted(self, ranges: RangesState, target: jax.Array) -> PastState:
        center, first = ranges.center[0], jnp.clip(target, *self.usual(ranges))
        return self._at(ranges, jnp.minimum(center, first), jnp.maximum(center, first), first)

    def update(self, state: PastState, row: PredictedTarget) -> tuple[PastState, jax.Array]:
        """Take in a target, and return whether all that was learned of the targets is stale."""
        target, was_usual = row.target, self.usual(state.ranges)
        far = was_usual.exclude(target)
        ranges, stale = self.ranges.update(state.ranges, target[None], (far & row.explained)[None])
        distance = jnp.abs(target - state.ranges.center[0])
        accepted = ~far | row.explained | (jnp.abs(target - state.raw) < self.repeat * distance)
        kept = jnp.where(accepted, target, jnp.clip(target, *was_usual))

        lasted, jumped = self._jumps(state, row)
        persistence = ema(state.persistence, lasted, self.persistence_rate * state.jumped)
        believed = accepted & (persistence > self.lasting)
        last = jnp.where(jumped & ~believed, row.predicted, kept)
        before, level = self._earlier(state, lasted, jnp.where(jumped, last - row.predicted, 0))

        usual = self.usual(ranges)
        after = PastState(
            ranges=ranges,
            low=jnp.minimum(kept, jnp.maximum(state.low, usual.low)),
            high=jnp.maximum(kept, jnp.minimum(state.high, usual.high)),
            last=last,
            before=before,
            level=jnp.clip(ema(level, last, self.level_rate), *usual),
            predicted=row.predicted,
            jumped=jumped,
            persistence=persistence,
        )
        anew = self._restarted(ranges, target)._replace(persistence=persistence)
        return select(stale[0], anew, after), stale[0]
