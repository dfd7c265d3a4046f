"""Named grids over the numbers inside components."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from clipsgd_jax.core.checks import ending_with, path_named, revalidate, spelling_hint
from clipsgd_jax.core.pytree import PyTree, leaf_paths

Grid = Mapping[Any, Any]
"""Maps a name to its values, or a tuple of names to rows of values that move together."""

Axis = dict[int, np.ndarray]
"""The values along one axis, by the position of the leaf that they replace."""

Labels = list[dict[str, np.ndarray]]
"""The values along each axis, by name."""


def _matches(name: Any, paths: list[str]) -> list[str]:
    if not isinstance(name, str):
        raise TypeError(f"a grid's keys are names, got {name!r}")
    return ending_with(name, paths)


def _find(name: str, paths: list[str]) -> int:
    """The position of the one leaf whose dotted path ends with the name."""
    if (found := path_named(name, paths)) is not None:
        return paths.index(found)
    if inside := [path for path in paths if f".{name}." in f".{path}"]:
        raise ValueError(f"{name!r} is not a number; sweep one of {', '.join(inside)}")
    hint = spelling_hint(name, paths)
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


def _columns(grid: Grid) -> list[dict[str, Any]]:
    """Each axis's values, by name."""
    if not isinstance(grid, Mapping):
        raise TypeError(f"the grid maps names to values, as in {{'alpha': [0.5, 1]}}; got {grid!r}")
    axes = []
    for key, given in grid.items():
        if not isinstance(key, tuple):
            axes.append({key: given})
            continue
        if len(given) == 0 or any(np.ndim(row) == 0 or len(row) != len(key) for row in given):
            raise ValueError(f"{key} needs a list of rows with {len(key)} values each")
        if len(set(key)) < len(key):
            raise ValueError(f"{key} has a name twice")
        axes.append(dict(zip(key, zip(*given, strict=True), strict=True)))
    return axes


def _own_name(name: str, owner: str | None, rivals: Mapping[Any, PyTree]) -> str | None:
    """What one of several estimators calls a name. ``"adam.b1"`` is for ``"adam"`` alone."""
    named = [label for label in rivals if label is not None and f"{name}".startswith(f"{label}.")]
    if not named:
        return name
    return name.removeprefix(f"{owner}.") if owner == max(named, key=len) else None


def resolve(rivals: Mapping[Any, PyTree], grid: Grid) -> tuple[dict[Any, list[Axis]], Labels]:
    """Return each axis's checked values twice: by leaf for each rival, and by the grid's names.

    ``rivals`` holds the parts of each estimator's runs, by its name or None. An axis that names
    none of a rival's numbers is empty for it.
    """
    paths = {owner: leaf_paths(parts) for owner, parts in rivals.items()}
    axes: dict[Any, list[Axis]] = {owner: [] for owner in rivals}
    labels: Labels = []
    for columns in _columns(grid):
        labels.append({})
        for each in axes.values():
            each.append({})
        for name, column in columns.items():
            names = {owner: _own_name(name, owner, rivals) for owner in rivals}
            asked = {owner: own for owner, own in names.items() if own is not None}
            having = {owner: own for owner, own in asked.items() if _matches(own, paths[owner])}
            if not having:  # This raises, and lists what could be meant.
                known = dict.fromkeys(path for owner in asked for path in paths[owner])
                _find(next(iter(asked.values())), list(known))
            for owner, own in having.items():
                position = _find(own, paths[owner])
                if any(position in axis for axis in axes[owner]):
                    raise ValueError(f"the grid names {paths[owner][position]} twice")
                leaf = jax.tree.leaves(rivals[owner])[position]
                axes[owner][-1][position] = labels[-1][name] = _values(name, column, leaf)
    for owner, parts in rivals.items():
        _validate(parts, axes[owner])
    return axes, labels


def _validate(parts: PyTree, axes: list[Axis]) -> None:
    """Run the components' own checks on each value, with every other axis at its first."""
    first = [{position: values[0] for position, values in axis.items()} for axis in axes]
    for axis in axes:
        for row in zip(*axis.values(), strict=True):
            revalidate(substitute(parts, [*first, dict(zip(axis, row, strict=True))]))


def sharing_order(parts: PyTree, axes: list[Axis]) -> list[int]:
    """Order the axes by how much work their values share, the most first."""
    owners = [path.partition(".")[0] for path in leaf_paths(parts)]
    rank = ["measure", "estimator", "adversary", "stream"].index
    return sorted(range(len(axes)), key=lambda i: max(rank(owners[leaf]) for leaf in axes[i]))
