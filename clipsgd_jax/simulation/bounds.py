"""Finite-sample bounds on regret, in NumPy float64. Arguments broadcast.

``theory`` describes the constants and exports the functions. The repaired forms of the paper's two
sum the per-step inequalities of its proofs. They are not theorems: the proofs drop a cross term
when they separate the drift. The paper allows any η > 0, but its proofs need η ≤ 1/(M + m), and
with a larger step regret can pass the bounds by any factor.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from clipsgd_jax.core.checks import require
from clipsgd_jax.estimators.tuning.guard import RATES

CONCENTRATION = 80.0
"""The constant C of the sub-Gaussian results, of which the paper says only that C > 80."""

_ROUNDING = 1e-5

Numbers = float | np.ndarray
_Check = tuple[Callable[[np.ndarray], Any], str]

_POSITIVE: _Check = lambda x: (x > 0) & np.isfinite(x), "positive and finite"
_NOT_NEGATIVE: _Check = lambda x: (x >= 0) & np.isfinite(x), "finite and not negative"
_CHECKS: dict[str, _Check] = {
    "alpha": (lambda x: (x >= 0) & (x <= 1), "from 0 to 1"),
    "beta": (np.isfinite, "finite"),
    "clip_norm": (lambda x: x > 0, "positive"),
    "corruptions": _NOT_NEGATIVE,
    "diameter": (lambda x: x > 0, "positive"),
    "failure_probability": (lambda x: (x > 0) & (x < 1), "between 0 and 1"),
    "first_error": _NOT_NEGATIVE,
    "horizon": (lambda x: (x >= 1) & np.isfinite(x), "finite and at least 1"),
    "largest_variance": _NOT_NEGATIVE,
    "path_length": _NOT_NEGATIVE,
    "total_variance": _NOT_NEGATIVE,
}


def require_constants(constants: dict[str, Any]) -> None:
    """Check a problem's constants by name. One without a rule of its own must be positive."""
    for name, value in constants.items():
        require(name, value, *_CHECKS.get(name, _POSITIVE))


def _checked(**constants: Numbers) -> list[np.ndarray]:
    require_constants(constants)
    return [np.asarray(value, np.float64) for value in constants.values()]


def _require_stable(rate: np.ndarray, convexity: np.ndarray, smoothness: Numbers | None) -> None:
    """Check η ≤ 1/(M + m), to float32 rounding. Without M, warn of an η that no M allows."""
    if smoothness is not None:
        (largest,) = _checked(smoothness=smoothness)
        require("smoothness - strong_convexity", largest - convexity, *_NOT_NEGATIVE)
        name, holds = "learning_rate * (smoothness + strong_convexity)", "at most 1 for the bound"
        require(name, rate * (largest + convexity), lambda x: x <= 1 + _ROUNDING, holds)
    elif np.any(2 * rate * convexity > 1 + _ROUNDING):
        warnings.warn(
            "the bound needs learning_rate ≤ 1/(smoothness + strong_convexity), which no "
            "smoothness allows here; regret can exceed it",
            RuntimeWarning,
            stacklevel=3,
        )


def _require_level(level: np.ndarray, least: np.ndarray, formula: str) -> None:
    if np.any(level < least * (1 - _ROUNDING)):
        raise ValueError(
            f"the bound needs a clip_norm of at least {formula} = {least}, got {level}"
        )


def sub_gaussian_bound(
    *,
    horizon: Numbers,
    learning_rate: Numbers,
    clip_norm: Numbers,
    total_variance: Numbers,
    largest_variance: Numbers,
    strong_convexity: Numbers = 1.0,
    smoothness: Numbers | None = None,
    gradient_bound: Numbers | None = None,
    path_length: Numbers = 0.0,
    corruptions: Numbers = 0,
    diameter: Numbers = np.inf,
    first_error: Numbers = 0.0,
    failure_probability: Numbers = 0.05,
    printed: bool = False,
) -> np.ndarray:
    """Equation 8 (Theorem 4.3). It needs η ≤ 1/(M + m) and λ ≥ G + σ + 80·√(ν·ln(2T/δ)).

    Given ``smoothness`` and ``gradient_bound``, settings outside that range are a ``ValueError``.
    Without M, an η above 1/(2m) gives a warning; without G, λ is not checked.
    ``first_error`` is ‖θ₁ − θ*₁‖. Without corruptions the diameter may be infinite.

    >>> round(sub_gaussian_bound(horizon=1e4, learning_rate=0.01, clip_norm=50.0, path_length=100,
    ...     total_variance=5, largest_variance=5 / 256, printed=True))
    212535
    """
    rows, rate, level, variance, largest, m, drift, count, width, first, delta = _checked(
        horizon=horizon,
        learning_rate=learning_rate,
        clip_norm=clip_norm,
        total_variance=total_variance,
        largest_variance=largest_variance,
        strong_convexity=strong_convexity,
        path_length=path_length,
        corruptions=corruptions,
        diameter=diameter,
        first_error=first_error,
        failure_probability=failure_probability,
    )

    def noise(events: int) -> np.ndarray:
        return np.sqrt(variance) + CONCENTRATION * np.sqrt(largest * np.log(events * rows / delta))

    _require_stable(rate, m, smoothness)
    if gradient_bound is not None:
        least = _checked(gradient_bound=gradient_bound)[0] + noise(2)
        _require_level(level, least, "G + σ + 80·√(ν·ln(2T/δ))")
    clean = 2 * (first + drift) / (rate * m) + rows * noise(6) * np.sqrt(2 * rate / m)
    mixed = 2 * np.sqrt(rows * drift / rate) / m
    level, width = np.where(count > 0, level, 0), np.where(count > 0, width, 0)
    reach = np.sqrt(level * width / rate)
    if printed:
        return clean + mixed * np.sqrt(noise(2)) + count * (2 * level / m + 2 * reach)
    return np.sqrt(2) * (clean + mixed * np.sqrt(2 * noise(6)) + 4 * count * (level + reach) / m)


