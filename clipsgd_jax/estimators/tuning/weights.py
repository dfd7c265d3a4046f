"""A linear model's parameters: a bank of slopes, whose steps are sized by the features."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.clipping import Outer
from clipsgd_jax.core.losses import linear_prediction
from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.estimators.series.level import size_of
from clipsgd_jax.stats.bank import Bank, BankState

LEVERAGE = 2.0  # Features longer than this many typical lengths count against their row.
LONGEST = 1e15  # Rows this much too long are not learned: their square would overflow float32.


class LinearRow(NamedTuple):
    features: jax.Array
    target: jax.Array
    length: jax.Array  # The features' norm.

    @property
    def present(self) -> jax.Array:
        return jnp.all(jnp.isfinite(self.target)) & jnp.all(jnp.isfinite(self.features))


@component
class Weights:
    """``length`` is the typical length of a row's features."""

    slopes: BankState
    length: jax.Array


def dot(slopes: jax.Array, features: jax.Array) -> jax.Array:
    """θᵀx, kept finite."""
    return jnp.nan_to_num(linear_prediction(slopes, features))


def _relative(weights: Weights, row: LinearRow) -> jax.Array:
    return jnp.where(weights.length > 0, jnp.minimum(row.length / weights.length, LONGEST), 1)


def leverage(weights: Weights, row: LinearRow) -> jax.Array:
    """By what factor a row's features are too long; 1 for an ordinary row."""
    return jnp.maximum(_relative(weights, row) / LEVERAGE, 1)


def memory(weights: Weights, row: LinearRow) -> jax.Array:
    return len(row.features) / weights.slopes.rate


def learn(
    bank: Bank,
    weights: Weights,
    row: LinearRow,
    judge: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    clip_residual: Scalar,
    bend: Scalar,
    length_rate: Scalar,
) -> Weights:
    """Step the bank.

    Args:
        judge: maps the difference between an expert's prediction and the blend's to the expert's
            residual and surprise.
        bend: the loss's curvature at the blend's prediction, over its largest.
    """
    relative = _relative(weights, row)
    curvature = bend * relative**2
    unit = 1 / jnp.where(weights.length > 0, weights.length, jnp.inf)
    direction = jnp.where(relative < LONGEST, row.features * unit, 0)
    differences = jax.vmap(dot, (0, None))(weights.slopes.offsets, row.features)
    residuals, surprises = jax.vmap(judge)(differences)
    slopes = bank.update(
        weights.slopes,
        Outer(direction, residuals),
        surprises,
        clip_residual * size_of(direction),
        unit=unit,
        curvature=curvature,
        dilution=len(row.features),
    )
    growth = jnp.sqrt(1 + length_rate * (jnp.minimum(relative, LEVERAGE) ** 2 - 1))
    return Weights(slopes, jnp.where(weights.length > 0, weights.length * growth, row.length))
