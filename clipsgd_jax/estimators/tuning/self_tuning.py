"""``SelfTuning``: clipped SGD with no learning rate, as an estimator for any loss."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.core import losses
from clipsgd_jax.core.clipping import Difference, Outer, length, working_dtype
from clipsgd_jax.core.losses import Loss, value_and_gradient
from clipsgd_jax.core.projections import Projection
from clipsgd_jax.core.pytree import PyTree, Scalar, as_floats, component
from clipsgd_jax.core.schedules import Schedule
from clipsgd_jax.core.sums import total
from clipsgd_jax.estimators.constants import Constants
from clipsgd_jax.estimators.tuning.method import Method, MethodState
from clipsgd_jax.estimators.tuning.tuner import Knowledge
from clipsgd_jax.estimators.tuning.vectors import widened
from clipsgd_jax.stats.gate import PATIENCE


@component
class SelfTuningState:
    params: PyTree
    inner: MethodState


@component
class SelfTuningInfo:
    """
    Attributes:
        loss: before learning from the sample.
        memory: the favoured rate, as about how many rows the estimate averages over.
        skipped: the sample was not learned, being missing or an outlier.
    """

    loss: jax.Array
    memory: jax.Array
    skipped: jax.Array


@component
class SelfTuning:
    """Clipped SGD that finds its own step and clip level, in any units, from one gradient a row.

    With a ``Ball`` or a ``Box`` and ``clip_norm``, its regret is at most
    ``theory.self_tuning_bound``, which needs no α.

    Args:
        loss: the loss of one sample.
        projection: maps parameters onto the allowed set.
        clip_norm: λ, a number or a schedule, in place of the level that it learns. Give it for a
            loss of your own whose signal is in rare, large gradients.
        patience: a run of unexpected samples up to this long is ignored, and a longer one is
            taken for a change.
        constants: other values for the method's constants, by any end of their dotted paths, such
            as ``{"coordinates.rate": 0.0}``. Those given here can be swept.

    >>> import clipsgd_jax as cs
    >>> estimator = SelfTuning(cs.losses.mean)
    >>> state, info = cs.run(estimator, estimator.init(0.0), jnp.full(200, 5000.0))
    >>> round(float(state.params))
    5000
    """

    loss: Loss
    projection: Projection | None = None
    clip_norm: Scalar | Schedule | None = None
    _: dataclasses.KW_ONLY
    patience: Scalar = PATIENCE
    constants: Constants | None = None

    def __post_init__(self) -> None:
        self._method()

    def _method(self) -> Method:
        return Method(self.projection, self.clip_norm, self.patience, self.constants)

    def _knowledge(self, gradient: PyTree) -> Knowledge:
        """The library's own losses show their curvature, so the search need not start from afar."""
        if isinstance(gradient, Difference):
            one = jnp.ones((), working_dtype(gradient))
            mark = sum(map(total, jax.tree.leaves(widened(gradient.sample))), 0 * one)
            return Knowledge(stiffness=one, mark=mark)
        if not isinstance(gradient, Outer):
            return Knowledge()
        features = length(gradient.features).value
        if self.loss is losses.logistic:
            # A residual is at most one. Judging by it would drop the mistakes of a good classifier.
            return Knowledge(stiffness=features, bound=features)
        return Knowledge(stiffness=features)

    def init(self, params: PyTree) -> SelfTuningState:
        params = as_floats(params)
        return SelfTuningState(params, self._method().init(params))

    def step(self, state: SelfTuningState, sample: Any) -> tuple[SelfTuningState, SelfTuningInfo]:
        value, gradient = value_and_gradient(self.loss, state.params, sample)
        known = self._knowledge(gradient)
        inner, params, learned = self._method().step(state.inner, gradient, state.params, known)
        return SelfTuningState(params, inner), SelfTuningInfo(value, inner.memory, ~learned)
