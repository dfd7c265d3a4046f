"""Small linear algebra as plain loops. A call of LAPACK or BLAS would slow the scan around it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from clipsgd_jax.stats.arithmetic import per

FILL_STEPS = 8


def times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """``vector @ matrix``."""
    return jnp.sum(matrix * vector[:, None], axis=0)


def product(left: jax.Array, right: jax.Array) -> jax.Array:
    """``left @ right``."""
    return jax.lax.map(lambda row: times(right, row), left)


def invert(matrix: jax.Array) -> jax.Array:
    """Invert a positive definite matrix by sweeping."""
    index = jnp.arange(len(matrix))

    def sweep(k: jax.Array, swept: jax.Array) -> jax.Array:
        pivot = jnp.where(index == k, -1, swept[k])
        rest = jnp.where((index == k)[:, None] | (index == k)[None], 0, swept)
        return rest - pivot[:, None] * pivot[None] / swept[k, k]

    return -jax.lax.fori_loop(0, len(matrix), sweep, matrix)


def orthonormal(rows: jax.Array) -> jax.Array:
    """Orthonormal rows with the same span, by the modified Gram-Schmidt process."""
    index = jnp.arange(len(rows))

    def sweep(k: jax.Array, rows: jax.Array) -> jax.Array:
        one = per(rows[k], jnp.sqrt(jnp.sum(rows[k] ** 2)))
        later = rows - jnp.where(index > k, times(rows.T, one), 0)[:, None] * one[None]
        return jnp.where((index == k)[:, None], one[None], later)

    return jax.lax.fori_loop(0, len(rows), sweep, rows)


def filled(
    precision: Callable[[jax.Array], jax.Array], row: jax.Array, missing: jax.Array
) -> jax.Array:
    """Give missing cells, which hold zero, their mean given the others, by conjugate gradients.

    ``precision`` multiplies a vector by the inverse of the rows' covariance.
    """

    def iterate(_: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        row, residual, direction = carry
        image, size = precision(direction) * missing, jnp.sum(residual**2)
        length = per(size, jnp.sum(direction * image))
        residual = residual - length * image
        turn = per(jnp.sum(residual**2), size)
        return row + length * direction, residual, residual + turn * direction

    first = -precision(row) * missing
    return jax.lax.fori_loop(0, FILL_STEPS, iterate, (row, first, first))[0]
