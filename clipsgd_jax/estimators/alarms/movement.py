"""How far a series' level has moved, at several time scales."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.estimators.alarms.detection import SeriesReading
from clipsgd_jax.estimators.alarms.evidence import NOTABLE
from clipsgd_jax.estimators.alarms.maxima import FIRST_BLOCKS, BlockMaxima, MaximaState
from clipsgd_jax.stats.arithmetic import bounded, per
from clipsgd_jax.stats.running import running_mean

LEVEL = 2  # The mean that stands for the present level.


class MovementState(NamedTuple):
    last: jax.Array  # The last two values, the newer first.
    rows: jax.Array  # Since the means started again.
    means: jax.Array
    sums: jax.Array  # For each scale, the cumulative sum that dates a change.
    maxima: MaximaState


class MovementInfo(NamedTuple):
    """The first three have an entry for each scale."""

    ratios: jax.Array
    moves: jax.Array
    begins: jax.Array  # No change at that scale can have begun before this row.
    level: jax.Array
    limit: jax.Array  # The least move that is a change, at the shortest scale.


@component
class Movement:
    """Exponential means at widening spans. A scale's move is its mean less the next one::

        mₖ ← mₖ + (x − mₖ) / min(rows, spanₖ)        dₖ = mₖ − mₖ₊₁

    A step shows first at a short span, and a slow leak at a long one. Once a move is notable, all
    the means start again. Each x is first held near the median of the last three values, as in
    Hampel's filter, so a step passes and a lone spike does not. A change is dated by Crosier's
    two-sided CUSUM (1986), which is empty until it begins::

        c = Sₖ + x − mₖ₊₁        Sₖ ← sign(c) · max(|c| − allowanceₖ, 0)

    Attributes:
        spans: in rows.
        weights: a block holds fewer independent moves at a longer span, so their peak says less.
        trust: what each weight gains, as a share, where moves are no larger than independent noise
            makes them. Their tail is then known to be light.
        settling: in rows. Until then a scale's moves count for less than half: long ones are
            still growing, and the shortest is easily taken in by spikes.
        noise_peak, noise_slack: in the series' scale times each move's gain: the least unit, and
            the multiple of that up to which a unit is put down to noise.
        pair: the unit is also at least this share of the usual jump, over the span, since two
            spikes close together pass the median.
        clip: in scales: how far a value may be from that median.
        first_clip: in scales: how far it may be from the level, until there are units to judge by.
        allowance: in notable moves. It is about half of the least step that makes one.
    """

    maxima: BlockMaxima = BlockMaxima(late=True, clip=3.0, youth=0.0, echo=0.3, regular=0.9)
    spans: tuple[Scalar, ...] = (2.0, 6.0, 18.0, 54.0, 162.0, 2000.0)
    weights: tuple[Scalar, ...] = (1.0, 0.72, 0.68, 0.65, 0.27)
    trust: tuple[Scalar, ...] = (0.25, 0.75, 0.6, 0.7, 4.0)
    settling: tuple[Scalar, ...] = (60.0, 40.0, 150.0, 540.0, 1100.0)
    noise_peak: Scalar = 2.0
    noise_slack: Scalar = 1.5
    pair: Scalar = 0.35
    clip: Scalar = 4.0
    first_clip: Scalar = 20.0
    allowance: Scalar = 1.1

    def at(self, level: jax.Array) -> MovementState:
        scales = len(self.weights)
        means, sums = jnp.full(scales + 1, level), jnp.zeros(scales)
        return MovementState(
            jnp.full(2, level), jnp.ones(()), means, sums, self.maxima.init(scales)
        )

    def carried(self, state: MovementState, drift: Scalar) -> MovementState:
        return state._replace(last=state.last + drift, means=state.means + drift)

    def _gains(self) -> jax.Array:
        """Each move's standard deviation on independent noise whose own is one."""
        rates = 1 / jnp.array(self.spans)
        fast, slow = rates[:-1], rates[1:]
        shared = fast * slow / (fast + slow - fast * slow)
        return jnp.sqrt(fast / (2 - fast) + slow / (2 - slow) - 2 * shared)

    def _weights(self, maxima: MaximaState, noise: jax.Array) -> jax.Array:
        explained = jnp.minimum(per(self.noise_slack * noise, maxima.closed.unit), 1)
        young = (jnp.array(self.settling) / (maxima.rows + 1)) ** 2
        return jnp.array(self.weights) * (1 + jnp.array(self.trust) * explained**2) / (1 + young)

    def _averaged(
        self, state: MovementState, reading: SeriesReading, limits: jax.Array
    ) -> MovementState:
        judged, scale = state.maxima.closed.blocks >= FIRST_BLOCKS, reading.scale
        reach = jnp.where(judged, jnp.inf, self.first_clip * scale)
        value = jnp.clip(reading.rest, reading.before - reach, reading.before + reach)
        median = jnp.clip(value, jnp.min(state.last), jnp.max(state.last))
        held = jnp.clip(value, median - self.clip * scale, median + self.clip * scale)
        rows = state.rows + 1
        means = running_mean(state.means, held, jnp.minimum(rows, jnp.array(self.spans)))
        sums = state.sums + held - state.means[1:]
        sums = jnp.sign(sums) * jnp.maximum(jnp.abs(sums) - self.allowance * limits, 0)
        return MovementState(jnp.stack([value, state.last[0]]), rows, means, sums, state.maxima)

    def step(
        self, state: MovementState, reading: SeriesReading, jump: jax.Array
    ) -> tuple[MovementState, MovementInfo]:
        """``jump`` is the usual peak of single rows."""
        noise = self.noise_peak * reading.scale * self._gains()
        least = jnp.maximum(noise, self.pair * jump / jnp.array(self.spans[:-1]))
        least, weights = computed_once((least, self._weights(state.maxima, noise)))
        limits = NOTABLE * jnp.maximum(state.maxima.closed.unit, least) / weights
        after = computed_once(self._averaged(state, reading, limits))
        moves = reading.beyond_rounding(after.means[:-1] - after.means[1:])
        sizes, index = bounded(jnp.abs(moves)), jnp.arange(len(moves), dtype=float)
        ratios = self.maxima.ratios(state.maxima, sizes, least, weights, reading.unheard_of)
        # A move lingers for many rows, so below the limit it ranks behind single rows.
        ratios = computed_once(ratios * jnp.minimum(ratios / NOTABLE, 1) ** 3)

        first = jnp.min(jnp.where(ratios >= NOTABLE, index, jnp.inf))
        own, unit = index <= first, jnp.maximum(state.maxima.closed.unit, least)
        # Longer spans see a change too. It is no part of their settling, so it is clipped for them.
        sizes = jnp.where(own, sizes, jnp.minimum(sizes, self.maxima.clip * unit))
        maxima = self.maxima.update(state.maxima, sizes, least, jnp.array(self.settling))
        moved = first < jnp.inf
        shorter = jnp.sum(jnp.where(index == first - 1, after.means[:-1], 0))
        newest = jnp.where(first < LEVEL, jnp.mean(after.last), shorter)
        level = jnp.where(moved, newest, after.means[LEVEL])
        begins = jnp.sign(after.sums) * jnp.sign(state.sums) <= 0
        after = select(moved, self.at(reading.rest), after)._replace(last=after.last, maxima=maxima)
        return after, MovementInfo(ratios * own, moves, begins, level, limits[0])
