"""The guard that gives any estimator a bound on regret. docs/self-tuning-proof.md proves it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.clipping import Clipped
from clipsgd_jax.core.projections import Projection
from clipsgd_jax.core.pytree import PyTree, Scalar
from clipsgd_jax.estimators.tuning.vectors import combination, difference, dot
from clipsgd_jax.stats.arithmetic import per

RATES = (2.0, 16.0, 128.0, 1024.0)
"""ρ. One of them suits any path of the truth up to eight million diameters long."""
REACH = 4.0
"""In clip levels. Dropping a gradient beyond it adds nothing to the bound on clipping's bias."""


class GuardState(NamedTuple):
    points: tuple[PyTree, ...]  # The proposal, then the safe copies.
    regrets: jax.Array  # The estimate's against each point, over the diameter.
    gradients: jax.Array  # √V, the root of the sum of the gradients' squares.


def init(params: PyTree, dtype: jnp.dtype) -> GuardState:
    points = tuple(jax.tree.map(jnp.copy, params) for _ in range(1 + len(RATES)))
    return GuardState(points, jnp.zeros(len(points), dtype), jnp.zeros((), dtype))


def weights(state: GuardState) -> jax.Array:
    """Regret matching (Hart and Mas-Colell, 2000), with a head start of √V for the proposal.

    A safe copy gets no weight until it has led by √V, which noise alone seldom does.
    """
    is_proposal = jnp.arange(len(state.points)) == 0
    leads = jnp.maximum(state.regrets + jnp.where(is_proposal, 1, -1) * state.gradients, 0)
    return jnp.where(jnp.sum(leads) > 0, per(leads, jnp.sum(leads)), is_proposal)


def estimate(state: GuardState) -> PyTree:
    """The weighted mean of the points. While the safe copies have no weight, exactly the first."""
    proposal, *safe = state.points
    offsets = [difference(point, proposal) for point in safe]
    return combination((1, *weights(state)[1:]), (proposal, *offsets))


def update(
    state: GuardState,
    clipped: Clipped,
    proposal: PyTree,
    *,
    clip_norm: Scalar,
    projection: Projection,
    diameter: jax.Array,
) -> GuardState:
    """Learn the clipped gradient at ``estimate(state)``, and take the next proposal.

    The safe copies are Ader's (Zhang, Lu and Zhou, 2018): projected gradient descent on that one
    gradient, here with steps ρ·D/√V. In an unbounded set they stay as they are, with no weight.
    """
    counts = clipped.finite & (clipped.norm <= REACH * clip_norm) & jnp.isfinite(diameter)
    gradient = jax.tree.map(lambda leaf: jnp.where(counts, leaf, 0), clipped.gradient)
    diameter = jnp.where(counts, diameter, 0)
    blend = estimate(state)
    regrets = jnp.stack([dot(gradient, difference(blend, point)) for point in state.points])
    root = jnp.hypot(state.gradients, jnp.where(counts, jnp.minimum(clipped.norm, clip_norm), 0))
    safe = (
        projection(combination((1, -rate * per(diameter, root)), (point, gradient)))
        for rate, point in zip(RATES, state.points[1:], strict=True)
    )
    return GuardState((proposal, *safe), state.regrets + per(regrets, diameter), root)
