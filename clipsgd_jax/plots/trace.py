"""What the commands' plots keep of the rows, in bounded memory however many there are.

A run gathers these as it goes. matplotlib is not needed until they are drawn.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable

import numpy as np

from clipsgd_jax.data.times import Times

PANELS = 8
LARGEST = 1e300  # Beyond this, an axis's span overflows.
_BUCKETS = 2048
_MARKED_ALARMS = 50
_ROWS_PER_STEP, _LEAST_ROWS, _MOST_ROWS = 4, 200, 10_000  # Of the past, before a forecast.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Curves:
    """Some rows' (rows, series) arrays. A band's edge is infinite where there is none yet."""

    values: np.ndarray
    estimate: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None
    score: np.ndarray
    alarm: np.ndarray


def _wall_clock(times: Times | None, rows: np.ndarray) -> np.ndarray:
    """Some rows' local times in seconds, or their plain numbers; NaN where there is none."""
    return times.instants[rows] + times.offsets[rows] if times else np.full(len(rows), np.nan)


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

    def add(
        self,
        curves: Curves,
        times: Times | None,
        rows: np.ndarray,
        spell: Callable[[np.ndarray], list[str]],
    ) -> None:
        """Take the ``rows`` that are this key's. ``spell`` gives some rows' names on an axis."""
        columns = len(self.alarms)
        places = self.rows + np.arange(len(rows))
        self.rows += len(rows)
        while self.rows > self.width * _BUCKETS:
            self._widen()
        values = np.clip(curves.values[rows, :columns], -LARGEST, LARGEST)
        buckets, starts = np.unique(places // self.width, return_index=True)
        ranges = [(self.low, np.fmin, values), (self.high, np.fmax, values)]
        ranges.append((self.score, np.fmax, curves.score[rows, :columns]))
        if curves.band:
            edges = np.array([each[rows, :columns] for each in curves.band])
            lower, upper = np.where(np.isinf(edges), np.nan, edges).clip(-LARGEST, LARGEST)
            ranges += [(self.lower, np.fmin, lower), (self.upper, np.fmax, upper)]
        for held, extreme, new in ranges:
            held[buckets] = extreme(held[buckets], extreme.reduceat(new, starts))
        lasts = rows[np.append(starts[1:], len(rows)) - 1]
        self.estimate[buckets] = np.clip(curves.estimate[lasts, :columns], -LARGEST, LARGEST)
        self.times[buckets] = _wall_clock(times, lasts)

        while self.rows > 64 * self._label_step:
            self._label_step *= 2
            self.labels = self.labels[::2]
        named = places % self._label_step == 0
        self.labels += zip(places[named], spell(rows[named]), strict=True)

        alarm = curves.alarm[rows, :columns]
        self.alarm_counts += alarm.sum(axis=0)
        for column in np.flatnonzero(alarm.any(axis=0)):
            fired = alarm[:, column]
            found = places[fired], values[fired, column], curves.score[rows[fired], column]
            alarms = np.concatenate([self.alarms[column], np.stack(found, axis=1)])
            self.alarms[column] = alarms[np.argsort(-alarms[:, 2])[:_MARKED_ALARMS]]

    def shade(self, start_ago: int, end_ago: int, columns: Iterable[int]) -> None:
        """Mark an incident's rows, counted back from the latest, as far as they are this run's."""
        first, last = self.rows - 1 - start_ago, self.rows - 1 - end_ago
        if last >= 0:
            buckets = slice(max(first, 0) // self.width, last // self.width + 1)
            self.in_incident[buckets, [each for each in columns if each < len(self.alarms)]] = True


class LatestRows:
    """The rows of the first few series that are drawn before a forecast of so many steps.

    Attributes:
        by_series: by key number and column, the rows' times, values and estimates.
    """

    def __init__(self, steps: int) -> None:
        self._kept = int(np.clip(_ROWS_PER_STEP * steps, _LEAST_ROWS, _MOST_ROWS))
        self.by_series: dict[tuple[int, int], np.ndarray]
        self.by_series = collections.defaultdict(lambda: np.empty((3, 0)))

    def forget(self, keys: np.ndarray) -> None:
        for key in keys[keys < PANELS].tolist():
            for column in range(PANELS):
                self.by_series.pop((key, column), None)

    def add(self, curves: Curves, times: Times | None, keys: np.ndarray) -> None:
        for key in np.unique(keys[keys < PANELS]).tolist():
            rows = np.flatnonzero(keys == key)[-self._kept :]
            walls = _wall_clock(times, rows)
            for column in range(min(curves.values.shape[1], PANELS)):
                new = [walls, curves.values[rows, column], curves.estimate[rows, column]]
                past = np.hstack([self.by_series[key, column], new])[:, -self._kept :]
                self.by_series[key, column] = np.clip(past, -LARGEST, LARGEST)
