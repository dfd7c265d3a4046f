"""A self-tuning linear model with an intercept, on features in any units."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive import features, flags, gate
from clipsgd_jax.adaptive.features import Features
from clipsgd_jax.adaptive.flags import Flags
from clipsgd_jax.adaptive.linear import LeastSquares, LinearInfo, Logistic
from clipsgd_jax.adaptive.weights import Weights
from clipsgd_jax.core.pytree import PyTree, Scalar, component, static


@component
class ModelState:
    features: Features
    flags: Flags | None
    fit: PyTree


def _moved(weights: Weights, factor: Scalar, slopes: Scalar, intercept: Scalar) -> Weights:
    """Multiply every expert's slopes by a factor, then add to its slopes and intercept."""
    assert weights.intercept is not None
    factors = jnp.broadcast_to(factor, weights.slopes.center.shape)
    bank = replace(
        weights.slopes,
        center=weights.slopes.center * factors + slopes,
        offsets=weights.slopes.offsets * factors[None],
    )
    level = replace(weights.intercept, center=weights.intercept.center + intercept)
    return Weights(bank, level, weights.length)


@component
class Model:
    """Standardises ``dimension`` features, and fits them with a tuner that has an intercept."""

    tuner: LeastSquares | Logistic
    dimension: int = static()
    patience: Scalar = gate.PATIENCE

    def init(self) -> ModelState:
        watched = flags.init(self.dimension) if isinstance(self.tuner, LeastSquares) else None
        fit = self.tuner.init(jnp.zeros(self.dimension))
        return ModelState(features.init(self.dimension), watched, fit)

    def step(
        self, state: ModelState, values: jax.Array, target: jax.Array
    ) -> tuple[ModelState, LinearInfo]:
        before, watched = state.features, state.flags
        row = features.as_row(before, values, target)
        fit, info = self.tuner.step(state.fit, row)
        weights = fit.weights
        if watched is not None:
            error = target - info.prediction
            miss = jnp.where(jnp.abs(error) > gate.FAR * info.scale, error, 0)
            counts = row.present & ~gate.warming(state.fit.gate) & (state.fit.gate.doubt < 1)
            watched, change = flags.update(watched, values, miss, counts)
            # Rows with the flag at its usual value keep their predictions.
            change, usual = change * before.spread, features.standardise(before, watched.usual)
            weights = _moved(weights, 1.0, change, -jnp.sum(change * usual))

        # New centres and spreads must not change the predictions. But a classifier never starts
        # again, so there a feature that leaps is taken to have new units.
        after = features.update(before, values, self.patience)
        growth = features.per_spread(before, after.spread)
        shift = features.per_spread(before, after.center - before.center)
        limit = 1e12 if isinstance(self.tuner, LeastSquares) else features.WILD
        same_units = (growth < limit) & (jnp.abs(shift) < limit)
        absorbed = jnp.sum(weights.slopes.center * jnp.where(same_units, shift, 0))
        weights = _moved(weights, jnp.where(same_units, growth, 1), 0.0, absorbed)
        # Standardised rows have a known length, whatever a window from before a leap says.
        weights = replace(weights, length=jnp.minimum(weights.length, 2 * jnp.sqrt(row.dimension)))
        return ModelState(after, watched, replace(fit, weights=weights)), info

    def coefficients(self, state: ModelState) -> tuple[jax.Array, jax.Array]:
        """The weights and the intercept, in the data's units."""
        slopes, constant = self.tuner.params(state.fit)
        weights = features.per_spread(state.features, slopes)
        return weights, constant - jnp.sum(weights * state.features.center)
