"""Regret on synthetic streams, where the truth is known, against rivals tuned in hindsight."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from clipsgd_jax.experiments.tables import Row
from evaluation import library, measures, scenarios
from evaluation.rivals import tracking
from evaluation.scoreboards.board import Board, Figure, Request, tabulate, whole

# For each task, the library's entry points: functions from samples to the estimate after each row.
METHODS: dict[str, dict[str, Callable[[Any], np.ndarray]]] = {
    "mean": {"self_tuning": library.self_tuning_params, "track": library.tracked_means},
    "regression": {
        "self_tuning": library.self_tuning_params,
        "regress": library.regression_weights,
    },
}
RIVALS = {
    "best_constant": "Best constant (η, λ)",
    "best_alpha": "The paper's best α",
    "rolling_median": "Best rolling median",
    "kalman": "Robust Kalman filter",
    "dog": "Clipping + DoG",
    "schedule_free": "Clipping + schedule-free SGD",
    "river": "river: scaler + Huber loss",
}


def _methods(scenario: scenarios.Scenario, request: Request) -> list[str]:
    offered = METHODS[scenario.labels["task"]]
    return [name for name in offered if not request.methods or name in request.methods]


def _rivals(recordings: list[Any], everyone: bool) -> dict[str, float]:
    """Each rival's mean regret over the recordings, at its best setting for them."""
    runs = [tracking.regrets(samples, truth, everyone) for samples, truth in recordings]
    means = {name: np.mean([run[name] for run in runs], axis=0) for name in runs[0]}
    return {name: float(np.nanmin(each)) for name, each in means.items()}


def _measure(scenario: scenarios.Scenario, request: Request) -> Row:
    labels, row = scenario.labels, dict(scenario.labels)
    recordings = [scenario.record(seed) for seed in range(request.seeds)]
    for name in _methods(scenario, request):
        run = METHODS[labels["task"]][name]
        row[name] = np.mean([measures.regret(run(samples), truth) for samples, truth in recordings])
    inputs = [labels, scenarios.STEPS, request.seeds, tracking.settings()]
    return row | request.cache.get(
        f"synthetic/{labels['task']}",
        inputs,
        lambda: _rivals(recordings, everyone=labels["suite"] == "main"),
    )


def ratios(table: pd.DataFrame, method: str) -> Iterator[tuple[str, pd.Series]]:
    """A method's regret over each rival's, in the scenarios where that rival ran."""
    for rival in RIVALS:
        if rival in table and (ran := table[rival].notna()).any():
            yield rival, table[method][ran] / table[rival][ran]


def _figures(table: pd.DataFrame) -> Iterator[Figure]:
    for (suite, task), rows in table.groupby(["suite", "task"]):
        for method in (name for name in METHODS[task] if name in rows):
            for rival, ratio in ratios(rows, method):
                group = f"{suite} {task}"
                yield Figure(group, f"over {rival}", method, measures.geometric_mean(ratio))
                yield Figure(group, f"over {rival}, worst", method, ratio.max(skipna=False))


def score(request: Request) -> Board:
    """Run the scenarios that have every label in ``request.only``, such as a task and a suite."""
    chosen = [
        scenario
        for scenario in scenarios.scenarios()
        if set(request.only) <= set(map(str, scenario.labels.values()))
        and _methods(scenario, request)
    ]
    table = tabulate(chosen, lambda scenario: _measure(scenario, request), request)
    return Board(table[sorted(table, key=lambda name: name in RIVALS)], whole(_figures(table)))
