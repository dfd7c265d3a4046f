"""Peers of ``cs.sweep`` and ``cs.run``. Each is given its data in its own form."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import workload
from benchmarks.measure import Case
from benchmarks.workload import ALPHAS, DIMENSION, KAPPAS, SEEDS, STEPS


def numpy_sweep(task: str) -> Case:
    """A loop over the rows, vectorised over the settings. One seed is timed."""

    def work() -> np.ndarray:
        random = np.random.default_rng(0)

        def pareto(tail: float, size: int) -> np.ndarray:
            raw = (1 - random.random(size, np.float32)) ** (-1 / tail)
            return (raw - tail / (tail - 1)) * ((tail - 1) * (1 - 2 / tail) ** 0.5)

        deviations = (STEPS ** (KAPPAS - 1) / DIMENSION**0.5)[:, None]
        start = 0 if task == "mean" else DIMENSION**-0.5
        truth = np.full((len(KAPPAS), DIMENSION), start, np.float32)
        params = np.zeros((len(ALPHAS), *truth.shape), np.float32)
        regret = np.zeros(params.shape[:2], np.float32)
        for t in range(1, STEPS + 1):
            truth += deviations * random.standard_normal(DIMENSION, np.float32)
            if task == "mean":
                way = random.standard_normal(DIMENSION, np.float32)
                gradient = params - (truth + 5**0.5 * pareto(3, 1) / np.linalg.norm(way) * way)
            else:
                features = pareto(4.1, DIMENSION)
                residual = params @ features - (truth @ features + 3**0.5 * pareto(2.5, 1))
                gradient = residual[..., None] * features
            horizon = 2.0 ** (t - 1).bit_length()
            level, norm = 2 * horizon**0.25, np.sqrt(np.vecdot(gradient, gradient))
            steps = horizon ** -ALPHAS[:, None] * level / np.maximum(norm, level)
            params -= steps[..., None] * gradient
            error = params - truth
            regret += np.sqrt(np.vecdot(error, error))
        return workload.sweep_answer(regret[..., None])

    return work, 1 / SEEDS


def river_run(task: str, dimension: int) -> Case:
    from river import linear_model, optim

    features, targets, rate = workload.stream(dimension)
    rows = list(zip(workload.as_dicts(features), targets.tolist(), strict=True))

    def work() -> list[float]:
        # Its squared loss has no factor of ½.
        model = linear_model.LinearRegression(optim.SGD(rate / 2), intercept_lr=0)
        for row, target in rows:
            model.learn_one(row, target)
        weights = model.weights
        return [weights[j] for j in range(dimension)]

    return work, len(rows)


def vowpal_wabbit_run(task: str, dimension: int) -> Case:
    """Its native loop over its binary cache: no Python and no text parsing is timed."""
    from vowpalwabbit import Workspace

    features, targets, rate = workload.stream(dimension)
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "rows").write_text("\n".join(workload.as_examples(features, targets)) + "\n")

    def work() -> list[float]:
        model = Workspace(
            f"--sgd --power_t 0 -l {rate / 2} --noconstant -b 13 --quiet "
            "--min_prediction -1e9 --max_prediction 1e9",
            data=f"{folder.name}/rows",
            cache_file=f"{folder.name}/cache",
        )
        weights = [model.get_weight(j) for j in range(dimension)]
        model.finish()
        return weights

    work()
    return work, len(features)
