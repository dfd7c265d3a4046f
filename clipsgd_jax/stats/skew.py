"""What clipping cuts off, averaged slowly and added back, so that the estimate is a mean.

Tight clipping follows drift with little noise but sits near the median. The gap to the mean is
a property of the noise, not of the level, so it can be averaged over thousands of rows.
"""

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import component
from clipsgd_jax.core.sums import total

MEMORY = 5000
UNIT_RATE = 0.003
DOUBT = 2.0  # The gap counts once its square is this many times its sampling variance.


@component
class Skew:
    """The mean and mean square of what was cut off, in ``unit``s: a slow copy of the scale."""

    gap: jax.Array
    power: jax.Array
    rows: jax.Array
    unit: jax.Array


def init(like: jax.Array) -> Skew:
    zero = jnp.zeros((), like.dtype)
    return Skew(jnp.zeros_like(like), zero, zero, zero)


def rescaled(skew: Skew, scale: jax.Array) -> Skew:
    """Keep the unit within a factor of two of the scale."""
    return Skew(skew.gap, skew.power, skew.rows, jnp.clip(skew.unit, scale / 2, scale * 2))


def update(skew: Skew, cut_off: jax.Array, scale: jax.Array) -> Skew:
    rows = jnp.minimum(skew.rows + (scale > 0), MEMORY)
    rate = (scale > 0) / jnp.maximum(rows, 1)
    unit = rescaled(skew, scale).unit
    unit = unit + jnp.maximum(UNIT_RATE, rate) * (scale - unit)
    part = cut_off / jnp.where(unit > 0, unit, 1)
    power = skew.power + rate * (total(part * part) - skew.power)
    return Skew(skew.gap + rate * (part - skew.gap), power, rows, unit)


def correction(skew: Skew) -> jax.Array:
    """The gap in the data's units, shrunk to zero where it could be chance."""
    signal = skew.rows * total(skew.gap * skew.gap)
    trusted = jnp.maximum(signal - DOUBT * skew.power, 0) / jnp.where(signal > 0, signal, 1)
    return trusted * skew.unit * skew.gap
