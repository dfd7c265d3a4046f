"""The plot of ``forecast``: the latest rows of the first few series, and what comes after."""

import collections
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from clipsgd_jax.cli import panels
from clipsgd_jax.cli.forecast_table import Future
from clipsgd_jax.cli.incidents import series_name
from clipsgd_jax.cli.models import Answer, Model
from clipsgd_jax.cli.panels import LARGEST, PANELS, label
from clipsgd_jax.io.tables.batch import Batch

_ROWS_PER_STEP, _LEAST_ROWS, _MOST_ROWS = 4, 200, 10_000


def _wall_clock(times: np.ndarray) -> np.ndarray:
    if times.dtype.kind == "O":
        times = np.array([each and each.replace(tzinfo=None) for each in times], "datetime64[us]")
    if times.dtype.kind == "M":
        return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return times


class ForecastChart:
    def __init__(self, steps: int) -> None:
        self._kept = int(np.clip(_ROWS_PER_STEP * steps, _LEAST_ROWS, _MOST_ROWS))
        # By key and column: the time, value and estimate of the latest rows.
        self._past = collections.defaultdict[tuple[int, int], np.ndarray](lambda: np.empty((3, 0)))

    def add(self, batch: Batch, answer: Answer) -> None:
        keys = np.zeros(len(batch), int) if batch.key_numbers is None else batch.key_numbers
        for key in batch.restarted[batch.restarted < PANELS].tolist():
            for column in range(PANELS):
                self._past.pop((key, column), None)
        for key in np.unique(keys[keys < PANELS]).tolist():
            rows = np.flatnonzero(keys == key)[-self._kept :]
            times = panels.wall_clock(batch.times, rows)
            for column in range(min(answer.values.shape[1], PANELS)):
                new = [times, answer.values[rows, column], answer.estimate[rows, column]]
                past = np.hstack([self._past[key, column], new])[:, -self._kept :]
                self._past[key, column] = np.clip(past, -LARGEST, LARGEST)

    def _panel(self, axes: Any, future: Future, key: int, column: int, coverage: float) -> None:
        from clipsgd_jax.plots.style import BLUE, ORANGE

        times, values, estimate = self._past[future.numbers[key], column]
        mean, lower, upper = (
            np.clip(each[:, key, column], -LARGEST, LARGEST)
            for each in (future.mean, future.lower, future.upper)
        )
        places = None
        if future.time is not None:
            times = np.append(times, _wall_clock(future.time[:, key]))
            places = panels.time_axis(axes, times, calendar=future.time.dtype.kind != "f")
        axes.set_xlabel(
            "steps ahead"
            if places is None
            else label(panels.time_name(future.roles, future.reading))
        )
        if places is None:
            places = np.arange(1 - len(values), len(mean) + 1)
        past, ahead = np.split(places, [len(values)])
        shown = np.append(values, mean)
        bottom, top = panels.limits(shown, shown, np.append(estimate, mean), lower, upper)
        axes.set_ylim(bottom, top)
        if len(past):
            panels.draw_values(axes, past, values)
            panels.mark_off_scale(axes, past, values, values)
            axes.plot(*panels.parted(past, estimate), color=BLUE, linewidth=1.1, label="estimate")
        marker = "." if len(mean) < 30 else None
        axes.plot(*panels.parted(ahead, mean), color=ORANGE, marker=marker, label="forecast")
        panels.draw_band(axes, ahead, (lower, upper), ORANGE, panels.band_name(coverage))
        if len(mean) == 1:  # One step's band has no width to shade.
            axes.vlines(ahead, lower, upper, ORANGE, linewidth=6, alpha=0.25)

    def draw(self, path: Path, future: Future, model: Model, name: str) -> None:
        _, keys, series = future.mean.shape
        first = itertools.islice(itertools.product(range(keys), range(series)), PANELS)
        shown = sorted(first, key=lambda each: each[::-1])
        some = f": the first {PANELS} of {keys * series:,} series" if keys * series > PANELS else ""
        with panels.panels(path, [1.0] * len(shown), label(name) + some) as grid:
            for axes, (key, column) in zip(grid, shown, strict=True):
                self._panel(axes, future, key, column, model.settings.coverage)
                title = series_name(model.series[column], future.keys[key] if future.keys else None)
                axes.set_title(label(title), loc="left")
            for axes in grid[:-1]:
                axes.set_xlabel("")
