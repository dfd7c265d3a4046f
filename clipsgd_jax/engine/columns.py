"""Run the columns of one joint stream as lanes, which for dozens is quicker than ``vmap``.

A stored state has the columns on its first axis. They are moved to the last before the loop over
rows and back after it, so that no row pays for the move.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.engine.lanes import over_lanes

FEWEST = 17  # Columns. A loop over fewer lanes is unrolled and not vectorised, and gains nothing.
_VECTOR = 8  # Numbers in the widest of a CPU's vectors. Lanes left over would be done one by one.


def as_lanes(tree: Any) -> Any:
    """From (columns, ...) arrays to (..., lanes). Spare lanes repeat the last column."""

    def moved(array: jax.Array) -> jax.Array:
        spare = jnp.repeat(array[-1:], -len(array) % _VECTOR, axis=0)
        return jnp.moveaxis(jnp.concatenate([array, spare]), 0, -1)

    return jax.tree.map(moved, tree)


def as_columns(tree: Any, columns: int) -> Any:
    return jax.tree.map(lambda array: jnp.moveaxis(array[..., :columns], -1, 0), tree)


def over_columns(step: Callable[..., Any]) -> Callable[..., Any]:
    """``jax.vmap`` of a step, except that its state is given and returned ``as_lanes``."""

    def mapped(state: Any, values: jax.Array) -> Any:
        after, found = over_lanes(step)(state, as_lanes(values))
        return after, as_columns(found, len(values))

    return mapped
