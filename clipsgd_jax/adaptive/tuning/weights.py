"""A linear model's parameters: a bank for the slopes, and another for the intercept.

In real streams the level moves far faster than the slopes do, so each finds its own rate.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.blend import bank
from clipsgd_jax.adaptive.blend.bank import Bank
from clipsgd_jax.adaptive.series.level import size_of
from clipsgd_jax.core.clipping import Outer
from clipsgd_jax.core.losses import linear_prediction
from clipsgd_jax.core.pytree import Scalar, component

LEVERAGE = 2.0  # Features longer than this many typical lengths count against their row.
LONGEST = 1e15  # Rows this much too long are not learned: their square would overflow float32.


class Row(NamedTuple):
    """One sample. Steps go along ``direction``: the features, or those times a preconditioner."""

    features: jax.Array
    target: jax.Array
    direction: jax.Array
    length: jax.Array  # √(features · direction), counting an intercept's constant.
    dimension: Scalar

    @property
    def present(self) -> jax.Array:
        return jnp.all(jnp.isfinite(self.target)) & jnp.all(jnp.isfinite(self.features))


@component
class Weights:
    """``length`` is the typical length of a row's features."""

    slopes: Bank
    intercept: Bank | None
    length: jax.Array

    @property
    def constant(self) -> Scalar:
        return 0.0 if self.intercept is None else self.intercept.center


def start(
    slopes: jax.Array, intercept: jax.Array | None, length: jax.Array, gain: float
) -> Weights:
    second = None if intercept is None else bank.start(intercept, gain / 4)
    return Weights(bank.start(slopes, gain), second, length)


def dot(slopes: jax.Array, features: jax.Array) -> jax.Array:
    """θᵀx, kept finite."""
    return jnp.nan_to_num(linear_prediction(slopes, features))


def _relative(weights: Weights, row: Row) -> jax.Array:
    return jnp.where(weights.length > 0, jnp.minimum(row.length / weights.length, LONGEST), 1)


def leverage(weights: Weights, row: Row) -> jax.Array:
    """By what factor a row's features are too long; 1 for an ordinary row."""
    return jnp.maximum(_relative(weights, row) / LEVERAGE, 1)


def memory(weights: Weights, row: Row) -> jax.Array:
    return row.dimension / bank.rate(weights.slopes)


def learn(
    weights: Weights,
    row: Row,
    judge: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    clip_residual: Scalar,
    bend: Scalar,
    length_rate: Scalar,
) -> Weights:
    """Step both banks.

    Args:
        judge: maps the difference between an expert's prediction and the blend's to the expert's
            residual and surprise.
        bend: the loss's curvature at the blend's prediction, over its largest.
    """
    relative = _relative(weights, row)
    curvature = bend * relative**2
    slope_gain = bank.gain(weights.slopes) * curvature
    intercept, damping = weights.intercept, jnp.ones_like(curvature)
    if intercept is not None:
        # The banks share one residual, so each leaves the other its part.
        level_gain = bank.gain(intercept) * bend
        whole = 1 + slope_gain + level_gain
        damping = (1 + slope_gain) / whole
        residuals, surprises = jax.vmap(judge)(intercept.offsets)
        intercept = bank.learn(
            intercept,
            residuals,
            surprises,
            clip_residual,
            unit=(1 + level_gain) / whole,
            curvature=bend,
        )

    unit = 1 / jnp.where(weights.length > 0, weights.length, jnp.inf)
    direction = jnp.where(relative < LONGEST, row.direction * unit, 0)
    differences = jax.vmap(dot, (0, None))(weights.slopes.offsets, row.features)
    residuals, surprises = jax.vmap(judge)(differences)
    slopes = bank.learn(
        weights.slopes,
        Outer(direction, residuals),
        surprises,
        clip_residual * size_of(direction),
        unit=unit * damping,
        curvature=curvature,
        dilution=row.dimension,
    )
    growth = jnp.sqrt(1 + length_rate * (jnp.minimum(relative, LEVERAGE) ** 2 - 1))
    return Weights(
        slopes, intercept, jnp.where(weights.length > 0, weights.length * growth, row.length)
    )
