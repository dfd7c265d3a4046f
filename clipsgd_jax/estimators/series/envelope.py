"""The range of a series' values. One far outside it is suspect, and teaches no prediction."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.stats import window
from clipsgd_jax.stats.arithmetic import Limits

LARGEST = 1e290  # Values are held within this, so that what is extrapolated from them is finite.


class EnvelopeState(NamedTuple):
    low: jax.Array
    high: jax.Array
    size: jax.Array  # The mean magnitude.
    rows: jax.Array
    positive: jax.Array  # No accepted value has been below zero.
    suspect: jax.Array  # The last value was.
    last: jax.Array  # That value, as it came.


class Sighting(NamedTuple):
    value: jax.Array
    estimate: jax.Array  # The robust one, after the row,
    scale: jax.Array  # with its noise,
    restarted: jax.Array  # and whether it has just started again.
    vouched: jax.Array  # Predictions by cycles that have come round; NaN for the others.


class Verdict(NamedTuple):
    accepted: jax.Array
    in_burst: jax.Array  # The value is suspect, as the one before was.
    renewed: jax.Array  # What was learned of the series' level no longer holds.


@component
class Envelope:
    """The range also takes in the robust estimate and its noise, so it follows what they do.

    Attributes:
        margin: in widths of the range, on either side.
        lead, pace: in widths: how far a prediction may lie outside it, and more for each step.
        fading: the share of the way that each end moves toward each value.
        size_rate: per row.
        first: in scales: how far that noise reaches.
        young, wild: in rows and in magnitudes. So wide a range so early is a bad start, and is
            forgotten when the estimate starts again.
    """

    margin: Scalar = 3.0
    lead: Scalar = 0.2
    pace: Scalar = 0.05
    fading: Scalar = 1e-4
    size_rate: Scalar = 1e-3
    first: Scalar = 4.0
    young: Scalar = 50.0
    wild: Scalar = 100.0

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

    def update(self, state: EnvelopeState, seen: Sighting) -> tuple[EnvelopeState, Verdict]:
        value, estimate, reach = seen.value, seen.estimate, self.first * seen.scale
        outside = self.predict(state, state.low).exclude(estimate)
        size, warming = jnp.abs(estimate) + seen.scale, state.rows < window.ROWS
        wild = (state.rows < self.young) & (state.high - state.low > self.wild * size)
        renewed = seen.restarted & (outside | warming | wild)
        positive = (estimate >= 0) & (state.positive | warming)
        fresh = state._replace(
            low=estimate - reach, high=estimate + reach, size=size, positive=positive
        )
        state = select(renewed, fresh, state)._replace(rows=state.rows + 1)

        trusted = jnp.append(
            jnp.where(renewed, jnp.nan, seen.vouched), jnp.stack([fresh.low, fresh.high])
        )
        suspect = computed_once(self.predict(state, trusted).exclude(value))
        verdict = Verdict(~suspect, suspect & state.suspect, renewed)
        low, high = (end + self.fading * (value - end) for end in (state.low, state.high))
        rate = jnp.maximum(self.size_rate, 1 / state.rows)
        widened = state._replace(
            low=jnp.minimum(low, value),
            high=jnp.maximum(high, value),
            size=state.size + rate * (jnp.abs(value) - state.size),
            positive=state.positive & (value >= 0),
        )
        return select(suspect, state, widened)._replace(suspect=suspect, last=value), verdict
