"""Clipped SGD as an optax gradient transformation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from clipsgd_jax.core.checks import require_non_negative, require_positive, require_same_shapes
from clipsgd_jax.core.clipping import clip, clipped_step, working_dtype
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
        """Count a step. ``finite`` is one truth value, or one for each example of a batch."""
        if jnp.ndim(finite) == 0:
            skipped = jnp.where(finite, self.skipped, optax.safe_increment(self.skipped))
        else:
            room = jnp.iinfo(jnp.int32).max - self.skipped
            skipped = self.skipped + jnp.minimum(jnp.sum(~finite, dtype=jnp.int32), room)
        return Counts(jnp.asarray(optax.safe_increment(self.count)), skipped)


class _Complex(NamedTuple):
    """A complex array as two real ones, which have the same norm."""

    real: jax.Array
    imaginary: jax.Array


def split_complex(tree: PyTree) -> PyTree:
    def split(leaf: Any) -> Any:
        return _Complex(jnp.real(leaf), jnp.imag(leaf)) if jnp.iscomplexobj(leaf) else leaf

    return as_floats(jax.tree.map(split, tree))


def join_complex(tree: PyTree) -> PyTree:
    def join(node: Any) -> Any:
        return jax.lax.complex(*node) if isinstance(node, _Complex) else node

    return jax.tree.map(join, tree, is_leaf=lambda node: isinstance(node, _Complex))


def origin_of(name: str, gradient: PyTree, moving: PyTree, projection: Projection | None) -> PyTree:
    """Where an optimiser's step starts: only a projection needs the ``trained`` parameters."""
    if projection is None:
        return jax.tree.map(jnp.zeros_like, gradient)
    if moving is None:
        raise ValueError(
            f"{name} with a projection needs `params` in update(), "
            "with the structure of the gradient"
        )
    return split_complex(moving)


def trained(params: PyTree, gradient: PyTree) -> PyTree:
    """The parameters that have a gradient, or None if the two trees do not correspond.

    equinox gives None as the gradient of an activation function or a frozen array.
    """

    def keep(leaf: Any, part: Any) -> Any:
        return None if leaf is None else part

    try:
        return jax.tree.map(keep, gradient, params, is_leaf=lambda node: node is None)
    except ValueError:
        return None


def _clip_each(gradients: PyTree, clip_norm: Scalar) -> tuple[PyTree, jax.Array]:
    """Return the mean of the clipped rows, in which a skipped one is zero, and which are finite."""
    shapes = [leaf.shape for leaf in jax.tree.leaves(gradients)]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in [(), (0,)]:
        raise ValueError(
            "with per_example=True, every gradient needs the same leading batch axis, of at least "
            f"one example, as jax.vmap(jax.grad(loss), (None, 0)) gives; got shapes {shapes[:4]}"
        )
    rows = jax.vmap(clip, (0, None))(gradients, clip_norm)

    def average(leaf: jax.Array) -> jax.Array:
        # Dividing first keeps the sum of finite rows finite.
        return jnp.sum(leaf.astype(working_dtype(leaf)) / len(leaf), axis=0).astype(leaf.dtype)

    return jax.tree.map(average, rows.gradient), rows.finite


def clipped_sgd(
    learning_rate: Scalar | Schedule,
    clip_norm: Scalar | Schedule,
    projection: Projection | None = None,
    *,
    per_example: bool = False,
) -> optax.GradientTransformationExtraArgs:
    """Algorithm 1 of Sankararaman and Narayanaswamy (2023): θ ← Proj(θ − η·g·min(1, λ/‖g‖)).

    One norm is taken over all parameters, so no gradient moves them by more than η·λ. A
    gradient with a NaN or an infinity gives a zero update and adds one to ``state.skipped``.
    Conjugate a complex gradient from ``jax.grad`` first, as for any optax optimiser.

    A "sample" is one call of ``update``. If its gradient is a batch's mean, one bad example sets
    the direction of the whole step: use ``per_example``. To accumulate over k calls, write
    ``optax.chain(clipped_sgd(...), optax.MultiSteps(optax.identity(), k))``. Inside ``MultiSteps``
    it would see only the running mean, where one NaN stays for good.

    Args:
        learning_rate: η, a number or a schedule.
        clip_norm: λ, a positive number or a schedule. ``inf`` gives plain SGD.
        projection: maps parameters onto the allowed set. ``update`` then needs ``params``, and
            this transformation belongs last in a chain. ``optax.inject_hyperparams`` takes a
            function of your own for a schedule, unless it has ``static_args="projection"``.
        per_example: the gradients have a leading axis of B examples, and the updates have none.
            Each is clipped or skipped before the mean, so its share of the step is at most η·λ/B.
            ``state.skipped`` counts examples.

    >>> tx = clipped_sgd(learning_rate=0.5, clip_norm=5.0)
    >>> updates, _ = tx.update(jnp.array([6.0, 8.0]), tx.init(jnp.zeros(2)))
    >>> updates.tolist()
    [-1.5, -2.0]
    >>> tx = clipped_sgd(learning_rate=0.5, clip_norm=5.0, per_example=True)
    >>> updates, _ = tx.update(jnp.array([[6.0, 8.0], [jnp.nan, 0.0]]), tx.init(jnp.zeros(2)))
    >>> updates.tolist()
    [-0.75, -1.0]
    """
    require_non_negative("learning_rate", learning_rate)
    require_positive("clip_norm", clip_norm)
    if not (projection is None or callable(projection)):
        raise TypeError(
            "projection must be a function of the parameters; with optax.inject_hyperparams, "
            'pass static_args="projection"'
        )

    def init(params: PyTree) -> Counts:
        return Counts.zero()

    def project(parts: PyTree) -> PyTree:
        return parts if projection is None else split_complex(projection(join_complex(parts)))

    def update(
        updates: PyTree, state: Counts, params: PyTree = None, **_extra_args: Any
    ) -> tuple[PyTree, Counts]:
        gradient, limit, finite = split_complex(updates), clip_norm, None
        if per_example:
            gradient, finite = _clip_each(gradient, value_at(clip_norm, state.count))
            limit = jnp.inf
        moving = None if params is None else trained(params, updates)
        if moving is not None:
            name = "each example's gradient" if per_example else "the gradient"
            require_same_shapes(name, join_complex(gradient), moving)
        origin = origin_of("clipped_sgd", gradient, moving, projection)
        rate, level = value_at(learning_rate, state.count), value_at(limit, state.count)
        moved, result = clipped_step(origin, gradient, rate, level, project)
        step = join_complex(jax.tree.map(jnp.subtract, moved, origin))
        return step, state.after(result.finite if finite is None else finite)

    return optax.GradientTransformationExtraArgs(init, update)
