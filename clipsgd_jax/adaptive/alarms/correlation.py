"""How far each column of a standardised row is from what the other columns predict for it."""

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.alarms.detector import ratio, toward
from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import component

MOST_COLUMNS = 256  # With more, the n×n matrices cost too much, and are left out.
MEMORY = 5000
REFRESH = 64
RIDGE, YOUTH = 1e-4, 200  # The ridge is larger by YOUTH · columns / rows².
FILL_STEPS = 8


@component
class Correlation:
    matrix: jax.Array
    inverse: jax.Array


def init(columns: int) -> Correlation:
    identity = jnp.eye(columns if columns <= MOST_COLUMNS else 0)
    return Correlation(identity, identity)


def invert(matrix: jax.Array) -> jax.Array:
    """Invert a positive definite matrix by sweeping; a LAPACK call would slow the scan."""
    index = jnp.arange(len(matrix))

    def sweep(k: jax.Array, swept: jax.Array) -> jax.Array:
        pivot = jnp.where(index == k, -1, swept[k])
        rest = jnp.where((index == k)[:, None] | (index == k)[None], 0, swept)
        return rest - pivot[:, None] * pivot[None] / swept[k, k]

    return -jax.lax.fori_loop(0, len(matrix), sweep, matrix)


def _times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    return jnp.sum(matrix * vector[:, None], axis=0)


def fill(inverse: jax.Array, scores: jax.Array, missing: jax.Array) -> jax.Array:
    """Give missing cells, which hold zero, their mean given the others, by conjugate gradients."""

    def iterate(_: jax.Array, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        filled, residual, direction = carry
        image, size = _times(inverse, direction) * missing, jnp.sum(residual**2)
        length = ratio(size, jnp.sum(direction * image))
        residual = residual - length * image
        turn = ratio(jnp.sum(residual**2), size)
        return filled + length * direction, residual, residual + turn * direction

    first = -_times(inverse, scores) * missing
    return jax.lax.fori_loop(0, FILL_STEPS, iterate, (scores, first, first))[0]


def step(
    state: Correlation, scores: jax.Array, present: jax.Array, known: jax.Array, rows: jax.Array
) -> tuple[Correlation, jax.Array]:
    """Return the distances in conditional spreads. A column not yet ``known`` is independent."""
    if not state.inverse.size:
        return state, jnp.abs(scores)
    columns, missing = len(scores), known & ~present
    filled = rarely(jnp.any(missing), lambda: fill(state.inverse, scores, missing), scores)
    pull = _times(state.inverse, filled)
    distances = jnp.abs(pull) / jnp.sqrt(jnp.diagonal(state.inverse)) * (known & present)

    # The row is shortened as a whole: clipping single columns would weaken their correlation.
    weight = 1 / jnp.maximum(jnp.sum(pull * filled) / (2 * columns + 16), 1)
    # A filled cell has lost the part of its variance that the others do not explain.
    unseen = jnp.where(missing, 1 / jnp.diagonal(state.inverse), ~known)
    products = weight * filled[:, None] * filled[None] + jnp.eye(columns) * unseen[None]
    matrix = toward(state.matrix, products, MEMORY, rows)
    ridge = RIDGE + jnp.minimum(YOUTH * columns / rows**2, 1)
    due = (rows % REFRESH == 0) | ((rows < 2 * REFRESH) & (rows % 8 == 0))
    inverse = rarely(due, lambda: invert(matrix + ridge * jnp.eye(columns)), state.inverse)
    return Correlation(matrix, inverse), distances
