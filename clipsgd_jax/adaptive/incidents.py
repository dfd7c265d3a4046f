"""Raise one alarm for each incident: a stretch of high scores with no long lull in it."""

import math

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component

FALSE_ALARM_RATE = 1e-3
LULL = 30  # Calm rows that end an incident.


@component
class Incidents:
    """The state is the number of calm rows still needed to end the incident; zero outside one."""

    threshold: Scalar

    @classmethod
    def at_rate(cls, false_alarm_rate: float) -> "Incidents":
        return cls(-math.log10(false_alarm_rate))

    def init(self) -> jax.Array:
        return jnp.zeros(())

    def step(
        self, state: jax.Array, score: jax.Array, calm: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        high = score > self.threshold
        return jnp.where(high, LULL, jnp.maximum(state - calm, 0)), high & (state == 0)
