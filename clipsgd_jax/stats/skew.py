"""What clipping cuts off, averaged slowly and added back, so that the estimate is a mean."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats.arithmetic import james_stein
from clipsgd_jax.stats.running import ema


class SkewState(NamedTuple):
    gap: jax.Array  # The mean of what was cut off, in units.
    power: jax.Array  # Its mean square.
    rows: jax.Array
    unit: jax.Array  # A slow copy of the noise's scale.


@component
class Skew:
    """Tight clipping follows drift with little noise, but sits near the median.

    The gap to the mean belongs to the noise and not to the level, so it can be averaged over
    thousands of rows. That correction is our own. It is shrunk by ``james_stein``::

        correction = gap · max(1 − chance · power / (rows · gap²), 0)

    Attributes:
        memory: in rows.
        unit_rate: per row.
        unit_slack: the unit stays within this factor of the scale.
        chance: the gap counts once its square is this many times its sampling variance.
    """

    memory: Scalar = 5000.0
    unit_rate: Scalar = 0.003
    unit_slack: Scalar = 2.0
    chance: Scalar = 2.0

    def init(self, like: jax.Array) -> SkewState:
        zero = jnp.zeros((), like.dtype)
        return SkewState(zero, zero, zero, zero)

    def rescaled(self, state: SkewState, scale: jax.Array) -> SkewState:
        """Keep the unit near a scale that may have jumped."""
        low, high = scale / self.unit_slack, scale * self.unit_slack
        return state._replace(unit=jnp.clip(state.unit, low, high))

    def update(self, state: SkewState, cut_off: jax.Array, scale: jax.Array) -> SkewState:
        rows = jnp.minimum(state.rows + (scale > 0), self.memory)
        rate = (scale > 0) / jnp.maximum(rows, 1)
        unit = ema(self.rescaled(state, scale).unit, scale, jnp.maximum(self.unit_rate, rate))
        part = cut_off / jnp.where(unit > 0, unit, 1)
        power = ema(state.power, part * part, rate)
        return SkewState(ema(state.gap, part, rate), power, rows, unit)

    def correction(self, state: SkewState) -> jax.Array:
        """The gap in the data's units, shrunk to zero where it could be chance."""
        signal = state.rows * state.gap**2
        return james_stein(signal, self.chance * state.power) * state.unit * state.gap
