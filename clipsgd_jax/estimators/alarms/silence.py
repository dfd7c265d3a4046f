"""A gap of many usual steps between a series' values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.estimators.alarms.evidence import Moment
from clipsgd_jax.stats import window
from clipsgd_jax.stats.running import running_mean


class SilenceState(NamedTuple):
    last: Moment  # Of the last value.
    due: jax.Array  # The instant after which the series is silent; NaN until its step is known.
    values: jax.Array
    usual: jax.Array  # The mean gap, which is longer than the step if rows come at random.
    longest: jax.Array  # The longest gap, fading,
    second: jax.Array  # and the second longest.
    resumed: Moment  # Of a value after ``due``, until the next row; otherwise its instant is NaN.


@component
class Silence:
    """A gap like two earlier ones is no silence, so nights and weekends off soon stop counting.

    One wrong stamp would look like a silence, so it takes the next row to confirm the end of one.

    Attributes:
        steps: the least length of a silence, in steps or in mean gaps.
        memory: of the mean gap, in rows.
        alike: a gap of up to this many times the second longest is like it.
        fading: a gap is forgotten over this many times its own length.
        unsure: the first values, whose gaps do not count: the clock cannot yet judge their stamps.
    """

    steps: Scalar = 20.0
    memory: Scalar = 100.0
    alike: Scalar = 1.5
    fading: Scalar = 100.0
    unsure: Scalar = 3.0

    def init(self) -> SilenceState:
        zero, nan = jnp.zeros(()), jnp.full((), jnp.nan, float)
        return SilenceState(Moment(zero, nan), nan, zero, zero, zero, zero, Moment(zero, nan))

    def _after(self, state: SilenceState, now: Moment, step: jax.Array) -> SilenceState:
        """Take in the time of a value."""
        gap = jnp.fmax(now.instant - state.last.instant, 0) * (state.values >= self.unsure)
        longest, second = (each - gap / self.fading for each in (state.longest, state.second))
        second = jnp.maximum(second, jnp.minimum(longest, gap))
        counted = jnp.where(now.instant > state.due, state.usual, gap)
        gaps = jnp.clip(state.values + 1 - self.unsure, 1, self.memory)
        usual = running_mean(state.usual, counted, gaps)
        due = now.instant + jnp.maximum(self.steps * jnp.maximum(step, usual), self.alike * second)
        # A late row does not make the next one overdue.
        due = jnp.where(now.instant < state.last.instant, state.due, due)
        due = jnp.where((state.values >= window.ROWS) & (step > 0), due, jnp.nan)
        longest = jnp.maximum(longest, gap)
        return SilenceState(now, due, state.values + 1, usual, longest, second, state.resumed)

    def step(
        self, state: SilenceState, now: Moment, present: jax.Array, step: jax.Array
    ) -> tuple[SilenceState, jax.Array]:
        """Also says whether the row confirms a silence, from the old ``last`` to ``resumed``."""
        resumed = state.resumed
        confirmed = jnp.abs(now.instant - resumed.instant) < now.instant - state.last.instant
        state = select(confirmed, self._after(state, resumed, step), state)
        present &= jnp.isfinite(now.instant)
        overdue = present & (now.instant > state.due)
        state = select(present & ~overdue, self._after(state, now, step), state)
        return state._replace(resumed=select(overdue, now, self.init().resumed)), confirmed
