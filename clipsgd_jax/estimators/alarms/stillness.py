"""How long a series has not moved, or has moved far less than it usually does."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.estimators.alarms.evidence import NOTABLE
from clipsgd_jax.estimators.alarms.maxima import BlockMaxima, MaximaState
from clipsgd_jax.stats.running import RUN_DECAY, running_mean


class StillnessState(NamedTuple):
    """The steps between rows are kept as square roots, which one outlier barely moves."""

    value: jax.Array
    recent: jax.Array
    usual: jax.Array  # Of the steps that are not zero.
    moving: jax.Array  # For each kind of stillness: the share of rows that do not have it,
    runs: jax.Array  # the weight of the present run,
    found: jax.Array  # and whether that has been found notable.
    maxima: MaximaState


class StillnessInfo(NamedTuple):
    """The first three have an entry for a flat series, and one for a quiet one."""

    ratios: jax.Array  # A run counts when it is found, and again when it is at its longest.
    begins: jax.Array
    lasts: jax.Array
    rough: jax.Array


@component
class Stillness:
    """Two runs of rows: those that repeat the last value, and those that take a small step from it.

    A still row adds the share of rows that usually move, so a run's weight is about −ln of its
    chance, also where repeats are common. Any other row only shortens a run.

    Attributes:
        weights: of the two ratios.
        small: the square root of a small step, over the usual one.
        span, usual_span: in rows: of the recent steps, and of the usual ones.
        clip: in usual steps.
        least_peak: the usual peak of independent rows, which is about ln(100).
        longest: the most that a run weighs.
        rough: recent steps over usual ones, from which the spread counts as raised.
    """

    maxima: BlockMaxima = BlockMaxima(youth=0.0, echo=0.0)
    weights: tuple[Scalar, ...] = (0.75, 0.5)
    small: Scalar = 0.6
    span: Scalar = 8.0
    usual_span: Scalar = 300.0
    clip: Scalar = 4.0
    least_peak: Scalar = 4.6
    longest: Scalar = 40.0
    rough: Scalar = 1.5

    def at(self, value: jax.Array) -> StillnessState:
        zero, zeros = jnp.zeros(()), jnp.zeros(2)
        return StillnessState(value, zero, zero, zeros, zeros, zeros > 0, self.maxima.init(2))

    def step(
        self, state: StillnessState, value: jax.Array, step: jax.Array, scale: jax.Array
    ) -> tuple[StillnessState, StillnessInfo]:
        """``step`` is the value's distance from the last one."""
        still = jnp.sqrt(step) <= jnp.array([0, self.small]) * state.usual
        runs = jnp.where(still, state.runs + state.moving, RUN_DECAY * state.runs)
        runs = computed_once(jnp.minimum(runs, self.longest))
        ratios = self.maxima.ratios(state.maxima, runs, self.least_peak, jnp.array(self.weights))
        found = (ratios >= NOTABLE) | (state.found & (runs > self.least_peak))

        root = jnp.minimum(jnp.sqrt(step), self.clip * jnp.maximum(state.usual, jnp.sqrt(scale)))
        rows = jnp.minimum(state.maxima.rows + 1, self.usual_span)
        moving = running_mean(state.moving, ~still, rows)
        recent = running_mean(state.recent, root, jnp.minimum(rows, self.span))
        usual = running_mean(state.usual, root, jnp.maximum(moving[0] * rows, 1))
        maxima = self.maxima.update(state.maxima, runs, self.least_peak)
        usual = jnp.where(step > 0, usual, state.usual)
        is_news = found & (
            ~state.found | ((runs >= self.longest) & (state.runs < self.longest) & still[0])
        )
        is_rough = recent > self.rough * usual
        info = StillnessInfo(ratios * is_news, state.runs < 1, found & still, is_rough)
        return StillnessState(value, recent, usual, moving, runs, found, maxima), info
