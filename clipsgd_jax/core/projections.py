"""Projections onto closed convex sets: ``Projection(params) -> params``."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.checks import require, require_same_shapes
from clipsgd_jax.core.clipping import clip, length, working_dtype
from clipsgd_jax.core.pytree import PyTree, Scalar, as_floats, component, select

__all__ = ["Ball", "Box"]

Projection = Callable[[PyTree], PyTree]


def _per_leaf(name: str, value: PyTree, params: PyTree) -> PyTree:
    """Spread a scalar over the parameters; a tree must match them."""
    if jax.tree_util.all_leaves([value]) and jnp.ndim(value) == 0:
        return jax.tree.map(lambda leaf: jnp.asarray(value, leaf.dtype), params)
    require_same_shapes(name, value, params)
    return jax.tree.map(lambda part, leaf: jnp.asarray(part, leaf.dtype), value, params)


class _Held(NamedTuple):
    """The state of a projection that optax takes for a schedule."""


class _Set:
    """Lets a projection pass through ``optax.inject_hyperparams``.

    optax takes any callable for a schedule. With ``init`` and ``update`` this is a stateful one,
    whose value at every step is the projection itself.
    """

    def init(self) -> _Held:
        return _Held()

    def update(self, state: _Held, **_extra_args: Any) -> _Held:
        return state

    def __call__(self, params: PyTree, **_extra_args: Any) -> PyTree:
        if isinstance(params, _Held):
            return jax.tree.map(jnp.asarray, self)
        return self._project(as_floats(params))

    def _project(self, params: PyTree) -> PyTree:
        raise NotImplementedError


@component
class Ball(_Set):
    """The Euclidean ball over all parameters. ``center`` is a scalar or shaped like them.

    >>> Ball(5.0)(jnp.array([6.0, 8.0])).tolist()
    [3.0, 4.0]
    """

    radius: Scalar
    center: PyTree = 0.0

    def __post_init__(self) -> None:
        require("radius", self.radius, lambda radius: radius >= 0, "zero or more")

    def diameter(self, params: PyTree) -> jax.Array:
        return jnp.asarray(2 * self.radius, working_dtype(params))

    def _project(self, params: PyTree) -> PyTree:
        center = _per_leaf("center", self.center, params)
        offset = clip(jax.tree.map(jnp.subtract, params, center), self.radius)
        return select(offset.clipped, jax.tree.map(jnp.add, center, offset.gradient), params)


@component
class Box(_Set):
    """Bounds on each coordinate. Each is a scalar or shaped like the parameters.

    >>> Box(0.0, 1.0)(jnp.array([-2.0, 0.5, 3.0])).tolist()
    [0.0, 0.5, 1.0]
    """

    lower: PyTree = -np.inf
    upper: PyTree = np.inf

    def __post_init__(self) -> None:
        lows, highs = jax.tree.leaves(self.lower), jax.tree.leaves(self.upper)
        pair = zip if len(lows) == len(highs) else itertools.product
        for low, high in pair(lows, highs):
            if not any(isinstance(bound, jax.core.Tracer) for bound in (low, high)):
                ordered = np.less_equal(low, high)
                if not ordered.all():
                    raise ValueError(f"lower must not exceed upper, got {low} and {high}")

    def diameter(self, params: PyTree) -> jax.Array:
        """For parameters shaped like these. It is infinite if any bound is."""
        params = as_floats(params)
        lower, upper = (_per_leaf("a bound", each, params) for each in (self.lower, self.upper))
        sides = jax.tree.map(lambda a, b, like: jnp.full_like(like, b - a), lower, upper, params)
        return jnp.nan_to_num(length(sides).value, nan=jnp.inf, posinf=jnp.inf)

    def _project(self, params: PyTree) -> PyTree:
        lower = _per_leaf("lower", self.lower, params)
        return jax.tree.map(jnp.clip, params, lower, _per_leaf("upper", self.upper, params))