def heavy_tailed_bound(
    *,
    horizon: Numbers,
    learning_rate: Numbers,
    clip_norm: Numbers,
    total_variance: Numbers,
    strong_convexity: Numbers = 1.0,
    smoothness: Numbers | None = None,
    gradient_bound: Numbers | None = None,
    path_length: Numbers = 0.0,
    corruptions: Numbers = 0,
    diameter: Numbers = np.inf,
    first_error: Numbers = 0.0,
    failure_probability: Numbers = 0.05,
    printed: bool = False,
) -> np.ndarray:
    """Equation 41 (Theorem 5.1). It needs η ≤ 1/(M + m), λ ≥ 2G and σ > 0.

    The range is checked as in ``sub_gaussian_bound``.
    """
    require("total_variance", total_variance, *_POSITIVE)
    require("clip_norm", clip_norm, *_POSITIVE)
    rows, rate, level, variance, m, drift, count, width, first, delta = _checked(
        horizon=horizon,
        learning_rate=learning_rate,
        clip_norm=clip_norm,
        total_variance=total_variance,
        strong_convexity=strong_convexity,
        path_length=path_length,
        corruptions=corruptions,
        diameter=diameter,
        first_error=first_error,
        failure_probability=failure_probability,
    )
    _require_stable(rate, m, smoothness)
    if gradient_bound is not None:
        _require_level(level, 2 * _checked(gradient_bound=gradient_bound)[0], "2G")
    sigma, root_log = np.sqrt(variance), np.sqrt(np.log(2 * rows / delta))
    common = 2 * (first + drift) / (rate * m) + 4 * sigma * rows * np.sqrt(rate / (level * m))
    common = common + 6 * rate * level * rows * root_log
    fluctuation = 3 * rows * rate**0.75 * np.sqrt(level * sigma * root_log) / m**0.25
    mixed = np.sqrt(rows * drift / (rate * level))
    reach = 4 * count * np.sqrt(level * np.where(count > 0, width, 0) / rate) / m
    noise_to_level = sigma / (level * np.sqrt(m * rate))
    if printed:
        factor = 91 * noise_to_level + 2 * level * np.sqrt(m) / sigma + 2
        outside = fluctuation + (3 * sigma / m + 2 * level) * mixed + reach
        outside = outside + 4 * level * count / (rate * m)
        return factor * (common + 7 * sigma * rows * rate / m) + outside
    inside = common + 7 * sigma * rows * np.sqrt(rate / m) + fluctuation + reach
    inside = inside + ((6 * sigma + 4 * level) * mixed + 4 * level * count) / m
    return (15 * noise_to_level + 2 * level / sigma + 2) * inside


def self_tuning_bound(
    *,
    horizon: Numbers,
    clip_norm: Numbers,
    diameter: Numbers,
    gradient_bound: Numbers,
    total_variance: Numbers,
    strong_convexity: Numbers = 1.0,
    path_length: Numbers = 0.0,
    corruptions: Numbers = 0,
    failure_probability: Numbers = 0.05,
) -> np.ndarray:
    """The theorem of docs/self-tuning-proof.md, for ``SelfTuning`` with a set and a clip level.

    It needs λ > G and a finite diameter. The estimator is told only λ and the set.

    >>> round(self_tuning_bound(horizon=1e6, clip_norm=10.0, diameter=2.0, gradient_bound=2.0,
    ...     total_variance=1.0))
    275993
    """
    require("clip_norm", clip_norm, *_POSITIVE)
    require("diameter", diameter, *_POSITIVE)
    rows, level, width, largest, variance, m, drift, count, delta = _checked(
        horizon=horizon,
        clip_norm=clip_norm,
        diameter=diameter,
        gradient_bound=gradient_bound,
        total_variance=total_variance,
        strong_convexity=strong_convexity,
        path_length=path_length,
        corruptions=corruptions,
        failure_probability=failure_probability,
    )
    require("clip_norm - gradient_bound", level - largest, *_POSITIVE)
    log = np.log(2 / delta)
    factor = 2 + np.sqrt(5) + np.min([(0.5 + drift / width) / rho + rho for rho in RATES], axis=0)
    squares = 2 * rows * (variance + largest**2) + level**2 * (count + log)
    total = factor * width * np.sqrt(squares) + 2 * level * width * (count + log)
    total = total + 3 * variance * log / m
    bias = rows * variance / (3 * m * (level - largest))
    return np.sqrt(4 * rows * total / (3 * m)) + bias + drift + width
