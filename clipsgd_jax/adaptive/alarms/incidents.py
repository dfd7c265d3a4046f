"""Raise one alarm for each incident: a stretch of high scores with no long lull in it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component

FALSE_ALARM_RATE = 1e-3
LULL = 30  # Calm rows that end an incident.
LEAP = 0.5  # A score this far above an older incident's highest starts a new one.


class Incident(NamedTuple):
    left: jax.Array  # The calm rows still needed to end it; zero outside one.
    age: jax.Array
    highest: jax.Array


def start(summary: dict[str, jax.Array]) -> Incident:
    return Incident(LULL * summary["open"].astype(float), summary["age"], summary["highest"])


@component
class Incidents:
    threshold: Scalar

    @classmethod
    def at_rate(cls, false_alarm_rate: float) -> "Incidents":
        return cls(-math.log10(false_alarm_rate))

    def init(self) -> Incident:
        return Incident(*[jnp.zeros(())] * 3)

    def step(
        self, state: Incident, score: jax.Array, calm: jax.Array
    ) -> tuple[Incident, jax.Array]:
        """Return the state after a row, and whether the row alarms."""
        high = score > self.threshold
        worse = (state.age >= LULL) & (score > state.highest + LEAP)
        alarm = high & ((state.left == 0) | worse)
        after = Incident(
            jnp.where(high, LULL, jnp.maximum(state.left - calm, 0)),
            jnp.where(alarm, 0, state.age + (calm | high)),
            jnp.where(alarm, score, jnp.maximum(state.highest, score)),
        )
        return after, alarm
