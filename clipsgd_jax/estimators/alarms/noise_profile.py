"""How the size of a series' errors varies through its cycle."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.estimators.alarms.evidence import Shown
from clipsgd_jax.stats.arithmetic import by_precision, modulo, per
from clipsgd_jax.stats.running import running_mean

SLOTS = 24  # The hours, where the cycle is a day.
_UNHEARD_OF = 1e9  # An error where there has been none.


class NoiseProfileState(NamedTuple):
    sizes: jax.Array
    rows: jax.Array


class Phase(NamedTuple):
    share: jax.Array  # Of the pass that has gone by.
    steps: jax.Array  # In one pass.
    error: jax.Array  # The long-run mean size of errors, at any phase.


@component
class NoiseProfile:
    """A running mean of clipped absolute errors for each slot of the cycle.

    Attributes:
        memory: in passes.
        clip: in the slot's own mean error.
        widest: in those: the furthest that an edge of the band can be from the prediction.
        flat_share: of the long-run mean error: the scale of a series that has gone flat.
    """

    memory: Scalar = 30.0
    clip: Scalar = 3.0
    widest: Scalar = 10.0
    flat_share: Scalar = 0.1

    def init(self) -> NoiseProfileState:
        return NoiseProfileState(jnp.zeros(SLOTS), jnp.zeros(SLOTS))

    def step(
        self, state: NoiseProfileState, phase: Phase, error: jax.Array, scale: jax.Array
    ) -> tuple[NoiseProfileState, jax.Array]:
        """Return an error over its slot's mean, in which the series' ``scale`` is as one row."""
        rounding = by_precision(phase.share, 1e-6, 1e-5)
        slot = modulo(jnp.floor(phase.share * SLOTS + rounding), SLOTS)
        here = jnp.arange(SLOTS) == computed_once(slot)
        size, rows = (jnp.max(jnp.where(here, each, 0)) for each in state)
        # A series that is flat for now has no scale, but its errors are not unheard of.
        scale = jnp.where(scale > 0, scale, self.flat_share * phase.error)
        unit = running_mean(size, scale, rows + 1)
        memory = self.memory * jnp.maximum(phase.steps / SLOTS, 1)
        clipped = jnp.minimum(jnp.abs(error), self.clip * unit)
        size = running_mean(size, clipped, jnp.minimum(rows / 2 + 1, memory))
        relative = jnp.where(unit > 0, per(error, unit), _UNHEARD_OF * jnp.sign(error))
        return NoiseProfileState(jnp.where(here, size, state.sizes), state.rows + here), relative

    def narrowed(self, shown: Shown, relative: jax.Array) -> Shown:
        """The band follows recent errors, so in a quiet slot after noisy ones it is too wide."""
        reach = self.widest * per(jnp.abs(shown.value - shown.expected), jnp.abs(relative))
        reach = jnp.where(relative == 0, jnp.inf, reach)
        lower = jnp.maximum(shown.lower, shown.expected - reach)
        return shown._replace(lower=lower, upper=jnp.minimum(shown.upper, shown.expected + reach))
