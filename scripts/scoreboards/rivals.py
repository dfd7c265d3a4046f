"""Each method's regret on recorded rows, for every setting that hindsight may choose from."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import polars as pl
from river import linear_model, optim, preprocessing

import clipsgd_jax as cs

CLIPS = (0.5, 1, 2, 4, 8, 16, 64)
WINDOWS = (3, 7, 15, 31, 63, 127, 255, 511, 1023, 2047, 4095, 10_000)
RIVER_RATES = (0.001, 0.01, 0.1)
HUBER = 1.345


def _dog(clip: float) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(clip), optax.contrib.dog())


def _schedule_free(rate: float, clip: float) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(clip), optax.contrib.schedule_free_sgd(rate))


def _averaged(state: Any, iterate: jax.Array) -> jax.Array:
    return optax.contrib.schedule_free_eval_params(state[1], iterate)


# Each is a function from the loss and a setting to an estimator, and the axes of its grid.
ESTIMATORS: dict[str, tuple[Callable[..., Any], list[Any]]] = {
    "self_tuning": (lambda loss, _: cs.SelfTuning(loss), [[0]]),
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

    return jax.vmap(regret)(jnp.array([1.0, 2.0, 4.0]))


def _rolling_medians(samples: np.ndarray) -> list[np.ndarray]:
    table = pl.DataFrame(samples)
    return [table.select(pl.all().rolling_median(w, min_samples=1)).to_numpy() for w in WINDOWS]


def _river_path(samples: Any, rate: float) -> np.ndarray:
    """river's scaler and a linear model with a Huber loss; the estimate in the data's units."""
    model = linear_model.LinearRegression(
        optim.SGD(rate), optim.losses.Huber(HUBER), intercept_lr=rate
    )
    path = []
    if isinstance(samples, tuple):
        scaler = preprocessing.StandardScaler()
        for features, target in zip(samples[0].tolist(), samples[1].tolist(), strict=True):
            row = dict(enumerate(features))
            scaler.learn_one(row)
            model.learn_one(scaler.transform_one(row), target)
            weights, variances = model.weights, scaler.vars
            path.append([weights[j] / (variances[j] ** 0.5 or 1) for j in row])
    else:
        scaled = preprocessing.TargetStandardScaler(model)
        for value in samples[:, 0].tolist():
            scaled.learn_one({}, value)
            path.append([scaled.predict_one({})])
    return np.array(path)


def regrets(rows: Any, everyone: bool) -> dict[str, np.ndarray]:
    """Run the methods on a recording: all that apply, or just ours and the first two rivals."""
    samples, truth = jax.tree.map(np.asarray, (rows.samples, rows.truth))
    paired = isinstance(samples, tuple)
    loss = cs.losses.linear_regression if paired else cs.losses.mean
    names = list(ESTIMATORS)[: None if everyone else 3]
    found = {name: np.asarray(_estimator(samples, truth, name, loss)) for name in names}
    if not everyone:
        return found
    paths = {} if paired else {"rolling_median": _rolling_medians(samples)}
    if paired or truth.shape[1] == 1:
        paths["river"] = [_river_path(samples, rate) for rate in RIVER_RATES]
    for name, each in paths.items():
        found[name] = np.linalg.norm(np.array(each) - truth, axis=2).sum(axis=1)
    return found | {"kalman": np.asarray(_kalman(samples, truth))}
