"""Estimators: ``init(params) -> state`` and ``step(state, sample) -> (state, info)``."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import optax

from clipsgd_jax.core.checks import require_non_negative, require_positive, require_step_above_grain
from clipsgd_jax.core.clipping import clipped_step, length
from clipsgd_jax.core.losses import Loss, value_and_gradient
from clipsgd_jax.core.projections import Projection
from clipsgd_jax.core.pytree import (
    PyTree,
    Scalar,
    all_finite,
    as_floats,
    component,
    constant_unless,
    select,
    static,
)
from clipsgd_jax.core.schedules import Schedule, value_at
from clipsgd_jax.core.transformation import Counts


class Estimator(Protocol):
    """What ``run``, ``simulate`` and ``sweep`` need. A state holds the estimate in ``.params``."""

    def init(self, params: PyTree) -> Any: ...

    def step(self, state: Any, sample: Any) -> tuple[Any, Any]: ...


@component
class StepInfo:
    """What one step saw, before it learned from the sample."""

    loss: jax.Array
    gradient_norm: jax.Array
    skipped: jax.Array


@component
class ClippedSGDState:
    params: PyTree
    counts: Counts


@component
class ClippedSGD:
    """Projected, clipped SGD on a loss: θ ← Proj(θ − η·clip(∇L(θ, x), λ)).

    From a point inside the projection set, no sample moves θ by more than η·λ plus rounding. A
    sample whose gradient is not finite is skipped, and marked in ``info.skipped``.

    >>> from clipsgd_jax.core.losses import mean
    >>> estimator = ClippedSGD(mean, learning_rate=0.5, clip_norm=2.0)
    >>> state, info = estimator.step(estimator.init(0.0), 1e30)
    >>> round(float(state.params), 5)
    1.0
    """

    loss: Loss
    learning_rate: Scalar | Schedule
    clip_norm: Scalar | Schedule
    projection: Projection | None = None

    def __post_init__(self) -> None:
        require_non_negative("learning_rate", self.learning_rate)
        require_positive("clip_norm", self.clip_norm)

    def init(self, params: PyTree) -> ClippedSGDState:
        return ClippedSGDState(as_floats(params), Counts.zero())

    def step(self, state: ClippedSGDState, sample: Any) -> tuple[ClippedSGDState, StepInfo]:
        require_movable(self, state)
        value, gradient = value_and_gradient(self.loss, state.params, sample)
        rate = value_at(self.learning_rate, state.counts.count)
        level = value_at(self.clip_norm, state.counts.count)
        params, result = clipped_step(state.params, gradient, rate, level, self.projection)
        info = StepInfo(value, result.norm, ~result.finite)
        return ClippedSGDState(params, state.counts.after(result.finite)), info


def require_movable(estimator: Estimator, state: Any) -> None:
    """Raise if ``ClippedSGD`` could never move from this state. Traced numbers are let by.

    Only constant settings are judged. A schedule may grow, or be meant to come to rest.
    """
    if isinstance(estimator, ClippedSGD):
        settings: Any = estimator.learning_rate, estimator.clip_norm
        if not any(callable(each) or isinstance(each, jax.core.Tracer) for each in settings):
            require_step_above_grain(state.params, math.prod(map(float, settings)))


def require_readable(estimator: Estimator, samples: PyTree) -> None:
    """Let an estimator that has a method of this name check all rows, before JAX converts them."""
    getattr(estimator, "require_readable", lambda _: None)(samples)


@component
class OptaxState:
    params: PyTree
    iterate: PyTree
    inner: Any


@component
class OptaxEstimator:
    """The estimator that ``from_optax`` builds."""

    loss: Loss
    optimizer: Any = static()
    hyperparameters: dict[str, Any]
    options: tuple[tuple[str, Any], ...] = static()
    projection: Projection | None
    readout: Callable[[Any, PyTree], PyTree] | None

    def _transformation(self) -> optax.GradientTransformationExtraArgs:
        optimizer = self.optimizer
        if callable(optimizer):
            optimizer = optimizer(**self.hyperparameters, **dict(self.options))
        return optax.with_extra_args_support(optimizer)

    def init(self, params: PyTree) -> OptaxState:
        params = as_floats(params)
        return OptaxState(params, params, self._transformation().init(params))

    def step(self, state: OptaxState, sample: Any) -> tuple[OptaxState, StepInfo]:
        estimator, before = constant_unless(all_finite(sample), (self, state))
        after, info = estimator._step(before, sample)
        return select(info.skipped, state, after), info

    def _step(self, state: OptaxState, sample: Any) -> tuple[OptaxState, StepInfo]:
        def value_fn(params: PyTree) -> jax.Array:
            return self.loss(params, sample)

        value, gradient = jax.value_and_grad(value_fn)(state.iterate)
        updates, inner = self._transformation().update(
            gradient, state.inner, state.iterate, value=value, grad=gradient, value_fn=value_fn
        )
        iterate = optax.apply_updates(state.iterate, updates)
        if self.projection is not None:
            iterate = self.projection(iterate)
        params = iterate if self.readout is None else self.readout(inner, iterate)
        size = length(gradient)
        return OptaxState(params, iterate, inner), StepInfo(value, size.value, ~size.finite)


def from_optax(
    loss: Loss,
    optimizer: optax.GradientTransformation | Callable[..., optax.GradientTransformation],
    *,
    projection: Projection | None = None,
    readout: Callable[[Any, PyTree], PyTree] | None = None,
    **hyperparameters: Any,
) -> OptaxEstimator:
    """Make an optax optimiser an estimator. A non-finite gradient leaves its state untouched.

    Args:
        loss: the loss of one sample. The optimiser also gets it as ``value_fn``.
        optimizer: a transformation, or a function that builds one from ``hyperparameters``.
            Only the second form can be swept.
        projection: applied to the parameters after each update.
        readout: maps (optimiser state, iterate) to the estimate, where the two differ, as with
            ``optax.contrib.schedule_free_eval_params``.

    >>> from clipsgd_jax.core.losses import mean
    >>> estimator = from_optax(mean, optax.sgd, learning_rate=0.25)
    >>> float(estimator.step(estimator.init(0.0), 8.0)[0].params)
    2.0
    """
    if not callable(loss) or not (callable(optimizer) or hasattr(optimizer, "update")):
        raise TypeError("from_optax takes a loss function, then an optax optimiser")
    if hyperparameters and not callable(optimizer):
        raise TypeError("with hyperparameters, pass the function that builds the optimiser")
    options = {
        name: value
        for name, value in hyperparameters.items()
        if isinstance(value, bool | str) or callable(value)
    }
    numbers = {name: value for name, value in hyperparameters.items() if name not in options}
    return OptaxEstimator(loss, optimizer, numbers, tuple(options.items()), projection, readout)
