"""Reductions that XLA compiles well for a CPU.

XLA makes a long reduction scalar loops, or a library call that stops the scan around it from being
compiled to one native loop. Combining slices with each other is elementwise work instead, which
is vectorised, and fuses with whatever makes the array.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once

_WIDTH = 32
_BLOCK = 256
_LONGEST = 2**14  # From about here the library call is as fast.


class Total(NamedTuple):
    """A compensated sum, which keeps growing after a plain float32 sum would have stalled."""

    value: jax.Array
    excess: jax.Array

    @classmethod
    def of(cls, first: jax.Array) -> Self:
        return cls(first, jnp.zeros_like(first))

    def add(self, term: jax.Array) -> "Total":
        term = term.astype(self.value.dtype) - self.excess
        value = self.value + term
        return Total(value, jnp.where(jnp.isfinite(value), (value - self.value) - term, 0))


def _fold(
    array: jax.Array, combine: Callable[..., jax.Array], finish: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    is_sharded = any(jax.typeof(array).sharding.spec)  # Slices would cut across its devices.
    if not _WIDTH < array.size <= _LONGEST or array.dtype.itemsize < 4 or is_sharded:
        return finish(array)
    width = _WIDTH if array.size >= _BLOCK else _WIDTH // 2
    pieces = min(array.size, _BLOCK) // width
    whole = array.size - array.size % (pieces * width)
    flat = array.ravel()
    blocks = flat[:whole].reshape(-1, pieces, width)
    if len(blocks) == 1:  # XLA would move an axis of one, and copy the result to move it back.
        blocks = blocks[0]
    folded = functools.reduce(combine, [blocks[..., piece, :] for piece in range(pieces)])
    head = _fold(computed_once(folded), combine, finish)
    return head if whole == array.size else combine(head, _fold(flat[whole:], combine, finish))


def _sum_of_lanes(lanes: jax.Array) -> jax.Array:
    """Under ``vmap`` this is a matrix times a vector, which XLA vectorises; a sum it does not."""
    if lanes.size not in (_WIDTH // 2, _WIDTH) or lanes.dtype not in (jnp.float32, jnp.float64):
        return jnp.sum(lanes)
    ones = computed_once(jnp.ones(lanes.size, lanes.dtype))
    return jnp.dot(lanes.ravel(), ones, precision="highest")


def total(array: jax.Array) -> jax.Array:
    """``jnp.sum(array)``, in a different order and several times faster inside a scan."""
    return _fold(array, jnp.add, _sum_of_lanes)


def picked(marks: jax.Array, entries: jax.Array) -> jax.Array:
    """The sum of the marked entries along the first axis, which is short."""
    each = (jnp.where(marks[k], entries[k], 0) for k in range(len(entries)))
    return functools.reduce(jnp.add, each)


def combined(weights: jax.Array, entries: jax.Array) -> jax.Array:
    """The sum of their products along the first axis, of any length, as a loop."""

    def add(so_far: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        return so_far + pair[0] * pair[1], None

    shape = jnp.broadcast_shapes(weights.shape[1:], entries.shape[1:])
    return jax.lax.scan(add, jnp.zeros(shape, entries.dtype), (weights, entries))[0]


def largest_magnitude(array: jax.Array) -> jax.Array:
    """Zero for an empty array. A NaN may or may not be passed over."""
    return _fold(jnp.abs(array), jnp.maximum, functools.partial(jnp.max, initial=0))
