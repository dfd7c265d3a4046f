"""The tuner with the user's options, under the guard where the options allow one."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.checks import require_positive
from clipsgd_jax.core.clipping import Difference, Outer, clip, working_dtype
from clipsgd_jax.core.derivatives import with_finite_derivatives
from clipsgd_jax.core.projections import Box, Projection
from clipsgd_jax.core.pytree import PyTree, Scalar, component
from clipsgd_jax.core.schedules import Schedule, value_at
from clipsgd_jax.core.transformation import Counts
from clipsgd_jax.estimators import constants
from clipsgd_jax.estimators.constants import Constants
from clipsgd_jax.estimators.tuning import guard
from clipsgd_jax.estimators.tuning.coordinates import Coordinates
from clipsgd_jax.estimators.tuning.guard import GuardState
from clipsgd_jax.estimators.tuning.tuner import Knowledge, Tuner, TunerState, largest
from clipsgd_jax.estimators.tuning.vectors import cast_like, combination, widened
from clipsgd_jax.stats.gate import require_patience


class MethodState(NamedTuple):
    counts: Counts
    tuner: TunerState
    guard: GuardState | None

    @property
    def memory(self) -> jax.Array:
        """About how many rows the estimate averages over."""
        return 1 / self.tuner.copies.rate


@component
class Method:
    """The options are those of ``SelfTuning``."""

    projection: Projection | None
    clip_norm: Scalar | Schedule | None
    patience: Scalar
    constants: Constants | None = None

    def __post_init__(self) -> None:
        if not (self.projection is None or callable(self.projection)):
            raise TypeError(
                f"projection must be a function such as a Ball, got {self.projection!r}; "
                "give `patience` by name"
            )
        if self.clip_norm is not None:
            require_positive("clip_norm", self.clip_norm)
        require_patience(self.patience)
        constants.completed(self.constants or {}, Tuner())

    @property
    def is_guarded(self) -> bool:
        return self.clip_norm is not None and hasattr(self.projection, "diameter")

    def _tuner(self, dtype: jnp.dtype) -> Tuner:
        every = constants.completed(self.constants or {}, Tuner())
        tuner = constants.filled(Tuner(), every, patience=self.patience)
        if not (self.projection is None or isinstance(self.projection, Box)):
            # Unequal steps, then a Euclidean projection, settle at the wrong point of an edge.
            tuner = dataclasses.replace(tuner, coordinates=Coordinates(rate=0.0))
        return jax.tree.map(lambda x: x if isinstance(x, float) else jnp.asarray(x, dtype), tuner)

    def _inside(self, params: PyTree) -> PyTree:
        return params if self.projection is None else self.projection(params)

    def init(self, params: PyTree) -> MethodState:
        params, dtype = self._inside(widened(params)), working_dtype(params)
        guarding = guard.init(params, dtype) if self.is_guarded else None
        return MethodState(Counts.zero(), self._tuner(dtype).init(params), guarding)

    def step(
        self,
        state: MethodState,
        gradient: PyTree | Outer | Difference,
        params: PyTree,
        known: Knowledge,
    ) -> tuple[MethodState, PyTree, jax.Array]:
        """Return the next state, the next parameters, and whether the gradient was learned."""
        if (state.guard is not None) != self.is_guarded:
            raise ValueError(
                "the state was made with other options: one for both `projection` and `clip_norm` "
                "has more arrays. Start again with init(params)"
            )
        after, moved, learned = _step(self, state, widened(gradient), widened(params), known)
        return after, cast_like(moved, params), learned


@jax.jit
@with_finite_derivatives
def _step(
    method: Method, state: MethodState, gradient: Any, params: PyTree, known: Knowledge
) -> tuple[MethodState, PyTree, jax.Array]:
    dtype = state.tuner.scale.dtype
    level: Scalar = largest(dtype)
    if method.clip_norm is not None:
        given = jnp.asarray(value_at(method.clip_norm, state.counts.count), dtype)
        level = jnp.minimum(given, level)
        known = known._replace(clip_norm=level)
    clipped = clip(gradient, level)
    start = method._inside(params) if state.guard is None else state.guard.points[0]
    tuner, move, learned = method._tuner(dtype).step(
        state.tuner, clipped, known, start, method.projection
    )
    moved, guarding = method._inside(combination((1, 1), (start, move))), state.guard
    if guarding is not None:
        projection: Any = method.projection
        guarding = guard.update(
            guarding,
            clipped,
            moved,
            clip_norm=level,
            projection=projection,
            diameter=projection.diameter(params),
        )
        moved = guard.estimate(guarding)
    return MethodState(state.counts.after(clipped.finite), tuner, guarding), moved, learned
