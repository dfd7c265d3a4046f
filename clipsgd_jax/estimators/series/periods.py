"""The lengths of cycles, and where a row falls in each."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar
from clipsgd_jax.data.durations import DAY, HOUR, WEEK, YEAR, seconds_in
from clipsgd_jax.estimators.series.clock import Tick
from clipsgd_jax.stats.arithmetic import per


class Period(NamedTuple):
    """
    Attributes:
        length: in seconds, or in the series' own steps if it is ``counted``.
        knots: the most that its shape has. Rows between two are interpolated.
        minor: it needs more steps than the others, and forecasts are not judged by it. It learns
            only slowly, since it comes round while they wait.
    """

    length: float
    knots: int
    counted: bool = False
    minor: bool = False

    @classmethod
    def named(cls, period: int | str) -> "Period":
        if isinstance(period, int):
            return cls(float(period), period, counted=True)
        length = seconds_in(period)
        return cls(length, _KNOTS.get(length, 360))


_KNOTS = {HOUR: 60, DAY: 288, WEEK: 336, YEAR: 52}
# The hour is for scheduled jobs.
AUTOMATIC = tuple(
    Period(length, _KNOTS[length], minor=length == HOUR) for length in (HOUR, DAY, WEEK, YEAR)
)


class Place(NamedTuple):
    """A row's place in each of K cycles."""

    numbers: jax.Array  # (K, 2): the knots on either side, numbered on from pass to pass.
    weights: jax.Array  # (K, 2)
    steps: jax.Array  # (K,): in one pass.
    active: jax.Array  # (K,): false, with no weights, where the step is too long for the cycle.
    exact: jax.Array  # (K,): there is one knot to a step.

    @property
    def nearest(self) -> jax.Array:
        return self.weights > 0.5


def _phase(period: Period, tick: Tick, dates: bool) -> tuple[jax.Array, jax.Array]:
    """The passes up to a row, and the steps in one pass."""
    if period.counted:
        steps, position = jnp.asarray(period.length, float), tick.position
        if dates:  # A day or a week follows the wall clock, through lost rows and clock changes.
            length = period.length * tick.step
            by_wall = ((length == DAY) | (length == WEEK)) & jnp.isfinite(tick.wall)
            position = jnp.where(
                by_wall, tick.origin_position + per(tick.wall, tick.step), position
            )
        phase = position / steps
    else:
        steps = jnp.where(tick.step > 0, per(period.length, tick.step), period.knots)
        phase = tick.wall / period.length
    return phase, steps


def place(period: Period, tick: Tick, dates: bool, least_steps: Scalar) -> Place:
    """A row's place in one cycle, which is active if a pass has more than ``least_steps``."""
    phase, steps = _phase(period, tick, dates)
    active = (steps > least_steps) & jnp.isfinite(phase)
    knots = jnp.clip(jnp.round(steps), 2, period.knots)
    at = jnp.where(active, phase * knots, 0)
    exact = jnp.abs(steps - knots) < 1e-6
    at = jnp.where(exact, jnp.round(at), at)
    left = jnp.floor(at)
    # Fewer knots are spread over the same table, so a shape outlasts a change of step.
    # The small term keeps a whole number from being rounded down.
    numbers = jnp.floor(jnp.stack([left, left + 1]) * (period.knots / knots) + 1e-3)
    return Place(numbers, active * jnp.stack([left + 1 - at, at - left]), steps, active, exact)
