"""The derivatives of the models' losses, and the way from logits to probabilities."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar
from clipsgd_jax.stats.arithmetic import per

_BRIER_OF_A_COIN = 0.25


class Residual(NamedTuple):
    """A loss's negative gradient and its curvature, at a prediction."""

    error: jax.Array
    curvature: jax.Array


def absolute_gradient(error: jax.Array, scale: jax.Array) -> jax.Array:
    """Of |target − prediction| in scales, so that a typical loss is 1, as ML-Poly expects."""
    return -per(jnp.sign(error), scale)


def brier_gradient(probabilities: jax.Array, label: jax.Array) -> jax.Array:
    """Of the Brier score over that of a fair coin, for the same reason."""
    return 2 / _BRIER_OF_A_COIN * (probabilities - label)


def log_loss_residual(probabilities: jax.Array, label: jax.Array) -> Residual:
    """With respect to the logits. Under a softmax, only the curvature's diagonal is kept."""
    return Residual(label - probabilities, probabilities * (1 - probabilities))


def link(logits: jax.Array) -> jax.Array:
    """Probabilities from (outputs, ...) logits. Two classes have one output."""
    return jax.nn.softmax(logits, axis=0) if len(logits) > 1 else jax.nn.sigmoid(logits)


def proper(probabilities: jax.Array, least: Scalar) -> jax.Array:
    """Keep (predictions, outputs) probabilities from 0 and 1, and make each row of them add up."""
    kept = jnp.clip(probabilities, least, 1 - least)
    return kept / jnp.sum(kept, 1, keepdims=True) if kept.shape[1] > 1 else kept
