"""SGD that limits a gradient's influence in another way than by clipping it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.checks import require, require_non_negative
from clipsgd_jax.core.clipping import Clipped, clip, scale
from clipsgd_jax.core.estimators import ClippedSGDState, StepInfo
from clipsgd_jax.core.losses import Loss, value_and_gradient
from clipsgd_jax.core.projections import Projection
from clipsgd_jax.core.pytree import PyTree, Scalar, as_floats, component
from clipsgd_jax.core.schedules import Schedule, value_at
from clipsgd_jax.core.transformation import Counts


class _Descent:
    """θ ← Proj(θ − η·influence(g)). A subclass gives the influence."""

    loss: Loss
    learning_rate: Scalar | Schedule
    projection: Projection | None

    def __post_init__(self) -> None:
        require_non_negative("learning_rate", self.learning_rate)

    def _influence(self, short: Clipped) -> PyTree:
        """``short`` is the gradient cut to a length of at most 1, with the norm that it had."""
        raise NotImplementedError

    def init(self, params: PyTree) -> ClippedSGDState:
        return ClippedSGDState(as_floats(params), Counts.zero())

    def step(self, state: ClippedSGDState, sample: Any) -> tuple[ClippedSGDState, StepInfo]:
        value, gradient = value_and_gradient(self.loss, state.params, sample)
        # Clipping keeps the direction of a gradient that would overflow, and zeroes a missing one.
        short = clip(gradient, 1.0)
        rate = value_at(self.learning_rate, state.counts.count)
        params = jax.tree.map(jnp.subtract, state.params, scale(self._influence(short), rate))
        if self.projection is not None:
            params = self.projection(params)
        info = StepInfo(value, short.norm, ~short.finite)
        return ClippedSGDState(params, state.counts.after(short.finite)), info


def _norm(short: Clipped) -> jax.Array:
    """The gradient's norm, or 1 where the gradient is zero or missing and any norm will do."""
    return jnp.where(short.finite & (short.norm > 0), short.norm, 1)


def _unit(short: Clipped) -> PyTree:
    size = jnp.minimum(_norm(short), 1)
    return jax.tree.map(lambda leaf: (leaf / size).astype(leaf.dtype), short.gradient)


@component
class NormalizedSGD(_Descent):
    """Every step has the same length: θ ← Proj(θ − η·g/‖g‖). A zero gradient takes no step.

    For a mean it seeks the geometric median. Hazan, Levy and Shalev-Shwartz, "Beyond convexity:
    stochastic quasi-convex optimization", NeurIPS 2015.

    >>> from clipsgd_jax.core.losses import mean
    >>> estimator = NormalizedSGD(mean, learning_rate=5.0)
    >>> state, _ = estimator.step(estimator.init(jnp.zeros(2)), jnp.array([30.0, 40.0]))
    >>> state.params.round(4).tolist()
    [3.0, 4.0]
    """

    loss: Loss
    learning_rate: Scalar | Schedule
    projection: Projection | None = None

    def _influence(self, short: Clipped) -> PyTree:
        return _unit(short)


@component
class SignSGD(_Descent):
    """Every coordinate moves by the same amount: θ ← Proj(θ − η·sign(g)).

    For a mean it seeks each coordinate's median. Bernstein, Wang, Azizzadenesheli and Anandkumar,
    "signSGD: compressed optimisation for non-convex problems", ICML 2018.

    >>> from clipsgd_jax.core.losses import mean
    >>> estimator = SignSGD(mean, learning_rate=0.5)
    >>> state, _ = estimator.step(estimator.init(jnp.zeros(2)), jnp.array([-3.0, 400.0]))
    >>> state.params.tolist()
    [-0.5, 0.5]
    """

    loss: Loss
    learning_rate: Scalar | Schedule
    projection: Projection | None = None

    def _influence(self, short: Clipped) -> PyTree:
        return jax.tree.map(jnp.sign, short.gradient)


@component
class Catoni(_Descent):
    """A soft clip: θ ← Proj(θ − η·s·ψ(‖g‖/s)·g/‖g‖), where ψ(x) = ln(1 + x + x²/2).

    A gradient well below ``scale``, s, is left as it is. A larger one counts by its logarithm, so
    its influence has no bound. ψ is the widest influence function of Catoni, "Challenging the
    empirical mean and empirical variance: a deviation study", Annales de l'IHP 48(4), 2012. There
    it acts on a number, and here on the gradient's length.

    >>> from clipsgd_jax.core.losses import mean
    >>> estimator = Catoni(mean, learning_rate=1.0, scale=1.0)
    >>> state, _ = estimator.step(estimator.init(0.0), 2.0)
    >>> round(float(jnp.exp(state.params)), 4)
    5.0
    """

    loss: Loss
    learning_rate: Scalar | Schedule
    scale: Scalar
    projection: Projection | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require("scale", self.scale, lambda s: (s > 0) & np.isfinite(s), "positive and finite")

    def _influence(self, short: Clipped) -> PyTree:
        norm = _norm(short)
        x = jnp.minimum(norm / self.scale, jnp.finfo(norm.dtype).max)
        # This is ln(1 + x + x²/2), in factors that cannot overflow.
        psi = jnp.log1p(x) + jnp.log1p(x / 2 * (x / (1 + x)))
        return scale(_unit(short), self.scale * psi)
