"""The sweeps and the single stream as numba kernels, in float32, with no guards."""

from typing import Any

import numba
import numpy as np
from numpy import float32

from benchmarks import workload
from benchmarks.measure import Case
from benchmarks.workload import ALPHAS, CLIP, DIMENSION, KAPPAS, SEEDS, STEPS, sweep_answer

fast = numba.njit(fastmath=True, error_model="numpy")
Array = np.ndarray


@fast
def _pareto(random: np.random.Generator, tail: Any) -> Any:
    one = float32(1)
    raw = np.exp(random.standard_exponential(dtype=float32) / tail)
    return (raw - tail / (tail - one)) * (tail - one) * np.sqrt(one - float32(2) / tail)


@fast
def _dot(a: Array, b: Array) -> Any:
    total = float32(0)
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@fast
def _squared_distance(a: Array, b: Array) -> Any:
    total = float32(0)
    for j in range(len(a)):
        total += (a[j] - b[j]) * (a[j] - b[j])
    return total


@fast
def _one_seed(random: np.random.Generator, regression: bool, regret: Array) -> None:
    """All settings share the seed's numbers, and each update shares a pass with the regret."""
    params = np.zeros((len(KAPPAS), len(ALPHAS), DIMENSION), float32)
    truths = np.full((len(KAPPAS), DIMENSION), DIMENSION**-0.5 * regression, float32)
    deviations = (STEPS ** (KAPPAS - 1.0) / DIMENSION**0.5).astype(float32)
    move = np.empty(DIMENSION, float32)
    vector, sample = np.empty_like(move), np.empty_like(move)
    horizon, rates, level = 1, np.ones(len(ALPHAS), float32), float32(2)
    for t in range(1, STEPS + 1):
        if t > horizon:
            horizon *= 2
            rates, level = (float(horizon) ** -ALPHAS).astype(float32), float32(2 * horizon**0.25)
        for j in range(DIMENSION):
            move[j] = random.standard_normal(dtype=float32)
            if regression:
                vector[j] = _pareto(random, float32(4.1))
            else:
                vector[j] = random.standard_normal(dtype=float32)
        length = np.sqrt(_dot(vector, vector))
        if regression:
            noise = float32(3**0.5) * _pareto(random, float32(2.5))
        else:
            noise = float32(5**0.5) * _pareto(random, float32(3)) / length
        for k in range(len(KAPPAS)):
            truth = truths[k]
            for j in range(DIMENSION):
                truth[j] += deviations[k] * move[j]
                sample[j] = truth[j] + noise * vector[j]
            target = _dot(vector, truth) + noise
            for a in range(len(ALPHAS)):
                theta, error = params[k, a], float32(0)
                if regression:
                    residual = _dot(vector, theta) - target
                    step = rates[a] * min(max(residual, -level / length), level / length)
                    for j in range(DIMENSION):
                        theta[j] -= step * vector[j]
                        error += (theta[j] - truth[j]) * (theta[j] - truth[j])
                else:
                    norm = np.sqrt(_squared_distance(theta, sample))
                    step = rates[a] * min(float32(1), level / norm)
                    for j in range(DIMENSION):
                        theta[j] -= step * (theta[j] - sample[j])
                        error += (theta[j] - truth[j]) * (theta[j] - truth[j])
                regret[a, k] += np.sqrt(error)


@numba.njit(parallel=True)
def _all_seeds(generators: Any, regression: bool) -> Array:
    regret = np.zeros((len(generators), len(ALPHAS), len(KAPPAS)), float32)
    for seed in numba.prange(len(generators)):
        _one_seed(generators[np.int64(seed)], regression, regret[seed])
    return regret


def sweep(task: str) -> Case:
    def work() -> Array:
        generators = numba.typed.List(np.random.default_rng(0).spawn(SEEDS))
        return sweep_answer(np.moveaxis(_all_seeds(generators, task == "regression"), 0, -1))

    return work, 1


@fast
def _mean(samples: Array, _targets: Array, rate: Any, level: Any) -> tuple[Array, Array]:
    theta, info = np.zeros(samples.shape[1], float32), np.empty((2, len(samples)), float32)
    for t in range(len(samples)):
        squares = _squared_distance(theta, samples[t])
        norm = np.sqrt(squares)
        info[0, t], info[1, t] = squares / float32(2), norm
        step = rate * level / norm if norm > level else rate
        for j in range(len(theta)):
            theta[j] -= step * (theta[j] - samples[t, j])
    return theta, info


@fast
def _regression(features: Array, targets: Array, rate: Any, level: Any) -> tuple[Array, Array]:
    theta, info = np.zeros(features.shape[1], float32), np.empty((2, len(features)), float32)
    for t in range(len(features)):
        residual, squares = -targets[t], float32(0)
        for j in range(len(theta)):
            residual += features[t, j] * theta[j]
            squares += features[t, j] * features[t, j]
        norm = abs(residual) * np.sqrt(squares)
        info[0, t], info[1, t] = residual * residual / float32(2), norm
        step = residual * (rate * level / norm if norm > level else rate)
        for j in range(len(theta)):
            theta[j] -= step * features[t, j]
    return theta, info


def run(task: str, dimension: int) -> Case:
    features, targets, rate = workload.stream(dimension)
    kernel = _mean if task == "mean" else _regression
    return lambda: kernel(features, targets, float32(rate), float32(CLIP))[0], len(features)
