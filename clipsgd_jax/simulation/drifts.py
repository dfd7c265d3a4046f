"""How the truth moves: ``Drift(offset, key, t) -> offset``.

The offset is the truth minus its starting point. It is zero before the first row, t = 1.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from clipsgd_jax.core.checks import require_finite, require_non_negative, require_positive
from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.simulation import draws
from clipsgd_jax.simulation.checks import require_rows

Drift = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]


def _walk(offset: jax.Array, key: jax.Array, step_length: Scalar) -> jax.Array:
    return offset + step_length / math.sqrt(offset.size) * draws.normal(key, offset.shape)


@component
class RandomWalk:
    """Normal steps whose root-mean-square length is ``step_length``."""

    step_length: Scalar

    def __post_init__(self) -> None:
        require_non_negative("step_length", self.step_length)

    def __call__(self, offset: jax.Array, key: jax.Array, t: jax.Array) -> jax.Array:
        return _walk(offset, key, self.step_length)


@component
class PowerWalk:
    """The paper's walk: steps of length T^(κ−1), for a path of about T^κ over ``horizon`` rows."""

    kappa: Scalar
    horizon: Scalar

    def __post_init__(self) -> None:
        require_finite("kappa", self.kappa)
        require_positive("horizon", self.horizon)

    def __call__(self, offset: jax.Array, key: jax.Array, t: jax.Array) -> jax.Array:
        return _walk(offset, key, jnp.asarray(self.horizon, float) ** (self.kappa - 1.0))


@component
class Jumps:
    """A jump of a fixed length in a random direction after every ``period`` rows."""

    length: Scalar
    period: Scalar

    def __post_init__(self) -> None:
        require_non_negative("length", self.length)
        require_rows("period", self.period)

    def __call__(self, offset: jax.Array, key: jax.Array, t: jax.Array) -> jax.Array:
        due = (t > 1) & ((t - 1) % self.period == 0)
        return offset + jnp.where(due, self.length, 0) * draws.direction(key, offset.shape)


@component
class Sine:
    """An oscillation along the diagonal, reaching ``amplitude`` from the start."""

    amplitude: Scalar
    period: Scalar

    def __post_init__(self) -> None:
        require_finite("amplitude", self.amplitude)
        require_positive("period", self.period)

    def __call__(self, offset: jax.Array, key: jax.Array, t: jax.Array) -> jax.Array:
        wave = jnp.sin(2 * jnp.pi * (t % self.period) / self.period)
        return jnp.full_like(offset, self.amplitude / math.sqrt(offset.size) * wave)
