"""A last correction of each class's odds, so that its probabilities add up to its count."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logit

from clipsgd_jax.core.pytree import Scalar, component, static


class Offsets(NamedTuple):
    log_odds: jax.Array
    information: jax.Array


@component
class Calibration:
    """Platt scaling with its slope fixed at 1, learned by online Newton steps.

    A blend judged by the Brier score hardly minds whether a rare class gets 0.2% or 0.3%.

    Attributes:
        memory: in rows.
        prior: in rows of unit curvature.
    """

    outputs: int = static()
    memory: Scalar = 2000.0
    prior: Scalar = 4.0

    def init(self) -> Offsets:
        return Offsets(jnp.zeros(self.outputs), jnp.zeros(self.outputs))

    def predict(self, state: Offsets, chances: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(logit(chances) + state.log_odds)

    def update(self, state: Offsets, chances: jax.Array, label: jax.Array) -> tuple[Offsets, None]:
        information = (1 - 1 / self.memory) * state.information + chances * (1 - chances)
        step = (label - chances) / (information + self.prior)
        return Offsets(state.log_odds + step, information), None
