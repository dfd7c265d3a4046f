"""Small operations that many running statistics share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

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


def ramp(value: jax.Array, start: Scalar, end: Scalar) -> jax.Array:
    """Zero up to ``start``, and rising in a line to one at ``end``."""
    return jnp.clip((value - start) / (end - start), 0, 1)


def power(base: Scalar, exponent: Scalar) -> jax.Array:
    """Of a positive base. XLA vectorises this, where ``**`` calls the C library for each number."""
    return jnp.exp(exponent * jnp.log(base))


def modulo(whole: jax.Array, divisor: int | np.ndarray) -> jax.Array:
    """``%`` of whole numbers, likewise. Past 2⁴⁸ it may be wrong, but it stays in range."""
    return jnp.clip(whole - divisor * jnp.floor((whole + 0.5) / divisor), 0, divisor - 1)
