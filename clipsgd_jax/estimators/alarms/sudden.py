"""What a single row shows: a jump up or down, or an error that is large for its time of day."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.estimators.alarms.detection import SeriesReading
from clipsgd_jax.estimators.alarms.maxima import BlockMaxima, MaximaState
from clipsgd_jax.estimators.alarms.noise_profile import NoiseProfile, NoiseProfileState
from clipsgd_jax.stats.arithmetic import Limits, bounded, per


class SuddenState(NamedTuple):
    jumps: MaximaState  # Up, and down.
    extent: Limits
    profile: NoiseProfileState | None
    errors: MaximaState | None


class SuddenInfo(NamedTuple):
    ratio: jax.Array
    error: jax.Array  # With cycles, in the noise of that time of the cycle.
    peak: jax.Array  # The usual one of jumps, a little wider while the series is young.


@component
class Sudden:
    """Each side has its own unit, so tall peaks do not hide an outage.

    Attributes:
        errors: a recurring error is not taught in full. The cycles learn whatever is regular.
        other_side: the unit of rises is at least this share of that of falls, and the reverse.
        least_peak: in scales: the least unit of a jump, and of an error.
        novelty, most_novelty: a value beyond the range of past ones multiplies its ratio by one
            plus ``novelty`` times the share of that range by which it is out, or by this at most.
        novelty_rows: after so many the range counts for half. A young one is often passed.
        fading: the share of the way that each end of the range moves toward each value.
        gross: in usual peaks: a jump that is left out of the range.
        ordinary: a ratio that raises no alarm. A jump inside the band has no more.
        borne_out: with cycles, nor has a jump more than this multiple of its error's ratio.
    """

    profile: NoiseProfile | None = None
    jumps: BlockMaxima = BlockMaxima()
    errors: BlockMaxima = BlockMaxima(most=0.0, youth=250.0)
    other_side: Scalar = 0.3
    least_peak: Scalar = 2.0
    novelty: Scalar = 5.0
    most_novelty: Scalar = 4.5
    novelty_rows: Scalar = 2000.0
    fading: Scalar = 1e-4
    gross: Scalar = 100.0
    ordinary: Scalar = 1.5
    borne_out: Scalar = 2.5

    def at(self, value: jax.Array) -> SuddenState:
        by_phase = (self.profile.init(), self.errors.init(1)) if self.profile else (None, None)
        return SuddenState(self.jumps.init(2), Limits(value, value), *by_phase)

    def _novelty(self, state: SuddenState, value: jax.Array) -> jax.Array:
        (low, high), rows = state.extent, state.jumps.rows
        beyond = per(jnp.maximum(jnp.maximum(value - high, low - value), 0), high - low)
        weight = self.novelty * rows / (rows + self.novelty_rows)
        return jnp.minimum(1 + weight * jnp.minimum(beyond, self.gross), self.most_novelty)

    def _extended(self, extent: Limits, reading: SeriesReading, peak: jax.Array) -> Limits:
        """The range leaves out gross outliers, and moves with a level that has left it."""
        left = reading.shift & extent.exclude(reading.value)
        value, move = reading.value, jnp.where(left, reading.level - reading.before, 0)
        low, high = (end + move + self.fading * (value - end - move) for end in extent)
        widened = Limits(jnp.minimum(low, value), jnp.maximum(high, value))
        gross = (jnp.abs(reading.jump) > self.gross * peak) & (peak > 0)
        return select(gross & ~left, extent, widened)

    def step(
        self, state: SuddenState, reading: SeriesReading, repeated: jax.Array
    ) -> tuple[SuddenState, SuddenInfo]:
        """``repeated`` says that the value is the last one again."""
        units, noise = state.jumps.closed.unit, self.least_peak * reading.scale
        sizes = bounded(jnp.maximum(jnp.stack([reading.jump, -reading.jump]), 0))
        least = jnp.maximum(self.other_side * jnp.stack([units[1], units[0]]), noise)
        novelty, peak = self._novelty(state, reading.value), jnp.max(units)
        ratios = self.jumps.ratios(state.jumps, sizes, least, unheard_of=reading.unheard_of)
        ratio = novelty * jnp.max(ratios)
        ratio = jnp.where(reading.shown.is_inside, jnp.minimum(ratio, self.ordinary), ratio)

        error, profile, errors = reading.error, state.profile, state.errors
        if self.profile and profile and errors and reading.phase:
            # A slot of zeros or repeats has shown nothing of how large its events are.
            teaches = ~repeated & (reading.value != 0)
            profile, error, weight = self.profile.step(profile, reading.phase, error, peak, teaches)
            size = bounded(jnp.abs(error))[None]
            by_error = self.errors.ratios(errors, size, self.least_peak, weight)[0]
            errors = self.errors.update(errors, size, self.least_peak)
            most = jnp.maximum(self.borne_out * by_error, self.ordinary)
            # An error says nothing without a unit, or while an older series' are learned again.
            known = errors.rows >= jnp.minimum(state.jumps.rows, self.novelty_rows)
            unjudged = jnp.where(
                jnp.abs(reading.error) <= self.least_peak * noise, self.ordinary, jnp.inf
            )
            most = jnp.where(known & (error != 0), most, unjudged)
            ratio, error = jnp.maximum(jnp.minimum(ratio, most), novelty * by_error), weight * error

        jumps = self.jumps.update(state.jumps, sizes, least)
        peak = jnp.maximum(peak, noise)
        after = SuddenState(jumps, self._extended(state.extent, reading, peak), profile, errors)
        return after, SuddenInfo(ratio, error, peak * jnp.sqrt(self.jumps.widening(state.jumps)))
