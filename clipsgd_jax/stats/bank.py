"""Clipped-SGD experts on a ladder of rates, blended by how well each predicted.

An expert's *gain* G is its uncertainty in units of the noise, as in a scalar Kalman filter: its
rate is G/(1+G), G falls like 1/t, and each rung of the ladder has its own floor. A little weight
is moved between the experts on every row, and the parameters and the gain travel with it. So
after a jump the slow experts start again from the fast one that found it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.clipping import Outer, clipped_step
from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component

FLOORS = np.array([4.0, 0.7, 0.19, 0.052, 0.013, 0.003, 6.5e-4, 1.3e-4])  # Each rung's least gain.
EXPERTS = len(FLOORS)
SHARES = 1e-4 * 0.5 ** np.arange(EXPERTS)[::-1]  # The weight that each expert is given on a row.
MOST_GAIN = 4.0
INFORMATION = 0.8  # A clipped residual says less than a whole one, so gains fall slower than 1/t.


@component
class Bank:
    """Expert k is at ``center + offsets[k]``, and the blend is at ``center``."""

    center: jax.Array
    offsets: jax.Array
    gains: jax.Array
    weights: jax.Array


def start(center: jax.Array, gain: Scalar) -> Bank:
    """Put all experts at one point, with most of the weight on the slow ones."""
    ones = jnp.ones(EXPERTS, center.dtype)
    offsets = jnp.zeros((EXPERTS, *center.shape), center.dtype)
    return Bank(center, offsets, gain * ones, jnp.asarray(SHARES / SHARES.sum(), center.dtype))


def _along_experts(values: jax.Array, like: jax.Array) -> jax.Array:
    return jnp.expand_dims(values, range(1, like.ndim))


def _total(values: jax.Array) -> jax.Array:
    """Sum over the experts."""
    return computed_once(sum((values[k] for k in range(1, EXPERTS)), values[0]))


def gain(bank: Bank) -> jax.Array:
    return _total(bank.weights * bank.gains)


def rate(bank: Bank) -> jax.Array:
    """The share of a residual that the blend takes in."""
    return gain(bank) / (1 + gain(bank))


def huber(size: jax.Array, corner: Scalar) -> jax.Array:
    """½·size² up to the corner, and a straight line beyond it."""
    inner = jnp.minimum(size, corner)
    return inner * (size - inner / 2)


def learn(
    bank: Bank,
    gradients: jax.Array | Outer,
    surprises: jax.Array,
    clip_norm: Scalar,
    *,
    unit: Scalar = 1.0,
    curvature: Scalar = 1.0,
    dilution: Scalar = 1.0,
) -> Bank:
    """Reweigh the experts by one sample, give each its clipped step, and blend them.

    Args:
        gradients: one for each expert. An ``Outer`` has shared features and stacked residuals.
        surprises: each expert's loss before the step, in nats.
        unit: the rate that would fit a typical sample exactly.
        curvature: this sample's curvature over a typical one's. No step passes its solution.
        dilution: how many samples it takes to see every direction of the parameters once.
    """
    dtype = bank.center.dtype
    weights = bank.weights * jnp.exp(-jnp.minimum(surprises - jnp.min(surprises), 30))
    weights = weights * (1 / _total(weights))

    rates = bank.gains / (1 + bank.gains * curvature)
    axes: Any = Outer(None, 0) if isinstance(gradients, Outer) else 0  # type: ignore[arg-type]
    step = jax.vmap(clipped_step, in_axes=(0, axes, 0, None))
    offsets, _ = step(bank.offsets, gradients, unit * rates, clip_norm)
    forgotten = jnp.asarray(FLOORS**2 / (1 + FLOORS), dtype)
    learned = bank.gains * rates * curvature
    gains = bank.gains + INFORMATION * (forgotten - learned) / dilution
    offsets, gains = computed_once((offsets, jnp.minimum(gains, MOST_GAIN)))

    center = bank.center + _total(_along_experts(weights, offsets) * offsets)
    offsets = offsets - (center - bank.center)[None]  # What rounding lost stays in the offsets.
    shares = jnp.asarray(SHARES, dtype)
    kept = weights * (1 - float(SHARES.sum()))
    own = kept / (kept + shares)
    gains = own * gains + (1 - own) * _total(weights * gains)
    return Bank(center, _along_experts(own, offsets) * offsets, gains, kept + shares)
