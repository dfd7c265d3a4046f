"""A last correction of each class's odds, so that its probabilities add up to its count."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logit

from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.estimators.models.losses import Residual


class CalibrationState(NamedTuple):
    log_odds: jax.Array
    information: jax.Array


@component
class Calibration:
    """Platt scaling (Platt, 1999) with its slope fixed at 1, learned by online Newton steps::

        p = σ(logit(q) + b)      I ← (1 − 1/memory)·I + p(1 − p)      b ← b + (y − p)/(I + prior)

    A blend judged by the Brier score hardly minds whether a rare class gets 0.2% or 0.3%.

    Attributes:
        memory: in rows.
        prior: in rows of unit curvature. It damps the first steps.
    """

    outputs: int = static()
    memory: Scalar = 2000.0
    prior: Scalar = 4.0

    def init(self) -> CalibrationState:
        return CalibrationState(jnp.zeros(self.outputs), jnp.zeros(self.outputs))

    def predict(self, state: CalibrationState, probabilities: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(logit(probabilities) + state.log_odds)

    def update(self, state: CalibrationState, residual: Residual) -> CalibrationState:
        information = (1 - 1 / self.memory) * state.information + residual.curvature
        step = residual.error / (information + self.prior)
        return CalibrationState(state.log_odds + step, information)
