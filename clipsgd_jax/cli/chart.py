"""The plot of ``track`` and ``fit``, gathered in bounded memory however many rows there are."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from clipsgd_jax.cli import panels
from clipsgd_jax.cli.incidents import series_name, when
from clipsgd_jax.cli.models import Answer, Model, finite
from clipsgd_jax.cli.panels import LARGEST, PANELS, label
from clipsgd_jax.io.problems import counted
from clipsgd_jax.io.table import Batch, Table

KEPT_SERIES = 128
_BUCKETS = 2048
_MARKED_ALARMS = 50


def _later(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(second), first, second)


def _halved(buckets: np.ndarray, join: Callable[..., np.ndarray]) -> np.ndarray:
    joined = join(buckets[::2], buckets[1::2])
    return np.concatenate([joined, np.full_like(joined, np.nan)])


class _Trace:
    """One key's rows, as ranges over buckets that double in width whenever they run out."""

    def __init__(self, columns: int) -> None:
        self.rows, self.width = 0, 1
        empty = np.full((5, _BUCKETS, columns), np.nan)
        self.low, self.high, self.estimate, self.lower, self.upper = empty
        self.times = np.full(_BUCKETS, np.nan)
        self.labels: list[tuple[int, str]] = []
        self._label_step = 1
        self.alarm_counts = np.zeros(columns, int)
        self.alarms = [np.empty((0, 3)) for _ in range(columns)]

    def _widen(self) -> None:
        self.low, self.lower = _halved(self.low, np.fmin), _halved(self.lower, np.fmin)
        self.high, self.upper = _halved(self.high, np.fmax), _halved(self.upper, np.fmax)
        self.estimate, self.times = _halved(self.estimate, _later), _halved(self.times, _later)
        self.width *= 2

    def add(self, batch: Batch, answer: Answer, rows: np.ndarray, unit: str) -> None:
        columns = len(self.alarms)
        places = self.rows + np.arange(len(rows))
        self.rows += len(rows)
        while self.rows > self.width * _BUCKETS:
            self._widen()
        values = np.clip(answer.values[rows, :columns], -LARGEST, LARGEST)
        buckets, starts = np.unique(places // self.width, return_index=True)
        ranges = [(self.low, np.fmin, values), (self.high, np.fmax, values)]
        if answer.band:
            lower, upper = (
                finite(each[rows, :columns]).clip(-LARGEST, LARGEST) for each in answer.band
            )
            ranges += [(self.lower, np.fmin, lower), (self.upper, np.fmax, upper)]
        for held, extreme, new in ranges:
            held[buckets] = extreme(held[buckets], extreme.reduceat(new, starts))
        lasts = rows[np.append(starts[1:], len(rows)) - 1]
        self.estimate[buckets] = np.clip(answer.estimate[lasts, :columns], -LARGEST, LARGEST)
        self.times[buckets] = panels.wall_clock(batch.times, lasts)

        while self.rows > 64 * self._label_step:
            self._label_step *= 2
            self.labels = self.labels[::2]
        for index in np.flatnonzero(places % self._label_step == 0):
            self.labels.append((places[index], when(batch, int(rows[index]), unit)))

        alarm = answer.alarm[rows, :columns]
        self.alarm_counts += alarm.sum(axis=0)
        for column in np.flatnonzero(alarm.any(axis=0)):
            fired = alarm[:, column]
            found = places[fired], values[fired, column], answer.score[rows[fired], column]
            alarms = np.concatenate([self.alarms[column], np.stack(found, axis=1)])
            self.alarms[column] = alarms[np.argsort(-alarms[:, 2])[:_MARKED_ALARMS]]


class Chart:
    """Keeps the first ``KEPT_SERIES`` series, and draws the ``PANELS`` with the most alarms."""

    def __init__(self, model: Model, table: Table) -> None:
        self._model, self._table = model, table
        self._columns = min(len(model.series), KEPT_SERIES)
        self._traces: dict[int, _Trace] = {}
        self._classes: tuple[str, ...] = ()

    def add(self, batch: Batch, answer: Answer) -> None:
        self._classes = answer.classes
        keys = np.zeros(len(batch), int) if batch.key_numbers is None else batch.key_numbers
        if room := KEPT_SERIES // self._columns - len(self._traces):
            new = np.setdiff1d(keys, list(self._traces))[:room]
            self._traces |= {int(key): _Trace(self._columns) for key in new}
        rows = np.flatnonzero(np.isin(keys, list(self._traces)))
        for key in np.unique(keys[rows]):
            self._traces[key].add(batch, answer, rows[keys[rows] == key], self._table.source.unit)

    def _places(self, axes: Any, trace: _Trace) -> np.ndarray:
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

    def _panel(self, axes: Any, key: int, column: int) -> None:
        from clipsgd_jax.experiments import plotting

        trace, model = self._traces[key], self._model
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
            style: dict[str, Any] = {"color": "#B0B0B0", "linewidth": 0.6, "zorder": 2}
            axes.fill_between(*panels.parted(places, low, high), label=name, **style)
        style = {"color": plotting.BLUE, "linewidth": 1.1, "zorder": 3}
        if self._classes:  # Nothing lies between two classes.
            style |= {"linestyle": "none", "marker": "|", "markersize": 10, "zorder": 1.8}
        axes.plot(*panels.parted(places, estimate), label=model.curve, **style)
        panels.draw_band(
            axes, places, (lower, upper), plotting.SKY, panels.band_name(model.coverage)
        )
        panels.mark_off_scale(axes, places, low, high)
        alarms = trace.alarms[column]
        if len(alarms):
            heights = np.clip(np.nan_to_num(alarms[:, 1], nan=bottom), bottom, top)
            style = {"color": plotting.RED, "markerfacecolor": "none", "markeredgewidth": 1.5}
            style |= {"markersize": 8, "clip_on": False, "zorder": 4}
            buckets = alarms[:, 0].astype(int) // trace.width
            axes.plot(places[buckets], heights, "o", label="alarm", **style)
        name = series_name(
            model.series[column], self._table.keys[key] if self._table.roles.key else None
        )
        count = int(trace.alarm_counts[column])
        marked = f", the strongest {len(alarms)} marked" * (count > len(alarms))
        axes.set_title(f"{label(name)}: {counted(count, 'alarm')}{marked}", loc="left")
        if self._classes:
            named = range(0, len(self._classes), -(-len(self._classes) // 12))
            axes.set_yticks(named, [label(self._classes[place], 26) for place in named])

    def draw(self, path: Path) -> None:
        table = self._table
        kept = list(itertools.product(sorted(self._traces), range(self._columns)))
        busiest = sorted(kept, key=lambda each: -self._traces[each[0]].alarm_counts[each[1]])
        shown = sorted(busiest[:PANELS], key=lambda each: each[::-1])
        total = len(self._model.series) * max(len(table.keys), 1)
        title = label(Path(table.source.name).name)
        if total > len(shown):
            among = f" among the first {len(kept)}" * (total > len(kept))
            title += f": {len(shown)} of {total:,} series, those with the most alarms{among}"
        with panels.panels(path, len(shown), title) as grid:
            for axes, (key, column) in zip(grid, shown, strict=True):
                self._panel(axes, key, column)
            reading = table.clock.reading if table.clock else None
            grid[-1].set_xlabel(label(panels.time_name(table.roles, reading)))
