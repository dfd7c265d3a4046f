"""Changes that no single row shows: a level that has moved a little, and a series gone quiet.

Each is found when its size passes a limit, and then counts for a few rows only. After those it is
the incident's business.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats import window
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.running import root_mean_square, running_mean


def _distrusted(unit: jax.Array, gaussian: Scalar, slack: Scalar = 1.0) -> jax.Array:
    """Where a size often strays past what noise explains, its straying says little."""
    return jnp.maximum(unit**2 / (slack * gaussian), gaussian)


class OffsetState(NamedTuple):
    center: jax.Array
    rows: jax.Array  # Behind the centre.
    spread: jax.Array  # The root mean square of the clipped distances from it,
    mean: jax.Array  # and their recent mean.


@component
class Offset:
    """An EWMA control chart (Roberts, 1959) of clipped distances from the long-run centre.

    Its size is in its own standard errors. On a series that wanders, the distances are always
    clipped, and so the chart is never unusual.

    Attributes:
        span, long_span: in rows: of the chart, and of the centre and the spread.
        clip: in the series' scale.
        gaussian: about the chart's usual peak on independent noise.
        slack: how many times that peak a series' own may be, before it is distrusted.
        limit: the ratio that is a change,
        negligible: unless the chart is below this share of the usual peak of single rows.
    """

    span: Scalar = 64.0
    long_span: Scalar = 2000.0
    clip: Scalar = 4.0
    gaussian: Scalar = 2.2
    slack: Scalar = 1.3
    limit: Scalar = 1.6
    negligible: Scalar = 0.12

    def at(self, level: jax.Array, spread: jax.Array) -> OffsetState:
        return OffsetState(level, jnp.zeros(()), spread, jnp.zeros(()))

    def update(self, state: OffsetState, rest: jax.Array, scale: jax.Array) -> OffsetState:
        offset = jnp.clip(rest - state.center, -self.clip * scale, self.clip * scale)
        rate = 1 / jnp.minimum(state.rows + window.ROWS, self.long_span)
        spread = root_mean_square(state.spread, offset, rate)
        mean = running_mean(state.mean, offset, self.span)
        return OffsetState(state.center + rate * offset, state.rows + 1, spread, mean)

    def size(self, state: OffsetState) -> jax.Array:
        return per(jnp.abs(state.mean), state.spread) * jnp.sqrt(2 * self.span)

    def reach(self, state: OffsetState) -> jax.Array:
        """How far the chart strays from zero on independent noise."""
        return self.gaussian * state.spread / jnp.sqrt(2 * self.span)

    def least(self, unit: jax.Array) -> jax.Array:
        return _distrusted(unit, self.gaussian, self.slack)

    def has_moved(
        self, state: OffsetState, ratio: jax.Array, peak: jax.Array, shift: jax.Array
    ) -> jax.Array:
        """``peak`` is the usual one of single rows, and ``shift`` the robust level's verdict."""
        return (ratio > self.limit) & (shift | (jnp.abs(state.mean) > self.negligible * peak))


class StepsState(NamedTuple):
    value: jax.Array
    recent: jax.Array
    usual: jax.Array
    rows: jax.Array
    quiet_rows: jax.Array  # Since it was found to be quiet; zero if it is not.


@component
class Steps:
    """Two averages of the square roots of the steps between rows, which one outlier barely moves.

    Their ratio, squared, is by how much the spread has narrowed.

    Attributes:
        span, usual_span, quiet_span: in rows. The last is the usual step's while a series is quiet.
        clip: in usual steps.
        narrowest, gaussian: the most that the narrowing can be, and its usual peak on such noise.
        limit: the ratio that is a change.
        rough: recent steps over usual ones, from which the spread counts as raised.
        settle: in rows: when a quiet series becomes normal.
    """

    span: Scalar = 8.0
    usual_span: Scalar = 300.0
    quiet_span: Scalar = 20_000.0
    clip: Scalar = 4.0
    narrowest: Scalar = 16.0
    gaussian: Scalar = 1.8
    limit: Scalar = 3.0
    rough: Scalar = 1.5
    settle: Scalar = 150.0

    def at(self, value: jax.Array, step: Scalar = 0.0, rows: Scalar = 0.0) -> StepsState:
        zero, root = jnp.zeros(()), jnp.sqrt(step)
        return StepsState(value, zero + root, zero + root, zero + rows, zero)

    def update(self, state: StepsState, value: jax.Array, scale: jax.Array) -> StepsState:
        reach, rows = self.clip * jnp.maximum(state.usual, jnp.sqrt(scale)), state.rows + 1
        step = jnp.minimum(jnp.sqrt(jnp.abs(value - state.value)), reach)
        recent = running_mean(state.recent, step, jnp.minimum(rows, self.span))
        span = jnp.where(state.quiet_rows > 0, self.quiet_span, jnp.minimum(rows, self.usual_span))
        usual = running_mean(state.usual, step, span)
        return StepsState(value, recent, usual, rows, state.quiet_rows)

    def narrowing(self, state: StepsState) -> jax.Array:
        least = state.usual / jnp.sqrt(self.narrowest)
        return per(state.usual, jnp.maximum(state.recent, least)) ** 2

    def least(self, unit: jax.Array) -> jax.Array:
        return _distrusted(unit, self.gaussian)

    def judged(self, state: StepsState, found: jax.Array) -> StepsState:
        stays = (state.quiet_rows > 0) & (self.narrowing(state) > self.gaussian)
        return state._replace(quiet_rows=jnp.where(found | stays, state.quiet_rows + 1, 0))

    def is_rough(self, state: StepsState) -> jax.Array:
        return state.recent > self.rough * state.usual

    def gain(self, state: StepsState) -> jax.Array:
        """How much more an error means, once it is normal for the series to be quiet."""
        return (state.quiet_rows >= self.settle) * self.narrowing(state) / self.gaussian
