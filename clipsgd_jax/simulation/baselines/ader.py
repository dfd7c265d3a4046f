"""Ader: exponential weights over copies of gradient descent, each with twice the last's rate."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.checks import require
from clipsgd_jax.core.clipping import clip, clipped_step, working_dtype
from clipsgd_jax.core.estimators import StepInfo
from clipsgd_jax.core.losses import Loss, value_and_gradient
from clipsgd_jax.core.projections import Projection
from clipsgd_jax.core.pytree import PyTree, Scalar, as_floats, component, select, static
from clipsgd_jax.estimators.tuning.vectors import difference, dot
from clipsgd_jax.simulation.checks import require_count, require_rows

_MOST_EXPERTS = 32  # The longest horizon asks for 17.


@component
class AderState:
    """Each leaf of ``copies`` has the experts on its first axis."""

    params: PyTree
    copies: PyTree
    log_weights: jax.Array


@component
class Ader:
    """Follows drift of any path length P, with a regret in loss of order G·√(T·D·(D + P)).

    Expert i = 1, …, N starts with a weight w_i ∝ 1/(i·(i + 1)). With g the gradient at θ,

        w_i ∝ w_i·exp(−ε·⟨g, θ_i − θ⟩),        ε = √(2/T) / (G·D)
        θ_i ← Proj(θ_i − η_i·∇L(θ_i, x)),      η_i = 2^(i−1)·√(7/(2T))·D/G
        θ = Σ w_i·θ_i

    Zhang, Lu and Zhou, "Adaptive online learning in dynamic environments", NeurIPS 2018. Each
    expert takes its own gradient, as in their basic form. The weights use the linearised loss, as
    in their improved form, which needs no bound on the loss. They assume that no gradient is longer
    than G; here a longer one is clipped.

    Args:
        diameter: D, of the set that ``projection`` keeps to. Without one, it only sets the rates.
        gradient_bound: G.
        horizon: T, the number of rows.
        experts: N; by default ⌈½·log₂(1 + 4T/7)⌉ + 1. A sweep over ``horizon`` keeps it as it is.

    >>> import clipsgd_jax as cs
    >>> estimator = Ader(cs.losses.mean, diameter=4.0, gradient_bound=4.0, horizon=100)
    >>> state, _ = cs.run(estimator, estimator.init(0.0), jnp.ones(100))
    >>> estimator.experts, round(float(state.params), 3)
    (4, 1.0)
    """

    loss: Loss
    diameter: Scalar
    gradient_bound: Scalar
    horizon: Scalar
    projection: Projection | None = None
    experts: int = static(default=0)

    def __post_init__(self) -> None:
        for name in ("diameter", "gradient_bound"):
            value = getattr(self, name)
            require(name, value, lambda x: (x > 0) & np.isfinite(x), "positive and finite")
        require_rows("horizon", self.horizon)
        if self.experts == 0:
            if isinstance(self.horizon, jax.core.Tracer):
                raise TypeError("a traced horizon needs experts=, the number of copies to keep")
            experts = math.ceil(math.log2(1 + 4 * float(self.horizon) / 7) / 2) + 1
            object.__setattr__(self, "experts", experts)
        require_count("experts", self.experts, _MOST_EXPERTS)

    def init(self, params: PyTree) -> AderState:
        params = as_floats(params)
        copies = jax.tree.map(lambda leaf: jnp.stack([leaf] * self.experts), params)
        rank = jnp.arange(1, self.experts + 1, dtype=working_dtype(params))
        return AderState(params, copies, jax.nn.log_softmax(-jnp.log(rank * (rank + 1))))

    def step(self, state: AderState, sample: Any) -> tuple[AderState, StepInfo]:
        value, gradient = value_and_gradient(self.loss, state.params, sample)
        bounded = clip(gradient, self.gradient_bound)

        def advance(copy: PyTree, rate: jax.Array) -> tuple[PyTree, jax.Array]:
            """An expert's next point, and the linearised loss of its present one."""
            own = value_and_gradient(self.loss, copy, sample)[1]
            moved, _ = clipped_step(copy, own, rate, self.gradient_bound, self.projection)
            return moved, dot(bounded.gradient, difference(copy, state.params))

        slowest = jnp.sqrt(3.5 / self.horizon) * self.diameter / self.gradient_bound
        copies, costs = jax.vmap(advance)(state.copies, slowest * 2.0 ** jnp.arange(self.experts))
        epsilon = jnp.sqrt(2 / self.horizon) / (self.gradient_bound * self.diameter)
        penalties = (epsilon * costs).astype(state.log_weights.dtype)
        log_weights = jax.nn.log_softmax(state.log_weights - penalties)
        params = jax.tree.map(lambda leaf: _mixture(jnp.exp(log_weights), leaf), copies)
        info = StepInfo(value, bounded.norm, ~bounded.finite)
        return select(bounded.finite, AderState(params, copies, log_weights), state), info


def _mixture(weights: jax.Array, copies: jax.Array) -> jax.Array:
    weighted = jnp.expand_dims(weights, range(1, copies.ndim)) * copies
    return jnp.sum(weighted, axis=0).astype(copies.dtype)
