"""Today's linear relation between the features and the target: the weights that users see."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import component
from clipsgd_jax.estimators.models.least_squares import (
    LeastSquares,
    LeastSquaresState,
    Linear,
    Target,
)
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.ml_poly import Blended, MLPoly, Regrets, weighted
from clipsgd_jax.stats.scale import ScaleState
from clipsgd_jax.stats.skew import Skew, SkewState


class RelationState(NamedTuple):
    experts: LeastSquaresState
    regrets: Regrets
    scale: ScaleState
    skew: SkewState


class Related(NamedTuple):
    experts: Linear
    blended: Blended
    scale: jax.Array  # The mean size of its errors.


class Coefficients(NamedTuple):
    slopes: jax.Array
    intercept: jax.Array
    memory: jax.Array  # About how many rows they rest on.


@component
class Relation:
    """A blend of least-squares fits at several memories, which use no earlier row as a feature.

    A burst of far errors is not learned. If it outlasts the patience, the relation has changed,
    and the fits start again.
    """

    experts: LeastSquares
    blend: MLPoly
    skew: Skew = Skew()

    def init(self) -> RelationState:
        zero = jnp.zeros(())
        scale = self.experts.scale.init()
        return RelationState(self.experts.init(), self.blend.init(), scale, self.skew.init(zero))

    def around(self, level: jax.Array) -> RelationState:
        """A first state that predicts a level."""
        zero, zeros = jnp.zeros(()), jnp.zeros(self.experts.features)
        return self.init()._replace(
            experts=self.experts.start(zeros, level, zeros, zeros, zero, zero)
        )

    def predict(self, state: RelationState, inputs: tuple[jax.Array, jax.Array]) -> Related:
        """The inputs are the features, and how many targets are overdue.

        A fit whose memory is shorter than that is stale, and the next longer one answers for it.
        """
        features, absent = inputs
        experts = self.experts.predict(state.experts, features)
        stale = jnp.array(self.experts.memories) < jnp.minimum(absent, self.experts.memories[-1])
        stand_in = jnp.arange(len(stale)) == jnp.sum(stale)
        means = jnp.where(stale, weighted(stand_in, experts.mean), experts.mean)
        scale = jnp.where(stale[0], weighted(stand_in, state.experts.scale.size), state.scale.size)
        return Related(experts, self.blend.predict(state.regrets, means), scale)

    def update(
        self, state: RelationState, prediction: Related, target: Target
    ) -> tuple[RelationState, None]:
        error, unit = target.value - prediction.blended.mean, state.scale.size
        scale, run = self.experts.scale.update(state.scale, error, target.counts & target.moved)
        counts = target.counts & ~run.in_burst
        experts, _ = self.experts.update(
            state.experts, prediction.experts, target._replace(counts=counts)
        )
        gradient = -counts.astype(float) * per(jnp.sign(error), unit)
        regrets, _ = self.blend.update(state.regrets, prediction.blended, gradient)
        # What clipping cuts off is added back to the intercept, or it would not be a mean.
        in_tail = counts & (jnp.abs(error) < 2 * self.experts.outlying * unit)
        gap = self.skew.update(state.skew, jnp.where(in_tail, error, 0), unit)
        after = RelationState(experts, regrets, scale, self.skew.rescaled(gap, scale.size))
        return rarely(run.outgrown, lambda: self.around(target.value), after), None

    def coefficients(self, state: RelationState) -> Coefficients:
        weights, experts = self.blend.weights(state.regrets), state.experts
        return Coefficients(
            weighted(weights, experts.slopes),
            weighted(weights, experts.intercepts) + self.skew.correction(state.skew),
            jnp.maximum(weighted(weights, experts.moments.rows), 1),
        )
