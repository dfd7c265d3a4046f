"""``save`` and ``load``: states as versioned files of plain arrays, with no pickle."""

import contextlib
import dataclasses
import importlib
import os
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.adaptive.state import StreamState
from clipsgd_jax.io import checkpoint

# Loading imports these alone. A class of any other package must be imported already.
_OWN_PACKAGES = ("clipsgd_jax", "optax")


def pack_stream(state: StreamState) -> tuple[dict[str, Any], list[np.ndarray]]:
    stream = {"settings": state.settings, "names": list(state.arrays)}
    return {"stream": stream}, list(state.arrays.values())


def unpack_stream(document: dict[str, Any], arrays: list[np.ndarray]) -> StreamState:
    stream = document["stream"]
    return StreamState(stream["settings"], dict(zip(stream["names"], arrays, strict=True)))


def _pack_leaf(leaf: Any, arrays: list[np.ndarray]) -> dict[str, Any]:
    if type(leaf) in (bool, int, float, str):
        return {"value": leaf}
    entry: dict[str, Any] = {"array": len(arrays)}
    if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        entry["key"], leaf = str(jax.random.key_impl(leaf)), jax.random.key_data(leaf)
    array = np.asarray(leaf)
    if array.dtype.hasobject:
        raise TypeError(f"cannot save a {type(leaf).__name__}: a state holds arrays and numbers")
    if array.dtype.isbuiltin == 2:  # bfloat16 and the like, which .npy cannot name
        entry["dtype"], array = array.dtype.name, array.view(f"u{array.itemsize}")
    arrays.append(array)
    return entry


def _unpack_leaf(entry: dict[str, Any], arrays: list[np.ndarray]) -> Any:
    if "value" in entry:
        return entry["value"]
    array = arrays[entry["array"]]
    if "key" in entry:
        return jax.random.wrap_key_data(array, impl=entry["key"])
    return array.view(jnp.dtype(entry["dtype"])) if "dtype" in entry else array


def _outline(node: Any) -> Any:
    """Describe a tree whose leaves are their own positions, or raise TypeError."""
    if node is None or type(node) is int:
        return node
    if type(node) in (list, tuple):
        return {type(node).__name__: list(map(_outline, node))}
    if type(node) is dict and all(type(key) in (str, int) for key in node):
        return {"dict": [[key, _outline(child)] for key, child in node.items()]}
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        fields = dict(zip(node._fields, node, strict=True))
    elif dataclasses.is_dataclass(node):
        fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
        leaves = [leaf for child in fields.values() for leaf in jax.tree.leaves(child)]
        if len(leaves) != len(jax.tree.leaves(node)):
            raise TypeError("static fields")
    else:
        raise TypeError(type(node).__name__)
    outlines = {name: _outline(child) for name, child in fields.items()}
    return {"class": [type(node).__module__, type(node).__qualname__], "fields": outlines}


def _build(outline: Any, leaves: list[Any]) -> Any:
    """Rebuild a tree. Only fields are set: no constructor of a class that the file names runs."""
    if outline is None or isinstance(outline, int):
        return outline if outline is None else leaves[outline]
    if "dict" in outline:
        return {key: _build(child, leaves) for key, child in outline["dict"]}
    if "class" not in outline:
        [(kind, children)] = outline.items()
        return {"list": list, "tuple": tuple}[kind](_build(child, leaves) for child in children)
    module, name = outline["class"]
    if module.partition(".")[0] in _OWN_PACKAGES:
        importlib.import_module(module)
    cls = vars(sys.modules[module])[name]
    fields = {field: _build(child, leaves) for field, child in outline["fields"].items()}
    if issubclass(cls, tuple) and cls._fields == tuple(fields):  # type: ignore[attr-defined]
        return tuple.__new__(cls, fields.values())
    if [field.name for field in dataclasses.fields(cls)] != list(fields):
        raise TypeError(f"{name} has other fields")
    node = object.__new__(cls)
    for field, child in fields.items():
        object.__setattr__(node, field, child)
    return node


def _paths(tree: Any) -> list[str]:
    return [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]


def save(path: str | os.PathLike[str], state: Any) -> None:
    """Write a state to a file, atomically: a crash leaves the old file or the new one.

    ``state`` is the ``.state`` of ``track``, ``regress`` or ``classify``, or any pytree of
    arrays, such as the state of an estimator.
    """
    if isinstance(state, StreamState):
        checkpoint.write(Path(path), *pack_stream(state))
        return
    if isinstance(getattr(state, "state", None), StreamState):
        raise TypeError("save takes a result's .state, not the whole result")
    leaves, structure = jax.tree.flatten(state)
    arrays: list[np.ndarray] = []
    tree: dict[str, Any] = {"paths": _paths(state)}
    tree["leaves"] = [_pack_leaf(leaf, arrays) for leaf in leaves]
    with contextlib.suppress(TypeError):  # Such a tree is loaded with `like`.
        tree["outline"] = _outline(jax.tree.unflatten(structure, range(len(leaves))))
    checkpoint.write(Path(path), {"tree": tree}, arrays)


def load(path: str | os.PathLike[str], *, like: Any = None) -> Any:
    """Read a state that ``save`` or the command's ``--state`` wrote. Arrays come back as NumPy.

    Args:
        like: a pytree of the same structure, such as ``estimator.init(params)``. It is needed
            only for containers other than dicts, lists, tuples, named tuples and dataclasses.

    Raises:
        ValueError: if the file is damaged, has a newer format, or does not fit ``like``.
    """
    document, arrays = checkpoint.read(Path(path))
    if "stream" in document:
        return unpack_stream(document, arrays)
    if "tree" not in document:
        raise ValueError(f"{path} was saved before any row was read, and holds no state yet")
    tree = document["tree"]
    leaves = [_unpack_leaf(entry, arrays) for entry in tree["leaves"]]
    if like is not None:
        found = dict(zip(tree["paths"], map(np.shape, leaves), strict=True))
        expected = dict(zip(_paths(like), map(np.shape, jax.tree.leaves(like)), strict=True))
        for name in found | expected:
            if found.get(name) != expected.get(name):
                raise ValueError(
                    f"{path} does not fit `like` at {name or 'its root'}: its shape is "
                    f"{found.get(name)}, against {expected.get(name)}"
                )
        return jax.tree.unflatten(jax.tree.structure(like), leaves)
    try:
        return _build(tree["outline"], leaves)
    except (KeyError, TypeError, AttributeError, ImportError):
        raise ValueError(
            f"{path} holds a container that cannot be rebuilt by name; pass like=, a state of "
            "the same structure"
        ) from None
