"""Five cheap predictors, which are one expert because they share their levels and their scale."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats.arithmetic import per, power
from clipsgd_jax.stats.running import ema, root_mean_square, warm_rate

LAST, SLOW, DAMPED, TREND, AUTOREGRESSION = range(5)
LAGS = 3


class SmoothersState(NamedTuple):
    """Each array has a last axis for the shapes."""

    last: jax.Array
    quick: jax.Array  # An average that only the autoregression uses.
    slow: jax.Array
    damped: jax.Array
    trend: jax.Array
    damped_slope: jax.Array
    slope: jax.Array
    scale: jax.Array  # The mean size of the slow level's errors.
    length: jax.Array  # The root mean square length of the autoregression's features.
    rows: jax.Array
    changes: jax.Array  # The last few, the newest first.
    weights: jax.Array


def _features(state: SmoothersState) -> jax.Array:
    departures = jnp.stack([state.last - state.quick, state.quick - state.slow])
    return jnp.concatenate([state.changes, departures])


@component
class Smoothers:
    """The last value, and these four. With e each one's own error, and h the steps ahead:

    - Simple exponential smoothing: ℓ ← ℓ + α·e.
    - A damped trend (Gardner and McKenzie, 1985): ℓ + (φ + … + φʰ)·b, with ℓ ← prediction + α·e
      and b ← φb + αβ·e.
    - Holt's linear trend (1957): the same with φ = 1.
    - An autoregression of the next change on features x, by normalised least mean squares (Nagumo
      and Noda, 1967): w ← w + μ·e·x/‖x‖². The features are the last changes, and the differences
      between the last value and two averages. That choice is our own.

    Attributes:
        quick, slow: α of the two averages, per row.
        damped, damped_slope, damping: α, β and φ of the damped trend.
        trend, slope: α and β of Holt's trend.
        slope_delay: the first rows, in which that slope learns only at its lasting rate.
        autoregression: μ.
        clip: in scales, for the errors of the averages and Holt's trend; in ‖x‖ for the
            autoregression's.
        scale_rate: per row.
        least_share: of an error that the scale takes in, so that it wakes after a flat stretch.
    """

    members: ClassVar[int] = 5

    quick: Scalar = 0.15
    slow: Scalar = 0.03
    damped: Scalar = 0.3
    damped_slope: Scalar = 0.05
    damping: Scalar = 0.98
    trend: Scalar = 0.07
    slope: Scalar = 0.02
    slope_delay: Scalar = 4.0
    autoregression: Scalar = 0.04
    clip: Scalar = 2.0
    scale_rate: Scalar = 0.05
    least_share: Scalar = 0.01

    def init(self, rests: jax.Array) -> SmoothersState:
        changes, weights = (jnp.zeros((count, len(rests))) for count in (LAGS, LAGS + 2))
        return SmoothersState._make([rests] * 5 + [jnp.zeros_like(rests)] * 5 + [changes, weights])

    def moved(self, state: SmoothersState, rests: jax.Array) -> SmoothersState:
        """Put every level at a new place, and keep the slopes and the weights."""
        return state._replace(last=rests, quick=rests, slow=rests, damped=rests, trend=rests)

    def trend_steps(self, state: SmoothersState, steps: jax.Array) -> jax.Array:
        """A trend is carried on for no more steps than the rows that it was learned from."""
        return jnp.minimum(steps, jnp.maximum(state.rows, 1))

    def predict(self, state: SmoothersState, steps: jax.Array) -> jax.Array:
        carried = self.trend_steps(state, steps)
        damped = computed_once(self.damping * (1 - power(self.damping, steps)) / (1 - self.damping))
        change = jnp.sum(state.weights * _features(state), axis=0)
        return jnp.stack(
            [
                state.last,
                state.slow,
                state.damped + damped * state.damped_slope,
                state.trend + carried * state.slope,
                state.last + change + (carried - 1) * state.slope,
            ]
        )

    def update(
        self, state: SmoothersState, predicted: jax.Array, rests: jax.Array, steps: jax.Array
    ) -> SmoothersState:
        rows, errors = state.rows + 1, rests[None] - predicted
        limit = jnp.where(state.scale > 0, self.clip * state.scale, jnp.inf)
        clipped = computed_once(jnp.clip(errors, -limit[None], limit[None]))
        size = jnp.maximum(jnp.abs(clipped[SLOW]), self.least_share * jnp.abs(errors[SLOW]))
        scale_rate = warm_rate(self.scale_rate, rows)
        weights, length = self._autoregression(state, errors[AUTOREGRESSION], scale_rate)
        trend_rate, slope_rate = self._trend_rates(rows)
        # A gap may carry the trend so far that clipped steps could not bring it back.
        lost = (steps - 1) * jnp.abs(state.slope) > limit
        turn = self.damped * self.damped_slope * errors[DAMPED] / steps
        return SmoothersState(
            last=rests,
            quick=state.quick + self.quick * jnp.clip(rests - state.quick, -limit, limit),
            slow=state.slow + warm_rate(self.slow, rows + 1) * clipped[SLOW],
            damped=predicted[DAMPED] + self.damped * errors[DAMPED],
            trend=jnp.where(lost, rests, predicted[TREND] + trend_rate * clipped[TREND]),
            damped_slope=computed_once(power(self.damping, steps)) * state.damped_slope + turn,
            slope=state.slope + slope_rate * clipped[TREND] / steps,
            scale=ema(state.scale, size, scale_rate),
            length=length,
            rows=rows,
            changes=jnp.concatenate([((rests - state.last) / steps)[None], state.changes[:-1]]),
            weights=weights,
        )

    def _trend_rates(self, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Holt's α and αβ. At first they give the least-squares line through the rows so far."""
        pairs = (rows + 1) * (rows + 2)
        return (
            jnp.maximum(self.trend, (4 * rows + 2) / pairs),
            jnp.maximum(self.trend * self.slope, 6 / pairs * (rows > self.slope_delay)),
        )

    def _autoregression(
        self, state: SmoothersState, error: jax.Array, rate: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The next weights, and the features' usual length, below which ‖x‖ is not taken."""
        features = _features(state)
        largest = jnp.max(jnp.abs(features), axis=0)  # Dividing by it keeps the squares finite.
        length = largest * jnp.sqrt(jnp.sum(per(features, largest[None]) ** 2, axis=0))
        usual = root_mean_square(state.length, length, rate)
        usual, norm = computed_once((usual, jnp.maximum(length, usual)))
        error = jnp.clip(per(error, norm), -self.clip, self.clip)
        return state.weights + self.autoregression * error[None] * per(features, norm[None]), usual
