"""The sweeps behind Figures 2 to 4: regret against α on the paper's two streams."""

import dataclasses
import math
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from clipsgd_jax.core import losses
from clipsgd_jax.core.estimators import ClippedSGD
from clipsgd_jax.core.projections import Ball
from clipsgd_jax.core.schedules import DoublingClip, DoublingRate, InverseTime
from clipsgd_jax.estimators.tuning.self_tuning import SelfTuning
from clipsgd_jax.experiments import tables
from clipsgd_jax.simulation import draws, streams
from clipsgd_jax.simulation.results import SweepResult
from clipsgd_jax.simulation.sweep import sweep

TASKS = ("mean", "regression")
KAPPAS = (0.5, 0.25, 0.15, 0.0)
ALPHAS = tuple(tenth / 10 for tenth in range(11))
METHODS = ("clipped_sgd", "baseline", "self_tuning")
CURVE_ALPHAS = {"mean": (0.4, 0.6, 0.8, 1.0), "regression": (0.5, 0.6, 0.8, 1.0)}
_LOSSES = {"mean": losses.mean, "regression": losses.linear_regression}


def _far_features(key: jax.Array, draw: streams.Draw) -> tuple[jax.Array, float]:
    return 100 + draws.normal(key, draw.truth.shape), 0.0


@dataclasses.dataclass(frozen=True)
class Setup:
    """The paper's experiment. As there, all seeds share one path of the truth.

    The paper's generators can be read in several ways. ``reading`` is one of:

    - recommended: the truth's steps have length T^(κ−1), so that its path is about T^κ long.
    - small-noise: the same, with the mean's noise divided by √d, as printed.
    - large-drift: each coordinate of a step has deviation T^(κ−1).
    - printed-drift: each coordinate of a step has variance T^(κ−1), as printed.
    """

    reading: str = "recommended"
    steps: int = 10_000
    dimension: int = 256
    seeds: int = 30
    self_tuning_seeds: int = 10  # A bank of experts costs about as much as the rest together.
    points: int = 50

    def step_length(self, kappa: float) -> float:
        length, root = self.steps ** (kappa - 1), math.sqrt(self.dimension)
        return {
            "recommended": length,
            "small-noise": length,
            "large-drift": root * length,
            "printed-drift": root * math.sqrt(length),
        }[self.reading]

    def stream(self, task: str, kappa: float = 0.0) -> Any:
        size, walk = self.dimension, streams.RandomWalk(self.step_length(kappa))
        if task == "mean":
            variance = 5 / size if self.reading == "small-noise" else 5
            noise = streams.Radial(streams.Pareto(3.0, math.sqrt(variance)))
            return streams.Mean(size, walk, noise, path_seed=0)
        errors, features = streams.Pareto(2.5, math.sqrt(3)), streams.Pareto(4.1)
        return streams.Regression(size, walk, errors, size**-0.5, path_seed=0, features=features)

    def corruption(self, task: str) -> streams.Corruption:
        replacement = streams.Constant(0.0) if task == "mean" else _far_features
        return streams.Corruption(streams.Every(math.isqrt(self.steps)), replacement)

    def radius(self, task: str, kappa: float) -> float:
        """The baseline's oracle knowledge: how far from the origin the truth ever gets."""
        truth = streams.record(self.stream(task, kappa), steps=self.steps).truth
        return float(np.linalg.norm(truth, axis=1).max())

    def run(self, task: str, method: str, progress: tables.Report | None = None) -> SweepResult:
        """Sweep one method over κ, then clean and corrupted, then α if it has one."""
        lengths = [self.step_length(kappa) for kappa in KAPPAS]
        estimator: Any = SelfTuning(_LOSSES[task])
        grid: dict[Any, Any] = {"step_length": lengths, "burst": [0, 1]}
        if method == "clipped_sgd":
            estimator = ClippedSGD(_LOSSES[task], DoublingRate(0.5), DoublingClip())
            grid["alpha"] = ALPHAS
        elif method == "baseline":
            level = 2 * math.sqrt(self.steps)
            estimator = ClippedSGD(_LOSSES[task], InverseTime(), level, Ball(1.0))
            radii = [self.radius(task, kappa) for kappa in KAPPAS]
            pairs = list(zip(lengths, radii, strict=True))
            grid = {("step_length", "radius"): pairs, "burst": [0, 1]}
        return sweep(
            estimator,
            self.stream(task),
            grid,
            steps=self.steps,
            seeds=self.self_tuning_seeds if method == "self_tuning" else self.seeds,
            adversary=self.corruption(task),
            points=self.points,
            progress=progress,
        )


def _curves(task: str, method: str, result: SweepResult) -> Iterator[tuple[tables.Row, np.ndarray]]:
    for index in np.ndindex(result.regret.shape[:-1]):
        row = {"task": task, "kappa": KAPPAS[index[0]]}
        row |= {"corruptions": int(result.corruptions[index].max()), "method": method}
        if method != "self_tuning":  # The paper plots its baseline at α = 1.
            row["alpha"] = ALPHAS[index[2]] if method == "clipped_sgd" else 1.0
        yield row, result.curve[index]


def measure(
    setup: Setup, progress: tables.Report | None = None
) -> tuple[list[tables.Row], list[tables.Row]]:
    """Return a row for each setting, and a row for each time on each corrupted setting's curve."""
    finals, curves = [], []
    jobs = [(task, method) for task in TASKS for method in METHODS]
    shares, lock = [0.0] * len(jobs), threading.Lock()

    def run(number: int) -> SweepResult:
        def report(done: int, total: int) -> None:
            with lock:
                shares[number] = done / total
                if progress is not None:
                    progress(round(100 * sum(shares)), 100 * len(jobs))

        return setup.run(*jobs[number], report)

    with ThreadPoolExecutor(3) as pool:  # One sweep compiles while another runs.
        results = list(pool.map(run, range(len(jobs))))
    for (task, method), result in zip(jobs, results, strict=True):
        for row, curve in _curves(task, method, result):
            finals.append(row | tables.spread(curve[:, -1]))
            if row["corruptions"] and row.get("alpha") in (*CURVE_ALPHAS[task], None):
                for t, regrets in zip(result.times.tolist(), curve.T, strict=True):
                    curves.append(row | {"t": t} | tables.spread(regrets))
    return finals, curves
