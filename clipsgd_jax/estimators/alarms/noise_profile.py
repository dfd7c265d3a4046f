"""How the size of a series' errors varies through its cycle."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats.arithmetic import by_precision, modulo, per
from clipsgd_jax.stats.running import running_mean

SLOTS = 24  # The hours, where the cycle is a day.


class NoiseProfileState(NamedTuple):
    sizes: jax.Array
    rows: jax.Array


class Phase(NamedTuple):
    share: jax.Array  # Of the pass that has gone by.
    steps: jax.Array  # In one pass.


@component
class NoiseProfile:
    """A running mean of clipped absolute errors for each slot of the cycle.

    Attributes:
        memory: in passes.
        clip: in the slot's own mean error.
        prior, least: shares of the series' usual jump. A slot that has had n rows has at least the
            first over (n + 1)², and always the second.
        unsure: in rows. Against a mean of so few, which may be far too small, an error counts half.
    """

    memory: Scalar = 30.0
    clip: Scalar = 3.0
    prior: Scalar = 0.3
    least: Scalar = 1e-3
    unsure: Scalar = 4.0

    def init(self) -> NoiseProfileState:
        return NoiseProfileState(jnp.zeros(SLOTS), jnp.zeros(SLOTS))

    def step(
        self,
        state: NoiseProfileState,
        phase: Phase,
        error: jax.Array,
        jump: jax.Array,
        teaches: jax.Array,
    ) -> tuple[NoiseProfileState, jax.Array, jax.Array]:
        """Return an error over its slot's mean, and its weight. ``jump`` is the usual peak."""
        rounding = by_precision(phase.share, 1e-6, 1e-5)
        slot = modulo(jnp.floor(phase.share * SLOTS + rounding), SLOTS)
        here = jnp.arange(SLOTS) == computed_once(slot)
        size, rows = (jnp.max(jnp.where(here, each, 0)) for each in state)
        unit = jnp.maximum(size, jump * jnp.maximum(self.prior / (rows + 1) ** 2, self.least))
        memory = self.memory * jnp.maximum(phase.steps / SLOTS, 1)
        clipped = jnp.minimum(jnp.abs(error), self.clip * unit)
        size = running_mean(size, clipped, jnp.minimum(rows / 2 + 1, memory))
        here &= teaches & (unit > 0)
        after = NoiseProfileState(jnp.where(here, size, state.sizes), state.rows + here)
        return after, per(error, unit), 1 / (1 + (self.unsure / (rows + 1)) ** 2)
