"""Noise with mean zero: ``Noise(key, shape) -> array``.

``scale`` is the standard deviation of each coordinate.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.checks import require, require_non_negative
from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.simulation import draws
from clipsgd_jax.simulation.draws import Shape

Noise = Callable[[jax.Array, Shape], jax.Array]


def _require_variance(name: str, value: Scalar) -> None:
    require(name, value, lambda x: (x > 2) & np.isfinite(x), "above 2, for a finite variance")


@component
class Gaussian:
    """Independent normal coordinates."""

    scale: Scalar = 1.0

    def __post_init__(self) -> None:
        require_non_negative("scale", self.scale)

    def __call__(self, key: jax.Array, shape: Shape) -> jax.Array:
        return self.scale * draws.normal(key, shape)


@component
class StudentT:
    """Independent Student t coordinates: heavy tails on both sides."""

    degrees: Scalar
    scale: Scalar = 1.0

    def __post_init__(self) -> None:
        _require_variance("degrees", self.degrees)
        require_non_negative("scale", self.scale)

    def __call__(self, key: jax.Array, shape: Shape) -> jax.Array:
        # One coordinate of the bivariate t, whose radius has a closed-form quantile function.
        def radius(tail: jax.Array) -> jax.Array:
            return jnp.sqrt((self.degrees - 2) * jnp.expm1(-2 / self.degrees * jnp.log(tail)))

        return self.scale * draws.polar(key, shape, radius)


@component
class Pareto:
    """Independent, centred Pareto coordinates: one heavy tail, with moments below ``tail``."""

    tail: Scalar
    scale: Scalar = 1.0

    def __post_init__(self) -> None:
        _require_variance("tail", self.tail)
        require_non_negative("scale", self.scale)

    def __call__(self, key: jax.Array, shape: Shape) -> jax.Array:
        tail = self.tail
        raw = jnp.exp(draws.log_uniform(key, shape) * (-1 / tail))
        return (raw - tail / (tail - 1)) * (self.scale * (tail - 1) * jnp.sqrt(1 - 2 / tail))


@component
class Radial:
    """One scalar draw times a uniform direction, so that ``scale`` applies to the whole vector."""

    magnitude: Noise

    def __call__(self, key: jax.Array, shape: Shape) -> jax.Array:
        size = self.magnitude(draws.fold_in(key, 0), ())
        return size * draws.direction(draws.fold_in(key, 1), shape)
