"""Clear errors for bad settings and mismatched shapes."""

import dataclasses
import difflib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.pytree import PyTree


def require(name: str, value: Any, holds: Callable[[np.ndarray], Any], expected: str) -> None:
    """Raise unless every entry of a setting passes. Schedules and traced values are let by."""
    if callable(value) or isinstance(value, jax.core.Tracer):
        return
    numbers = np.asarray(value)
    if numbers.dtype.kind in "USO":
        raise TypeError(f"{name} must be a number, got {value!r}")
    numbers = numbers.astype(float)
    failing = numbers[~np.asarray(holds(numbers))]
    if failing.size:
        raise ValueError(f"{name} must be {expected}, got {failing.flat[0]:g}")


def require_finite(name: str, value: Any) -> None:
    require(name, value, np.isfinite, "finite")


def require_positive(name: str, value: Any) -> None:
    require(name, value, lambda x: x > 0, "positive")


def require_non_negative(name: str, value: Any) -> None:
    require(name, value, lambda x: (x >= 0) & np.isfinite(x), "finite and not negative")


def require_step_above_grain(params: PyTree, largest_step: float) -> None:
    """Raise if a float32 parameter is so large that even the largest step is lost in rounding."""
    for leaf in jax.tree.leaves(params):
        if isinstance(leaf, jax.core.Tracer) or jnp.result_type(leaf) != np.float32:
            continue
        size = np.abs(np.asarray(leaf, np.float32)).max(initial=0)
        if 0 < largest_step <= np.spacing(size) / 2:
            raise ValueError(
                f"no step can move a float32 parameter of size {size:g}: the learning rate times "
                f"clip_norm is {largest_step:g}, and such numbers lie {np.spacing(size):g} apart. "
                'Use 64-bit mode, by jax.config.update("jax_enable_x64", True) before init, or '
                "subtract an offset from the data"
            )


def ending_with(name: str, paths: list[str]) -> list[str]:
    """The dotted paths that a name can stand for: those whose last fields it spells."""
    return [path for path in paths if f".{path}".endswith(f".{name}")]


def path_named(name: str, paths: list[str]) -> str | None:
    """The one path that a name stands for, or None. It raises if there are several."""
    matches = ending_with(name, paths)
    if len(matches) > 1:
        raise ValueError(f"{name!r} is ambiguous; write one of {', '.join(matches)}")
    return matches[0] if matches else None


def spelling_hint(field: str, paths: list[str]) -> str:
    """Words for an error, if some path ends in a field that is spelled much like this one."""
    close = difflib.get_close_matches(field, [path.rpartition(".")[2] for path in paths], n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def revalidate(tree: Any) -> None:
    """Run the checks of every component in a tree whose leaves were replaced."""
    if dataclasses.is_dataclass(tree):
        getattr(tree, "__post_init__", lambda: None)()
        tree = vars(tree)
    if isinstance(tree, dict | list | tuple):
        for child in tree.values() if isinstance(tree, dict) else tree:
            revalidate(child)


def require_same_shapes(name: str, tree: PyTree, params: PyTree) -> None:
    """Raise unless a tree has the structure and shapes of the parameters."""
    found, expected = (jax.tree.map(jnp.shape, each) for each in (tree, params))
    if found != expected:
        raise ValueError(f"{name} has shape {found}, but the parameters have shape {expected}")
