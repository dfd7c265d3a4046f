"""A sum that XLA compiles well for a CPU."""

import functools

import jax
import jax.numpy as jnp

_WIDTH = 32  # XLA vectorises a sum up to this length. A longer one it splits into scalar loops.
_BLOCK = 256
_LONGEST = 2**14  # From about here a library call, which XLA makes by itself, is as fast.


def total(array: jax.Array) -> jax.Array:
    """``jnp.sum(array)``, in a different order and several times faster inside a scan.

    Adding slices to each other is elementwise work, so it fuses with whatever makes the array.
    """
    if not _WIDTH < array.size <= _LONGEST or array.dtype.itemsize < 4:
        return jnp.sum(array)
    width = _WIDTH if array.size >= _BLOCK else _WIDTH // 2
    pieces = min(array.size, _BLOCK) // width
    whole = array.size - array.size % (pieces * width)
    flat = array.ravel()
    blocks = flat[:whole].reshape(-1, pieces, width)
    folded = functools.reduce(jnp.add, [blocks[:, piece] for piece in range(pieces)])
    head = total(jax.lax.optimization_barrier(folded))
    return head if whole == array.size else head + total(flat[whole:])
