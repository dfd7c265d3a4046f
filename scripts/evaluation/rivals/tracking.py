"""The rivals on synthetic streams: their regrets at every setting that hindsight may choose."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import polars as pl

import clipsgd_jax as cs
from evaluation import measures
from evaluation.rivals import river_models

CLIPS = (0.5, 1, 2, 4, 8, 16, 64)
WINDOWS = (3, 7, 15, 31, 63, 127, 255, 511, 1023, 2047, 4095, 10_000)
RIVER_RATES = (0.001, 0.01, 0.1)
KALMAN_CORNERS = (1.0, 2.0, 4.0)


def _dog(clip: float) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(clip), optax.contrib.dog())


def _schedule_free(rate: float, clip: float) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(clip), optax.contrib.schedule_free_sgd(rate))


def _averaged(state: Any, iterate: jax.Array) -> jax.Array:
    return optax.contrib.schedule_free_eval_params(state[1], iterate)


# Each is a function from the loss and a setting to an estimator, and the axes of its grid.
ESTIMATORS: dict[str, tuple[Callable[..., Any], list[Any]]] = {
    "best_constant": (cs.ClippedSGD, [2.0 ** -np.arange(12), CLIPS]),
    "best_alpha": (
        lambda loss, alpha: cs.ClippedSGD(
            loss, cs.schedules.DoublingRate(alpha), cs.schedules.DoublingClip()
        ),
        [np.linspace(0, 1, 11)],
    ),
    "dog": (lambda loss, clip: cs.from_optax(loss, _dog, clip=clip), [CLIPS]),
    "schedule_free": (
        lambda loss, rate, clip: cs.from_optax(
            loss, _schedule_free, readout=_averaged, rate=rate, clip=clip
        ),
        [4.0 ** -np.arange(-1, 5), (1, 4, 16)],
    ),
}


@functools.partial(jax.jit, static_argnames=("name", "loss"))
def _estimator(samples: Any, truth: jax.Array, name: str, loss: Any) -> jax.Array:
    build, axes = ESTIMATORS[name]

    def regret(*setting: jax.Array) -> jax.Array:
        estimator = build(loss, *setting)

        def step(state: Any, row: Any) -> tuple[Any, jax.Array]:
            state, _ = estimator.step(state, row[0])
            return state, jnp.linalg.norm(state.params - row[1])

        return jax.lax.scan(step, estimator.init(0 * truth[0]), (samples, truth))[1].sum()

    return jax.vmap(regret)(*np.array(list(itertools.product(*axes)), np.float32).T)


@jax.jit
def _kalman(samples: Any, truth: jax.Array) -> jax.Array:
    """A Kalman filter that knows the variance of the noise and of the truth's steps.

    An innovation beyond c standard deviations has its noise inflated by the square of the excess,
    so that gross outliers are ignored; hindsight chooses c.
    """
    dimension = truth.shape[1]
    drift = jnp.mean(jnp.diff(truth, axis=0) ** 2)

    def regret(corner: jax.Array) -> jax.Array:
        def mean_step(state: Any, sample: jax.Array) -> Any:
            mean, variance = state[0], state[1] + drift
            innovation = sample - mean
            excess = jnp.mean(innovation**2) / (variance + 1 / dimension) / corner**2
            gain = variance / (variance + jnp.maximum(excess, 1) / dimension)
            return (mean + gain * innovation, variance * (1 - gain)), mean + gain * innovation

        def regression_step(state: Any, sample: Any) -> Any:
            (x, y), mean, covariance = sample, state[0], state[1] + drift * jnp.eye(dimension)
            innovation, direction = y - x @ mean, covariance @ x
            noise = jnp.maximum(innovation**2 / (x @ direction + 1) / corner**2, 1)
            # Features longer than twice the usual count for less too.
            noise = noise * jnp.maximum(x @ x / (4 * dimension), 1) ** 3
            gain = direction / (x @ direction + noise)
            mean = mean + gain * innovation
            return (mean, covariance - jnp.outer(gain, direction)), mean

        paired = isinstance(samples, tuple)
        first = 0 * truth[0], (jnp.eye(dimension) if paired else jnp.ones(())) / dimension
        path = jax.lax.scan(regression_step if paired else mean_step, first, samples)[1]
        return jnp.linalg.norm(path - truth, axis=1).sum()

    return jax.vmap(regret)(jnp.array(KALMAN_CORNERS))


def _rolling_medians(samples: np.ndarray) -> list[np.ndarray]:
    table = pl.DataFrame(samples)
    return [table.select(pl.all().rolling_median(w, min_samples=1)).to_numpy() for w in WINDOWS]


def settings() -> list[Any]:
    """Every grid, as plain numbers."""
    axes = [axis for _, axes in ESTIMATORS.values() for axis in axes]
    return [np.asarray(axis).tolist() for axis in (*axes, WINDOWS, RIVER_RATES, KALMAN_CORNERS)]


def regrets(samples: Any, truth: np.ndarray, everyone: bool) -> dict[str, np.ndarray]:
    """Run all the rivals that apply to a recording, or just the two kinds of clipped SGD."""
    paired = isinstance(samples, tuple)
    loss = cs.losses.linear_regression if paired else cs.losses.mean
    names = list(ESTIMATORS) if everyone else ["best_constant", "best_alpha"]
    found = {name: np.asarray(_estimator(samples, truth, name, loss)) for name in names}
    if not everyone:
        return found
    paths = {}
    if paired:
        X, y = samples
        paths["river"] = [river_models.weights(X, y, rate) for rate in RIVER_RATES]
    else:
        paths["rolling_median"] = _rolling_medians(samples)
        if truth.shape[1] == 1:
            paths["river"] = [river_models.means(samples, rate) for rate in RIVER_RATES]
    for name, each in paths.items():
        found[name] = np.array([measures.regret(path, truth) for path in each])
    return found | {"kalman": np.asarray(_kalman(samples, truth))}
