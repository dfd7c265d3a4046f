"""A self-tuning linear model with an intercept, on features in any units."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.blend import bank, gate
from clipsgd_jax.adaptive.models import features, flags
from clipsgd_jax.adaptive.models.features import Features
from clipsgd_jax.adaptive.models.flags import Flags
from clipsgd_jax.adaptive.tuning.linear import LeastSquares, LinearInfo, LinearState, Logistic
from clipsgd_jax.adaptive.tuning.weights import Weights
from clipsgd_jax.core.pytree import PyTree, Scalar, component, static


@component
class ModelState:
    """Slopes apply to the standardised features less ``anchor``.

    A fast intercept soaks up the effect of whatever changes slowly. So in regression the anchor
    follows the features at the intercept's rate, and the slopes learn from what is new in them.
    """

    features: Features
    flags: Flags | None
    fit: PyTree
    anchor: jax.Array


def _moved(weights: Weights, factor: Scalar, slopes: Scalar, intercept: Scalar) -> Weights:
    """Multiply every expert's slopes by a factor, then add to its slopes and intercept."""
    assert weights.intercept is not None
    factors = jnp.broadcast_to(factor, weights.slopes.center.shape)
    experts = replace(
        weights.slopes,
        center=weights.slopes.center * factors + slopes,
        offsets=weights.slopes.offsets * factors[None],
    )
    level = replace(weights.intercept, center=weights.intercept.center + intercept)
    return Weights(experts, level, weights.length)


@component
class Model:
    """Standardises ``dimension`` features, and fits them with a tuner that has an intercept."""

    tuner: LeastSquares | Logistic
    dimension: int = static()
    patience: Scalar = gate.PATIENCE

    def init(self) -> ModelState:
        watched = flags.init(self.dimension) if isinstance(self.tuner, LeastSquares) else None
        fit = self.tuner.init(jnp.zeros(self.dimension))
        return ModelState(features.init(self.dimension), watched, fit, jnp.zeros(self.dimension))

    def step(
        self, state: ModelState, values: jax.Array, target: jax.Array
    ) -> tuple[ModelState, LinearInfo]:
        scores = features.standardise(state.features, values) - state.anchor
        row = features.as_row(state.features, jnp.where(jnp.isfinite(values), scores, 0), target)
        fit, info = self.tuner.step(state.fit, row)
        watched, anchor, weights = state.flags, state.anchor, fit.weights
        level = weights.intercept
        assert level is not None
        if watched is not None:
            error = target - info.prediction
            miss = jnp.where(jnp.abs(error) > gate.FAR * info.scale, error, 0)
            counts = row.present & ~gate.warming(state.fit.gate) & (state.fit.gate.doubt < 1)
            watched, change = flags.update(watched, values, miss, counts)
            # Rows with the flag at its usual value keep their predictions.
            change = change * state.features.spread
            usual = features.standardise(state.features, watched.usual) - anchor
            weights = _moved(weights, 1.0, change, -jnp.sum(change * usual))

            rate = info.learned * bank.rate(level)
            move = rate * jnp.clip(row.features, -features.WINSOR, features.WINSOR)
            weights = _moved(weights, 1.0, 0.0, jnp.sum(weights.slopes.center * move))
            anchor = anchor + move

        after = features.update(state.features, values, self.patience)
        weights, anchor = self._restandardised(weights, anchor, state.features, after)
        # Standardised rows have a known length, whatever a window from before a leap says.
        weights = replace(weights, length=jnp.minimum(weights.length, 2 * jnp.sqrt(row.dimension)))
        if isinstance(fit, LinearState):  # A restart takes its intercept from these errors.
            fit = replace(fit, errors=fit.errors + (weights.constant - fit.weights.constant))
        return ModelState(after, watched, replace(fit, weights=weights), anchor), info

    def _restandardised(
        self, weights: Weights, anchor: jax.Array, before: Features, after: Features
    ) -> tuple[Weights, jax.Array]:
        """Keep the predictions as they are under new centres and spreads.

        A classifier never starts again, so there a feature that leaps is taken to have new units.
        """
        regresses = isinstance(self.tuner, LeastSquares)
        growth = features.per_spread(before, after.spread)
        shift = features.per_spread(before, after.center - before.center)
        limit = 1e12 if regresses else features.WILD
        same_units = (growth < limit) & (jnp.abs(shift) < limit)
        growth, shift = jnp.where(same_units, growth, 1), jnp.where(same_units, shift, 0)
        # The anchor stays where it is, unless the feature has just started again.
        stays = regresses & same_units & (growth > 0.7) & (jnp.abs(shift) < features.WINSOR)
        moved = jnp.where(stays, (anchor - shift) / growth, 0)
        absorbed = jnp.sum(weights.slopes.center * (shift + moved * growth - anchor))
        return _moved(weights, growth, 0.0, absorbed), moved

    def coefficients(self, state: ModelState) -> tuple[jax.Array, jax.Array]:
        """The weights and the intercept, in the data's units."""
        slopes, constant = self.tuner.params(state.fit)
        weights = features.per_spread(state.features, slopes)
        return weights, constant - jnp.sum(weights * state.features.center + slopes * state.anchor)
