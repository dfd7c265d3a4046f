"""A branch for rare work that stays a branch under ``vmap``."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import select

_T = TypeVar("_T")


@jax.custom_batching.custom_vmap
def in_any_lane(condition: jax.Array) -> jax.Array:
    """Whether a scalar condition holds anywhere in the enclosing ``vmap``s."""
    return condition


@in_any_lane.def_vmap
def _merge_lanes(_size: int, _batched: Any, condition: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_lane(jnp.any(condition)), False


def rarely(condition: jax.Array, compute: Callable[[], _T], otherwise: _T) -> _T:
    """Return ``compute()`` where the condition holds, and ``otherwise`` elsewhere.

    Under ``vmap``, ``lax.cond`` runs both branches on every step. This runs ``compute`` only on
    the steps where some lane needs it.
    """
    return jax.lax.cond(
        in_any_lane(condition), lambda: select(condition, compute(), otherwise), lambda: otherwise
    )
