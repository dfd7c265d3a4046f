"""The experts of a regression that start from the last target, and predict its change."""

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import component
from clipsgd_jax.estimators.models.experts import Expert, Opinion
from clipsgd_jax.estimators.models.least_squares import FitState, FitTarget, HuberRidge
from clipsgd_jax.estimators.models.views import LAGS, RegressionRow, RegressionTarget


@component
class LastTarget(Expert):
    """The naive forecast: ŷₜ = yₜ₋₁."""

    def predict(self, state: tuple[()], row: RegressionRow) -> Opinion:
        return Opinion(row.last[None])


@component
class Differences(Expert):
    """Regression in first differences: ŷₜ = yₜ₋₁ + b + w·(xₜ − xₜ₋₁), once for each memory."""

    fits: HuberRidge

    def _inputs(self, row: RegressionRow) -> jax.Array:
        return row.changes

    def init(self) -> FitState:
        return self.fits.init()

    def predict(self, state: FitState, row: RegressionRow) -> Opinion:
        change = self.fits.predict(state, self._inputs(row))
        return Opinion(row.last + change.mean, change)

    def update(
        self, state: FitState, row: RegressionRow, opinion: Opinion, target: RegressionTarget
    ) -> FitState:
        change = FitTarget(target.value - row.last, target.ordinary, target.moved)
        return self.fits.update(state, opinion.details, change)

    def forget(self, state: FitState, stale: jax.Array, center: jax.Array) -> FitState:
        return self.fits.forget(state, stale, jnp.zeros_like(center))


@component
class DistributedLag(Differences):
    """An autoregressive distributed lag model: ŷₜ = yₜ₋₁ + b + u·xₜ + w·(xₜ − xₜ₋₁) + a·lags."""

    def _inputs(self, row: RegressionRow) -> jax.Array:
        return jnp.concatenate([row.filled, row.changes, row.lags])

    def forget(self, state: FitState, stale: jax.Array, center: jax.Array) -> FitState:
        stale_inputs = jnp.concatenate([stale, stale, jnp.zeros(LAGS, bool)])
        return self.fits.forget(state, stale_inputs, jnp.pad(center, (0, len(center) + LAGS)))
