"""``SelfTuning``: the expert bank as an estimator, for any loss."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from clipsgd_jax.core import losses
from clipsgd_jax.core.checks import require_same_shapes
from clipsgd_jax.core.clipping import working_dtype
from clipsgd_jax.core.losses import Loss
from clipsgd_jax.core.pytree import PyTree, Scalar, as_floats, component
from clipsgd_jax.estimators.series.level import Level, size_of
from clipsgd_jax.estimators.tuning.general import General
from clipsgd_jax.estimators.tuning.linear import Logistic, TunedLeastSquares
from clipsgd_jax.estimators.tuning.weights import LinearRow
from clipsgd_jax.stats.gate import PATIENCE, Gate, require_patience


@component
class SelfTuningState:
    params: PyTree
    inner: Any


@component
class SelfTuningInfo:
    """
    Attributes:
        loss: before learning from the sample.
        memory: the favoured rate, as about how many rows the estimate averages over.
        skipped: the bank did not learn the sample: missing, an outlier, or part of the warm-up.
    """

    loss: jax.Array
    memory: jax.Array
    skipped: jax.Array


def flatten(params: PyTree) -> tuple[jax.Array, Any]:
    """Return the parameters as one vector of at least float32, and the way back."""
    flat, unravel = ravel_pytree(params)
    return flat.astype(working_dtype(flat)), lambda vector: unravel(vector.astype(flat.dtype))


@component
class SelfTuning:
    """A blend of clipped-SGD experts that finds its own rate and clip level, in any units.

    ``losses.mean``, ``losses.linear_regression`` and ``losses.logistic`` have forms of their own,
    which are faster and more accurate. Any other loss must be twice differentiable by JAX.

    Args:
        loss: the loss of one sample.
        patience: a run of unexpected samples shorter than this is ignored, and a longer one is
            taken for a change.

    >>> import clipsgd_jax as cs
    >>> estimator = SelfTuning(cs.losses.mean)
    >>> state, info = cs.run(estimator, estimator.init(0.0), jnp.full(100, 5000.0))
    >>> float(state.params)
    5000.0
    """

    loss: Loss
    _: dataclasses.KW_ONLY
    patience: Scalar = PATIENCE

    def __post_init__(self) -> None:
        require_patience(self.patience)

    def _tuner(self) -> Any:
        if self.loss is losses.mean:
            return Level(Gate(self.patience))
        if self.loss is losses.linear_regression:
            return TunedLeastSquares(Gate(self.patience))
        return Logistic() if self.loss is losses.logistic else General(Gate(self.patience))

    def init(self, params: PyTree) -> SelfTuningState:
        params, tuner = as_floats(params), self._tuner()
        flat, _ = flatten(params)
        if isinstance(tuner, TunedLeastSquares | Logistic):
            flat = flat.reshape(params.shape)
        return SelfTuningState(params, tuner.init(flat))

    def step(self, state: SelfTuningState, sample: Any) -> tuple[SelfTuningState, SelfTuningInfo]:
        tuner = self._tuner()
        flat, restore = flatten(state.params)
        inner: Any
        info: Any
        if isinstance(tuner, Level):
            require_same_shapes("the sample", sample, state.params)
            inner, info = tuner.step(state.inner, flatten(as_floats(sample))[0].astype(flat.dtype))
            estimate = info.estimate
        elif isinstance(tuner, General):
            inner, info = tuner.step(state.inner, lambda at: self.loss(restore(at), sample))
            estimate = inner.bank.center
        else:
            features, _, target = losses.linear_parts(state.inner.weights.slopes.center, sample)
            target = jnp.maximum(target, 0) if isinstance(tuner, Logistic) else target
            row = LinearRow(features, target, size_of(features))
            inner, info = tuner.step(state.inner, row)
            estimate = tuner.params(inner).ravel()
        report = SelfTuningInfo(self.loss(state.params, sample), info.memory, ~info.learned)
        return SelfTuningState(restore(estimate), inner), report
