"""Incidents as a user reads them, from the records that the compiled program keeps and emits."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from clipsgd_jax.core.pytree import named
from clipsgd_jax.data.durations import LEAP_STEPS
from clipsgd_jax.data.keys import Key
from clipsgd_jax.engine.tiles import Arrays
from clipsgd_jax.estimators.alarms.evidence import Moment, Reason, Shown
from clipsgd_jax.estimators.alarms.record import Levels, Record
from clipsgd_jax.estimators.settings import Settings
from clipsgd_jax.jobs import schedule
from clipsgd_jax.state.streams import StreamState

_ZERO: Any = 0
_NEVER = Moment(_ZERO, _ZERO)
_NAN: Any = math.nan
_UNKNOWN = Shown(*[_NAN] * 4), _ZERO, Levels(*[_NAN] * 3), _ZERO
_BLANK = Record(_NEVER, _NEVER, _NEVER, _ZERO, _NAN, _ZERO, *_UNKNOWN)
_NAMES, _STRUCTURE = list(named(_BLANK)), jax.tree.structure(_BLANK)
_WORDS = {
    Reason.NEW_LEVEL: "new level",
    Reason.TREND: "trend",
    Reason.NOISIER: "noisier",
    Reason.FLAT: "gone flat",
    Reason.QUIETER: "quieter",
    Reason.BROKEN_CORRELATION: "out of step",
    Reason.MISTAKES: "unexpected label",
    Reason.SILENCE: "silence",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Incident:
    """One incident. Its score is its highest; its direction, value and band are its peak's.

    Attributes:
        series: the column's name or position; None for a lone series or a model. With ``joint``,
            the column whose value is given.
        start, peak, end: times, or without any the rows. ``start`` is where the change began,
            which may be before its alarm. ``end`` is the last abnormal row's, and None while the
            incident is open. A silence runs from one value to the next.
        start_row, peak_row, end_row: from zero, among the key's rows since the state began.
        reason: "spike", "rise", "drop", "new level", "trend", "noisier", "quieter", "gone flat",
            "silence", "out of step" (with the other columns) or "unexpected label".
        direction: "up", "down" or None.
        columns: with ``joint``, all that are to blame.
        before, after: the level, without any cycles, before the start and at the end or now. They
            are NaN for a model and for a silence.
        slope: a trend's change per row; otherwise NaN.
        recovered: whether it ended by a return to normal, and not by becoming normal or by a
            further change. None while it is open, and for a model, which learns any change.
    """

    key: Key | None
    series: Any
    start: Any
    peak: Any
    end: Any
    reason: str
    direction: str | None
    score: float
    value: Any
    expected: Any
    lower: float
    upper: float
    columns: tuple[Any, ...]
    start_row: int
    peak_row: int
    end_row: int | None
    before: float = math.nan
    after: float = math.nan
    slope: float = math.nan
    recovered: bool | None = None


class Records(NamedTuple):
    """Each record's stream, its numbers followed by any causes, and the row that emitted it."""

    streams: np.ndarray
    numbers: np.ndarray
    rows: np.ndarray


@functools.lru_cache(maxsize=64)  # An incident's start, peak and end are often one row.
def _date(instant: float, zone: str | None) -> Any:
    return schedule.as_dates(np.array([instant]), zone).item() or None


def _time(moment: Moment, settings: Settings) -> Any:
    if settings.time is None:
        return int(moment.row)
    if settings.time == "dates":
        return _date(moment.instant, settings.zone)
    return None if math.isnan(moment.instant) else moment.instant


def _words(record: Record, settings: Settings) -> str:
    if record.reason != Reason.JUMP:
        return _WORDS[Reason(int(record.reason))]
    if record.side < 0:
        return "drop"
    return "rise" if record.end.row - record.start.row > settings.patience else "spike"


def _label(code: Any, settings: Settings) -> Any:
    if settings.kind != "classify" or np.isnan(code):
        return code
    return (settings.classes or (settings.negative, settings.positive))[int(code)]


