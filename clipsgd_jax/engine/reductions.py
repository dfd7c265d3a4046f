"""Write a function's short reductions as elementwise operations.

XLA's CPU runtime allocates three buffers for each reduction on every call of a program, used or
not. A step has dozens, so for a single row that costs several times the arithmetic.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from clipsgd_jax.core.rewriting import rewritten

_LONGEST = 64  # Beyond this, the longer code costs more to compile than it saves.
_OPERATIONS = {
    "reduce_sum": lax.add,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}


def _halved(operation: Callable[..., jax.Array], array: jax.Array, axis: int) -> jax.Array:
    """Combine the two halves of an axis until one entry is left."""
    odd_ones = []
    while (length := array.shape[axis]) > 1:
        part, half = functools.partial(lax.slice_in_dim, array, axis=axis), length // 2
        if length % 2:
            odd_ones.append(part(length - 1, length))
        array = operation(part(0, half), part(half, 2 * half))
    return lax.squeeze(functools.reduce(operation, odd_ones, array), [axis])


def _unrolled(equation: Any, inputs: list[Any]) -> jax.Array | None:
    name, axes = equation.primitive.name, equation.params.get("axes")
    if name not in _OPERATIONS or not all(0 < inputs[0].shape[at] <= _LONGEST for at in axes):
        return None
    halved = functools.partial(_halved, _OPERATIONS[name])
    return functools.reduce(halved, sorted(axes, reverse=True), inputs[0])


def without_reductions(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, to rounding. It is not to be mapped or differentiated afterwards."""
    return rewritten(function, _unrolled)
