"""Small operations that many running statistics share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.pytree import Scalar

RMS_OVER_MEAN = 1.2533  # Of a Gaussian's absolute value: √(π/2).


class Limits(NamedTuple):
    """Values beyond these are far."""

    low: jax.Array
    high: jax.Array

    def exclude(self, values: jax.Array) -> jax.Array:
        return (values < self.low) | (values > self.high)

    def hold(self, values: jax.Array) -> jax.Array:
        return jnp.clip(values, self.low, self.high)


UNBOUNDED = Limits(-np.inf, np.inf)  # type: ignore[arg-type]


def per(amount: Scalar, unit: Scalar) -> jax.Array:
    """``amount / unit``, and zero where there is no unit yet."""
    return jnp.where(unit > 0, amount / jnp.where(unit > 0, unit, 1), 0)


def by_precision(like: jax.Array, double: float, single: float) -> float:
    """One of two limits: for an array of float64, or for one of float32."""
    return double if jnp.result_type(like) == jnp.float64 else single


def bounded(values: jax.Array) -> jax.Array:
    """Hold values so far below the largest float that what is extrapolated from them is finite."""
    largest = by_precision(values, 1e290, 1e33)
    return jnp.clip(values, -largest, largest)


def huber(size: jax.Array, corner: Scalar) -> jax.Array:
    """Huber's loss (1964): ½·size² up to the corner, and a straight line beyond it."""
    inner = jnp.minimum(size, corner)
    return inner * (size - inner / 2)


def james_stein(signal: jax.Array, noise: Scalar) -> jax.Array:
    """The positive-part factor of James and Stein's shrinkage (1961): max(1 − noise/signal, 0).

    ``signal`` is an estimate's square, and ``noise`` is as much of it as chance could explain.
    """
    return per(jnp.maximum(signal - noise, 0), signal)


def ramp(value: jax.Array, start: Scalar, end: Scalar) -> jax.Array:
    """Zero up to ``start``, and rising in a line to one at ``end``."""
    return jnp.clip((value - start) / (end - start), 0, 1)


def power(base: Scalar, exponent: Scalar) -> jax.Array:
    """Of a positive base. XLA vectorises this, where ``**`` calls the C library for each number."""
    return jnp.exp(exponent * jnp.log(base))


def modulo(whole: jax.Array, divisor: int | np.ndarray) -> jax.Array:
    """``%`` of whole numbers, in a form that XLA vectorises.

    Past 2⁴⁸, or 2²¹ in float32, it may be wrong, but it stays in range.
    """
    return jnp.clip(whole - divisor * jnp.floor((whole + 0.5) / divisor), 0, divisor - 1)
