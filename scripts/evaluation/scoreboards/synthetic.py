"""Regret on synthetic streams, where the truth is known, against rivals tuned in hindsight."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clipsgd_jax.experiments.tables import Row
from evaluation import library, measures, scenarios
from evaluation.rivals import tracking
from evaluation.scoreboards.board import Board, Figure, Request, tabulate, whole


class Method(NamedTuple):
    """One of the library's entry points. ``run(samples)`` gives the estimate after each row."""

    run: Callable[[Any], np.ndarray]
    tasks: tuple[str, ...] = ("mean", "regression")
    suites: tuple[str, ...] = tuple(scenarios.SUITES)


METHODS = {
    "self_tuning": Method(library.self_tuning_params),
    "self_tuning_unscaled": Method(library.unscaled_self_tuning_params, suites=("wide",)),
    "track": Method(library.tracked_means, ("mean",), ("main", "other")),
    "regress": Method(library.regression_weights, ("regression",), ("main", "other")),
}
RIVALS = {
    "best_constant": "Best constant (η, λ)",
    "best_alpha": "The paper's best α",
    "normalized": "Normalised SGD",
    "sign": "Sign SGD",
    "catoni": "Catoni's influence",
    "rolling_median": "Rolling median",
    "median_of_means": "Median of means",
    "kalman": "Robust Kalman filter",
    "ader": "Ader",
    "dog": "Clipping + DoG",
    "cocob": "Clipping + COCOB",
    "prodigy": "Clipping + Prodigy",
    "schedule_free": "Clipping + schedule-free SGD",
    "river": "river: scaler + Huber loss",
    "idle": "Staying at the start",
}


def methods_for(suite: str, task: str) -> list[str]:
    return [name for name, each in METHODS.items() if suite in each.suites and task in each.tasks]


def _methods(scenario: scenarios.Scenario, request: Request) -> list[str]:
    offered = methods_for(scenario.labels["suite"], scenario.labels["task"])
    return [name for name in offered if not request.methods or name in request.methods]


def _applies(rival: str, labels: Row) -> bool:
    """The windows estimate only a mean. river is slow, and its mean has one dimension."""
    is_mean = labels["task"] == "mean"
    if rival == "river":
        return labels["suite"] == "main" and (not is_mean or labels["dimension"] == 1)
    return is_mean or rival not in ("rolling_median", "median_of_means")


def _best(rival: str, problems: list[tracking.Problem]) -> dict[str, float]:
    """A rival's mean regret over the recordings, at its best setting for them."""
    means = np.mean([tracking.regrets(rival, problem) for problem in problems], axis=0)
    return {rival: float(np.nanmin(means))}


def _measure(scenario: scenarios.Scenario, request: Request) -> Row:
    labels, row = scenario.labels, dict(scenario.labels)
    problems = [
        tracking.Problem(*scenario.record(seed), scenario.noise_variance)
        for seed in range(request.seeds)
    ]
    for name in _methods(scenario, request):
        run = METHODS[name].run
        row[name] = np.mean([measures.regret(run(each.samples), each.truth) for each in problems])
    for rival in (name for name in RIVALS if _applies(name, labels)):
        inputs = [labels, scenarios.STEPS, request.seeds, tracking.settings(rival)]
        compute = functools.partial(_best, rival, problems)
        row |= request.cache.get(f"synthetic/{rival}", inputs, compute)
    return row


def ratios(table: pd.DataFrame, method: str) -> Iterator[tuple[str, pd.Series]]:
    """A method's regret over each rival's, in the scenarios where that rival ran."""
    for rival in RIVALS:
        if rival in table and (ran := table[rival].notna()).any():
            yield rival, table[method][ran] / table[rival][ran]


def _figures(table: pd.DataFrame) -> Iterator[Figure]:
    for (suite, task), rows in table.groupby(["suite", "task"]):
        for method in (name for name in methods_for(suite, task) if name in rows):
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
    return _board(table)


def _labels(table: pd.DataFrame) -> list[str]:
    return [name for name in table if name not in METHODS | RIVALS]


def _board(table: pd.DataFrame) -> Board:
    scores = [name for name in METHODS | RIVALS if name in table]
    return Board(table[_labels(table) + scores], whole(_figures(table)))


def completed(board: Board, earlier: pd.DataFrame) -> Board:
    """Fill in an earlier table's scores of the methods and the scenarios that were not run."""
    labels = _labels(board.streams)
    new, old = (table.set_index(labels) for table in (board.streams, earlier))
    return _board(
        new.combine_first(old).reindex(old.index.union(new.index, sort=False)).reset_index()
    )
