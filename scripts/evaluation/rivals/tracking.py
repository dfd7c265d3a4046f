"""The rivals on synthetic streams: their regrets at every setting that hindsight may choose."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import clipsgd_jax as cs
from evaluation import measures
from evaluation.rivals import river_models, windows

CLIPS = (0.5, 1, 2, 4, 8, 16, 64)
FEW_CLIPS = (1, 4, 16)
WINDOWS = (3, 7, 15, 31, 63, 127, 255, 511, 1023, 2047, 4095, 10_000)
RIVER_RATES = (0.001, 0.01, 0.1)


class Problem(NamedTuple):
    """A recording. Only the Kalman filter is told the variances of its noise and its drift."""

    samples: Any
    truth: Any
    noise_variance: Any

    @property
    def loss(self) -> Any:
        return cs.losses.linear_regression if isinstance(self.samples, tuple) else cs.losses.mean


class Rival(NamedTuple):
    """``build(problem, *setting)`` gives an estimator, for each combination of the axes' values."""

    build: Callable[..., Any]
    axes: list[Sequence[float]]


def _on_loss(kind: Callable[..., Any]) -> Callable[..., Any]:
    return lambda problem, *setting: kind(problem.loss, *setting)


def _doubling(problem: Problem, alpha: float) -> Any:
    rate = cs.schedules.DoublingRate(alpha)
    return cs.ClippedSGD(problem.loss, rate, cs.schedules.DoublingClip())


def _ader(problem: Problem, reach: float, clip: float) -> Any:
    """Its rates depend on D/G alone, so that is what the grid spans."""
    return cs.baselines.Ader(problem.loss, reach * clip, clip, len(problem.truth))


def _kalman(problem: Problem, threshold: float) -> Any:
    dimension = problem.truth.shape[1]
    return cs.baselines.RobustKalman(
        problem.loss,
        problem.noise_variance,
        drift_variance=jnp.mean(jnp.diff(problem.truth, axis=0) ** 2),
        threshold=threshold,
        prior_variance=1 / dimension,
        feature_norm=2 * dimension**0.5,  # Twice the usual length.
    )


def _clipped(optimizer: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """An optax optimiser behind a clip. The clip level comes first in its setting."""

    def build(problem: Problem, clip: float, *setting: float) -> Any:
        chain = optax.chain(optax.clip_by_global_norm(clip), optimizer(*setting))
        return cs.from_optax(problem.loss, chain, **options)

    return build


def _averaged(state: Any, iterate: jax.Array) -> jax.Array:
    return optax.contrib.schedule_free_eval_params(state[1], iterate)


ESTIMATORS = {
    "best_constant": Rival(_on_loss(cs.ClippedSGD), [2.0 ** -np.arange(12), CLIPS]),
    "best_alpha": Rival(_doubling, [np.linspace(0, 1, 11)]),
    "normalized": Rival(_on_loss(cs.baselines.NormalizedSGD), [2.0 ** -np.arange(-1, 13)]),
    "sign": Rival(_on_loss(cs.baselines.SignSGD), [2.0 ** -np.arange(-1, 16)]),
    "catoni": Rival(_on_loss(cs.baselines.Catoni), [2.0 ** -np.arange(12), (1 / 16, 1 / 4, 1, 4)]),
    "kalman": Rival(_kalman, [(1, 2, 4, 16)]),
    "ader": Rival(_ader, [4.0 ** -np.arange(6), FEW_CLIPS]),
    "dog": Rival(_clipped(optax.contrib.dog), [CLIPS]),
    "cocob": Rival(_clipped(optax.contrib.cocob), [CLIPS]),
    "prodigy": Rival(_clipped(optax.contrib.prodigy), [CLIPS]),
    "schedule_free": Rival(
        _clipped(optax.contrib.schedule_free_sgd, readout=_averaged),
        [FEW_CLIPS, 4.0 ** -np.arange(-1, 5)],
    ),
}


def _river(samples: Any, rate: float) -> np.ndarray:
    if isinstance(samples, tuple):
        return river_models.weights(*samples, rate)
    return river_models.means(samples, rate)


def _idle(samples: Any) -> np.ndarray:
    return np.zeros_like(samples[0] if isinstance(samples, tuple) else samples)


# Here ``build(samples, *setting)`` gives the estimate after each row.
PATHS = {
    "rolling_median": Rival(windows.rolling_median, [WINDOWS]),
    "median_of_means": Rival(windows.median_of_means, [(9, *WINDOWS[2::2], 10_000), (3, 9)]),
    "river": Rival(_river, [RIVER_RATES]),
    "idle": Rival(_idle, []),
}


def settings(name: str) -> list[tuple[float, ...]]:
    """A rival's grid, as plain numbers."""
    axes = (ESTIMATORS | PATHS)[name].axes
    return list(itertools.product(*(np.asarray(axis).tolist() for axis in axes)))


@functools.partial(jax.jit, static_argnames="name")
def _estimator(problem: Problem, name: str) -> jax.Array:
    def regret(*setting: jax.Array) -> jax.Array:
        estimator = ESTIMATORS[name].build(problem, *setting)

        def step(state: Any, row: Any) -> tuple[Any, jax.Array]:
            state, _ = estimator.step(state, row[0])
            return state, jnp.linalg.norm(state.params - row[1])

        first = estimator.init(0 * problem.truth[0])
        return jax.lax.scan(step, first, (problem.samples, problem.truth))[1].sum()

    return jax.vmap(regret)(*np.array(settings(name), np.float32).T)


def regrets(name: str, problem: Problem) -> np.ndarray:
    """A rival's regret at each of its settings."""
    if name in ESTIMATORS:
        return np.asarray(_estimator(problem, name))
    paths = (PATHS[name].build(problem.samples, *setting) for setting in settings(name))
    return np.array([measures.regret(path, problem.truth) for path in paths])
