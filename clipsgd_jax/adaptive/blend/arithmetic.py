"""Small operations that many running statistics share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar


class Limits(NamedTuple):
    """Values beyond these are far."""

    low: jax.Array
    high: jax.Array

    def exclude(self, values: jax.Array) -> jax.Array:
        return (values < self.low) | (values > self.high)


def per(amount: Scalar, unit: Scalar) -> jax.Array:
    """``amount / unit``, and zero where there is no unit yet."""
    return jnp.where(unit > 0, amount / jnp.where(unit > 0, unit, 1), 0)


def run_length(run: jax.Array, continues: jax.Array) -> jax.Array:
    """Count rows in succession. One that breaks a run only shortens it, so a dense run counts."""
    return jnp.where(continues, run + 1, 0.75 * run)
