"""What the plot keeps of one key, in bounded memory however many rows there are."""

from collections.abc import Callable

import numpy as np

from clipsgd_jax.cli import panels
from clipsgd_jax.cli.ledger import Entry
from clipsgd_jax.cli.models import Answer, finite
from clipsgd_jax.cli.moments import when
from clipsgd_jax.cli.panels import LARGEST
from clipsgd_jax.io.tables.batch import Batch

_BUCKETS = 2048
_MARKED_ALARMS = 50


def _later(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(second), first, second)


def _halved(buckets: np.ndarray, join: Callable[..., np.ndarray]) -> np.ndarray:
    joined = join(buckets[::2], buckets[1::2])
    return np.concatenate([joined, np.full_like(joined, False if joined.dtype == bool else np.nan)])


class Trace:
    """One key's rows, as ranges over buckets that double in width whenever they run out."""

    def __init__(self, key: str | None, columns: int) -> None:
        self.key, self.rows, self.width = key, 0, 1
        empty = np.full((6, _BUCKETS, columns), np.nan)
        self.low, self.high, self.estimate, self.lower, self.upper, self.score = empty
        self.in_incident = np.zeros((_BUCKETS, columns), bool)
        self.times = np.full(_BUCKETS, np.nan)
        self.labels: list[tuple[int, str]] = []
        self._label_step = 1
        self.alarm_counts = np.zeros(columns, int)
        self.alarms = [np.empty((0, 3)) for _ in range(columns)]

    def _widen(self) -> None:
        self.low, self.lower = _halved(self.low, np.fmin), _halved(self.lower, np.fmin)
        self.high, self.upper = _halved(self.high, np.fmax), _halved(self.upper, np.fmax)
        self.estimate, self.times = _halved(self.estimate, _later), _halved(self.times, _later)
        self.score = _halved(self.score, np.fmax)
        self.in_incident = _halved(self.in_incident, np.logical_or)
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
        ranges.append((self.score, np.fmax, answer.score[rows, :columns]))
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
        named = places % self._label_step == 0
        self.labels += zip(places[named], when(batch, rows[named], unit), strict=True)

        alarm = answer.alarm[rows, :columns]
        self.alarm_counts += alarm.sum(axis=0)
        for column in np.flatnonzero(alarm.any(axis=0)):
            fired = alarm[:, column]
            found = places[fired], values[fired, column], answer.score[rows[fired], column]
            alarms = np.concatenate([self.alarms[column], np.stack(found, axis=1)])
            self.alarms[column] = alarms[np.argsort(-alarms[:, 2])[:_MARKED_ALARMS]]

    def shade(self, entry: Entry) -> None:
        """Mark an incident's rows, as far as they are this run's."""
        first, last = (self.rows - 1 - each.ago for each in (entry.start, entry.end))
        if last < 0 or entry.is_silence:
            return
        found, kept = entry.incident, range(len(self.alarms))
        columns = found.columns or (kept if found.series is None else [found.series])
        buckets = slice(max(first, 0) // self.width, last // self.width + 1)
        self.in_incident[buckets, [column for column in columns if column in kept]] = True
