"""Linear experts for a quantity: one model at several memories, each taking clipped steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.scale import Scale, ScaleState


class Moments(NamedTuple):
    """Weighted sums over past rows, about their means. The first axis is the expert."""

    rows: jax.Array
    feature_means: jax.Array
    target_mean: jax.Array
    features: jax.Array  # Σ xxᵀ, or only its diagonal.
    cross: jax.Array  # Σ xy
    target: jax.Array  # Σ y²


class LeastSquaresState(NamedTuple):
    slopes: jax.Array
    velocity: jax.Array
    moments: Moments
    scale: ScaleState

    @property
    def intercepts(self) -> jax.Array:
        return self.moments.target_mean - jnp.sum(self.slopes * self.moments.feature_means, axis=1)


class Linear(NamedTuple):
    mean: jax.Array  # (experts,)
    offsets: jax.Array  # The features less each expert's means; zero where missing.


class Target(NamedTuple):
    value: jax.Array
    counts: jax.Array  # Whether to learn the row at all.
    moved: jax.Array  # Whether it differs from the target before.


@component
class LeastSquares:
    """Huber regression with exponential forgetting, by iteratively reweighted least squares.

    A row with an error of z scales joins the moments with weight min(1, clip/z), which clips its
    gradient. A few of Nesterov's steps a row track the solution of (Σxxᵀ + ridge)·w = Σxy, with
    a diagonal preconditioner, so the features' units do not matter. Conjugate gradients would
    converge sooner, but cut short they magnify rounding until the units do matter.

    Attributes:
        memories: in rows, one for each expert.
        dense: keep Σxxᵀ, at a cost of O(d²). Otherwise the step is normalised least mean squares.
        steps, momentum: of the solver. A direction with a thousandth of the largest variance is
            learned in about 50 rows.
        clip: in scales.
        outlying: in scales. Beyond it the weight falls by a further z³. It never reaches zero, so
            a flag with a huge effect is still learned, from the rows that alone say anything of it.
        ridge: in rows per feature, times the share of the target's variance that is noise.
        enough: in rows per feature. The ridge has halved by then, as it slows collinear features.
        least_ridge: in rows. It splits the weight evenly between copies of a feature.
        spare: how many of the features are always missing.
    """

    features: int = static()
    memories: tuple[float, ...]
    scale: Scale
    dense: bool = static(default=True)
    steps: int = static(default=4)
    momentum: Scalar = 0.8
    clip: Scalar = 1.5
    outlying: Scalar = jnp.inf
    ridge: Scalar = 0.5
    enough: Scalar = 10.0
    least_ridge: Scalar = 0.001
    spare: Scalar = 0.0

    def init(self) -> LeastSquaresState:
        zero, zeros = jnp.zeros(()), jnp.zeros(self.features)
        return self.start(zeros, zero, zeros, zeros, zero, zero)

    def start(
        self,
        slopes: jax.Array,
        intercept: jax.Array,
        center: jax.Array,
        spread: jax.Array,
        scale: jax.Array,
        rows: jax.Array,
    ) -> LeastSquaresState:
        """As if some rows with uncorrelated features had been seen, and given this model."""

        def expert(memory: jax.Array) -> LeastSquaresState:
            count = jnp.minimum(rows, memory)
            squares, mean = count * spread**2, intercept + jnp.sum(slopes * center)
            features = jnp.diag(squares) if self.dense else squares
            target = jnp.sum(squares * slopes**2) + count * scale**2
            moments = Moments(count, center, mean, features, squares * slopes, target)
            return LeastSquaresState(slopes, 0 * slopes, moments, self.scale.start(scale, count))

        return jax.vmap(expert)(jnp.array(self.memories))

    def forget(
        self, state: LeastSquaresState, stale: jax.Array, center: jax.Array
    ) -> LeastSquaresState:
        """Drop all that is known of some features, which now lie around ``center``."""
        kept, past = ~stale[None], state.moments
        moments = past._replace(
            feature_means=jnp.where(kept, past.feature_means, center[None]),
            features=past.features * (kept[:, None] & kept[:, :, None] if self.dense else kept),
            cross=past.cross * kept,
        )
        return LeastSquaresState(state.slopes * kept, state.velocity * kept, moments, state.scale)

    def predict(self, state: LeastSquaresState, features: jax.Array) -> Linear:
        """A missing feature, NaN, counts as its mean.

        An offset is held within √Σx², since the past cannot vouch for a slope further out.
        """
        offsets = jnp.where(
            jnp.isnan(features[None]), 0, features[None] - state.moments.feature_means
        )
        most = jnp.sqrt(jnp.max(self._squares(state.moments), axis=0, keepdims=True))
        explained = jnp.sum(state.slopes * jnp.clip(offsets, -most, most), axis=1)
        return Linear(state.moments.target_mean + explained, offsets)

    def _squares(self, moments: Moments) -> jax.Array:
        return jnp.diagonal(moments.features, 0, 1, 2) if self.dense else moments.features

    def _variances(self, moments: Moments) -> jax.Array:
        """The widest of the experts' views, so that a feature at rest gets no slope from jitter."""
        return jnp.max(per(self._squares(moments), moments.rows[:, None]), axis=0, keepdims=True)

    def _absorb(self, past: Moments, x: jax.Array, target: Target, weight: jax.Array) -> Moments:
        """Welford's update of the moments, after forgetting."""
        kept = 1 - target.counts / jnp.array(self.memories)
        rows, y = kept * past.rows + weight, target.value - past.target_mean
        share = per(weight, rows)
        scaled = (weight * (1 - share))[:, None] * x
        if self.dense:
            features = kept[:, None, None] * past.features + scaled[:, :, None] * x[:, None]
        else:
            features = kept[:, None] * past.features + scaled * x
        return Moments(
            rows,
            past.feature_means + share[:, None] * x,
            past.target_mean + share * y,
            computed_once(features),
            kept[:, None] * past.cross + scaled * y[:, None],
            kept * past.target + weight * (1 - share) * y * y,
        )

    def _solve(
        self, state: LeastSquaresState, moments: Moments, scale: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the slopes after a few accelerated steps, and the last step."""
        noise = jnp.minimum(per(scale**2 * moments.rows, moments.target), 1)
        used = self.features - self.spare
        fading = used / (1 + moments.rows / (self.enough * used))
        ridge = (self.least_ridge + self.ridge * noise * fading)[:, None] * self._variances(moments)

        def times(matrices: jax.Array, vectors: jax.Array) -> jax.Array:
            return jnp.sum(matrices * vectors[:, :, None], axis=1) + ridge * vectors

        # Gershgorin's bound on each feature's curvature, with all features scaled alike.
        units = computed_once(per(1.0, jnp.sqrt(self._squares(moments) + ridge)))
        rates = computed_once(per(units, times(jnp.abs(moments.features), units)))
        slopes, velocity = state.slopes, state.velocity
        for _ in range(self.steps):
            ahead = computed_once(slopes + self.momentum * velocity)
            after = ahead + rates * (moments.cross - times(moments.features, ahead))
            slopes, velocity = after, after - slopes
        return slopes, velocity

    def _descend(
        self, slopes: jax.Array, moments: Moments, x: jax.Array, error: jax.Array
    ) -> jax.Array:
        """A step that would fit the row, times a share that falls as the memory fills."""
        variances = self._variances(moments)
        direction = per(x, variances)
        divisor = moments.rows / 4 + jnp.sum(x * direction, axis=1)
        # A slope learned while its feature hardly moved must not outlast that.
        most = 2 * jnp.sqrt(per(jnp.max(per(moments.target, moments.rows)), variances))
        return jnp.clip(slopes + direction * per(error, divisor)[:, None], -most, most)

    def update(
        self, state: LeastSquaresState, prediction: Linear, target: Target
    ) -> tuple[LeastSquaresState, None]:
        fitted = jnp.sum(state.slopes * prediction.offsets, axis=1)
        error = target.value - state.moments.target_mean - fitted
        size = jnp.maximum(per(jnp.abs(error), state.scale.size), self.clip)
        weight = target.counts * self.clip / size * jnp.minimum(self.outlying / size, 1) ** 3
        counts = target.counts & target.moved & (state.moments.rows > 0)
        scale, _ = jax.vmap(self.scale.update)(state.scale, error, counts)
        moments = self._absorb(state.moments, prediction.offsets, target, weight)
        if self.dense:
            slopes, velocity = self._solve(state, moments, scale.size)
        else:
            slopes = self._descend(state.slopes, moments, prediction.offsets, weight * error)
            velocity = state.velocity
        return LeastSquaresState(slopes, velocity, moments, scale), None
