"""How far each column's error is from what the other columns' errors predict for it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.running import ema, root_mean_square

MOST_COLUMNS = 256  # With more, the n×n matrices cost too much, and are left out.
FILL_STEPS = 8


class CorrelationState(NamedTuple):
    rows: jax.Array
    seen: jax.Array  # The rows of each column,
    spread: jax.Array  # and the root mean square of its clipped errors.
    matrix: jax.Array
    inverse: jax.Array


class Apart(NamedTuple):
    """Each column's signed distance from what the others predict, in its spread given them."""

    distances: jax.Array
    spreads: jax.Array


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
        length = per(size, jnp.sum(direction * image))
        residual = residual - length * image
        turn = per(jnp.sum(residual**2), size)
        return filled + length * direction, residual, residual + turn * direction

    first = -_times(inverse, scores) * missing
    return jax.lax.fori_loop(0, FILL_STEPS, iterate, (scores, first, first))[0]


@component
class Correlation:
    """With P the inverse correlation matrix, column j is |(Pz)ⱼ| / √Pⱼⱼ conditional spreads out.

    Attributes:
        memory, refresh: in rows. The second is how often the matrix is inverted.
        seasoned: the rows before a column's spread is trusted. Until then it is independent.
        clip: in spreads.
        ridge, youth: the ridge is larger by youth · columns / rows².
    """

    memory: Scalar = 5000.0
    refresh: Scalar = 64.0
    seasoned: Scalar = 16.0
    clip: Scalar = 6.0
    ridge: Scalar = 1e-4
    youth: Scalar = 200.0

    def init(self, columns: int) -> CorrelationState:
        identity, zeros = jnp.eye(columns if columns <= MOST_COLUMNS else 0), jnp.zeros(columns)
        return CorrelationState(jnp.zeros(()), zeros, zeros, identity, identity)

    def _spread(self, state: CorrelationState, errors: jax.Array) -> CorrelationState:
        present = jnp.isfinite(errors)
        seen, sizes = state.seen + present, jnp.abs(jnp.where(present, errors, 0))
        rate = present / jnp.clip(seen, 1, self.memory)
        spread = root_mean_square(state.spread, jnp.minimum(sizes, self.clip * state.spread), rate)
        # The least of the first errors is no outlier, and the spread soon grows from it.
        first = (state.spread == 0) | ((seen < self.seasoned / 2) & (sizes > 0) & (sizes < spread))
        return state._replace(seen=seen, spread=jnp.where(first, sizes, spread))

    def step(self, state: CorrelationState, errors: jax.Array) -> tuple[CorrelationState, Apart]:
        """Return each column's distance, then learn from the row. A missing error is NaN."""
        if not state.inverse.size:
            return state, Apart(*[jnp.zeros_like(errors)] * 2)
        columns, known = len(errors), (state.spread > 0) & (state.seen >= self.seasoned)
        used, rows = known & jnp.isfinite(errors), state.rows + 1
        scores = jnp.where(used, jnp.clip(per(errors, state.spread), -1e9, 1e9), 0)
        missing = known & ~used
        filled = rarely(jnp.any(missing), lambda: fill(state.inverse, scores, missing), scores)
        pull = _times(state.inverse, filled)
        root = jnp.sqrt(jnp.diagonal(state.inverse))
        apart = Apart(pull / root * used, state.spread / root)

        # The row is shortened as a whole: clipping single columns would weaken their correlation.
        weight = 1 / jnp.maximum(jnp.sum(pull * filled) / (2 * columns + 16), 1)
        # A filled cell has lost the part of its variance that the others do not explain.
        unseen = jnp.where(missing, 1 / jnp.diagonal(state.inverse), ~known)
        products = weight * filled[:, None] * filled[None] + jnp.eye(columns) * unseen[None]
        rate = jnp.any(used) / jnp.minimum(rows, self.memory)
        matrix = ema(state.matrix, products, rate)
        ridge = self.ridge + jnp.minimum(self.youth * columns / rows**2, 1)
        due = rows % jnp.where(rows < 2 * self.refresh, self.refresh / 8, self.refresh) == 0
        due &= jnp.any(used)
        inverse = rarely(due, lambda: invert(matrix + ridge * jnp.eye(columns)), state.inverse)
        after = state._replace(rows=state.rows + jnp.any(used), matrix=matrix, inverse=inverse)
        return self._spread(after, errors), apart
