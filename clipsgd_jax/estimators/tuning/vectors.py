"""Pytrees as vectors. Nothing here flattens a tree, so sharded parameters stay as they are."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from clipsgd_jax.core.clipping import working_dtype
from clipsgd_jax.core.pytree import PyTree, Scalar
from clipsgd_jax.core.sums import total


def dot(one: PyTree, other: PyTree) -> jax.Array:
    products = jax.tree.map(lambda a, b: total(a * b), one, other)
    return sum(jax.tree.leaves(products), jnp.zeros((), working_dtype(one)))


def combination(factors: Sequence[Scalar] | jax.Array, trees: Sequence[PyTree]) -> PyTree:
    """Σ factor · tree.

    >>> combination([2.0, -1.0], [{"a": 3.0}, {"a": 1.0}])
    {'a': 5.0}
    """

    def combine(first: jax.Array, *others: jax.Array) -> jax.Array:
        return sum((factors[k] * leaf for k, leaf in enumerate(others, 1)), factors[0] * first)

    return jax.tree.map(combine, *trees)


def difference(one: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(jnp.subtract, one, other)


def product(one: PyTree, other: PyTree) -> PyTree:
    """Entry by entry."""
    return jax.tree.map(jnp.multiply, one, other)


def entries(tree: PyTree) -> int:
    """How many numbers a tree holds, or one if it is empty."""
    return max(sum(jnp.size(leaf) for leaf in jax.tree.leaves(tree)), 1)


def widened(tree: PyTree) -> PyTree:
    """Every leaf in one float type, of at least 32 bits."""
    dtype = working_dtype(tree)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)


def cast_like(tree: PyTree, model: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), tree, model)


def zeros(tree: PyTree) -> PyTree:
    return jax.tree.map(jnp.zeros_like, tree)
