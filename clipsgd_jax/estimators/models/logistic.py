"""Linear fits of a yes or no: one logistic model at several rates of drift."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.estimators.models.losses import Residual


class FilterState(NamedTuple):
    """Each filter's Gaussian belief about its weights. The last weight is the intercept."""

    mean: jax.Array
    covariance: jax.Array  # Or only its diagonal.


class Logits(NamedTuple):
    mean: jax.Array  # (drifts,), shrunk by its own uncertainty.
    variance: jax.Array
    gain: jax.Array  # The covariance times the features.


@component
class LogisticFilter:
    """An extended Kalman filter for logistic weights that walk at random.

    With features x, weights w and their covariance P, and the probability p moderated by that
    uncertainty (MacKay, 1992)::

        v = xᵀPx      p = σ(wᵀx / √(1 + πv/8))      h = p(1 − p)
        w ← w + Px·(y − p)/(1 + hv)                 P ← P − h·PxxᵀP/(1 + hv) + drift·I

    Under a softmax each class has such a filter, and p is its share. The error y − p is at most 1,
    so with bounded features every step is clipped. The two limits below are our own.

    Attributes:
        drifts: each filter's variance of a weight's change in one row. Features are standardised.
        dense: keep all of P, at a cost of O(d²), and not only its diagonal.
        weight_prior: a weight's first variance, times the root of the number of features.
        intercept_prior: a variance, wide enough for a class of one in hundreds.
        most_variance: drift stops here, so that a feature at rest does not wind the filter up.
        most_step: of a row's own logit. Under a softmax, a class that seemed impossible has almost
            no curvature, and would otherwise leap by hundreds.
        spare: how many of the features are always zero.
    """

    features: int = static()
    drifts: tuple[Scalar, ...]
    dense: bool = static(default=True)
    weight_prior: Scalar = 1.0
    intercept_prior: Scalar = 10.0
    most_variance: Scalar = 100.0
    most_step: Scalar = jnp.inf
    spare: Scalar = 0.0

    def _prior(self) -> jax.Array:
        variance = self.weight_prior * (self.features - self.spare) ** -0.5
        return jnp.append(jnp.full(self.features, variance), self.intercept_prior)

    def _covariance(self, variances: jax.Array) -> jax.Array:
        return variances[..., None] * jnp.eye(self.features + 1)[None] if self.dense else variances

    def init(self) -> FilterState:
        return self.start(jnp.zeros(self.features + 1), jnp.zeros(()))

    def start(self, weights: jax.Array, information: jax.Array) -> FilterState:
        """Start at some weights, with that much information about each beyond the prior's."""
        ones = jnp.ones((len(self.drifts), 1))
        variances = 1 / (1 / self._prior() + information)
        return FilterState(ones * weights[None], self._covariance(ones * variances[None]))

    def predict(self, state: FilterState, features: jax.Array) -> Logits:
        x = jnp.append(features, 1)[None]
        gain = jnp.sum(state.covariance * x[:, :, None], 1) if self.dense else state.covariance * x
        gain = computed_once(gain)
        variance = jnp.maximum(jnp.sum(gain * x, axis=1), 0)
        logit = jnp.sum(state.mean * x, axis=1) / jnp.sqrt(1 + jnp.pi / 8 * variance)
        return Logits(logit, variance, gain)

    def update(self, state: FilterState, logits: Logits, residual: Residual) -> FilterState:
        error, curvature = residual
        damping = 1 / (1 + curvature * logits.variance)
        step_limit = 1 / (1 + jnp.abs(error) * logits.variance / self.most_step)
        mean = state.mean + logits.gain * (error * jnp.minimum(damping, step_limit))[:, None]
        root = computed_once(logits.gain * jnp.sqrt(curvature * damping)[:, None])
        learned = root[:, :, None] * root[:, None] if self.dense else root * root
        variances = jnp.diagonal(state.covariance, 0, 1, 2) if self.dense else state.covariance
        drift = jnp.array(self.drifts)[:, None] * (variances < self.most_variance)
        return FilterState(mean, state.covariance - learned + self._covariance(drift))
