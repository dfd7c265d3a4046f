"""Run a function with some of its primitive operations replaced."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

Rule = Callable[[Any, list[Any]], jax.Array | None]
"""From a jaxpr's equation and its inputs to its one output, or None to leave it as it is."""

_Value = TypeVar("_Value")
_BODIES = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vmap_call": "call"}


def walk(
    closed: Any,
    inputs: Sequence[_Value],
    apply: Callable[[Any, list[_Value]], Sequence[_Value]],
    constant: Callable[[Any], _Value],
) -> list[_Value]:
    """Evaluate a closed jaxpr on values of the caller's own kind.

    ``apply`` gives an equation's outputs from its inputs, and ``constant`` a value from an array.
    """
    jaxpr, constants = closed.jaxpr, map(constant, closed.consts)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(variable: Any) -> _Value:
        if hasattr(variable, "val"):  # A literal.
            return constant(jnp.asarray(variable.val, variable.aval.dtype))
        return known[variable]

    for equation in jaxpr.eqns:
        outputs = apply(equation, [*map(read, equation.invars)])
        known.update(zip(equation.outvars, outputs, strict=True))
    return [*map(read, jaxpr.outvars)]


def _apply(rule: Rule, equation: Any, inputs: list[Any]) -> Sequence[Any]:
    name, params = equation.primitive.name, equation.params
    if name in _BODIES:
        return _evaluate(rule, params[_BODIES[name]], *inputs)
    if name == "cond":
        branches = [functools.partial(_evaluate, rule, each) for each in params["branches"]]
        return jax.lax.switch(inputs[0], branches, *inputs[1:])
    output = rule(equation, inputs)
    return jax.tree.leaves(equation.primitive.bind(*inputs, **params) if output is None else output)


def _evaluate(rule: Rule, closed: Any, *inputs: Any) -> list[Any]:
    return walk(closed, inputs, functools.partial(_apply, rule), lambda array: array)


def rewritten(function: Callable[..., Any], rule: Rule) -> Callable[..., Any]:
    """The rule reaches into calls and branches. Custom derivatives and ``vmap`` rules are lost."""

    def run(*arguments: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = _evaluate(rule, closed, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return run
