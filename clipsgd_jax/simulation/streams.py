"""Streams, generated or recorded, and the drifts, noises and corruptions that they use.

>>> stream = Mean(3, drift=Sine(amplitude=2.0, period=8), noise=StudentT(2.5))
>>> rows = record(stream, steps=100, adversary=Corruption(Every(10), Constant(1e6)))
>>> rows.samples.shape, int(rows.corrupted.sum())
((100, 3), 10)
"""

import jax
import jax.numpy as jnp

from clipsgd_jax.core.checks import require_finite
from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.core.sums import total
from clipsgd_jax.simulation import draws
from clipsgd_jax.simulation.checks import require_count, require_function, require_rows
from clipsgd_jax.simulation.corruption import (
    AtRandom,
    Constant,
    Corruption,
    Displaced,
    Draw,
    Every,
    Leverage,
)
from clipsgd_jax.simulation.drifts import Drift, Jumps, PowerWalk, RandomWalk, Sine
from clipsgd_jax.simulation.noises import Gaussian, Noise, Pareto, Radial, StudentT
from clipsgd_jax.simulation.recorded import Recorded
from clipsgd_jax.simulation.simulate import record

__all__ = [
    "AtRandom",
    "Constant",
    "Corruption",
    "Displaced",
    "Draw",
    "Every",
    "Gaussian",
    "Jumps",
    "Leverage",
    "Mean",
    "Pareto",
    "PowerWalk",
    "Radial",
    "RandomWalk",
    "Recorded",
    "Regression",
    "Sine",
    "StudentT",
    "record",
]


@component
class _Drifting:
    """A truth that drifts from ``start``. The state is its offset from there."""

    dimension: int = static()
    drift: Drift | None = None
    noise: Noise = Gaussian()
    start: Scalar = 0.0
    path_seed: int | None = None

    def __post_init__(self) -> None:
        require_count("dimension", self.dimension)
        require_function("noise", self.noise, "key", "shape")
        if self.drift is not None:
            require_function("drift", self.drift, "offset", "key", "t")
        if self.path_seed is not None:
            require_rows("path_seed", self.path_seed, least=0)
        require_finite("start", self.start)
        if jnp.shape(self.start) not in [(), (self.dimension,)]:
            raise ValueError(
                f"start must be a number or have shape ({self.dimension},), "
                f"got shape {jnp.shape(self.start)}"
            )

    def init(self, key: jax.Array) -> jax.Array:
        return jnp.zeros(self.dimension)

    def _move(self, offset: jax.Array, key: jax.Array, t: jax.Array) -> jax.Array:
        if self.drift is None:
            return offset
        if self.path_seed is not None:
            key = draws.fold_in(draws.key_from(self.path_seed), t)
        return self.drift(offset, draws.fold_in(key, 0), t)


@component
class Mean(_Drifting):
    """Samples x = θ* + noise, for ``losses.mean``.

    Args:
        dimension: the length of θ*.
        drift: ``drift(offset, key, t) -> offset`` moves θ* away from ``start``.
        noise: ``noise(key, shape) -> array``.
        start: θ* before the first row: one number for all coordinates, or a vector.
        path_seed: gives every seed the same path of θ*. By default each seed draws its own.
    """

    def step(self, state: jax.Array, key: jax.Array, t: jax.Array) -> tuple[jax.Array, Draw]:
        offset = self._move(state, key, t)
        truth = self.start + offset
        return offset, Draw(truth + self.noise(draws.fold_in(key, 1), truth.shape), truth)


@component
class Regression(_Drifting):
    """Samples (x, y) with y = ⟨x, θ*⟩ + noise, for ``losses.linear_regression``.

    ``features(key, shape)`` draws x. The other arguments are those of ``Mean``.
    """

    features: Noise = Gaussian()

    def step(self, state: jax.Array, key: jax.Array, t: jax.Array) -> tuple[jax.Array, Draw]:
        offset = self._move(state, key, t)
        truth = self.start + offset
        features = self.features(draws.fold_in(key, 2), truth.shape)
        target = total(features * truth) + self.noise(draws.fold_in(key, 1), ())
        return offset, Draw((features, target), truth)
