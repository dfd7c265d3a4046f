"""``cs.track`` and ``cs.regress`` on whole arrays, with their defaults."""

import numpy as np

import clipsgd_jax as cs
from benchmarks import workload
from benchmarks.measure import Case


def track(count: int, rows: int, period: int | None = None) -> Case:
    values = workload.series(count, rows, period or 0)
    return lambda: cs.track(values, period=period).alarm.sum(), values.size


def hourly(count: int, rows: int) -> Case:
    """The cycles are found from the dates."""
    values, time = workload.series(count, rows, workload.DAY), workload.hours(rows)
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


def keyed(keys: int, rows: int, columns: int = 1, period: int | None = None) -> Case:
    """Each key has that many hourly rows. The answer is the bytes of one series' state."""
    values = workload.series(keys * columns, rows, workload.DAY).reshape(-1, columns)
    time, owners = workload.hours(rows).repeat(keys), np.tile(np.arange(keys), rows)

    def work() -> float:
        state = cs.track(values, time=time, keys=owners, period=period).state
        return sum(state.in_use(name).nbytes for name in state.arrays) / (keys * columns)

    return work, 1
