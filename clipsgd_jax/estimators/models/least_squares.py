"""Linear fits of a quantity: one model at several memories, each taking clipped steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.scale import Scale, ScaleState

MOST_DENSE = 64  # With more features, a cost of O(d²) a row is too much.
# In float32, underflow or rounding can give Σxxᵀ a negative eigenvalue, along which the solver
# would diverge. These floors keep the ridge above both errors.
_LEAST_VARIANCE_32 = 1e-30
_LEAST_RIDGE_PER_ROW_32 = 1e-5


class CrossProducts(NamedTuple):
    """Weighted sums over past rows, about their means. The first axis is the fit."""

    rows: jax.Array
    feature_means: jax.Array
    target_mean: jax.Array
    features: jax.Array  # Σ xxᵀ, or only its diagonal.
    cross: jax.Array  # Σ xy
    target: jax.Array  # Σ y²


class FitState(NamedTuple):
    slopes: jax.Array
    velocity: jax.Array  # The solver's last step.
    moments: CrossProducts
    scale: ScaleState

    @property
    def intercepts(self) -> jax.Array:
        return self.moments.target_mean - jnp.sum(self.slopes * self.moments.feature_means, axis=1)


class FitPrediction(NamedTuple):
    mean: jax.Array  # (fits,)
    offsets: jax.Array  # The features less each fit's means; zero where missing.


class FitTarget(NamedTuple):
    value: jax.Array
    counts: jax.Array  # Whether to learn the row at all.
    moved: jax.Array  # Whether it differs from the target before.


@component
class HuberRidge:
    """Exponentially weighted ridge regression, with the weights of Huber's (1964) loss.

    A row with an error of z scales joins the sums with a weight u, which clips its gradient::

        u = min(1, clip/z) · min(1, outlying/z)³
        Σxxᵀ ← (1 − 1/memory)·Σxxᵀ + u·xxᵀ,  and likewise Σxy
        (Σxxᵀ + λ·diag(variances))·w = Σxy

    On each row, a few steps of Nesterov's (1983) method follow the solution w. Their diagonal
    preconditioner makes the features' units irrelevant. Conjugate gradients would converge sooner,
    but cut short they magnify rounding until the units do matter. The second factor of u, and the
    choice of λ, are our own.

    Attributes:
        memories: in rows, one for each fit.
        dense: keep Σxxᵀ, at a cost of O(d²). Otherwise the step is normalised least mean squares.
        steps, momentum: of the solver. A direction with a thousandth of the largest variance is
            learned in about 50 rows.
        clip: in scales. Huber's loss is quadratic up to it.
        outlying: in scales. The weight falls fast beyond it, but never to zero, so a flag with a
            huge effect is still learned, from the rows that alone say anything of it.
        ridge: λ in rows per feature, times the share of the target's variance that is noise.
        ridge_halved: in rows per feature. The ridge fades, as it slows collinear features.
        least_ridge: in rows. It splits the weight evenly between copies of a feature.
        step_damping: per remembered row. Unless ``dense``, it shortens the steps as rows gather.
        most_slope: in standard deviations of the target for one of the feature. Unless ``dense``, a
            slope learned while its feature hardly moved would otherwise outlast that.
        spare: how many of the features are always missing.
    """

    features: int = static()
    memories: tuple[Scalar, ...]
    scale: Scale
    dense: bool = static(default=True)
    steps: int = static(default=4)
    momentum: Scalar = 0.8
    clip: Scalar = 1.5
    outlying: Scalar = jnp.inf
    ridge: Scalar = 0.5
    ridge_halved: Scalar = 10.0
    least_ridge: Scalar = 0.001
    step_damping: Scalar = 0.25
    most_slope: Scalar = 2.0
    spare: Scalar = 0.0

    def init(self, level: Scalar = 0.0) -> FitState:
        zero, zeros = jnp.zeros(()), jnp.zeros(self.features)
        return self.start(zeros, level, zeros, zeros, zero, zero)

    def start(
        self,
        slopes: jax.Array,
        intercept: Scalar,
        center: jax.Array,
        spread: jax.Array,
        scale: jax.Array,
        rows: jax.Array,
    ) -> FitState:
        """As if some rows with uncorrelated features had been seen, and given this model."""

        def fit(memory: jax.Array) -> FitState:
            count = jnp.minimum(rows, memory)
            squares, mean = count * spread**2, intercept + jnp.sum(slopes * center)
            features = jnp.diag(squares) if self.dense else squares
            target = jnp.sum(squares * slopes**2) + count * scale**2
            moments = CrossProducts(count, center, mean, features, squares * slopes, target)
            return FitState(slopes, 0 * slopes, moments, self.scale.start(scale, count))

        return jax.vmap(fit)(jnp.array(self.memories))

    def forget(self, state: FitState, stale: jax.Array, center: jax.Array) -> FitState:
        """Drop all that is known of some features, which now lie around ``center``."""
        kept, past = ~stale[None], state.moments
        moments = past._replace(
            feature_means=jnp.where(kept, past.feature_means, center[None]),
            features=past.features * (kept[:, None] & kept[:, :, None] if self.dense else kept),
            cross=past.cross * kept,
        )
        return FitState(state.slopes * kept, state.velocity * kept, moments, state.scale)

    def predict(self, state: FitState, features: jax.Array) -> FitPrediction:
        """A missing feature, NaN, counts as its mean.

        An offset is held within √Σx², since past rows say nothing of a slope further out.
        """
        means = state.moments.feature_means
        offsets = jnp.where(jnp.isnan(features[None]), 0, features[None] - means)
        most = jnp.sqrt(jnp.max(self._squares(state.moments), axis=0, keepdims=True))
        explained = jnp.sum(state.slopes * jnp.clip(offsets, -most, most), axis=1)
        return FitPrediction(state.moments.target_mean + explained, offsets)

    def _squares(self, moments: CrossProducts) -> jax.Array:
        return jnp.diagonal(moments.features, 0, 1, 2) if self.dense else moments.features

    def _variances(self, moments: CrossProducts) -> jax.Array:
        """The largest among the fits, so that a feature at rest gets no slope from its jitter."""
        each = per(self._squares(moments), moments.rows[:, None])
        largest = jnp.max(each, axis=0, keepdims=True)
        return jnp.maximum(largest, _LEAST_VARIANCE_32) if each.dtype == jnp.float32 else largest

    def _add_row(
        self, past: CrossProducts, x: jax.Array, target: FitTarget, weight: jax.Array
    ) -> CrossProducts:
        """West's (1979) weighted form of Welford's update, after forgetting."""
        kept = 1 - target.counts / jnp.array(self.memories)
        rows, y = kept * past.rows + weight, target.value - past.target_mean
        share = per(weight, rows)
        scaled = (weight * (1 - share))[:, None] * x
        if self.dense:
            features = kept[:, None, None] * past.features + scaled[:, :, None] * x[:, None]
        else:
            features = kept[:, None] * past.features + scaled * x
        return CrossProducts(
            rows=rows,
            feature_means=past.feature_means + share[:, None] * x,
            target_mean=past.target_mean + share * y,
            features=computed_once(features),
            cross=kept[:, None] * past.cross + scaled * y[:, None],
            target=kept * past.target + weight * (1 - share) * y * y,
        )

    def _penalty(self, moments: CrossProducts, scale: jax.Array) -> jax.Array:
        """λ times each feature's variance."""
        noise = jnp.minimum(per(scale**2 * moments.rows, moments.target), 1)
        used = self.features - self.spare
        fading = used / (1 + moments.rows / (self.ridge_halved * used))
        strength = self.least_ridge + self.ridge * noise * fading
        if strength.dtype == jnp.float32:
            strength = jnp.maximum(strength, _LEAST_RIDGE_PER_ROW_32 * moments.rows)
        return strength[:, None] * self._variances(moments)

    def _nesterov_steps(
        self, state: FitState, moments: CrossProducts, penalty: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the slopes after a few accelerated steps, and the last step."""

        def times(matrices: jax.Array, vectors: jax.Array) -> jax.Array:
            return jnp.sum(matrices * vectors[:, :, None], axis=1) + penalty * vectors

        # Each rate inverts Gershgorin's bound on the curvature, with all features scaled alike.
        units = computed_once(per(1.0, jnp.sqrt(self._squares(moments) + penalty)))
        rates = computed_once(per(units, times(jnp.abs(moments.features), units)))
        slopes, velocity = state.slopes, state.velocity
        for _ in range(self.steps):
            ahead = computed_once(slopes + self.momentum * velocity)
            after = ahead + rates * (moments.cross - times(moments.features, ahead))
            slopes, velocity = after, after - slopes
        return slopes, velocity

    def _normalised_step(
        self, slopes: jax.Array, moments: CrossProducts, x: jax.Array, error: jax.Array
    ) -> jax.Array:
        """Normalised least mean squares: w ← w + error·D⁻¹x / (damping·rows + xᵀD⁻¹x)."""
        variances = self._variances(moments)
        direction = per(x, variances)
        divisor = self.step_damping * moments.rows + jnp.sum(x * direction, axis=1)
        target_variance = jnp.max(per(moments.target, moments.rows))
        most = self.most_slope * jnp.sqrt(per(target_variance, variances))
        return jnp.clip(slopes + direction * per(error, divisor)[:, None], -most, most)

    def update(self, state: FitState, made: FitPrediction, target: FitTarget) -> FitState:
        fitted = jnp.sum(state.slopes * made.offsets, axis=1)
        error = target.value - state.moments.target_mean - fitted
        size = jnp.maximum(per(jnp.abs(error), state.scale.size), self.clip)
        weight = target.counts * self.clip / size * jnp.minimum(self.outlying / size, 1) ** 3
        counts = target.counts & target.moved & (state.moments.rows > 0)
        scale, _ = jax.vmap(self.scale.update)(state.scale, error, counts)
        moments = self._add_row(state.moments, made.offsets, target, weight)
        if not self.dense:
            slopes = self._normalised_step(state.slopes, moments, made.offsets, weight * error)
            return FitState(slopes, state.velocity, moments, scale)
        slopes, velocity = self._nesterov_steps(state, moments, self._penalty(moments, scale.size))
        return FitState(slopes, velocity, moments, scale)
