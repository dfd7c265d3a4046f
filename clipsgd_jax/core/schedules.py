"""Learning rates and clip levels over time: ``Schedule(count) -> scalar``.

As in optax, ``count`` is the number of steps already taken, so the paper's t is ``count + 1``.
``strong_convexity`` is the paper's m.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from clipsgd_jax.core.checks import require, require_finite, require_non_negative, require_positive
from clipsgd_jax.core.pytree import Scalar, component

__all__ = ["DoublingClip", "DoublingRate", "FixedHorizonClip", "FixedHorizonRate", "InverseTime"]

Count = int | jax.Array
Schedule = Callable[[jax.Array], Scalar]


def value_at(setting: Scalar | Schedule, count: jax.Array) -> Scalar:
    """Evaluate a setting that is a number or a schedule."""
    return setting(count) if callable(setting) else setting


def doublings(count: Count) -> jax.Array:
    """log₂ H, where H is the smallest power of two that is at least t. Exact for every count."""
    steps = jnp.asarray(count).astype(jnp.int32)
    return 32 - jax.lax.clz(steps)


def _power(base: Scalar, exponent: Scalar) -> jax.Array:
    return jnp.asarray(base, float) ** jnp.asarray(exponent, float)


def _doubling_power(count: Count, exponent: Scalar) -> jax.Array:
    return jnp.exp2(doublings(count).astype(float) * jnp.asarray(exponent, float))


@component
class FixedHorizonRate:
    """η = 1/(m·T^α), for a known horizon T."""

    alpha: Scalar
    horizon: Scalar
    strong_convexity: Scalar = 1.0

    def __post_init__(self) -> None:
        require_non_negative("alpha", self.alpha)
        require_positive("horizon", self.horizon)
        require_positive("strong_convexity", self.strong_convexity)

    def __call__(self, count: Count) -> jax.Array:
        return _power(self.horizon, -self.alpha) / self.strong_convexity


@component
class FixedHorizonClip:
    """λ = scale·T^β, for a known horizon T."""

    beta: Scalar
    horizon: Scalar
    scale: Scalar = 2.0

    def __post_init__(self) -> None:
        require_finite("beta", self.beta)
        require_positive("horizon", self.horizon)
        require_positive("scale", self.scale)

    def __call__(self, count: Count) -> jax.Array:
        return self.scale * _power(self.horizon, self.beta)


@component
class DoublingRate:
    """η = 1/(m·H^α), where H is the smallest power of two that is at least t (Algorithm 2).

    >>> [round(float(DoublingRate(alpha=1.0)(count)), 3) for count in range(5)]
    [1.0, 0.5, 0.25, 0.25, 0.125]
    """

    alpha: Scalar
    strong_convexity: Scalar = 1.0

    def __post_init__(self) -> None:
        require_non_negative("alpha", self.alpha)
        require_positive("strong_convexity", self.strong_convexity)

    def __call__(self, count: Count) -> jax.Array:
        return _doubling_power(count, -self.alpha) / self.strong_convexity


@component
class DoublingClip:
    """λ = scale·H^β, with H as in ``DoublingRate``. The defaults are the paper's experiments'."""

    beta: Scalar = 0.25
    scale: Scalar = 2.0

    def __post_init__(self) -> None:
        require_finite("beta", self.beta)
        require_positive("scale", self.scale)

    def __call__(self, count: Count) -> jax.Array:
        return self.scale * _doubling_power(count, self.beta)


@component
class InverseTime:
    """η = 1/(m·(t + offset)): the baseline's 1/(m(t+1)), or 1/(mt) with ``offset=0``."""

    strong_convexity: Scalar = 1.0
    offset: Scalar = 1.0

    def __post_init__(self) -> None:
        require_positive("strong_convexity", self.strong_convexity)
        require("offset", self.offset, lambda offset: offset > -1, "above -1")

    def __call__(self, count: Count) -> jax.Array:
        return 1 / (self.strong_convexity * (jnp.asarray(count, float) + 1 + self.offset))
