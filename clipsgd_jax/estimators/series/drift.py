"""A steady trend in a level, which is added to it before each row so that it does not lag."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats.arithmetic import james_stein, per
from clipsgd_jax.stats.running import running_mean


class DriftState(NamedTuple):
    mean: jax.Array  # Of the level's moves, per step.
    size: jax.Array  # The mean of their sizes.
    rows: jax.Array


@component
class Drift:
    """The mean of the level's recent moves, shrunk to zero by ``james_stein``::

        drift = mean · max(1 − chance² / t², 0),    t² = rows · (mean / size)²

    Attributes:
        memory: in rows.
        chance: in standard errors of that mean, if the moves were independent.
        margin: how many times that mean the true trend may be.
    """

    memory: Scalar = 300.0
    chance: Scalar = 4.0
    margin: Scalar = 2.0

    def init(self) -> DriftState:
        return DriftState(*[jnp.zeros(())] * 3)

    def start(self, summary: dict[str, jax.Array]) -> DriftState:
        return DriftState(*(summary[name] for name in DriftState._fields))

    def predict(self, state: DriftState, steps: jax.Array) -> jax.Array:
        evidence = state.rows * per(state.mean, state.size) ** 2
        return steps * state.mean * james_stein(evidence, self.chance**2)

    def furthest(self, state: DriftState, steps: jax.Array) -> jax.Array:
        """The most that the trend could move the level in some steps; zero without a trend."""
        return jnp.where(self.predict(state, steps) == 0, 0, self.margin * steps * state.mean)

    def update(self, state: DriftState, move: jax.Array) -> DriftState:
        rows = jnp.minimum(state.rows + 1, self.memory)
        mean = running_mean(state.mean, move, rows)
        return DriftState(mean, running_mean(state.size, jnp.abs(move), rows), rows)
