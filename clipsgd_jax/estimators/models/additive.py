"""What a linear model misses: a curve for each feature, and an offset for each text value."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.estimators.models.losses import Residual
from clipsgd_jax.estimators.models.vocabulary import Slots


class AdditiveState(NamedTuple):
    """Each coefficient has an effect, and the information behind it, for each output."""

    curves: jax.Array  # (2, outputs, features, knots)
    offsets: jax.Array  # (*text_shape, 2, outputs)


class Correction(NamedTuple):
    mean: jax.Array  # (outputs,)
    basis: jax.Array  # (1, features, knots)
    slots: Slots


def _totals(terms: jax.Array) -> jax.Array:
    """Sum (outputs, features, knots) for each output. In one step, XLA would use a scalar loop."""
    by_knot = computed_once(jnp.sum(terms, axis=1))
    return sum(jnp.sum(half, axis=1) for half in jnp.array_split(by_knot, 2, axis=1))  # type: ignore[return-value]


@component
class Additive:
    """A generalised additive model (Hastie and Tibshirani, 1986) with linear splines.

    The online rule is our own. Each coefficient that a row touches, with basis value h, takes a
    diagonal Newton step::

        I ← (1 − h/memory)·I + h·curvature      rate = h / (I + prior)
        effect ← effect + rate · error / (1 + curvature · Σ rate·h)

    The divisor keeps the sum of the steps from passing the row's own solution.

    Attributes:
        text_shape: the ``shape`` of the model's vocabulary.
        knots: enough to tell the hours of a day apart.
        span: in spreads. The curves are flat beyond it.
        memory: in rows that touch the coefficient.
        prior: in rows of unit curvature. It damps a coefficient's first steps.
    """

    features: int = static()
    text_shape: tuple[int, ...] = static()
    outputs: int = static(default=1)
    knots: int = static(default=41)
    span: Scalar = 2.5
    memory: Scalar = 50.0
    prior: Scalar = 2.0

    def init(self) -> AdditiveState:
        curves = jnp.zeros((2, self.outputs, self.features, self.knots))
        return AdditiveState(curves, jnp.zeros((*self.text_shape, 2, self.outputs)))

    def _basis(self, standardised: jax.Array) -> jax.Array:
        """Each feature's weights on its two nearest knots. A NaN has none."""
        across = jnp.clip(standardised / self.span, -1, 1) + 1
        place = computed_once(across * (self.knots - 1) / 2)
        nearness = 1 - jnp.abs(place[:, None] - jnp.arange(self.knots)[None])
        return computed_once(jnp.where(nearness > 0, nearness, 0)[None])

    def predict(self, state: AdditiveState, standardised: jax.Array, slots: Slots) -> Correction:
        basis = self._basis(standardised)
        offsets = jnp.sum(slots.read(state.offsets)[:, 0], axis=0)
        return Correction(_totals(state.curves[0] * basis) + offsets, basis, slots)

    def update(self, state: AdditiveState, made: Correction, residual: Residual) -> AdditiveState:
        basis, curvature = made.basis, residual.curvature
        kept = 1 - basis / self.memory
        information = kept * state.curves[1] + basis * curvature[:, None, None]
        rates = computed_once(basis / (information + self.prior))

        # A text value is a coefficient whose basis value is 1.
        entries = made.slots.read(state.offsets)
        text_information = (1 - 1 / self.memory) * entries[:, 1] + curvature[None]
        text_rates = 1 / (text_information + self.prior)

        # A new value's offset had no part in the prediction, and may never be used again.
        used = text_rates * made.slots.known[:, None]
        step = residual.error / (1 + curvature * (_totals(rates * basis) + jnp.sum(used, axis=0)))
        curves = jnp.stack([state.curves[0] + rates * step[:, None, None], information])
        entries = jnp.stack([entries[:, 0] + text_rates * step[None], text_information], axis=1)
        return AdditiveState(curves, made.slots.write(state.offsets, entries))
