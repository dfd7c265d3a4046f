"""Derivatives of code that marks what is missing with NaN, and what is unknown with infinity.

``where`` keeps such a mark out of a result, but not out of its gradient: on the way back, the
branch that was not taken is multiplied by zero, and 0 · NaN is NaN. The square root of zero does
the same. Here an operation's slope counts as zero wherever it is not finite, so no statistic needs
masks of its own. The function's values are not touched.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.core.rewriting import rewritten

_ELEMENTWISE = {
    *("mul", "div", "rem", "square", "integer_pow", "pow", "sqrt", "rsqrt"),
    *("exp", "exp2", "expm1", "log", "log1p", "logistic", "tanh"),
}
_ACROSS_AN_AXIS = {"dot_general", "reduce_max", "reduce_min", "reduce_prod"}


def _finite(array: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(array), array, 0)


def _varies(change: Any) -> bool:
    return not isinstance(change, jax.custom_derivatives.SymbolicZero)


def _jvp(function: Callable[..., Any], point: Sequence[Any], changes: dict[int, Any]) -> Any:
    """``jax.jvp`` in the arguments at some places. The others are held fixed."""

    def along(moved: dict[int, Any]) -> Any:
        return function(*(moved.get(at, value) for at, value in enumerate(point)))

    return jax.jvp(along, [{at: point[at] for at in changes}], [changes])


def _by_slopes(operation: Callable[..., Any], point: Any, changes: dict[int, Any]) -> jax.Array:
    """The tangent of an elementwise operation: Σ slope · change."""
    terms = [
        _finite(_jvp(operation, point, {at: jnp.ones_like(point[at])})[1]) * change
        for at, change in changes.items()
    ]
    return functools.reduce(jnp.add, terms)


def _at_finite_point(operation: Callable[..., Any], point: Any, changes: dict[int, Any]) -> Any:
    """The tangent of an operation across an axis, with zeros for what is not finite."""
    return _jvp(operation, [*map(_finite, point)], changes)[1]


def _with_rule(function: Callable[..., Any], rule: Callable[..., Any]) -> Callable[..., Any]:
    """``rule(point, changes)`` gives the value and the tangent, from the arguments that vary."""

    def derivative(point: Any, changes: Any) -> Any:
        return rule(point, {at: change for at, change in enumerate(changes) if _varies(change)})

    wrapped = jax.custom_jvp(lambda *point: function(*point))
    wrapped.defjvp(derivative, symbolic_zeros=True)
    return wrapped


def _guarded(equation: Any, inputs: list[Any]) -> jax.Array | None:
    name = equation.primitive.name
    is_real = all(jnp.issubdtype(each.aval.dtype, jnp.floating) for each in equation.outvars)
    if not is_real or name not in _ELEMENTWISE | _ACROSS_AN_AXIS:
        return None
    operation = functools.partial(equation.primitive.bind, **equation.params)
    tangent = _by_slopes if name in _ELEMENTWISE else _at_finite_point
    guarded = _with_rule(operation, lambda at, by: (operation(*at), tangent(operation, at, by)))
    return guarded(*inputs)


def with_finite_derivatives(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function of pytrees of arrays, with slopes that are not finite taken for zero.

    >>> root = with_finite_derivatives(lambda x: jnp.where(x > 0, jnp.sqrt(x), 0))
    >>> [float(jax.grad(root)(x)) for x in (4.0, 0.0, jnp.nan)]
    [0.25, 0.0, 0.0]
    """

    def wrapped(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)

        def flat(*leaves: Any) -> Any:
            return function(*jax.tree.unflatten(structure, leaves))

        return _with_rule(flat, functools.partial(_jvp, rewritten(flat, _guarded)))(*leaves)

    return wrapped
