"""``cs.track`` and ``cs.regress`` on whole arrays, with their defaults."""

from typing import Any

import numpy as np

import clipsgd_jax as cs
from benchmarks import workload
from benchmarks.measure import Case


def _bytes(state: Any) -> int:
    return sum(state.in_use(name).nbytes for name in state.arrays)


def with_options(rows: int, unit: str = "", covariates: int = 0, **options: Any) -> Case:
    """One series. The answer is the bytes of its state at the end."""
    values = workload.series(1, rows, workload.DAY)
    options |= {"time": workload.times(rows, unit)} if unit else {}
    options |= {"covariates": workload.table(covariates, rows)[0]} if covariates else {}
    return lambda: _bytes(cs.track(values, **options).state), rows


def model_with_options(rows: int, task: str, **options: Any) -> Case:
    """The same for a model of ten features."""
    features, targets = workload.table(10, rows)
    targets = targets if task == "regress" else targets > 0
    return lambda: _bytes(getattr(cs, task)(features, targets, **options).state), rows


def track(count: int, rows: int) -> Case:
    values = workload.series(count, rows)
    return lambda: cs.track(values).alarm.sum(), values.size


def dated(count: int, rows: int, unit: str = "h", cycle: int = workload.DAY) -> Case:
    """The cycles are found from the dates."""
    values, time = workload.series(count, rows, cycle), workload.times(rows, unit)
    return lambda: cs.track(values, time=time).alarm.sum(), values.size


def joint(count: int, rows: int) -> Case:
    values = workload.series(count, rows)
    return lambda: cs.track(values, joint=True).alarm.sum(), rows


def regress(width: int, rows: int) -> Case:
    features, targets = workload.table(width, rows)
    return lambda: cs.regress(features, targets).prediction[-1], rows


def classify(width: int, rows: int) -> Case:
    features, targets = workload.table(width, rows)
    return lambda: cs.classify(features, targets > 0).prediction[-1], rows


def keyed(
    keys: int, rows: int, columns: int = 1, period: int | None = None, unit: str = "h"
) -> Case:
    """Each key has that many rows. The answer is the bytes of one series' state."""
    values = workload.series(keys * columns, rows, workload.DAY).reshape(-1, columns)
    time, owners = workload.times(rows, unit).repeat(keys), np.tile(np.arange(keys), rows)

    def work() -> float:
        state = cs.track(values, time=time, keys=owners, period=period).state
        return _bytes(state) / (keys * columns)

    return work, 1
