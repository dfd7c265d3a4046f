"""A ``vmap`` that keeps the batch on the last axis of every intermediate array.

``jax.vmap`` moves the batch to the front at each broadcast. A step over many small states then
works on arrays such as (lanes, 8) and transposes between them, which a CPU cannot vectorise.
Keeping (8, lanes) throughout is about twice as fast. Operations that are not named here go
through ``jax.vmap``, and so does a whole function that has an effect or a custom VJP.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import in_any_lane
from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.rewriting import walk

_ELEMENTWISE = {"abs", "add", "div", "exp", "integer_pow", "log", "mul", "neg", "sqrt", "sub"}
_ELEMENTWISE |= {"sign", "and", "eq", "ge", "gt", "is_finite", "le", "lt", "ne", "not", "or"}
_ELEMENTWISE |= {"clamp", "convert_element_type", "max", "min", "select_n", "stop_gradient"}
_ELEMENTWISE |= {"ceil", "floor", "pow", "rem", "round"}
_ON_LEADING_AXES = {"concatenate", "kept_apart", "optimization_barrier", "split"}
_ON_LEADING_AXES |= {"stack", "unstack"}
_ON_LEADING_AXES |= {"reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_sum"}


class _Value(NamedTuple):
    array: Any
    batched: bool


class _NeedsVmapError(Exception):
    """An operation cannot be applied apart from the rest of its function."""


def _source(custom_vmap_call: Any) -> str:
    return custom_vmap_call.params["call"].jaxpr.debug_info.func_src_info


@functools.cache
def _source_of_in_any_lane() -> str:
    return _source(jax.make_jaxpr(in_any_lane)(True).eqns[0])


def _widen(value: _Value, lanes: int, shape: tuple[int, ...] | None = None) -> jax.Array:
    """Return a value with its lanes, broadcast to a shape."""
    array = jnp.asarray(value.array)
    rank = array.ndim - value.batched
    shape = array.shape[:rank] if shape is None else shape
    axes = [*range(rank), len(shape)][: array.ndim]
    return jax.lax.broadcast_in_dim(array, (*shape, lanes), axes)


def _chosen(which: _Value, lanes: int, shape: tuple[int, ...], *options: _Value) -> jax.Array:
    return jax.lax.select_n(*(_widen(each, lanes, shape) for each in (which, *options)))


def _by_single_numbers(equation: Any) -> bool:
    """Whether a gather or a scatter is ``vector.at[indices]``, promised to be in bounds."""
    table, indices = (each.aval.shape for each in equation.invars[:2])
    windows, dropped, *_ = equation.params["dimension_numbers"]
    promised = equation.params["mode"] == jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS
    return promised and (len(table), indices[-1], windows, dropped) == (1, 1, (), (0,))


def _at_flat_places(table: jax.Array, indices: jax.Array, new: Any = None) -> jax.Array:
    """Read or write a (size, lanes) table as one vector. Under ``vmap`` it would be copied."""
    rows = indices[..., 0, :]
    lane = jax.lax.broadcasted_iota(rows.dtype, rows.shape, rows.ndim - 1)
    # XLA flattens all three. Fused with that, their loops would divide for each number.
    places = table.ravel().at[computed_once((rows * table.shape[1] + lane).astype(jnp.uint32))]
    if new is None:
        return computed_once(places.get(mode="promise_in_bounds"))
    return places.set(computed_once(new), mode="promise_in_bounds").reshape(table.shape)


def _apply(equation: Any, inputs: list[_Value], lanes: int) -> list[_Value]:
    name, params = equation.primitive.name, equation.params
    if equation.effects:
        raise _NeedsVmapError
    if not equation.outvars:
        return []
    shape = equation.outvars[0].aval.shape

    def bind(*arrays: Any) -> Sequence[Any]:
        return jax.tree.leaves(equation.primitive.bind(*arrays, **params))

    def batched(*arrays: Any) -> list[_Value]:
        return [_Value(array, True) for array in arrays]

    if name in ("jit", "custom_jvp_call"):
        return _evaluate(params.get("jaxpr") or params["call_jaxpr"], inputs, lanes)
    arrays, flags = zip(*inputs, strict=True) if inputs else ((), ())
    if type(equation.primitive).get_bind_params is not type(jax.lax.add_p).get_bind_params:
        raise _NeedsVmapError  # It is bound with functions, which a jaxpr no longer holds.
    if name == "custom_vmap_call" and _source(equation) == _source_of_in_any_lane():
        return [_Value(jnp.any(arrays[0]), False)]
    if name == "cond" and not flags[0]:
        branches = [
            lambda each=each: [_widen(out, lanes) for out in _evaluate(each, inputs[1:], lanes)]
            for each in params["branches"]
        ]
        return batched(*jax.lax.switch(arrays[0], branches))
    if name == "cond":  # The lanes may differ, so each takes its own branch's results.
        results = [_evaluate(each, inputs[1:], lanes) for each in params["branches"]]
        shapes = [each.aval.shape for each in equation.outvars]
        return batched(*map(functools.partial(_chosen, inputs[0], lanes), shapes, *results))
    if not any(flags):
        return [_Value(array, False) for array in bind(*arrays)]
    if name in _ELEMENTWISE:
        return batched(*bind(*(_widen(value, lanes, shape) for value in inputs)))
    if name in _ON_LEADING_AXES:
        return batched(*bind(*(_widen(value, lanes) for value in inputs)))
    if name == "broadcast_in_dim":
        axes = (*params["broadcast_dimensions"], len(shape))
        return batched(jax.lax.broadcast_in_dim(arrays[0], (*shape, lanes), axes))
    if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        return batched(jax.lax.reshape(arrays[0], (*shape, lanes)))
    if name in ("gather", "scatter") and _by_single_numbers(equation):
        return batched(_at_flat_places(*(_widen(value, lanes) for value in inputs)))
    return batched(*jax.vmap(bind, tuple(-1 if flag else None for flag in flags), -1)(*arrays))


def _evaluate(closed: Any, inputs: Sequence[_Value], lanes: int) -> list[_Value]:
    apply = functools.partial(_apply, lanes=lanes)
    return walk(closed, inputs, apply, lambda array: _Value(array, False))


def over_lanes(function: Callable[..., Any]) -> Callable[..., Any]:
    """``jax.vmap(function, in_axes=-1, out_axes=-1)``."""

    def mapped(*arguments: Any) -> Any:
        leaves = jax.tree.leaves(arguments)
        lanes = leaves[0].shape[-1]
        first = jax.tree.map(lambda leaf: leaf[..., 0], arguments)
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*first)
        try:
            outputs = _evaluate(closed, [_Value(leaf, True) for leaf in leaves], lanes)
        except Exception:  # Also whatever a new version of JAX does to the walk.
            return jax.vmap(function, -1, -1)(*arguments)
        return jax.tree.unflatten(jax.tree.structure(shapes), [_widen(o, lanes) for o in outputs])

    return mapped
