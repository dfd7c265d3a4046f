"""The plot of ``track`` and ``fit``: each series with its incidents shaded, above its score."""

import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from clipsgd_jax.cli import panels
from clipsgd_jax.cli.incidents import series_name
from clipsgd_jax.cli.ledger import Entry
from clipsgd_jax.cli.models import Answer, Model
from clipsgd_jax.cli.panels import PANELS, label
from clipsgd_jax.cli.trace import Trace
from clipsgd_jax.io.cells.problems import counted
from clipsgd_jax.io.tables.table import Batch, Table

KEPT_SERIES = 128
_SCORE_HEIGHT = 0.4  # Of a series' panel.
_HIGHEST_SCORE = 4  # In thresholds. One wild score would flatten the rest.


class Chart:
    """Keeps the first ``KEPT_SERIES`` series, and draws the ``PANELS`` with the most incidents."""

    def __init__(self, model: Model, table: Table) -> None:
        self._model, self._table = model, table
        self._columns = min(len(model.series), KEPT_SERIES)
        self._traces: list[Trace] = []
        self._by_number: dict[Any, Trace] = {}  # Until the number goes to another key.
        self._classes: tuple[str, ...] = ()

    def shade(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.status != "opened" and (trace := self._by_number.get(entry.incident.key)):
                trace.shade(entry)

    def add(self, batch: Batch, answer: Answer, entries: list[Entry]) -> None:
        self._classes = answer.classes
        self.shade(entry for entry in entries if entry.has_expired)
        for number in batch.restarted.tolist():
            self._by_number.pop(number, None)
        keys = np.zeros(len(batch), int) if batch.key_numbers is None else batch.key_numbers
        if room := KEPT_SERIES // self._columns - len(self._traces):
            for number in np.setdiff1d(keys, list(self._by_number))[:room].tolist():
                name = None if batch.key is None else batch.key[np.argmax(keys == number)].as_py()
                self._traces.append(Trace(name, self._columns))
                self._by_number[number] = self._traces[-1]
        rows = np.flatnonzero(np.isin(keys, list(self._by_number)))
        for number in np.unique(keys[rows]).tolist():
            own = rows[keys[rows] == number]
            self._by_number[number].add(batch, answer, own, self._table.source.unit)
        self.shade(entry for entry in entries if not entry.has_expired)

    def _places(self, axes: Any, trace: Trace) -> np.ndarray:
        """Each bucket's place on the x axis: its time, or else its row under the typed time."""
        used, clock = -(-trace.rows // trace.width), self._table.clock
        calendar = bool(clock and clock.reading.calendar)
        places = panels.time_axis(axes, trace.times[:used], calendar=calendar)
        if places is not None:
            return places
        ticks = trace.labels[:: -(-len(trace.labels) // 5)]
        texts = [label(text, 26) for _, text in ticks]
        axes.set_xticks([place for place, _ in ticks], texts, fontsize=8.5)
        return np.arange(used) * trace.width + (trace.width - 1) / 2

    def _score_panel(self, axes: Any, trace: Trace, column: int) -> None:
        from clipsgd_jax.plots import style

        places, threshold = (
            self._places(axes, trace),
            -math.log10(self._model.settings.false_alarm_rate),
        )
        score = np.minimum(trace.score[: len(places), column], _HIGHEST_SCORE * threshold)
        axes.plot(*panels.parted(places, score), color="#444444", linewidth=0.7)
        axes.axhline(threshold, color=style.RED, ls="--", linewidth=0.8, label="threshold")
        axes.set_ylim(0, 1.08 * np.fmax.reduce(score, initial=1.25 * threshold))
        axes.locator_params("y", nbins=3)
        axes.set_ylabel("joint score" if self._model.settings.joint else "score", fontsize=9)
        marks = (
            trace.in_incident.any(1) if self._model.settings.joint else trace.in_incident[:, column]
        )
        panels.shade(axes, places, marks, style.RED, "incident")

    def _panel(self, axes: Any, trace: Trace, column: int) -> None:
        from clipsgd_jax.plots import style

        model, places = self._model, self._places(axes, trace)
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
        if self._classes:  # Nothing lies between two classes.
            look |= {"linestyle": "none", "marker": "|", "markersize": 10, "zorder": 1.8}
        axes.plot(*panels.parted(places, estimate), label=model.curve, **look)
        panels.draw_band(
            axes, places, (lower, upper), style.SKY, panels.band_name(model.settings.coverage)
        )
        panels.mark_off_scale(axes, places, low, high)
        panels.shade(axes, places, trace.in_incident[:, column], style.RED, "incident")
        alarms = trace.alarms[column]
        if len(alarms):
            heights = np.clip(np.nan_to_num(alarms[:, 1], nan=bottom), bottom, top)
            look = {"color": style.RED, "markerfacecolor": "none", "markeredgewidth": 1.5}
            look |= {"markersize": 8, "clip_on": False, "zorder": 4}
            buckets = alarms[:, 0].astype(int) // trace.width
            axes.plot(places[buckets], heights, "o", label="alarm", **look)
        name = series_name(model.series[column], trace.key)
        count = int(trace.alarm_counts[column])
        marked = f", the strongest {len(alarms)} alarms ringed" if count > len(alarms) else ""
        axes.set_title(f"{label(name)}: {counted(count, 'incident')}{marked}", loc="left")
        if self._classes:
            named = range(0, len(self._classes), -(-len(self._classes) // 12))
            axes.set_yticks(named, [label(self._classes[place], 26) for place in named])

    def draw(self, path: Path) -> None:
        table, joint = self._table, self._model.settings.joint
        kept = list(itertools.product(range(len(self._traces)), range(self._columns)))
        busiest = sorted(kept, key=lambda each: -self._traces[each[0]].alarm_counts[each[1]])
        shown = sorted(busiest[:PANELS], key=lambda each: each if joint else each[::-1])
        total = len(self._model.series) * (len(table.numbering.numbers) + table.numbering.expired)
        title = label(Path(table.source.name).name)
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
                    self._panel(axes, self._traces[key], column)
                self._score_panel(below := next(free), self._traces[key], column)
                for axes in above:
                    axes.sharex(below)
                    axes.tick_params(labelbottom=False)
                    axes.xaxis.get_offset_text().set_visible(False)
            reading = table.clock.reading if table.clock else None
            grid[-1].set_xlabel(label(panels.time_name(table.roles, reading)))
