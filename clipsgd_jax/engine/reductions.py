"""Write a function's short reductions as elementwise operations.

XLA's CPU runtime allocates three buffers for each reduction on every call of a program, used or
not. A step has dozens, so for a single row that costs several times the arithmetic.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax

_LONGEST = 64  # Beyond this, the longer code costs more to compile than it saves.
_OPERATIONS = {
    "reduce_sum": lax.add,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}
_BODIES = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vmap_call": "call"}


def _halved(operation: Callable[..., jax.Array], array: jax.Array, axis: int) -> jax.Array:
    """Combine the two halves of an axis until one entry is left."""
    odd_ones = []
    while (length := array.shape[axis]) > 1:
        part, half = functools.partial(lax.slice_in_dim, array, axis=axis), length // 2
        if length % 2:
            odd_ones.append(part(length - 1, length))
        array = operation(part(0, half), part(half, 2 * half))
    return lax.squeeze(functools.reduce(operation, odd_ones, array), [axis])


def _apply(equation: Any, inputs: list[Any]) -> Sequence[Any]:
    name, params = equation.primitive.name, equation.params
    if name in _BODIES:
        return _evaluate(params[_BODIES[name]], *inputs)
    if name == "cond":
        branches = [functools.partial(_evaluate, each) for each in params["branches"]]
        return lax.switch(inputs[0], branches, *inputs[1:])
    if name in _OPERATIONS and all(0 < inputs[0].shape[at] <= _LONGEST for at in params["axes"]):
        halved = functools.partial(_halved, _OPERATIONS[name])
        return [functools.reduce(halved, sorted(params["axes"], reverse=True), inputs[0])]
    return jax.tree.leaves(equation.primitive.bind(*inputs, **params))


def _evaluate(closed: Any, *inputs: Any) -> list[Any]:
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(variable: Any) -> Any:
        if hasattr(variable, "val"):  # A literal.
            return jax.numpy.asarray(variable.val, variable.aval.dtype)
        return known[variable]

    for equation in jaxpr.eqns:
        outputs = _apply(equation, [*map(read, equation.invars)])
        known.update(zip(equation.outvars, outputs, strict=True))
    return [*map(read, jaxpr.outvars)]


def without_reductions(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, to rounding. It is not to be mapped or differentiated afterwards."""

    def rewritten(*arguments: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = _evaluate(closed, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return rewritten
