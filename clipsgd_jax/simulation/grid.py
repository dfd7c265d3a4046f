"""Named grids over the numbers inside components."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from clipsgd_jax.core.checks import revalidate
from clipsgd_jax.core.pytree import PyTree

Grid = Mapping[Any, Any]
"""Maps a name to its values, or a tuple of names to rows of values that move together."""

Axis = dict[int, np.ndarray]
"""The values along one axis, by the position of the leaf that they replace."""


def _paths(parts: PyTree) -> list[str]:
    leaves = jax.tree.leaves_with_path(parts)
    return [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves]


def _find(name: str, paths: list[str]) -> int:
    """The position of the one leaf whose dotted path ends with the name."""
    if not isinstance(name, str):
        raise TypeError(f"a grid's keys are names, got {name!r}")
    matches = [path for path in paths if f".{path}".endswith(f".{name}")]
    if len(matches) == 1:
        return paths.index(matches[0])
    if matches:
        raise ValueError(f"{name!r} is ambiguous; write one of {', '.join(matches)}")
    if inside := [path for path in paths if f".{name}." in f".{path}"]:
        raise ValueError(f"{name!r} is not a number; sweep one of {', '.join(inside)}")
    close = difflib.get_close_matches(name, [path.rpartition(".")[2] for path in paths], n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise ValueError(
        f"{name!r} is not a number that can be swept{hint}. These are: {', '.join(paths)}. "
        "A dimension, a function or a number inside a closure needs a sweep for each value."
    )


def _values(name: str, given: Any, leaf: Any) -> np.ndarray:
    """Check an axis's values, and give them a dtype that does not depend on how they were typed."""
    values = np.asarray(given)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"the values of {name!r} must be a list of numbers, got {given!r}")
    if values.ndim == 0 or len(values) == 0:
        raise ValueError(f"{name!r} needs a list of at least one value, got {given!r}")
    if values.shape[1:] != np.shape(leaf):
        raise ValueError(
            f"each value of {name!r} must have shape {np.shape(leaf)}, got {values.shape[1:]}"
        )
    whole = np.all((values == np.round(values)) & (np.abs(values) < 2**31))
    return values.astype(int if whole and np.asarray(leaf).dtype.kind in "iu" else float)


def substitute(parts: PyTree, axes: Sequence[Mapping[int, Any]]) -> PyTree:
    """Put the axes' values in place of the leaves that they name."""
    leaves, structure = jax.tree.flatten(parts)
    for axis in axes:
        for position, value in axis.items():
            leaves[position] = value
    return jax.tree.unflatten(structure, leaves)


def resolve(parts: PyTree, grid: Grid) -> tuple[list[Axis], list[dict[str, np.ndarray]]]:
    """Return each axis's checked values twice: by leaf, and by the names that the grid used."""
    if not isinstance(grid, Mapping):
        raise TypeError(f"the grid maps names to values, as in {{'alpha': [0.5, 1]}}; got {grid!r}")
    paths, leaves = _paths(parts), jax.tree.leaves(parts)
    axes: list[Axis] = []
    labels: list[dict[str, np.ndarray]] = []
    for key, given in grid.items():
        names, columns = (key,), [given]
        if isinstance(key, tuple):
            if len(given) == 0 or any(np.ndim(row) == 0 or len(row) != len(key) for row in given):
                raise ValueError(f"{key} needs a list of rows with {len(key)} values each")
            names, columns = key, list(zip(*given, strict=True))
        axes.append({})
        labels.append({})
        for name, column in zip(names, columns, strict=True):
            position = _find(name, paths)
            if any(position in axis for axis in axes):
                raise ValueError(f"the grid names {paths[position]} twice")
            axes[-1][position] = labels[-1][name] = _values(name, column, leaves[position])
    _validate(parts, axes)
    return axes, labels


def _validate(parts: PyTree, axes: list[Axis]) -> None:
    """Run the components' own checks on each value, with every other axis at its first."""
    first = [{position: values[0] for position, values in axis.items()} for axis in axes]
    for axis in axes:
        for row in zip(*axis.values(), strict=True):
            revalidate(substitute(parts, [*first, dict(zip(axis, row, strict=True))]))


def sharing_order(parts: PyTree, axes: list[Axis]) -> list[int]:
    """Order the axes by how much work their values share: the estimator's share the most."""
    owners = [path.partition(".")[0] for path in _paths(parts)]
    rank = ["estimator", "adversary", "stream"].index
    return sorted(range(len(axes)), key=lambda i: max(rank(owners[leaf]) for leaf in axes[i]))
