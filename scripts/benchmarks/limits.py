"""The time that the arithmetic and the random numbers alone need, at this machine's rates."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.measure import Case
from clipsgd_jax.simulation import draws


def multiply_add() -> Case:
    """A float32 matrix product, on one core: as near to the peak rate as code gets."""
    matrix = np.ones((512, 512), np.float32)
    return lambda: (matrix @ matrix)[0, 0], len(matrix) ** 3


def normal_number() -> Case:
    """The fastest generator in this benchmark, which is ours, on one core."""

    @jax.jit
    def add_up(seed: int) -> jax.Array:
        def add(t: int, total: jax.Array) -> jax.Array:
            return total + draws.normal(draws.fold_in(draws.key_from(seed), t), total.shape)

        return jax.lax.fori_loop(0, 10_000, add, jnp.zeros(1024))[0]

    return lambda: add_up(0).block_until_ready(), 10_000 * 1024


def numpy_normal_number() -> Case:
    """The generator that numba calls, on one core."""
    random, numbers = np.random.default_rng(0), np.empty(2**16, np.float32)
    return lambda: random.standard_normal(dtype=np.float32, out=numbers)[0], numbers.size
