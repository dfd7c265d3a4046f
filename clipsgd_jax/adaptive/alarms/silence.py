"""A gap of many usual steps between a series' values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.alarms.evidence import Moment
from clipsgd_jax.adaptive.blend import window
from clipsgd_jax.core.pytree import Scalar, component, select


class SilenceState(NamedTuple):
    last: Moment  # Of the last value.
    due: jax.Array  # The instant after which the series is silent; NaN until its step is known.
    values: jax.Array
    usual: jax.Array  # The mean gap, which is longer than the step if rows come at random.
    longest: jax.Array  # The longest gap, fading,
    second: jax.Array  # and the second longest.


@component
class Silence:
    """A gap like two earlier ones is no silence, so nights and weekends off soon stop counting.

    Attributes:
        steps: the least length of a silence, in steps or in mean gaps.
        memory: of the mean gap, in rows.
        alike: a gap of up to this many times the second longest is like it.
        fading: a gap is forgotten over this many times its own length.
    """

    steps: Scalar = 20.0
    memory: Scalar = 100.0
    alike: Scalar = 1.5
    fading: Scalar = 100.0

    def init(self) -> SilenceState:
        zero, nan = jnp.zeros(()), jnp.full((), jnp.nan, float)
        return SilenceState(Moment(zero, nan), nan, zero, zero, zero, zero)

    def step(
        self, state: SilenceState, now: Moment, present: jax.Array, step: jax.Array
    ) -> tuple[SilenceState, jax.Array]:
        """Also says whether the row ends a silence."""
        present &= jnp.isfinite(now.instant)
        gap = jnp.fmax(now.instant - state.last.instant, 0)
        longest, second = (each - gap / self.fading for each in (state.longest, state.second))
        second = jnp.maximum(second, jnp.minimum(longest, gap))
        counted = jnp.where(now.instant > state.due, state.usual, gap)
        usual = state.usual + (counted - state.usual) / jnp.clip(state.values, 1, self.memory)
        due = now.instant + jnp.maximum(self.steps * jnp.maximum(step, usual), self.alike * second)
        due = jnp.where((state.values >= window.ROWS) & (step > 0), due, jnp.nan)
        after = SilenceState(now, due, state.values + 1, usual, jnp.maximum(longest, gap), second)
        return select(present, after, state), present & (now.instant > state.due)
