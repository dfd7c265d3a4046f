"""The plot of ``track`` and ``fit``, gathered in bounded memory however many rows there are."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from clipsgd_jax.cli.incidents import series_name, when
from clipsgd_jax.cli.models import Answer
from clipsgd_jax.cli.options import printable
from clipsgd_jax.io.problems import counted
from clipsgd_jax.io.table import Batch, Table

PANELS = 8
KEPT_SERIES = 128
_BUCKETS = 2048
_MARKED_ALARMS = 50
_LARGEST = 1e300  # Beyond this, an axis's span overflows.


class _Trace:
    """One key's rows, as ranges over buckets that double in width whenever they run out."""

    def __init__(self, columns: int) -> None:
        self.rows, self.width = 0, 1
        self.low, self.high, self.estimate = np.full((3, _BUCKETS, columns), np.nan)
        self.labels: list[tuple[int, str]] = []
        self._label_step = 1
        self.alarm_counts = np.zeros(columns, int)
        self.alarms = [np.empty((0, 3)) for _ in range(columns)]

    def _widen(self) -> None:
        empty = np.full_like(self.low[::2], np.nan)
        self.low = np.concatenate([np.fmin(self.low[::2], self.low[1::2]), empty])
        self.high = np.concatenate([np.fmax(self.high[::2], self.high[1::2]), empty])
        later = np.where(np.isnan(self.estimate[1::2]), self.estimate[::2], self.estimate[1::2])
        self.estimate = np.concatenate([later, empty])
        self.width *= 2

    def add(self, batch: Batch, answer: Answer, rows: np.ndarray, unit: str) -> None:
        columns = len(self.alarms)
        places = self.rows + np.arange(len(rows))
        self.rows += len(rows)
        while self.rows > self.width * _BUCKETS:
            self._widen()
        values = np.clip(answer.values[rows, :columns], -_LARGEST, _LARGEST)
        buckets, starts = np.unique(places // self.width, return_index=True)
        self.low[buckets] = np.fmin(self.low[buckets], np.fmin.reduceat(values, starts))
        self.high[buckets] = np.fmax(self.high[buckets], np.fmax.reduceat(values, starts))
        lasts = rows[np.append(starts[1:], len(rows)) - 1]
        self.estimate[buckets] = np.clip(answer.estimate[lasts, :columns], -_LARGEST, _LARGEST)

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


def label(text: str, most: int = 70) -> str:
    """A user's text, short and not typeset as mathematics."""
    from clipsgd_jax.experiments.plotting import literal

    return literal(printable(text if len(text) <= most else text[: most - 1] + "…"))


@contextlib.contextmanager
def any_script() -> Iterator[None]:
    """Draw a box, without a warning, for each character that the font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _limits(low: np.ndarray, high: np.ndarray, estimate: np.ndarray) -> tuple[float, float] | None:
    """Show every value, except those so far out that the rest would be a flat line."""
    if np.isnan(low).all():
        return None
    curve = estimate if not np.isnan(estimate).all() else low
    noise = np.nanmedian(high - low) + np.nan_to_num(
        np.nanmedian(np.abs(np.append(high - curve, 0)))
    )
    bottom, top = np.nanquantile(curve, 0.01) - noise, np.nanquantile(curve, 0.99) + noise
    reach = 3 * (top - bottom) or np.inf
    points = np.concatenate([low, high, curve])
    near = points[(points >= bottom - reach) & (points <= top + reach)]
    bottom, top = near.min(), near.max()
    margin = 0.06 * (top - bottom) or 0.01 * abs(top) or 1.0
    return bottom - margin, top + margin


class Chart:
    """Keeps the first ``KEPT_SERIES`` series, and draws the ``PANELS`` with the most alarms."""

    def __init__(self, series: list[str], curve: str, table: Table) -> None:
        self._series, self._curve, self._table = series, curve, table
        self._columns = min(len(series), KEPT_SERIES)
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

    def _panel(self, axes: Any, key: int, column: int) -> None:
        from clipsgd_jax.experiments import plotting

        trace = self._traces[key]
        used = -(-trace.rows // trace.width)
        low, high, estimate = (
            each[:used, column] for each in (trace.low, trace.high, trace.estimate)
        )
        places = np.arange(used) * trace.width + (trace.width - 1) / 2
        if trace.width == 1:
            size = 3.5 if used < 300 else 2
            axes.plot(places, low, ".", color=plotting.GREY, markersize=size, label="value")
        else:
            name = f"values (range of each {trace.width:,} rows)"
            axes.fill_between(places, low, high, color="#C4C4C4", linewidth=0.6, label=name)
        axes.plot(places, estimate, color=plotting.BLUE, linewidth=1.3, zorder=3, label=self._curve)
        bottom, top = _limits(low, high, estimate) or (0, 1)
        axes.set_ylim(bottom, top)
        for excess, edge, marker in ((high - top, top, "^"), (bottom - low, bottom, "v")):
            if (beyond := excess > 0).any():
                style = {"color": plotting.GREY, "clip_on": False, "label": "off the scale"}
                axes.plot(places[beyond], np.full(beyond.sum(), edge), marker, **style)
                furthest = int(np.nanargmax(excess))
                value, side = (high[furthest], -1) if marker == "^" else (low[furthest], 1)
                text = {"textcoords": "offset points", "va": "center", "fontsize": 8}
                axes.annotate(f"{value:.6g}", (places[furthest], edge), (7, 6 * side), **text)
        alarms = trace.alarms[column]
        if len(alarms):
            heights = np.clip(np.nan_to_num(alarms[:, 1], nan=bottom), bottom, top)
            style = {"color": plotting.RED, "markerfacecolor": "none", "markeredgewidth": 1.5}
            axes.plot(
                alarms[:, 0], heights, "o", markersize=8, clip_on=False, label="alarm", **style
            )
        name = series_name(
            self._series[column], self._table.keys[key] if self._table.roles.key else None
        )
        count = int(trace.alarm_counts[column])
        marked = f", the strongest {len(alarms)} marked" * (count > len(alarms))
        axes.set_title(f"{label(name)}: {counted(count, 'alarm')}{marked}", loc="left")
        ticks = trace.labels[:: -(-len(trace.labels) // 5)]
        texts = [label(text, 26) for _, text in ticks]
        axes.set_xticks([place for place, _ in ticks], texts, fontsize=8.5)
        axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-5, 13))
        if self._classes:
            named = range(0, len(self._classes), -(-len(self._classes) // 12))
            axes.set_yticks(named, [label(self._classes[place], 26) for place in named])

    def draw(self, path: Path) -> None:
        from clipsgd_jax.experiments import plotting

        kept = list(itertools.product(sorted(self._traces), range(self._columns)))
        busiest = sorted(kept, key=lambda each: -self._traces[each[0]].alarm_counts[each[1]])
        shown = sorted(busiest[:PANELS], key=lambda each: each[::-1])
        total = len(self._series) * max(len(self._table.keys), 1)
        title = label(Path(self._table.source.name).name)
        if total > len(shown):
            among = f" among the first {len(kept)}" * (total > len(kept))
            title += f": {len(shown)} of {total:,} series, those with the most alarms{among}"
        size = (11, 1.6 + 1.9 * len(shown))
        with any_script(), plotting.figure(path, len(shown), size=size, squeeze=False) as drawn:
            figure, grid = drawn
            entries: dict[str, Any] = {}
            for axes, (key, column) in zip(grid[:, 0], shown, strict=True):
                self._panel(axes, key, column)
                handles, names = axes.get_legend_handles_labels()
                entries |= dict(zip(names, handles, strict=True))
            grid[-1, 0].set_xlabel(label(self._table.roles.time or "position in the input"))
            figure.suptitle(title)
            place: Any = "outside lower center"
            figure.legend(entries.values(), entries, loc=place, ncols=5)
