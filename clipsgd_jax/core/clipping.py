"""The clipped step, safe for every float from the denormals to the largest."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import PyTree, Scalar, component
from clipsgd_jax.core.sums import largest_magnitude, total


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


@component
class Difference:
    """A mean's gradient, ``params − sample``, left unsubtracted so that it is never stored."""

    params: PyTree
    sample: PyTree


def formed(gradient: PyTree | Difference) -> PyTree:
    """Carry out a ``Difference``; any other tree is returned as it is."""
    if isinstance(gradient, Difference):
        return jax.tree.map(jnp.subtract, gradient.params, gradient.sample)
    return gradient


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
    return functools.reduce(jnp.add, [total(leaf * leaf) for leaf in leaves])


def _reciprocal(size: jax.Array) -> jax.Array:
    """About 1/size, within bounds where it neither overflows nor is flushed to zero."""
    tiny = jnp.finfo(size.dtype).tiny
    return jax.lax.stop_gradient(1 / jnp.clip(size, tiny, 0.25 / tiny))


def _rescale(leaves: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Return the sum of squares after scaling the largest entry to about 1, and that scale."""
    largest = jnp.max(jnp.stack([largest_magnitude(leaf) for leaf in leaves]))
    # The sum carries any NaN or infinity, even one that the maximum passed over.
    prescale = jnp.where(largest > 0, _reciprocal(largest), 1)
    return _sum_of_squares([leaf * prescale for leaf in leaves]), prescale


def length(tree: PyTree | Difference) -> Length:
    """Measure one Euclidean norm over all leaves."""
    dtype = working_dtype(tree)

    def entries() -> list[jax.Array]:
        return [jnp.asarray(leaf, dtype) for leaf in jax.tree.leaves(formed(tree))]

    leaves, one = entries(), jnp.ones((), dtype)
    if sum(leaf.size for leaf in leaves) <= 1:
        size = sum((jnp.sum(jnp.abs(leaf)) for leaf in leaves), 0 * one)
        finite = jnp.isfinite(size)
        prescale = jnp.where(size > 2.0**30, _reciprocal(size), one)
        return Length(jnp.where(finite, size, 0) * prescale, prescale, finite)
    squares = _sum_of_squares(leaves)
    ordinary = (squares > 2.0**-60) & (squares < 2.0**60)
    # Whatever a branch reads is stored on every step, so it forms the entries again.
    squares, prescale = rarely(~ordinary, lambda: _rescale(entries()), (squares, one))
    finite = jnp.isfinite(squares)
    positive = finite & (squares > 0)
    scaled = jnp.where(positive, jnp.sqrt(jnp.where(positive, squares, 1)), 0)
    return Length(scaled, prescale, finite)


def _shrink(leaf: jax.Array, finite: jax.Array, prescale: jax.Array, ratio: Scalar) -> jax.Array:
    wide = jnp.where(finite, jnp.asarray(leaf, prescale.dtype), 0)
    return (wide * prescale * ratio).astype(jnp.result_type(leaf))


def _ratio(clipped: jax.Array, limit: jax.Array, size: jax.Array) -> jax.Array:
    """``limit / size`` where something is clipped, and one elsewhere, with finite derivatives."""
    return jnp.where(clipped, limit, 1) / jnp.where(clipped, size, 1)


def _outer(features: jax.Array, residual: jax.Array) -> jax.Array:
    return jnp.expand_dims(features, range(1, 1 + residual.ndim)) * residual[None]


def clip(gradient: PyTree | Outer | Difference, clip_norm: Scalar) -> Clipped:
    """Return ``g · min(1, λ/‖g‖)``, or zeros if an entry of ``g`` is not finite.

    >>> clip(jnp.array([3e20, 4e20]), 5.0).gradient.round(4).tolist()
    [3.0, 4.0]
    """
    factors = (gradient.features, gradient.residual) if isinstance(gradient, Outer) else (gradient,)
    lengths = [length(factor) for factor in factors]
    whole = functools.reduce(
        lambda a, b: Length(a.scaled * b.scaled, a.prescale * b.prescale, a.finite & b.finite),
        lengths,
    )
    dtype = whole.scaled.dtype
    level = jnp.asarray(clip_norm, dtype)
    largest = jnp.finfo(dtype).max
    limit = jnp.minimum(level, largest)

    def verdict(over: jax.Array) -> tuple[jax.Array, jax.Array]:
        # With no clip level, a norm past the largest float counts as not finite.
        finite = whole.finite & jnp.where(over, level < jnp.inf, ~jnp.isnan(level))
        return over & finite, finite

    last = formed(factors[-1])
    leaves = jax.tree.leaves(last)
    if len(leaves) == 1 and jnp.size(leaves[0]) == 1:
        # One number is clamped. Each step then waits for no square root and no division.
        number = jnp.asarray(leaves[0], dtype).reshape(())
        bound, over = limit, jnp.abs(number) > limit
        if isinstance(gradient, Outer):
            # The features' length is known before the step, so this division is not waited for.
            size, prescale = lengths[0].scaled, lengths[0].prescale
            bound = _ratio(size > limit / largest, limit, size)
            over = (size > limit / largest) & (jnp.abs(number) > bound * prescale)
        clipped, finite = verdict(over)
        number = jnp.where(clipped, jnp.where(number > 0, bound, -bound), number)
        number = jnp.where(finite, number, 0).reshape(jnp.shape(leaves[0]))
        result = jax.tree.map(lambda leaf: number.astype(jnp.result_type(leaf)), last)
    else:
        clipped, finite = verdict(whole.scaled > limit * whole.prescale)
        ratio = _ratio(clipped, limit, whole.scaled)
        prescale = jnp.where(clipped, lengths[-1].prescale, 1)
        result = jax.tree.map(lambda leaf: _shrink(leaf, finite, prescale, ratio), last)
    if isinstance(gradient, Outer):
        prescale = jnp.where(clipped, lengths[0].prescale, 1)
        result = _outer(_shrink(gradient.features, lengths[0].finite, prescale, 1.0), result)
    return Clipped(result, whole.value, clipped, finite)


def scale(tree: PyTree, factor: Scalar) -> PyTree:
    """Multiply every leaf by a scalar, keeping its dtype."""
    return jax.tree.map(lambda leaf: jnp.asarray(factor, leaf.dtype) * leaf, tree)


def clipped_step(
    params: PyTree,
    gradient: PyTree | Outer | Difference,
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
