"""The paper's tuning rules, as ready estimators, its two finite-sample bounds, and ours.

The arguments are the paper's constants:

=======================  ===  ==========================================================
``horizon``              T    the number of rows
``strong_convexity``     m    of the expected loss
``smoothness``           M    of the expected loss
``gradient_bound``       G    on the norm of the expected gradient, over the allowed set
``total_variance``       σ²   the trace of the gradient's covariance
``largest_variance``     ν    its largest eigenvalue
``failure_probability``  δ    the chance that a bound is allowed to fail
=======================  ===  ==========================================================

Where the printed text is wrong, the default is our repair and ``printed=True`` gives the text.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from clipsgd_jax.core.checks import require
from clipsgd_jax.core.estimators import ClippedSGD, ClippedSGDState, StepInfo
from clipsgd_jax.core.losses import Loss, mean
from clipsgd_jax.core.projections import Projection
from clipsgd_jax.core.pytree import PyTree, Scalar, component
from clipsgd_jax.core.schedules import DoublingClip, DoublingRate, InverseTime, Schedule
from clipsgd_jax.core.transformation import clipped_sgd
from clipsgd_jax.simulation.bounds import (
    CONCENTRATION,
    heavy_tailed_bound,
    require_constants,
    self_tuning_bound,
    sub_gaussian_bound,
)

__all__ = [
    "Tuned",
    "algorithm_2",
    "corollary_4_6",
    "corollary_4_7",
    "corollary_4_8",
    "corollary_5_3",
    "corollary_20_2",
    "corollary_20_4",
    "heavy_tailed_bound",
    "self_tuning_bound",
    "sub_gaussian_bound",
    "theorem_4_3",
    "theorem_5_1",
]

Setting = Scalar | Schedule
Constants = dict[str, Any]


@component
class Tuned:
    """Clipped SGD whose η and λ follow from a rule. Sweeping a constant moves both as it says.

    >>> tuned = theorem_5_1(alpha=0.75, horizon=10_000, gradient_bound=1.0)
    >>> round(float(tuned.learning_rate), 6), round(float(tuned.clip_norm), 4)
    (0.001, 20.0)
    """

    loss: Loss
    projection: Projection | None
    rule: Callable[[Constants], tuple[Setting, Setting]]
    constants: Constants

    def __post_init__(self) -> None:
        if not callable(self.loss):
            raise TypeError(f"the loss must be a function, got {self.loss!r}")
        require_constants(self.constants)
        if "smoothness" in self.constants:
            gap = self.constants["smoothness"] - self.constants["strong_convexity"]
            require("smoothness - strong_convexity", gap, lambda x: x >= 0, "zero or more")

    @property
    def learning_rate(self) -> Setting:
        return self.rule(self.constants)[0]

    @property
    def clip_norm(self) -> Setting:
        return self.rule(self.constants)[1]

    def as_optax(self) -> optax.GradientTransformation:
        """The same update as an optax transformation."""
        return clipped_sgd(*self.rule(self.constants), self.projection)

    def _estimator(self) -> ClippedSGD:
        return ClippedSGD(self.loss, *self.rule(self.constants), self.projection)

    def init(self, params: PyTree) -> ClippedSGDState:
        return self._estimator().init(params)

    def step(self, state: ClippedSGDState, sample: Any) -> tuple[ClippedSGDState, StepInfo]:
        return self._estimator().step(state, sample)


def _tuned(loss: Loss, projection: Projection | None, rule: Any, **constants: Any) -> Tuned:
    return Tuned(loss, projection, rule, constants)


def _power(given: Constants, exponent: Scalar) -> jax.Array:
    return jnp.asarray(given["horizon"], float) ** jnp.asarray(exponent, float)


def _rate(given: Constants, alpha: Scalar) -> jax.Array:
    return 1 / (given["strong_convexity"] * _power(given, alpha))


def _sub_gaussian(given: Constants) -> tuple[Setting, Setting]:
    logarithm = jnp.log(2.0 * given["horizon"] / given["failure_probability"])
    tail = CONCENTRATION * jnp.sqrt(given["largest_variance"] * logarithm)
    level = given["gradient_bound"] + jnp.sqrt(given["total_variance"]) + tail
    return _rate(given, given["alpha"]), level


def theorem_4_3(
    loss: Loss = mean,
    *,
    alpha: Scalar,
    horizon: Scalar,
    gradient_bound: Scalar,
    total_variance: Scalar,
    largest_variance: Scalar,
    strong_convexity: Scalar = 1.0,
    failure_probability: Scalar = 0.05,
    projection: Projection | None = None,
) -> Tuned:
    """For sub-Gaussian gradients: η = 1/(mT^α) and λ = G + σ + 80·√(ν·ln(2T/δ))."""
    return _tuned(
        loss,
        projection,
        _sub_gaussian,
        alpha=alpha,
        horizon=horizon,
        gradient_bound=gradient_bound,
        total_variance=total_variance,
        largest_variance=largest_variance,
        strong_convexity=strong_convexity,
        failure_probability=failure_probability,
    )


def _stationary(given: Constants) -> tuple[Setting, Setting]:
    rate = _rate(given, 1) if "horizon" in given else InverseTime(given["strong_convexity"])
    return rate, float("inf")


def corollary_4_6(
    loss: Loss = mean,
    *,
    horizon: Scalar | None = None,
    strong_convexity: Scalar = 1.0,
    printed: bool = False,
    projection: Projection | None = None,
) -> Tuned:
    """For no drift and no corruption: η = 1/(m(t+1)), unclipped.

    The printed η = 1/(mT) needs ``horizon``, and keeps over a third of its starting error.
    """
    known = {"horizon": horizon} if printed else {}
    return _tuned(loss, projection, _stationary, strong_convexity=strong_convexity, **known)


def _noiseless(given: Constants) -> tuple[Setting, Setting]:
    return 1 / given["smoothness" if "smoothness" in given else "strong_convexity"], float("inf")


def corollary_4_7(
    loss: Loss = mean,
    *,
    smoothness: Scalar,
    strong_convexity: Scalar = 1.0,
    printed: bool = False,
    projection: Projection | None = None,
) -> Tuned:
    """For no noise and no corruption: η = 1/M, unclipped. The printed 1/m diverges if M > 2m."""
    known = {} if printed else {"smoothness": smoothness}
    return _tuned(loss, projection, _noiseless, strong_convexity=strong_convexity, **known)


def corollary_4_8(loss: Loss = mean, **constants: Any) -> Tuned:
    """``theorem_4_3`` with α = 2/3. It takes that function's other arguments."""
    return theorem_4_3(loss, alpha=2 / 3, **constants)


