"""A Kalman filter for a truth that takes a random walk, which discounts outliers."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from clipsgd_jax.core import losses
from clipsgd_jax.core.checks import require, require_non_negative, require_positive
from clipsgd_jax.core.clipping import clip
from clipsgd_jax.core.estimators import StepInfo
from clipsgd_jax.core.pytree import (
    PyTree,
    Scalar,
    all_finite,
    as_floats,
    component,
    constant_unless,
    select,
)


@component
class KalmanState:
    """``covariance`` is P: a matrix for a regression, and only its diagonal for a mean."""

    params: PyTree
    covariance: jax.Array


@component
class RobustKalman:
    """The Kalman filter for θ*_t = θ*_{t−1} + w_t, seen as x = θ* + v or as y = ⟨x, θ*⟩ + v.

    With H = I for a mean or xᵀ for a regression, and e the error of the prediction, a step is

        P ← P + Q
        z² = mean of e² / (HPHᵀ + R) over e's coordinates
        K = PHᵀ / (HPHᵀ + R·max(1, z²/c²))
        θ ← θ + Ke,  P ← P − KHP

    So a row beyond c standard deviations counts as noisier, and a gross outlier hardly at all.
    Without a threshold this is the textbook filter. A skipped row only adds Q. Inflating R by a
    weight is the approach of Duran-Martin et al., "Outlier-robust Kalman filtering through
    generalised Bayes", ICML 2024; the weights here are our own.

    Args:
        loss: ``losses.mean``, or ``losses.linear_regression`` with one target.
        noise_variance: R, of v. For a mean it may be a vector, with an entry for each coordinate.
        drift_variance: Q, of each coordinate of w; a number, or such a vector.
        threshold: c.
        prior_variance: the first P; a number, or such a vector.
        feature_norm: features longer than this multiply R by the sixth power of the ratio. Far
            features make HPHᵀ large, so the threshold alone lets them through.

    >>> estimator = RobustKalman(losses.mean, noise_variance=1.0, drift_variance=0.0)
    >>> [round(float(estimator.step(estimator.init(0.0), x)[0].params), 4) for x in (2.0, 1e9)]
    [1.0, 0.0]
    """

    loss: losses.Loss
    noise_variance: Scalar
    drift_variance: Scalar
    threshold: Scalar = 3.0
    prior_variance: Scalar = 1.0
    feature_norm: Scalar = math.inf

    def __post_init__(self) -> None:
        if self.loss not in (losses.mean, losses.linear_regression):
            raise ValueError("loss must be losses.mean or losses.linear_regression")
        usable = "positive and finite"
        require("noise_variance", self.noise_variance, lambda r: (r > 0) & np.isfinite(r), usable)
        require_non_negative("drift_variance", self.drift_variance)
        require_positive("threshold", self.threshold)
        require_non_negative("prior_variance", self.prior_variance)
        require_positive("feature_norm", self.feature_norm)

    def _variance(self, name: str, like: jax.Array) -> jax.Array:
        """The setting of that name, with an entry for each of ``like``'s."""
        variance = jnp.asarray(getattr(self, name), like.dtype)
        if variance.shape not in ((), like.shape):
            fits = f"a number or have shape {like.shape}" if like.ndim else "a number"
            raise ValueError(f"{name} must be {fits}, got shape {variance.shape}")
        return jnp.broadcast_to(variance, like.shape)

    def _covariance(self, name: str, mean: jax.Array) -> jax.Array:
        diagonal = self._variance(name, mean)
        return diagonal if self.loss is losses.mean else jnp.diag(diagonal)

    def init(self, params: PyTree) -> KalmanState:
        params = as_floats(params)
        if self.loss is not losses.mean and getattr(params, "ndim", None) != 1:
            raise ValueError("a regression's parameters must be one vector, for one target")
        return KalmanState(params, self._covariance("prior_variance", ravel_pytree(params)[0]))

    def step(self, state: KalmanState, sample: Any) -> tuple[KalmanState, StepInfo]:
        value, gradient = losses.value_and_gradient(self.loss, state.params, sample)
        mean, unravel = ravel_pytree(state.params)
        prior = mean, state.covariance + self._covariance("drift_variance", mean)
        estimator, given = constant_unless(all_finite(sample), (self, prior))
        if self.loss is losses.mean:
            posterior = estimator._given_value(*given, ravel_pytree(sample)[0].astype(mean.dtype))
        else:
            posterior = estimator._given_pair(*given, sample)
        skipped = ~(all_finite(sample) & all_finite(posterior[0]))
        mean, covariance = select(skipped, prior, posterior)
        info = StepInfo(value, clip(gradient, 1.0).norm, skipped)
        return KalmanState(unravel(mean), covariance), info

    def _inflation(self, error: jax.Array, variance: jax.Array) -> jax.Array:
        return jnp.maximum(jnp.mean((error / self.threshold) ** 2 / variance), 1)

    def _given_value(
        self, mean: jax.Array, variance: jax.Array, value: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        error, noise = value - mean, self._variance("noise_variance", mean)
        gain = variance / (variance + noise * self._inflation(error, variance + noise))
        return mean + gain * error, variance * (1 - gain)

    def _given_pair(
        self, mean: jax.Array, covariance: jax.Array, sample: Any
    ) -> tuple[jax.Array, jax.Array]:
        features, prediction, target = losses.linear_parts(mean, sample)
        error, noise = target - prediction, self._variance("noise_variance", target)
        # A GPU would otherwise round the product to TF32.
        direction = jnp.matmul(covariance, features, precision="highest")
        variance = losses.linear_prediction(direction, features)
        leverage = jnp.maximum(jnp.sum((features / self.feature_norm) ** 2), 1) ** 3
        total = variance + noise * self._inflation(error, variance + noise) * leverage
        # P loses the outer product of one vector with itself, so rounding keeps it symmetric.
        root = direction / jnp.sqrt(total)
        return mean + direction / total * error, covariance - jnp.outer(root, root)
