"""A self-tuning linear model with an intercept, on features in any units."""

import dataclasses

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive import features
from clipsgd_jax.adaptive.features import Features
from clipsgd_jax.adaptive.linear import LeastSquares, LinearInfo, Logistic
from clipsgd_jax.core.pytree import PyTree, component, static


@component
class ModelState:
    features: Features
    fit: PyTree


@component
class Model:
    """Standardises ``dimension`` features, and fits them with the given tuner."""

    tuner: LeastSquares | Logistic
    dimension: int = static()

    def init(self) -> ModelState:
        params = jnp.zeros(self.dimension + 1)
        return ModelState(features.init(self.dimension), self.tuner.init(params))

    def step(
        self, state: ModelState, values: jax.Array, target: jax.Array
    ) -> tuple[ModelState, LinearInfo]:
        before = state.features
        fit, info = self.tuner.step(state.fit, features.as_row(before, values, target))
        after = features.update(before, values)
        experts = dataclasses.replace(
            fit.bank,
            center=features.carry_over(before, after, fit.bank.center),
            offsets=jax.vmap(features.carry_over, (None, None, 0))(before, after, fit.bank.offsets),
        )
        return ModelState(after, dataclasses.replace(fit, bank=experts)), info

    def coefficients(self, state: ModelState) -> tuple[jax.Array, jax.Array]:
        """The weights and the intercept, in the data's units."""
        params = self.tuner.params(state.fit)
        weights = features.per_spread(state.features, params[:-1])
        return weights, params[-1] - jnp.sum(weights * state.features.center)
