"""The range of a series' values. One far outside it is suspect, and teaches no prediction."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.stats import window
from clipsgd_jax.stats.arithmetic import Limits
from clipsgd_jax.stats.running import ema, warm_rate


class EnvelopeState(NamedTuple):
    low: jax.Array
    high: jax.Array
    size: jax.Array  # The mean magnitude.
    rows: jax.Array
    positive: jax.Array  # No accepted value has been below zero.
    suspect: jax.Array  # The last value was suspect.
    last: jax.Array  # That value, as it came.


class EnvelopeInput(NamedTuple):
    value: jax.Array
    estimate: jax.Array  # The robust one, after the row.
    scale: jax.Array  # The mean size of its residuals.
    restarted: jax.Array  # It has just started again.
    established: jax.Array  # Predictions by cycles that have come round; NaN for the others.


class Screening(NamedTuple):
    accepted: jax.Array
    in_burst: jax.Array  # The value is suspect, as the one before was.
    renewed: jax.Array  # What was learned of the series' level no longer holds.


@component
class Envelope:
    """A running minimum and maximum that fade. The rule is our own.

    The range also takes in the robust estimate and its noise, so it follows what they do.

    Attributes:
        margin: in widths of the range. A value further outside it is suspect.
        lead, pace: in widths: how far a prediction may lie outside it, and more for each step.
        fading: the share of the way that each end moves toward each value.
        size_rate: per row, for the mean magnitude.
        noise_reach: in scales: how far the estimate's noise reaches.
        young, too_wide: in rows, and in the estimate's magnitude. So wide a range so early is a bad
            start, and is forgotten when the estimate starts again.
    """

    margin: Scalar = 3.0
    lead: Scalar = 0.2
    pace: Scalar = 0.05
    fading: Scalar = 1e-4
    size_rate: Scalar = 1e-3
    noise_reach: Scalar = 4.0
    young: Scalar = 50.0
    too_wide: Scalar = 100.0

    def init(self) -> EnvelopeState:
        zero = jnp.zeros(())
        return EnvelopeState(
            zero, zero, zero, zero, jnp.array(True), jnp.array(False), zero + jnp.nan
        )

    def start(self, summary: dict[str, jax.Array]) -> EnvelopeState:
        return self.init()._replace(**summary)

    def _widened(self, state: EnvelopeState, trusted: jax.Array, widths: Scalar) -> Limits:
        low = jnp.fmin(state.low, jnp.nanmin(trusted))
        high = jnp.fmax(state.high, jnp.nanmax(trusted))
        return Limits(low - widths * (high - low), high + widths * (high - low))

    def predict(self, state: EnvelopeState, trusted: jax.Array) -> Limits:
        """The limits around the range and some other values, of which NaNs are left out."""
        return self._widened(state, trusted, self.margin)

    def allowed(self, state: EnvelopeState, trusted: jax.Array, steps: jax.Array) -> Limits:
        """The limits of a prediction some steps ahead."""
        return self._widened(state, trusted, self.lead + self.pace * (steps - 1))

    def update(self, state: EnvelopeState, seen: EnvelopeInput) -> tuple[EnvelopeState, Screening]:
        reach, warming = self.noise_reach * seen.scale, state.rows < window.ROWS
        fresh = state._replace(
            low=seen.estimate - reach,
            high=seen.estimate + reach,
            size=jnp.abs(seen.estimate) + seen.scale,
            positive=(seen.estimate >= 0) & (state.positive | warming),
        )
        outside = self.predict(state, state.low).exclude(seen.estimate)
        too_wide = (state.rows < self.young) & (state.high - state.low > self.too_wide * fresh.size)
        renewed = seen.restarted & (outside | warming | too_wide)
        state = select(renewed, fresh, state)._replace(rows=state.rows + 1)

        established = jnp.where(renewed, jnp.nan, seen.established)
        trusted = jnp.append(established, jnp.stack([fresh.low, fresh.high]))
        suspect = computed_once(self.predict(state, trusted).exclude(seen.value))
        screening = Screening(~suspect, suspect & state.suspect, renewed)
        after = select(suspect, state, self._including(state, seen.value))
        return after._replace(suspect=suspect, last=seen.value), screening

    def _including(self, state: EnvelopeState, value: jax.Array) -> EnvelopeState:
        return state._replace(
            low=jnp.minimum(ema(state.low, value, self.fading), value),
            high=jnp.maximum(ema(state.high, value, self.fading), value),
            size=ema(state.size, jnp.abs(value), warm_rate(self.size_rate, state.rows)),
            positive=state.positive & (value >= 0),
        )
