"""Clipped SGD as an optax gradient transformation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from clipsgd_jax.core.checks import require_non_negative, require_positive, require_same_shapes
from clipsgd_jax.core.clipping import clipped_step
from clipsgd_jax.core.projections import Projection
from clipsgd_jax.core.pytree import PyTree, Scalar, as_floats
from clipsgd_jax.core.schedules import Schedule, value_at


class Counts(NamedTuple):
    """Steps taken, and those among them that were skipped. Both stop at 2³¹−1."""

    count: jax.Array  # type: ignore[assignment]  # optax's name, although tuples have a method so named
    skipped: jax.Array

    @classmethod
    def zero(cls) -> "Counts":
        return cls(jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))

    def after(self, finite: jax.Array) -> "Counts":
        skipped = jnp.where(finite, self.skipped, optax.safe_increment(self.skipped))
        return Counts(jnp.asarray(optax.safe_increment(self.count)), skipped)


def clipped_sgd(
    learning_rate: Scalar | Schedule,
    clip_norm: Scalar | Schedule,
    projection: Projection | None = None,
) -> optax.GradientTransformation:
    """Algorithm 1 of Sankararaman and Narayanaswamy (2023): θ ← Proj(θ − η·g·min(1, λ/‖g‖)).

    One norm is taken over all parameters, so no gradient moves them by more than η·λ. A
    gradient with a NaN or an infinity gives a zero update and adds one to ``state.skipped``.

    Args:
        learning_rate: η, a number or a schedule.
        clip_norm: λ, a positive number or a schedule. ``inf`` gives plain SGD.
        projection: maps parameters onto the allowed set. ``update`` then needs ``params``, and
            this transformation belongs last in a chain. With ``optax.inject_hyperparams``, pass
            ``static_args="projection"``.

    >>> tx = clipped_sgd(learning_rate=0.5, clip_norm=5.0)
    >>> updates, _ = tx.update(jnp.array([6.0, 8.0]), tx.init(jnp.zeros(2)))
    >>> updates.tolist()
    [-1.5, -2.0]
    """
    require_non_negative("learning_rate", learning_rate)
    require_positive("clip_norm", clip_norm)

    def init(params: PyTree) -> Counts:
        return Counts.zero()

    def update(updates: PyTree, state: Counts, params: PyTree = None) -> tuple[PyTree, Counts]:
        if params is not None:
            require_same_shapes("the gradient", updates, params)
        elif projection is not None:
            raise ValueError("clipped_sgd with a projection needs `params` in update()")
        gradient = as_floats(updates)
        origin = jax.tree.map(jnp.zeros_like, gradient) if projection is None else as_floats(params)
        rate, level = value_at(learning_rate, state.count), value_at(clip_norm, state.count)
        moved, result = clipped_step(origin, gradient, rate, level, projection)
        return jax.tree.map(jnp.subtract, moved, origin), state.after(result.finite)

    return optax.GradientTransformation(init, update)
