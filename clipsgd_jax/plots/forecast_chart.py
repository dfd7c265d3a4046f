"""The plot of ``forecast``: the latest rows of the first few series, and what comes after."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clipsgd_jax.plots import panels
from clipsgd_jax.plots.panels import label
from clipsgd_jax.plots.style import BLUE, ORANGE
from clipsgd_jax.plots.trace import LARGEST


class Outlook(NamedTuple):
    """One series' panel.

    Attributes:
        past: the times, values and estimates of its latest rows.
        ahead: the forecast's means, lower edges and upper edges.
        time: the forecast's dates or numbers, if it has any.
    """

    name: str
    past: np.ndarray
    ahead: np.ndarray
    time: np.ndarray | None


def _wall_clock(times: np.ndarray) -> np.ndarray:
    if times.dtype.kind == "O":
        times = np.array([each and each.replace(tzinfo=None) for each in times], "datetime64[us]")
    if times.dtype.kind == "M":
        return (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return times


def _panel(axes: Any, series: Outlook, coverage: float, time_name: str) -> None:
    times, values, estimate = series.past
    mean, lower, upper = np.clip(series.ahead, -LARGEST, LARGEST)
    places = None
    if series.time is not None:
        times = np.append(times, _wall_clock(series.time))
        places = panels.time_axis(axes, times, calendar=series.time.dtype.kind != "f")
    axes.set_xlabel("steps ahead" if places is None else label(time_name))
    if places is None:
        places = np.arange(1 - len(values), len(mean) + 1)
    past, ahead = np.split(places, [len(values)])
    shown = np.append(values, mean)
    axes.set_ylim(*panels.limits(shown, shown, np.append(estimate, mean), lower, upper))
    if len(past):
        panels.draw_values(axes, past, values)
        panels.mark_off_scale(axes, past, values, values)
        axes.plot(*panels.parted(past, estimate), color=BLUE, linewidth=1.1, label="estimate")
    marker = "." if len(mean) < 30 else None
    axes.plot(*panels.parted(ahead, mean), color=ORANGE, marker=marker, label="forecast")
    panels.draw_band(axes, ahead, (lower, upper), ORANGE, panels.band_name(coverage))
    if len(mean) == 1:  # One step's band has no width to shade.
        axes.vlines(ahead, lower, upper, ORANGE, linewidth=6, alpha=0.25)
    axes.set_title(label(series.name), loc="left")


def draw(
    path: Path, name: str, shown: list[Outlook], *, total: int, coverage: float, time_name: str
) -> None:
    """``shown`` are the first of ``total`` series."""
    some = f": the first {len(shown)} of {total:,} series" if total > len(shown) else ""
    with panels.panels(path, [1.0] * len(shown), label(name) + some) as grid:
        for axes, series in zip(grid, shown, strict=True):
            _panel(axes, series, coverage, time_name)
        for axes in grid[:-1]:
            axes.set_xlabel("")
