"""The random numbers behind the built-in streams."""

import jax
import jax.numpy as jnp

Shape = tuple[int, ...]


def fold_in(key: jax.Array, number: int | jax.Array) -> jax.Array:
    return jax.random.fold_in(key, number)


def uniform(key: jax.Array, shape: Shape) -> jax.Array:
    """Uniform on (0, 1]."""
    return 1 - jax.random.uniform(key, shape)


def normal(key: jax.Array, shape: Shape) -> jax.Array:
    return jax.random.normal(key, shape)


def direction(key: jax.Array, shape: Shape) -> jax.Array:
    """Uniform on the unit sphere."""
    vector = normal(key, shape)
    return vector * jax.lax.rsqrt(jnp.sum(vector * vector))
