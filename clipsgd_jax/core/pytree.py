"""Frozen dataclasses that are pytrees, with their numbers as leaves."""

import dataclasses
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp

PyTree = Any
Scalar = float | jax.Array
_T = TypeVar("_T")


def static(**options: Any) -> Any:
    """Declare a field that shapes the compiled program, such as a dimension."""
    return dataclasses.field(metadata={"static": True}, **options)


def _is_code(value: object) -> bool:
    """Whether a value is a string or a plain function, which JAX cannot trace."""
    return isinstance(value, str) or (callable(value) and jax.tree_util.all_leaves([value]))


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def component(cls: type[_T]) -> type[_T]:
    """Make a class a frozen dataclass and a pytree.

    Numbers and nested components are leaves, so they can be swept and a new value compiles
    nothing. Strings, plain functions and fields declared with ``static()`` are part of the
    structure. ``__post_init__`` runs when a user builds the object, not when JAX rebuilds it.

    >>> @component
    ... class Decay:
    ...     rate: float
    ...     def __call__(self, count):
    ...         return self.rate**count
    >>> jax.tree.leaves(Decay(0.5))
    [0.5]
    """
    cls = dataclasses.dataclass(frozen=True)(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]

    def flatten(self: _T) -> tuple[list[tuple[Any, Any]], Any]:
        children, fixed = [], []
        for field in fields:
            value = getattr(self, field.name)
            if field.metadata.get("static") or _is_code(value):
                fixed.append((field.name, value))
            else:
                children.append((jax.tree_util.GetAttrKey(field.name), value))
        return children, (tuple(key.name for key, _ in children), tuple(fixed))

    def unflatten(structure: Any, children: Iterable[Any]) -> _T:
        names, fixed = structure
        self = object.__new__(cls)
        vars(self).update(zip(names, children, strict=True))
        vars(self).update(fixed)
        return self

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


@jax.tree_util.register_pytree_with_keys_class
class Members(OrderedDict[str, Any]):
    """Components by name. Unlike a dict it keeps its order under JAX, and can key a cache."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.items()))

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        return [(jax.tree_util.DictKey(name), each) for name, each in self.items()], tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], members: list[Any]) -> Self:
        return cls(zip(names, members, strict=True))


def select(condition: Any, if_true: _T, if_false: _T) -> _T:
    """Choose between two pytrees of one structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.inexact)


def all_finite(tree: PyTree) -> jax.Array:
    """Of the floats in a tree. A sample may also hold integers or random keys."""
    floats = (leaf for leaf in jax.tree.leaves(tree) if _is_float(leaf))
    return jnp.array([jnp.isfinite(leaf).all() for leaf in floats]).all()


def constant_unless(condition: Any, tree: _T) -> _T:
    """The same values, with derivatives only under a condition: a skipped row's would be NaN."""

    def guarded(leaf: Any) -> Any:
        if not isinstance(leaf, jax.core.Tracer) or not _is_float(leaf):
            return leaf
        return jnp.where(condition, leaf, jax.lax.stop_gradient(leaf))

    return jax.tree.map(guarded, tree)


def leaf_paths(tree: PyTree) -> list[str]:
    """The dotted path of each leaf, in the order in which JAX flattens a tree."""
    leaves = jax.tree.leaves_with_path(tree)
    return [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves]


def named(tree: PyTree) -> dict[str, Any]:
    """A tree's leaves by those paths."""
    return dict(zip(leaf_paths(tree), jax.tree.leaves(tree), strict=True))


def require_real(tree: PyTree) -> None:
    """Raise if a cast to a float would drop an imaginary part."""
    if any(jnp.iscomplexobj(leaf) for leaf in jax.tree.leaves(tree)):
        raise TypeError(
            "expected real numbers, got complex ones: hold the real and imaginary parts as two "
            "arrays, or use clipped_sgd, which takes complex gradients"
        )


def as_floats(params: PyTree) -> PyTree:
    """Give every leaf a definite floating dtype, so that a scan's carry keeps its type."""
    require_real(params)

    def convert(leaf: Any) -> jax.Array:
        dtype = jnp.result_type(leaf)
        return jnp.asarray(leaf, dtype if jnp.issubdtype(dtype, jnp.floating) else float)

    return jax.tree.map(convert, params)
