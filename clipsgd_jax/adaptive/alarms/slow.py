"""Changes that no single row shows: a level that has moved a little, and a series gone quiet.

Each is found when its size passes a limit, and then counts for a few rows only. After those it is
the incident's business.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.blend import window
from clipsgd_jax.adaptive.blend.arithmetic import per
from clipsgd_jax.core.pytree import Scalar, component


def _distrusted(unit: jax.Array, gaussian: jax.Array) -> jax.Array:
    """Where a size often strays past what noise explains, its straying says little."""
    return gaussian * jnp.maximum(per(unit, gaussian), 1) ** 2


class OffsetState(NamedTuple):
    center: jax.Array
    rows: jax.Array  # Behind the centre.
    mean: jax.Array


@component
class Offset:
    """An EWMA chart of clipped distances from the long-run centre.

    On a series that wanders, the distances are always clipped, and so the chart is never unusual.

    Attributes:
        span, center_span: in rows.
        clip, gaussian: in the series' scale. The second is the chart's usual peak on such noise.
        negligible: of the usual peak of single rows. The unit is never less.
        limit: the ratio that is a change.
    """

    span: Scalar = 64.0
    center_span: Scalar = 2000.0
    clip: Scalar = 4.0
    gaussian: Scalar = 0.2
    negligible: Scalar = 0.005
    limit: Scalar = 2.1

    def at(self, level: jax.Array) -> OffsetState:
        return OffsetState(level, jnp.zeros(()), jnp.zeros(()))

    def update(self, state: OffsetState, rest: jax.Array, scale: jax.Array) -> OffsetState:
        offset = jnp.clip(rest - state.center, -self.clip * scale, self.clip * scale)
        center = state.center + offset / jnp.minimum(state.rows + window.ROWS, self.center_span)
        return OffsetState(center, state.rows + 1, state.mean + (offset - state.mean) / self.span)

    def least(self, unit: jax.Array, scale: jax.Array, peak: jax.Array) -> jax.Array:
        return jnp.maximum(_distrusted(unit, self.gaussian * scale), self.negligible * peak)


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
        patience: in rows: when a quiet series becomes normal.
    """

    span: Scalar = 10.0
    usual_span: Scalar = 300.0
    quiet_span: Scalar = 20_000.0
    clip: Scalar = 4.0
    narrowest: Scalar = 16.0
    gaussian: Scalar = 1.8
    limit: Scalar = 3.0
    rough: Scalar = 1.5
    patience: Scalar = 150.0

    def at(self, value: jax.Array, step: Scalar = 0.0, rows: Scalar = 0.0) -> StepsState:
        zero, root = jnp.zeros(()), jnp.sqrt(step)
        return StepsState(value, zero + root, zero + root, zero + rows, zero)

    def update(self, state: StepsState, value: jax.Array, scale: jax.Array) -> StepsState:
        reach, rows = self.clip * jnp.maximum(state.usual, jnp.sqrt(scale)), state.rows + 1
        step = jnp.minimum(jnp.sqrt(jnp.abs(value - state.value)), reach)
        recent = state.recent + (step - state.recent) / jnp.minimum(rows, self.span)
        span = jnp.where(state.quiet_rows > 0, self.quiet_span, jnp.minimum(rows, self.usual_span))
        usual = state.usual + (step - state.usual) / span
        return StepsState(value, recent, usual, rows, state.quiet_rows)

    def narrowing(self, state: StepsState) -> jax.Array:
        least = state.usual / jnp.sqrt(self.narrowest)
        return per(state.usual, jnp.maximum(state.recent, least)) ** 2

    def least(self, unit: jax.Array) -> jax.Array:
        return _distrusted(unit, jnp.asarray(self.gaussian))

    def judged(self, state: StepsState, found: jax.Array) -> StepsState:
        stays = (state.quiet_rows > 0) & (self.narrowing(state) > self.gaussian)
        return state._replace(quiet_rows=jnp.where(found | stays, state.quiet_rows + 1, 0))

    def gain(self, state: StepsState) -> jax.Array:
        """How much more an error means, once it is normal for the series to be quiet."""
        return (state.quiet_rows >= self.patience) * self.narrowing(state) / self.gaussian
