"""A hint to XLA that changes no result."""

from typing import TypeVar

import jax

_T = TypeVar("_T")


def computed_once(value: _T) -> _T:
    """Keep XLA from fusing a value into each of its uses, and so working it out for each."""
    return jax.lax.optimization_barrier(value)
