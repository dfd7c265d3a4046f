"""The sweeps behind Figures 2 to 4: regret against α on the paper's two streams."""

import dataclasses
import functools
import math
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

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
BETAS = (-0.5, -0.25, 0.0, 0.25, 0.5)
METHODS = ("clipped_sgd", "best_beta", "baseline", "self_tuning", "idle")
OUTLIER = 100.0  # Every coordinate of a far sample of the mean.
CURVE_ALPHAS = {"mean": (0.4, 0.6, 0.8, 1.0), "regression": (0.5, 0.6, 0.8, 1.0)}
_LOSSES = {"mean": losses.mean, "regression": losses.linear_regression}


class Panel(NamedTuple):
    """One stream of Figure 2 or 3. ``case`` is one of:

    - clean: no row is corrupted.
    - paper: every √T-th row is. A mean's sample becomes zero, which is close to the truth.
    - outliers: for the mean, those samples lie far away instead.
    - printed-drift: for regression, the paper's corruption under that reading of its drift.
    """

    case: str
    kappa: float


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
    self_tuning_seeds: int = 10  # Its step costs as much as those of all the α together.
    search_seeds: int = 3  # The best (α, β) is chosen on these, and then run on all.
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

    def panels(self, task: str) -> list[Panel]:
        cases = ["clean", "paper", "outliers" if task == "mean" else "printed-drift"]
        return [Panel(case, kappa) for case in cases if case != self.reading for kappa in KAPPAS]

    def _reading_of(self, panel: Panel) -> "Setup":
        is_reading = panel.case == "printed-drift"
        return dataclasses.replace(self, reading=panel.case) if is_reading else self

    def _radius(self, task: str, panel: Panel) -> float:
        """The baseline's oracle knowledge: how far from the origin the truth ever gets."""
        stream = self._reading_of(panel).stream(task, panel.kappa)
        return float(np.linalg.norm(streams.record(stream, steps=self.steps).truth, axis=1).max())

    def sweep(
        self, task: str, estimator: Any, own: dict[str, Any], grid: dict[Any, Any], **options: Any
    ) -> SweepResult:
        """Sweep over the panels, then ``grid``. ``own`` has settings with a value per panel."""
        panels = self.panels(task)
        columns: dict[str, Any] = {
            "step_length": [self._reading_of(each).step_length(each.kappa) for each in panels],
            "burst": [int(each.case != "clean") for each in panels],
        }
        if task == "mean":
            columns["value"] = [OUTLIER * (each.case == "outliers") for each in panels]
        columns |= own
        grid = {tuple(columns): list(zip(*columns.values(), strict=True))} | grid
        options |= {"steps": self.steps, "points": self.points, "adversary": self.corruption(task)}
        return sweep(estimator, self.stream(task), grid, **options)

    def run(self, task: str, method: str, progress: tables.Report | None = None) -> SweepResult:
        """Sweep one method over the panels, and for ``"clipped_sgd"`` then over α."""
        loss, seeds = _LOSSES[task], self.seeds
        estimator: Any = ClippedSGD(loss, DoublingRate(0.5), DoublingClip())
        own: dict[str, Any] = {}
        if method == "best_beta":
            own = _best_exponents(self, task)
        elif method == "baseline":
            estimator = ClippedSGD(loss, InverseTime(), 2 * math.sqrt(self.steps), Ball(1.0))
            own = {"radius": [self._radius(task, panel) for panel in self.panels(task)]}
        elif method == "self_tuning":
            estimator, seeds = SelfTuning(loss), self.self_tuning_seeds
        elif method == "idle":  # It never moves, and all seeds share the truth's path.
            estimator, seeds = ClippedSGD(loss, 0.0, 1.0), 1
        grid = {"alpha": ALPHAS} if method == "clipped_sgd" else {}
        return self.sweep(task, estimator, own, grid, seeds=seeds, progress=progress)


@functools.cache
def _best_exponents(setup: Setup, task: str) -> dict[str, np.ndarray]:
    """Each panel's best α and β."""
    estimator = ClippedSGD(_LOSSES[task], DoublingRate(0.5), DoublingClip())
    grid = {"alpha": ALPHAS, "beta": BETAS}
    search = setup.sweep(task, estimator, {}, grid, seeds=setup.search_seeds).median
    best = np.nanargmin(search.reshape(len(search), -1), axis=1)
    alphas, betas = np.unravel_index(best, search.shape[1:])
    return {"alpha": np.take(ALPHAS, alphas), "beta": np.take(BETAS, betas)}


def _curves(
    setup: Setup, task: str, method: str, result: SweepResult
) -> Iterator[tuple[tables.Row, np.ndarray]]:
    for index in np.ndindex(result.regret.shape[:-1]):
        row = {"task": task} | setup.panels(task)[index[0]]._asdict()
        row |= {"corruptions": int(result.corruptions[index].max()), "method": method}
        if method == "best_beta":
            row |= {name: each[index[0]] for name, each in _best_exponents(setup, task).items()}
        elif method == "clipped_sgd":
            row["alpha"] = ALPHAS[index[1]]
        elif method == "baseline":  # The paper plots its baseline at α = 1.
            row["alpha"] = 1.0
        yield row, result.curve[index]


def _is_drawn_over_time(row: tables.Row) -> bool:
    if row["case"] != "paper" or row["method"] == "idle":
        return False
    return row["method"] != "clipped_sgd" or row["alpha"] in CURVE_ALPHAS[row["task"]]


def measure(
    setup: Setup, progress: tables.Report | None = None
) -> tuple[list[tables.Row], list[tables.Row]]:
    """Return a row for each setting, and a row for each time on each of Figure 4's curves."""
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
        for row, curve in _curves(setup, task, method, result):
            finals.append(row | tables.spread(curve[:, -1]))
            if _is_drawn_over_time(row):
                for t, regrets in zip(result.times.tolist(), curve.T, strict=True):
                    curves.append(row | {"t": t} | tables.spread(regrets))
    return finals, curves
