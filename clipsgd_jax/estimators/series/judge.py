"""A blend of forecasts and its band, judged at one horizon."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.band import Band, Edges
from clipsgd_jax.stats.ml_poly import Blended, MLPoly, Regrets


class JudgeState(NamedTuple):
    regrets: Regrets
    multiples: jax.Array
    recent: jax.Array  # The mean size of errors, over a short memory
    usual: jax.Array  # and a long one.
    rows: jax.Array


class Judged(NamedTuple):
    blended: Blended
    edges: Edges


@component
class Judge:
    """
    Attributes:
        memory, long_memory: in errors. The band's unit mixes the means over the two.
        steadiness: the share of the long one, which keeps a few lucky rows from closing the band.
        clip: in the larger of the two means.
    """

    blend: MLPoly
    band: Band
    memory: Scalar
    long_memory: Scalar = 200.0
    steadiness: Scalar = 0.15
    clip: Scalar = 10.0

    def init(self) -> JudgeState:
        zero = jnp.zeros(())
        return JudgeState(self.blend.init(), self.band.init(), zero, zero, zero)

    def predict(self, state: JudgeState, experts: jax.Array) -> Blended:
        return computed_once(self.blend.predict(state.regrets, experts))

    def widths(self, state: JudgeState) -> jax.Array:
        """How far the lower and the upper edge lie from the prediction."""
        return state.multiples * (state.recent + self.steadiness * (state.usual - state.recent))

    def update(
        self, state: JudgeState, made: Judged, seen: tuple[jax.Array, jax.Array]
    ) -> tuple[JudgeState, None]:
        """``seen`` is a value, and whether it is accepted. If not, it only counts as a miss."""
        (value, accepted), rows = seen, state.rows + 1
        error, limit = made.blended.mean - value, self.clip * jnp.maximum(state.recent, state.usual)
        size = jnp.minimum(jnp.abs(error), jnp.where(limit > 0, limit, jnp.inf))
        recent = state.recent + (size - state.recent) / jnp.minimum(rows, self.memory)
        usual = state.usual + (size - state.usual) / jnp.minimum(rows, self.long_memory)
        gradient = computed_once(per(jnp.sign(error), usual))
        regrets, _ = self.blend.update(state.regrets, made.blended, gradient)
        after = select(accepted, JudgeState(regrets, state.multiples, recent, usual, rows), state)
        multiples, _ = self.band.update(
            state.multiples, made.edges, jnp.where(state.usual > 0, value, jnp.nan)
        )
        return after._replace(multiples=multiples), None
