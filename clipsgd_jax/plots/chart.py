"""The plot of ``track`` and ``fit``: each series with its incidents shaded, above its score."""

import dataclasses
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np

from clipsgd_jax.data.wording import counted, series_name
from clipsgd_jax.plots import panels, style
from clipsgd_jax.plots.panels import label
from clipsgd_jax.plots.trace import PANELS, Trace

_SCORE_HEIGHT = 0.4  # Of a series' panel.
_HIGHEST_SCORE = 4  # In thresholds. One wild score would flatten the rest.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Chart:
    """Draws the ``PANELS`` series with the most incidents.

    Attributes:
        traces: one for each key that was kept.
        series: the names of each trace's columns.
        total: how many series there were, with those that were not kept.
        curve: what the estimate is called.
        classes: the labels, where values and estimates are places among them.
        calendar: whether the times are dates.
    """

    traces: list[Trace]
    series: list[str]
    total: int
    curve: str
    classes: tuple[str, ...]
    joint: bool
    coverage: float
    false_alarm_rate: float
    calendar: bool
    time_name: str

    def _places(self, axes: Any, trace: Trace) -> np.ndarray:
        """Each bucket's place on the x axis: its time, or else its row under the typed time."""
        used = -(-trace.rows // trace.width)
        places = panels.time_axis(axes, trace.times[:used], calendar=self.calendar)
        if places is not None:
            return places
        ticks = trace.labels[:: -(-len(trace.labels) // 5)]
        texts = [label(text, 26) for _, text in ticks]
        axes.set_xticks([place for place, _ in ticks], texts, fontsize=8.5)
        return np.arange(used) * trace.width + (trace.width - 1) / 2

    def _score_panel(self, axes: Any, trace: Trace, column: int) -> None:
        places, threshold = self._places(axes, trace), -math.log10(self.false_alarm_rate)
        score = np.minimum(trace.score[: len(places), column], _HIGHEST_SCORE * threshold)
        axes.plot(*panels.parted(places, score), color="#444444", linewidth=0.7)
        axes.axhline(threshold, color=style.RED, ls="--", linewidth=0.8, label="threshold")
        axes.set_ylim(0, 1.08 * np.fmax.reduce(score, initial=1.25 * threshold))
        axes.locator_params("y", nbins=3)
        axes.set_ylabel("joint score" if self.joint else "score", fontsize=9)
        marks = trace.in_incident.any(1) if self.joint else trace.in_incident[:, column]
        panels.shade(axes, places, np.asarray(marks), style.RED, "incident")

    def _panel(self, axes: Any, trace: Trace, column: int) -> None:
        places = self._places(axes, trace)
        low, high, estimate, lower, upper = (
            each[: len(places), column]
            for each in (trace.low, trace.high, trace.estimate, trace.lower, trace.upper)
        )
        settled = slice(len(places) // 10, None)  # The first bands are very wide.
        bottom, top = panels.limits(low, high, estimate, lower[settled], upper[settled])
        axes.set_ylim(bottom, top)
        if trace.width == 1:
            panels.draw_values(axes, places, low)
        else:
            name = f"values (range of each {trace.width:,} rows)"
            look: dict[str, Any] = {"color": "#B0B0B0", "linewidth": 0.6, "zorder": 2}
            axes.fill_between(*panels.parted(places, low, high), label=name, **look)
        look = {"color": style.BLUE, "linewidth": 1.1, "zorder": 3}
        if self.classes:  # Nothing lies between two classes.
            look |= {"linestyle": "none", "marker": "|", "markersize": 10, "zorder": 1.8}
        axes.plot(*panels.parted(places, estimate), label=self.curve, **look)
        panels.draw_band(axes, places, (lower, upper), style.SKY, panels.band_name(self.coverage))
        panels.mark_off_scale(axes, places, low, high)
        panels.shade(axes, places, trace.in_incident[:, column], style.RED, "incident")
        alarms = trace.alarms[column]
        if len(alarms):
            heights = np.clip(np.nan_to_num(alarms[:, 1], nan=bottom), bottom, top)
            look = {"color": style.RED, "markerfacecolor": "none", "markeredgewidth": 1.5}
            look |= {"markersize": 8, "clip_on": False, "zorder": 4}
            buckets = alarms[:, 0].astype(int) // trace.width
            axes.plot(places[buckets], heights, "o", label="alarm", **look)
        name = series_name(self.series[column], trace.key)
        count = int(trace.alarm_counts[column])
        marked = f", the strongest {len(alarms)} alarms ringed" if count > len(alarms) else ""
        axes.set_title(f"{label(name)}: {counted(count, 'incident')}{marked}", loc="left")
        if self.classes:
            named = range(0, len(self.classes), -(-len(self.classes) // 12))
            axes.set_yticks(named, [label(self.classes[place], 26) for place in named])

    def draw(self, path: Path, name: str) -> None:
        joint, total = self.joint, self.total
        kept = list(itertools.product(range(len(self.traces)), range(len(self.series))))
        busiest = sorted(kept, key=lambda each: -self.traces[each[0]].alarm_counts[each[1]])
        shown = sorted(busiest[:PANELS], key=lambda each: each if joint else each[::-1])
        title = label(name)
        if total > len(shown):
            among = f" among the first {len(kept)}" if total > len(kept) else ""
            title += f": {len(shown)} of {total:,} series, those with the most incidents{among}"
        by_score = itertools.groupby(shown, lambda each: each[0] if joint else each)
        groups = [list(group) for _, group in by_score]
        heights = [height for group in groups for height in [1.0] * len(group) + [_SCORE_HEIGHT]]
        with panels.panels(path, heights, title) as grid:
            free = iter(grid)
            for group in groups:
                above = [next(free) for _ in group]
                for axes, (key, column) in zip(above, group, strict=True):
                    self._panel(axes, self.traces[key], column)
                self._score_panel(below := next(free), self.traces[key], column)
                for axes in above:
                    axes.sharex(below)
                    axes.tick_params(labelbottom=False)
                    axes.xaxis.get_offset_text().set_visible(False)
            grid[-1].set_xlabel(label(self.time_name))
