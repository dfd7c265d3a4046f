"""What a linear model misses: a curve for each feature, and an offset for each text value."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.estimators.models.vocabulary import Slots, Vocabulary


class AdditiveState(NamedTuple):
    """Each coefficient has an effect, and the information behind it, for each output."""

    curves: jax.Array  # (2, outputs, features, knots)
    offsets: jax.Array  # A vocabulary's table of (2, outputs).


class Correction(NamedTuple):
    mean: jax.Array  # (outputs,)
    basis: jax.Array
    slots: Slots


class Residual(NamedTuple):
    """The loss's negative gradient, clipped, and its curvature, at the corrected prediction."""

    error: jax.Array
    curvature: jax.Array


def _totals(terms: jax.Array) -> jax.Array:
    """Sum (outputs, features, knots) for each output. In one step, XLA would use a scalar loop."""
    by_knot = computed_once(jnp.sum(terms, axis=1))
    return sum(jnp.sum(half, axis=1) for half in jnp.array_split(by_knot, 2, axis=1))  # type: ignore[return-value]


@component
class Additive:
    """A generalised additive model of another expert's errors, in piecewise linear curves.

    Each coefficient that a row touches, with basis value h, takes a diagonal Newton step::

        I ← (1 − h/memory)·I + h·curvature      rate = h / (I + prior)
        effect ← effect + rate · error / (1 + curvature · Σ rate·h)

    The divisor keeps the sum of the steps from passing the row's own solution.

    Attributes:
        knots: enough to tell the hours of a day apart.
        span: in spreads. The curves are flat beyond it.
        memory: in rows that touch the coefficient.
        prior: in rows of unit curvature.
    """

    features: int = static()
    vocabulary: Vocabulary
    outputs: int = static(default=1)
    knots: int = static(default=41)
    span: Scalar = 2.5
    memory: Scalar = 50.0
    prior: Scalar = 2.0

    def init(self) -> AdditiveState:
        curves = jnp.zeros((2, self.outputs, self.features, self.knots))
        return AdditiveState(curves, self.vocabulary.table(2, self.outputs))

    def predict(self, state: AdditiveState, inputs: tuple[jax.Array, Slots]) -> Correction:
        """The inputs are standardised features, NaN where missing, and the text's slots."""
        scores, slots = inputs
        place = computed_once((jnp.clip(scores / self.span, -1, 1) + 1) * (self.knots - 1) / 2)
        nearness = 1 - jnp.abs(place[:, None] - jnp.arange(self.knots)[None])
        basis = computed_once(jnp.where(nearness > 0, nearness, 0)[None])
        offsets = jnp.sum(slots.read(state.offsets)[:, 0], axis=0)
        return Correction(_totals(state.curves[0] * basis) + offsets, basis, slots)

    def update(
        self, state: AdditiveState, correction: Correction, residual: Residual
    ) -> tuple[AdditiveState, None]:
        basis, curvature = correction.basis, residual.curvature
        entries = correction.slots.read(state.offsets)
        known = (1 - basis / self.memory) * state.curves[1] + basis * curvature[:, None, None]
        text_known = (1 - 1 / self.memory) * entries[:, 1] + curvature[None]
        rates = computed_once(basis / (known + self.prior))
        text_rates = 1 / (text_known + self.prior)
        # A new value's offset had no part in the prediction, and may never be used again.
        used = text_rates * correction.slots.known[:, None]
        taken = _totals(rates * basis) + jnp.sum(used, axis=0)
        step = residual.error / (1 + curvature * taken)
        curves = jnp.stack([state.curves[0] + rates * step[:, None, None], known])
        entries = jnp.stack([entries[:, 0] + text_rates * step[None], text_known], axis=1)
        return AdditiveState(curves, correction.slots.write(state.offsets, entries)), None
