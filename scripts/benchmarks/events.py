"""One event at a time, from Python objects that are ready. A model carries on between timings."""

import datetime
import itertools

from benchmarks import adaptive_peers, workload
from benchmarks.measure import Case

FEATURES = 8


def _values() -> list[float]:
    return workload.series(1)[:, 0].tolist()


def _rows() -> tuple[list[dict[str, float]], list[float]]:
    features, targets, _ = workload.stream(FEATURES)
    names, rows = [f"x{j}" for j in range(FEATURES)], slice(workload.SERIES_ROWS)
    dicts = [dict(zip(names, row, strict=True)) for row in features[rows].tolist()]
    return dicts, targets[rows].tolist()


def half_space_trees(features: bool = False) -> Case:
    rows = _rows()[0] if features else [{"value": value} for value in _values()]
    return adaptive_peers.scored_by_trees(rows)


def tracker(dates: bool = False, keys: int = 0) -> Case:
    """With dates, making each one is timed too, since they must not repeat."""
    import clipsgd_jax as cs

    model, values = cs.Tracker(), _values()
    start, step = datetime.datetime(2026, 1, 1), datetime.timedelta(minutes=5)
    times = itertools.accumulate(itertools.repeat(step), initial=start)
    names = itertools.cycle([f"host-{key}" for key in range(keys)] or [None])

    def work() -> float:
        for value in values:
            row = model.update(value, next(times) if dates else None, next(names))
        return row.score

    return work, len(values)


def model(task: str) -> Case:
    import clipsgd_jax as cs

    rows, targets = _rows()
    learner = cs.Regressor() if task == "regress" else cs.Classifier()
    events = [(x, y if task == "regress" else y > 0) for x, y in zip(rows, targets, strict=True)]

    def work() -> float:
        for x, y in events:
            row = learner.update(x, y)
        return row.score

    return work, len(events)
