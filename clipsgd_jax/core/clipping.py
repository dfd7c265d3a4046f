"""The clipped step, safe for every float from the denormals to the largest."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import PyTree, Scalar, component


class Length(NamedTuple):
    """A Euclidean norm held as ``scaled / prescale``, so that it cannot overflow."""

    scaled: jax.Array
    prescale: jax.Array
    finite: jax.Array

    @property
    def value(self) -> jax.Array:
        """The norm; NaN if an entry was not finite."""
        return jnp.where(self.finite, self.scaled / self.prescale, jnp.nan)


@component
class Outer:
    """A linear model's gradient, ``features ⊗ residual``, left unmultiplied: it may overflow."""

    features: jax.Array
    residual: jax.Array


class Clipped(NamedTuple):
    """A clipped gradient, with the norm it had. It is zero where ``finite`` is false."""

    gradient: PyTree
    norm: jax.Array
    clipped: jax.Array
    finite: jax.Array


def working_dtype(tree: PyTree) -> jnp.dtype:
    """The widest float type in a tree, and at least float32."""
    wide = any(jnp.result_type(leaf) == jnp.float64 for leaf in jax.tree.leaves(tree))
    return jnp.dtype("float64" if wide else "float32")


def _sum_of_squares(leaves: list[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.add, [jnp.sum(leaf * leaf) for leaf in leaves])


def _reciprocal(size: jax.Array) -> jax.Array:
    """About 1/size, within bounds where it neither overflows nor is flushed to zero."""
    tiny = jnp.finfo(size.dtype).tiny
    return jax.lax.stop_gradient(1 / jnp.clip(size, tiny, 0.25 / tiny))


def _rescale(leaves: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Return the sum of squares after scaling the largest entry to about 1, and that scale."""
    largest = jnp.max(jnp.stack([jnp.max(jnp.abs(leaf), initial=0) for leaf in leaves]))
    # The sum carries any NaN or infinity, even one that the maximum passed over.
    prescale = jnp.where(largest > 0, _reciprocal(largest), 1)
    return _sum_of_squares([leaf * prescale for leaf in leaves]), prescale


def length(tree: PyTree) -> Length:
    """Measure one Euclidean norm over all leaves."""
    dtype = working_dtype(tree)
    leaves = [jnp.asarray(leaf, dtype) for leaf in jax.tree.leaves(tree)]
    one = jnp.ones((), dtype)
    if sum(leaf.size for leaf in leaves) <= 1:
        size = sum((jnp.sum(jnp.abs(leaf)) for leaf in leaves), 0 * one)
        finite = jnp.isfinite(size)
        prescale = jnp.where(size > 2.0**30, _reciprocal(size), one)
        return Length(jnp.where(finite, size, 0) * prescale, prescale, finite)
    squares = _sum_of_squares(leaves)
    ordinary = (squares > 2.0**-60) & (squares < 2.0**60)
    squares, prescale = rarely(~ordinary, lambda: _rescale(leaves), (squares, one))
    finite = jnp.isfinite(squares)
    positive = finite & (squares > 0)
    scaled = jnp.where(positive, jnp.sqrt(jnp.where(positive, squares, 1)), 0)
    return Length(scaled, prescale, finite)


def clip(gradient: PyTree | Outer, clip_norm: Scalar) -> Clipped:
    """Return ``g · min(1, λ/‖g‖)``, or zeros if an entry of ``g`` is not finite.

    >>> clip(jnp.array([3e20, 4e20]), 5.0).gradient.round(4).tolist()
    [3.0, 4.0]
    """
    factors = (gradient.features, gradient.residual) if isinstance(gradient, Outer) else (gradient,)
    lengths = [length(factor) for factor in factors]
    total = functools.reduce(
        lambda a, b: Length(a.scaled * b.scaled, a.prescale * b.prescale, a.finite & b.finite),
        lengths,
    )
    dtype = total.scaled.dtype
    level, norm = jnp.asarray(clip_norm, dtype), total.value
    finite = jnp.isfinite(jnp.minimum(norm, level))
    clipped = norm > level
    ratio = jnp.where(clipped, level, 1) / jnp.where(clipped, total.scaled, 1)
    ratio = jnp.minimum(ratio, jnp.finfo(dtype).max)

    def shrink(leaf: jax.Array, size: Length, by: Scalar) -> jax.Array:
        wide = jnp.where(finite, jnp.asarray(leaf, dtype), 0)
        return (wide * jnp.where(clipped, size.prescale, 1) * by).astype(jnp.result_type(leaf))

    if isinstance(gradient, Outer):
        features = shrink(gradient.features, lengths[0], 1.0)
        residual = shrink(gradient.residual, lengths[1], ratio)
        result = jnp.expand_dims(features, range(1, 1 + residual.ndim)) * residual[None]
    else:
        result = jax.tree.map(lambda leaf: shrink(leaf, total, ratio), gradient)
    return Clipped(result, norm, clipped, finite)


def scale(tree: PyTree, factor: Scalar) -> PyTree:
    """Multiply every leaf by a scalar, keeping its dtype."""
    return jax.tree.map(lambda leaf: jnp.asarray(factor, leaf.dtype) * leaf, tree)


def clipped_step(
    params: PyTree,
    gradient: PyTree | Outer,
    learning_rate: Scalar,
    clip_norm: Scalar,
    projection: Callable[[PyTree], PyTree] | None = None,
) -> tuple[PyTree, Clipped]:
    """Algorithm 1's update, ``Proj(θ − η · clip(g, λ))``."""
    result = clip(gradient, clip_norm)
    moved = jax.tree.map(
        lambda leaf, step: leaf - step.astype(leaf.dtype),
        params,
        scale(result.gradient, learning_rate),
    )
    return (moved if projection is None else projection(moved)), result