def _heavy_tailed(given: Constants) -> tuple[Setting, Setting]:
    beta = given.get("beta", given["alpha"] / 3)
    return _rate(given, given["alpha"]), 2 * given["gradient_bound"] * _power(given, beta)


def theorem_5_1(
    loss: Loss = mean,
    *,
    alpha: Scalar,
    horizon: Scalar,
    gradient_bound: Scalar,
    strong_convexity: Scalar = 1.0,
    projection: Projection | None = None,
) -> Tuned:
    """For any noise of finite variance: η = 1/(mT^α) and λ = 2G·T^(α/3)."""
    known = {"gradient_bound": gradient_bound, "strong_convexity": strong_convexity}
    return _tuned(loss, projection, _heavy_tailed, alpha=alpha, horizon=horizon, **known)


def corollary_5_3(loss: Loss = mean, **constants: Any) -> Tuned:
    """``theorem_5_1`` with α = 1/2. It takes that function's other arguments."""
    return theorem_5_1(loss, alpha=0.5, **constants)


def _bracketed(given: Constants) -> tuple[Setting, Setting]:
    level = (2.0 * given["gradient_bound"] * given["horizon"]) ** given["beta"]
    return _rate(given, given["alpha"]), level


def corollary_20_2(
    loss: Loss = mean,
    *,
    alpha: Scalar,
    beta: Scalar,
    horizon: Scalar,
    gradient_bound: Scalar,
    strong_convexity: Scalar = 1.0,
    printed: bool = False,
    projection: Projection | None = None,
) -> Tuned:
    """η = 1/(mT^α) and λ = 2G·T^β. The printed λ = (2GT)^β can be below the 2G that it needs."""
    known = {"gradient_bound": gradient_bound, "strong_convexity": strong_convexity}
    rule = _bracketed if printed else _heavy_tailed
    return _tuned(loss, projection, rule, alpha=alpha, beta=beta, horizon=horizon, **known)


def _fifth_root(given: Constants) -> tuple[Setting, Setting]:
    return _rate(given, 0.5), jnp.maximum(2 * given["gradient_bound"], _power(given, 0.2))


def corollary_20_4(
    loss: Loss = mean,
    *,
    horizon: Scalar,
    gradient_bound: Scalar,
    strong_convexity: Scalar = 1.0,
    projection: Projection | None = None,
) -> Tuned:
    """η = 1/(m√T) and λ = max(2G, T^(1/5))."""
    known = {"gradient_bound": gradient_bound, "strong_convexity": strong_convexity}
    return _tuned(loss, projection, _fifth_root, horizon=horizon, **known)


def _doubling(given: Constants) -> tuple[Setting, Setting]:
    convexity = given["strong_convexity"]
    scale = 2 * convexity * (given["gradient_bound"] + 1)
    return DoublingRate(given["alpha"], convexity), DoublingClip(given["beta"], scale)


def algorithm_2(
    loss: Loss = mean,
    *,
    alpha: Scalar,
    beta: Scalar,
    gradient_bound: Scalar,
    strong_convexity: Scalar = 1.0,
    projection: Projection | None = None,
) -> Tuned:
    """For an unknown horizon: η = 1/(mH^α) and λ = 2m(G+1)·H^β, as H doubles to stay above t.

    The first row has η = 1/m, where the listing has 1.
    """
    require("beta", beta, lambda x: x <= 0.5, "at most 0.5")
    known = {"gradient_bound": gradient_bound, "strong_convexity": strong_convexity}
    return _tuned(loss, projection, _doubling, alpha=alpha, beta=beta, **known)