def incident(
    kind: str, numbers: Sequence[float], settings: Settings, key: Key | None, stream: int
) -> Incident:
    """Read a record of one of a ``Log``'s kinds."""
    ended, silent = kind in ("closed", "silences"), kind in ("silences", "stopped")
    numbers = _of_silence(numbers) if silent else numbers
    record = jax.tree.unflatten(_STRUCTURE, numbers[: len(_NAMES)])
    names = settings.names or range(settings.columns)
    column = int(record.column) if settings.joint else stream % settings.streams
    alone = settings.flat or settings.kind != "track" or (settings.joint and silent)
    causes, is_series = numbers[len(_NAMES) :], settings.kind == "track"
    levels: Any = record.levels if is_series else _BLANK.levels
    return Incident(
        key=key,
        series=None if alone else names[column],
        start=_time(record.start, settings),
        peak=_time(record.peak, settings),
        end=_time(record.end, settings) if ended else None,
        reason=_words(record, settings),
        direction={1: "up", -1: "down"}.get(record.side),
        score=record.score,
        value=_label(record.shown.value, settings),
        expected=_label(record.shown.expected, settings),
        lower=record.shown.lower,
        upper=record.shown.upper,
        columns=tuple(names[at] for at, blamed in enumerate(causes) if blamed),
        start_row=int(record.start.row),
        peak_row=int(record.peak.row),
        end_row=int(record.end.row) if ended else None,
        before=levels.before,
        after=levels.after,
        slope=levels.slope if record.reason == Reason.TREND else math.nan,
        recovered=bool(record.recovered) if ended and is_series else None,
    )


def _of_silence(moments: Sequence[Any]) -> list[float]:
    """The record of a silence, from the rows and instants of the values on either side."""
    start, end = Moment(*moments[:2]), Moment(*moments[2:])
    ending = {"reason": _ZERO + Reason.SILENCE, "recovered": end.row > start.row}
    return jax.tree.leaves(_BLANK._replace(start=start, end=end, peak=start, **ending))


def _held(state: StreamState, streams: np.ndarray, names: Iterable[str]) -> Records:
    parts = [state.arrays[f"incident.{name}"][streams] for name in names]
    return Records(streams, np.column_stack(parts), np.full(len(streams), -1))


def _still_open(state: StreamState) -> Records:
    left, reported = (state.in_use(f"incident.watch.{name}") for name in ("left", "reported"))
    names = [f"record.{name}" for name in _NAMES] + (["causes"] if state.settings.joint else [])
    return _held(state, np.flatnonzero((left > 0) & reported), names)


def _stopped(state: StreamState) -> Records:
    """The streams whose next value is overdue, by their own clock or by any other's.

    One wrong stamp must not silence all the others, so only a time that two rows have reached
    counts for them, on a clock that is past its first stamps.
    """
    due = state.in_use("incident.silence.due")
    overdue = np.zeros(0, int)
    if state.settings.time:
        now, before, step = (
            state.in_use(f"clock.{name}") for name in ("now", "review.other", "step")
        )
        leapt = ~state.in_use("clock.review.set_aside") & (now - before > LEAP_STEPS * step)
        settled = ~np.isnan(state.in_use("clock.intervals")[..., 1])
        reached = np.where(leapt, before, now)
        latest = np.fmax.reduce(reached, axis=None, where=settled, initial=-np.inf)
        columns = tuple(range(1, now.ndim))  # A joint stream has a clock for each.
        own = np.fmax.reduce(now, axis=columns, where=settled, initial=latest)
        overdue = np.flatnonzero(due < own)
    return _held(state, overdue, ["silence.last.row", "silence.last.instant"] * 2)


class Log:
    """The incidents of one call. They are put into words only when asked for.

    ``opened``, ``closed`` and ``silences`` have happened during the call. ``open`` and ``stopped``
    hold at its end.
    """

    def __init__(self, state: StreamState, emitted: Arrays) -> None:
        self._settings, self._key_numbers = state.settings, state.key_numbers
        self._records = {"open": _still_open(state), "stopped": _stopped(state)} | {
            name: Records(found[:, 1].astype(int), found[:, 3:], found[:, 0].astype(int))
            for name, found in emitted.items()
        }

    @functools.cached_property
    def _keys(self) -> Sequence[Key | None]:
        if not self._settings.keyed:
            return [None]
        return range(self._settings.keys) if self._key_numbers is None else [*self._key_numbers]

    def each(self, name: str) -> Iterator[tuple[int, Incident]]:
        """Those of one kind, in order, with the row of the call at which each became known."""
        found = (each.tolist() for each in self._records.get(name, ()))
        for stream, numbers, row in zip(*found, strict=True):
            key = self._keys[stream // self._settings.streams]
            yield row, incident(name, numbers, self._settings, key, stream)

    def incidents(self) -> list[Incident]:
        kinds = "closed", "silences", "open", "stopped"
        found = [each for kind in kinds for _, each in self.each(kind)]
        return sorted(found, key=lambda each: (each.start is None, each.start))
