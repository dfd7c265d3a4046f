"""A blend of forecasts and its band, judged at one horizon."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.band import Band, Edges
from clipsgd_jax.stats.ml_poly import Blended, MLPoly, Regrets
from clipsgd_jax.stats.running import running_mean


class HorizonBlendState(NamedTuple):
    regrets: Regrets
    multiples: jax.Array  # The band's state.
    recent: jax.Array  # The mean size of errors, over a short memory.
    usual: jax.Array  # The same over a long one.
    rows: jax.Array


@component
class HorizonBlend:
    """ML-Poly on the absolute error, with a band by quantile tracking in units of that error.

    Attributes:
        memory, long_memory: in errors. The band's unit mixes the means over the two.
        steadiness: the share of the long one, which keeps a few lucky rows from closing the band.
        clip: for the errors in those means, in the larger of the two.
    """

    blend: MLPoly
    band: Band
    memory: Scalar
    long_memory: Scalar = 200.0
    steadiness: Scalar = 0.15
    clip: Scalar = 10.0

    def init(self) -> HorizonBlendState:
        zero = jnp.zeros(())
        return HorizonBlendState(self.blend.init(), self.band.init(), zero, zero, zero)

    def predict(self, state: HorizonBlendState, experts: jax.Array) -> Blended:
        return computed_once(self.blend.predict(state.regrets, experts))

    def widths(self, state: HorizonBlendState) -> jax.Array:
        """How far the lower and the upper edge lie from the prediction."""
        return state.multiples * (state.recent + self.steadiness * (state.usual - state.recent))

    def update(
        self,
        state: HorizonBlendState,
        blended: Blended,
        edges: Edges,
        value: jax.Array,
        accepted: jax.Array,
    ) -> HorizonBlendState:
        """A value that is not ``accepted`` only counts as a miss of the band."""
        rows, error = state.rows + 1, blended.mean - value
        limit = self.clip * jnp.maximum(state.recent, state.usual)
        size = jnp.minimum(jnp.abs(error), jnp.where(limit > 0, limit, jnp.inf))
        recent = running_mean(state.recent, size, jnp.minimum(rows, self.memory))
        usual = running_mean(state.usual, size, jnp.minimum(rows, self.long_memory))
        gradient = computed_once(per(jnp.sign(error), usual))
        regrets, _ = self.blend.update(state.regrets, blended, gradient)
        learned = HorizonBlendState(regrets, state.multiples, recent, usual, rows)
        # While the series has been constant, the band has no width to learn from.
        value = jnp.where(state.usual > 0, value, jnp.nan)
        multiples, _ = self.band.update(state.multiples, edges, value)
        return select(accepted, learned, state)._replace(multiples=multiples)
