"""Cheap predictors of what remains of a series once a shape is taken out."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats.arithmetic import per, power
from clipsgd_jax.stats.running import root_mean_square

EXPERTS = LAST, SLOW, DAMPED, TREND, AUTOREGRESSION = range(5)
LAGS = 3


class ExpertsState(NamedTuple):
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


def _features(state: ExpertsState) -> jax.Array:
    departures = jnp.stack([state.last - state.quick, state.quick - state.slow])
    return jnp.concatenate([state.changes, departures])


@component
class Experts:
    """The last value; a slow exponential average; Holt's trend, damped and not; and an
    autoregression of the changes, by normalised least mean squares.

    Attributes:
        quick, slow, autoregression, scale_rate: rates per row.
        damped, damped_slope, damping: Holt's α, β and δ. ``trend`` and ``slope`` are α and β.
        clip: in scales, for the errors of the averages, the undamped trend and the autoregression.
        least_share: of an error that the scale takes in, so that it wakes after a flat stretch.
    """

    quick: Scalar = 0.15
    slow: Scalar = 0.03
    damped: Scalar = 0.3
    damped_slope: Scalar = 0.05
    damping: Scalar = 0.98
    trend: Scalar = 0.07
    slope: Scalar = 0.02
    autoregression: Scalar = 0.04
    clip: Scalar = 2.0
    scale_rate: Scalar = 0.05
    least_share: Scalar = 0.01

    def init(self, rests: jax.Array) -> ExpertsState:
        changes, weights = (jnp.zeros((count, len(rests))) for count in (LAGS, LAGS + 2))
        return ExpertsState._make([rests] * 5 + [jnp.zeros_like(rests)] * 5 + [changes, weights])

    def moved(self, state: ExpertsState, rests: jax.Array) -> ExpertsState:
        """Put every level at a new place, and keep the rest."""
        return state._replace(last=rests, quick=rests, slow=rests, damped=rests, trend=rests)

    def trend_steps(self, state: ExpertsState, steps: jax.Array) -> jax.Array:
        """A trend is carried on for no more steps than the rows that it was learned from."""
        return jnp.minimum(steps, jnp.maximum(state.rows, 1))

    def predict(self, state: ExpertsState, steps: jax.Array) -> jax.Array:
        """(experts, shapes) predictions, some steps after the last value."""
        carried = self.trend_steps(state, steps)
        reach = computed_once(self.damping * (1 - power(self.damping, steps)) / (1 - self.damping))
        change = jnp.sum(state.weights * _features(state), axis=0)
        return jnp.stack(
            [
                state.last,
                state.slow,
                state.damped + reach * state.damped_slope,
                state.trend + carried * state.slope,
                state.last + change + (carried - 1) * state.slope,
            ]
        )

    def update(
        self, state: ExpertsState, predicted: jax.Array, seen: tuple[jax.Array, jax.Array]
    ) -> tuple[ExpertsState, None]:
        """``seen`` is what remains of a value under each shape, and the steps since the last."""
        (rests, steps), rows = seen, state.rows + 1
        errors = rests[None] - predicted
        limit = jnp.where(state.scale > 0, self.clip * state.scale, jnp.inf)
        clipped = computed_once(jnp.clip(errors, -limit[None], limit[None]))
        size = jnp.maximum(jnp.abs(clipped[SLOW]), self.least_share * jnp.abs(errors[SLOW]))
        features, scale_rate = _features(state), jnp.maximum(self.scale_rate, 1 / rows)
        largest = jnp.max(jnp.abs(features), axis=0)
        length = largest * jnp.sqrt(jnp.sum(per(features, largest[None]) ** 2, axis=0))
        usual = root_mean_square(state.length, length, scale_rate)
        usual, norm = computed_once((usual, jnp.maximum(length, usual)))
        miss = jnp.clip(per(errors[AUTOREGRESSION], norm), -self.clip, self.clip)
        pull = self.autoregression * miss[None] * per(features, norm[None])

        # At first these gains give the least-squares line through the rows so far.
        pairs = (rows + 1) * (rows + 2)
        trend_rate = jnp.maximum(self.trend, (4 * rows + 2) / pairs)
        slope_rate = jnp.maximum(self.trend * self.slope, 6 / pairs * (rows > 4))
        lost = (steps - 1) * jnp.abs(state.slope) > limit  # Clipped steps could not bring it back.
        turn = self.damped * self.damped_slope * errors[DAMPED] / steps
        return ExpertsState(
            last=rests,
            quick=state.quick + self.quick * jnp.clip(rests - state.quick, -limit, limit),
            slow=state.slow + jnp.maximum(self.slow, 1 / (rows + 1)) * clipped[SLOW],
            damped=predicted[DAMPED] + self.damped * errors[DAMPED],
            trend=jnp.where(lost, rests, predicted[TREND] + trend_rate * clipped[TREND]),
            damped_slope=computed_once(power(self.damping, steps)) * state.damped_slope + turn,
            slope=state.slope + slope_rate * clipped[TREND] / steps,
            scale=state.scale + scale_rate * (size - state.scale),
            length=usual,
            rows=rows,
            changes=jnp.concatenate([((rests - state.last) / steps)[None], state.changes[:-1]]),
            weights=state.weights + pull,
        ), None
