"""Peers of ``cs.track`` and ``cs.regress``. Each is given its data in its own form."""

import collections
import csv
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import workload
from benchmarks.measure import Case
from benchmarks.workload import WINDOW


def _windows() -> Callable[[], tuple[Any, Any]]:
    from river import stats

    return lambda: (stats.RollingQuantile(0.5, WINDOW), stats.RollingIQR(WINDOW))


def rolling(count: int, rows: int) -> Case:
    """river's rolling median and interquartile range, and an alarm from them."""
    columns, windows = workload.series(count, rows).T.tolist(), _windows()

    def work() -> int:
        alarms = 0
        for column in columns:
            median, spread = windows()
            for value in column:
                median.update(value)
                spread.update(value)
                alarms += abs(value - median.get()) > 5 * spread.get()
        return alarms

    return work, count * rows


def rolling_by_key(path: str, rows: int) -> Case:
    """The same for each key of a file's first rows. It parses no time and writes nothing."""
    windows = _windows()

    def work() -> int:
        alarms, hosts = 0, collections.defaultdict[str, Any](windows)
        with Path(path).open(newline="") as file:
            for _, host, text in itertools.islice(csv.reader(file), 1, rows + 1):
                median, spread = hosts[host]
                median.update(value := float(text))
                spread.update(value)
                alarms += abs(value - median.get()) > 5 * spread.get()
        return alarms

    return work, rows


def polars_median(count: int, rows: int) -> Case:
    """The rolling median alone, on all cores."""
    import polars

    frame = polars.from_numpy(workload.series(count, rows))

    def work() -> Any:
        return frame.select(polars.all().rolling_median(WINDOW, min_samples=1))[-1, 0]

    return work, count * rows


def holt_winters(count: int, rows: int, cycle: int) -> Case:
    """river's, with a trend and one cycle. Each value after its first pass is predicted."""
    from river import time_series

    columns = workload.series(count, rows, cycle).T.tolist()

    def work() -> float:
        for column in columns:
            model = time_series.HoltWinters(alpha=0.3, beta=0.01, gamma=0.1, seasonality=cycle)
            for value in column[:cycle]:
                model.learn_one(value)
            for value in column[cycle:]:
                expected = model.forecast(1)
                model.learn_one(value)
        return expected[0]

    return work, count * rows


def scored_by_trees(rows: list[dict[Any, float]]) -> Case:
    """``HalfSpaceTrees`` at its default size, with ranges given. A row is scored, then learned."""
    from river import anomaly

    columns = {name: [row[name] for row in rows] for name in rows[0]}
    limits: Any = {name: (min(column), max(column)) for name, column in columns.items()}
    model = anomaly.HalfSpaceTrees(limits=limits, seed=0)

    def work() -> float:
        for row in rows:
            score = model.score_one(row)
            model.learn_one(row)
        return score

    return work, len(rows)


def half_space_trees(count: int, rows: int) -> Case:
    return scored_by_trees(workload.as_dicts(workload.series(count, rows)))


def wabbit_by_row(width: int, rows: int) -> Case:
    """Its default learner, which scales the features itself. Learning a row also predicts it."""
    from vowpalwabbit import Workspace

    examples = workload.as_examples(*workload.table(width, rows))

    def work() -> float:
        model = Workspace("--quiet")
        for example in examples:
            model.learn(example)
        loss = model.get_sum_loss()
        model.finish()
        return loss

    return work, rows


def wabbit_native(width: int, rows: int) -> Case:
    """The same learner over its binary cache: no Python and no text parsing is timed."""
    from vowpalwabbit import Workspace

    folder = tempfile.TemporaryDirectory()
    examples = workload.as_examples(*workload.table(width, rows))
    Path(folder.name, "rows").write_text("\n".join(examples) + "\n")

    def work() -> float:
        model = Workspace("--quiet", data=f"{folder.name}/rows", cache_file=f"{folder.name}/cache")
        loss = model.get_sum_loss()
        model.finish()
        return loss

    work()
    return work, rows
