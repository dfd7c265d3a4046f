"""The rate of a total that only grows, and sometimes starts again."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.estimators.series.clock import ClockState, Tick
from clipsgd_jax.stats import window
from clipsgd_jax.stats.arithmetic import by_precision, per


class CounterState(NamedTuple):
    total: jax.Array  # The last.
    instant: jax.Array  # When it was read.
    unit: jax.Array  # Rates are increases per this much time; zero until there is an interval.
    intervals: jax.Array  # How many there have been, up to the count that settles the unit.
    rate: jax.Array  # The last that was known.


def _within_rounding(
    state: CounterState, rate: jax.Array, total: jax.Array, interval: jax.Array
) -> jax.Array:
    """Whether rounding in the times and the totals could explain a change from the last rate."""
    grain = by_precision(rate, 1e-14, 1e-6)  # A share of a number: several gaps between floats.
    most = by_precision(rate, 1e-6, 1e-3)  # A larger share of the rate is never put down to that.
    grains = per(jnp.abs(state.instant), interval) + per(jnp.abs(total), total - state.total)
    return jnp.abs(rate - state.rate) <= jnp.minimum(grain * grains, most) * rate


@component
class Counter:
    """rate = increase / interval · unit.

    The unit of time is the first usual step, and stays so: a rate must not move with the step.

    The first interval may be an odd one. So during the first ``window.ROWS`` intervals, the unit
    gives way to a step that is clearly regular.

    Attributes:
        most_steps: in steps. The mean rate over a longer gap says little of the row at its end.
        least_regular, regular_share: a step is regular if this many intervals equal it, and this
            share of all of them.
        jitter: an interval equals the step if it is within this share of it.
    """

    most_steps: Scalar = 4.5
    least_regular: Scalar = 4.0
    regular_share: Scalar = 0.75
    jitter: Scalar = 0.05

    def init(self) -> CounterState:
        zero, nan = jnp.zeros(()), jnp.full((), jnp.nan, float)
        return CounterState(nan, nan, zero, zero, nan)

    def start(self, summary: dict[str, jax.Array]) -> CounterState:
        """Revision 1 gave rates per the clock's step, so that step becomes the unit."""
        unit = summary.get("unit", summary["clock.step"])
        instant = summary.get("instant", summary["clock.last"])
        intervals = jnp.where(unit > 0, window.ROWS, 0.0)
        return CounterState(summary["total"], instant, unit, intervals, self.init().rate)

    def _is_regular(self, clock: ClockState) -> jax.Array:
        equal = jnp.sum(jnp.abs(clock.intervals - clock.step) <= self.jitter * clock.step)
        known = jnp.sum(~jnp.isnan(clock.intervals))
        return equal >= jnp.maximum(self.least_regular, self.regular_share * known)

    def step(
        self, state: CounterState, clock: ClockState, tick: Tick, total: jax.Array
    ) -> tuple[CounterState, jax.Array]:
        """The increase per unit. It is missing at a reset, and after no time or a long gap.

        ``clock`` has had the row.
        """
        present, interval = jnp.isfinite(total), tick.stamp.instant - state.instant
        first = jnp.isnan(clock.intervals[1])  # Also where the clock has begun again.
        settling = (state.intervals < window.ROWS) & self._is_regular(clock)
        unit = jnp.where(first | settling, clock.step, state.unit)

        timed, increase = jnp.isfinite(interval) & (unit > 0), total - state.total
        steps = jnp.where(timed, per(interval, tick.step), tick.span)
        uneven = per(increase, interval) * unit
        # Rounding must not make a steady rate into a noisy one.
        same = _within_rounding(state, uneven, total, interval)
        by_time = jnp.where(interval == unit, increase, jnp.where(same, state.rate, uneven))
        rate = jnp.where(timed, by_time, per(increase, steps))
        known = present & (increase >= 0) & (steps > 0) & (steps < self.most_steps)
        after = CounterState(
            jnp.where(present, total, state.total),
            jnp.where(present, tick.stamp.instant, state.instant),
            unit,
            jnp.minimum(state.intervals + (present & (interval > 0)), window.ROWS),
            jnp.where(known, rate, state.rate),
        )
        return after, jnp.where(known, rate, jnp.nan)
