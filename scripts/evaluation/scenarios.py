"""The synthetic streams. The truth starts at 1/√d, and the noise has total variance 1."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import clipsgd_jax as cs
from clipsgd_jax import streams

STEPS = 10_000
CORRELATION = 0.9  # Of neighbouring coordinates, where they are correlated.
SPREAD = 100  # The largest coordinate's deviation over the smallest's, where they differ.


class Scenario(NamedTuple):
    labels: dict[str, Any]
    stream: Any
    adversary: Any
    noise_variance: Any  # Of the target, or of each coordinate of a mean's noise.

    def record(self, seed: int) -> tuple[Any, np.ndarray]:
        """The samples, which are a pair (X, y) for a regression, and the truth at each row."""
        rows = streams.record(self.stream, steps=STEPS, seed=seed, adversary=self.adversary)
        return jax.tree.map(np.asarray, (rows.samples, rows.truth))


@cs.component
class Shaped:
    """Noise from ``draw(key, shape)``, which has mean 0 and a mean variance of 1."""

    draw: Callable[..., jax.Array]
    scale: float

    def __call__(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return self.scale * self.draw(key, shape)


def _uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return math.sqrt(3) * jax.random.uniform(key, shape, minval=-1)


def _lognormal(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    raw = jnp.exp(jax.random.normal(key, shape))
    return (raw - math.sqrt(math.e)) / math.sqrt(math.e * (math.e - 1))


def _two_modes(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    mode, jitter = jax.random.split(key)
    high = jax.random.bernoulli(mode, 0.2, shape)
    return 0.96 * (high - 0.2) / 0.4 + 0.28 * jax.random.normal(jitter, shape)


def _deviations(dimension: int) -> np.ndarray:
    """Evenly spread on a log scale, with a mean square of 1."""
    deviations = np.geomspace(1, SPREAD, dimension)
    return deviations / np.sqrt(np.mean(deviations**2))


def _anisotropic(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return _deviations(*shape) * jax.random.normal(key, shape)


def _correlated(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    index = np.arange(*shape)
    covariance = CORRELATION ** np.abs(index[:, None] - index)
    return np.linalg.cholesky(covariance) @ jax.random.normal(key, shape)


def _ramp(offset: jax.Array, key: jax.Array, t: jax.Array) -> jax.Array:
    return offset + 0.01 / math.sqrt(offset.size)


# Each is (tasks, noises by their scale, drifts, corruptions as (when, size of a mean's outlier)).
SUITES: dict[str, tuple[Any, ...]] = {
    "main": (
        [("mean", 1), ("mean", 32), ("regression", 8)],
        {
            "gaussian": streams.Gaussian,
            "student": lambda scale: streams.StudentT(2.5, scale),
            "pareto": lambda scale: streams.Pareto(2.5, scale),
        },
        {
            "none": streams.RandomWalk(0.0),
            "slow walk": streams.RandomWalk(0.003),
            "fast walk": streams.RandomWalk(0.1),
            "jumps": streams.Jumps(3.0, 1112),
            "sine": streams.Sine(2.0, 2500),
        },
        {
            "none": (streams.AtRandom(0.0), 100),
            "1%": (streams.AtRandom(0.01), 100),
            "bursts": (streams.Every(1000, 10), 100),
        },
    ),
    "other": (
        [("mean", 1), ("mean", 4), ("regression", 2), ("regression", 30)],
        {
            "uniform": lambda scale: Shaped(_uniform, scale),
            "lognormal": lambda scale: Shaped(_lognormal, scale),
            "two modes": lambda scale: Shaped(_two_modes, scale),
        },
        {
            "ramp": _ramp,
            "fast sine": streams.Sine(5.0, 300),
            "small jumps": streams.Jumps(1.0, 200),
            "large jumps": streams.Jumps(30.0, 2000),
        },
        {"none": (streams.AtRandom(0.0), 15), "5%": (streams.AtRandom(0.05), 15)},
    ),
    # Here a regression's noise is Gaussian, and these "noises" draw its features.
    "wide": (
        [("mean", 16), ("mean", 256), ("regression", 32), ("regression", 256)],
        {
            "anisotropic": lambda scale: Shaped(_anisotropic, scale),
            "correlated": lambda scale: Shaped(_correlated, scale),
        },
        {
            "none": streams.RandomWalk(0.0),
            "slow walk": streams.RandomWalk(0.003),
            "jumps": streams.Jumps(3.0, 1112),
        },
        {"none": (streams.AtRandom(0.0), 100), "1%": (streams.AtRandom(0.01), 100)},
    ),
}


def scenarios() -> Iterator[Scenario]:
    for suite, (tasks, noises, drifts, corruptions) in SUITES.items():
        for (task, d), noise, drift, corruption in itertools.product(
            tasks, noises, drifts, corruptions
        ):
            unit, (when, size) = d**-0.5, corruptions[corruption]
            stream: streams.Mean | streams.Regression
            if task == "mean":
                stream = streams.Mean(d, drifts[drift], noises[noise](unit), start=unit)
                adversary = streams.Corruption(when, streams.Displaced(size * unit))
                variance = _deviations(d) ** 2 / d if noise == "anisotropic" else 1 / d
            else:
                role = "features" if suite == "wide" else "noise"
                drawn = {role: noises[noise](1.0)}
                stream = streams.Regression(d, drifts[drift], start=unit, **drawn)
                adversary, variance = streams.Corruption(when, streams.Leverage(10.0)), 1.0
            labels = {"suite": suite, "task": task, "dimension": d, "noise": noise}
            labels |= {"drift": drift, "corruption": corruption}
            yield Scenario(labels, stream, adversary, variance)
