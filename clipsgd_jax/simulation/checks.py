"""Clear errors for the arguments of streams, simulations and sweeps."""

import inspect
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.checks import require
from clipsgd_jax.core.pytree import Scalar

MOST_ROWS = 2**31 - 2


def require_function(name: str, function: Any, *arguments: str) -> None:
    """Raise unless a part, such as a drift, can be called as that kind of part is."""
    try:
        inspect.signature(function).bind(*arguments)
        fits = not isinstance(function, type)
    except TypeError:
        fits = False
    if not fits:
        raise TypeError(f"{name} must be a function of ({', '.join(arguments)}), got {function!r}")


def require_rows(name: str, value: Scalar, least: int = 1) -> None:
    def holds(rows: np.ndarray) -> np.ndarray:
        return (rows >= least) & (rows <= MOST_ROWS) & (rows == rows.round())

    require(name, value, holds, f"a whole number from {least} to {MOST_ROWS:,}")


def require_count(name: str, value: Any, most: int = MOST_ROWS) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not 1 <= int(value) <= most:
        raise ValueError(f"{name} must be from 1 to {most:,}, got {value}")


def require_seeds(name: str, seeds: Any) -> Any:
    """Return seeds as uint32, after checking that none would wrap around."""
    if isinstance(seeds, jax.core.Tracer):
        return seeds
    if not jnp.issubdtype(getattr(seeds, "dtype", None) or np.asarray(seeds).dtype, jnp.integer):
        raise TypeError(f"{name} must be given as integers, got {seeds!r}")
    require(name, seeds, lambda seed: (seed >= 0) & (seed < 2**32), "from 0 to 2³² − 1")
    return np.asarray(seeds, np.uint32)


def require_components(**parts: Any) -> None:
    """Raise unless each argument that was given has ``init`` and ``step``, and is a pytree."""
    for name, part in parts.items():
        if part is None and name == "adversary":
            continue
        if not (hasattr(part, "init") and hasattr(part, "step")):
            hint = "; wrap an optax optimiser in from_optax" if hasattr(part, "update") else ""
            raise TypeError(f"the {name} needs init and step, got {type(part).__name__}{hint}")
        if name == "stream" and hasattr(part, "loss"):
            raise TypeError("pass the estimator first, then the stream")
        if jax.tree_util.all_leaves([part]):
            raise TypeError(f"the {name} must be an instance of a class marked with @component")
