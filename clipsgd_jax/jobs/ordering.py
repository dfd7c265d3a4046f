"""Which of a call's rows are learned and in what order, and the way back to the order given."""

import dataclasses
import functools
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from clipsgd_jax.data import indexes
from clipsgd_jax.data.keys import as_keys
from clipsgd_jax.data.order import learning_order
from clipsgd_jax.data.repeats import already_learned, mistyped_distance
from clipsgd_jax.data.times import Times, as_times
from clipsgd_jax.engine.tiles import Arrays
from clipsgd_jax.estimators.settings import Settings
from clipsgd_jax.jobs.keys import Numbered, numbered
from clipsgd_jax.jobs.reports import Incident, Log
from clipsgd_jax.state.streams import StreamState


class Plan(NamedTuple):
    """
    Attributes:
        length: how many rows were given.
        rows: those to learn, in order; None for all of them, as given.
        keys: the numbers of their keys.
    """

    length: int
    rows: np.ndarray | None
    keys: Numbered

    @property
    def last_key(self) -> np.ndarray:
        """The number of the key whose row is learned last, in an array that is empty if none is."""
        return np.zeros(min(self.length, 1), int) if self.keys.rows is None else self.keys.rows[-1:]

    def arranged(self, given: np.ndarray) -> np.ndarray:
        return given if self.rows is None else given[self.rows]

    def restored(self, output: np.ndarray) -> np.ndarray:
        """An output in the order given. A row that was not learned has NaN, or False."""
        if self.rows is None:
            return output
        blank = np.nan if output.dtype.kind == "f" else 0
        whole = np.full((self.length, *output.shape[1:]), blank, output.dtype)
        whole[self.rows] = output
        return whole

    def log(self, state: StreamState, emitted: Arrays) -> Log:
        return Log(state, emitted) if self.rows is None else _GivenOrderLog(state, emitted, self)


def times_and_keys(
    values: Any, time: Any, keys: Any, length: int, held: Settings | None
) -> tuple[Times | None, Any]:
    """Those that a call names, or else those in the index of its values."""
    if time is not None:
        return as_times(time, length), keys
    index = indexes.index_of(values)
    if (dates := indexes.dates_in(index)) is None:
        return None, keys
    if keys is None and (keys := indexes.keys_in(index)) is not None:
        if held and not held.keyed and len(set(keys)) <= 1:
            keys = None  # The state is that one series'.
        elif held and not held.keyed and not held.time:
            return None, None  # It has followed the rows as one series, and can only go on so.
    return as_times(dates, length), keys


def _last_times(state: StreamState, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For some of a state's keys, the last time that can be trusted, or NaN, and the usual step.

    A mistyped year must not shut out the rows after it. The clock doubts a lone one, but it cannot
    judge a series' first two stamps, and believes two wrong ones in a row. So no time is trusted
    that early, or just after a leap of a year or so.
    """
    shape = state.settings.keys, state.settings.columns, -1
    last, step, intervals = (
        state.in_use(f"clock.{name}").reshape(shape)[keys]
        for name in ("stamped", "step", "intervals")
    )
    has_leapt = (intervals >= mistyped_distance(step)).any(axis=2)
    trusted = np.isfinite(intervals[..., 1]) & ~has_leapt
    return np.fmax.reduce(np.where(trusted, last[..., 0], np.nan), axis=1), step.max(axis=(1, 2))


def _repeats(times: Times, keys: np.ndarray, state: StreamState) -> np.ndarray:
    """Which rows, in the order of learning, the state has learned already."""
    present, places = np.unique(keys, return_inverse=True)
    last, step = np.full((2, len(present)), np.nan)
    if (known := present < state.settings.keys).any():
        last[known], step[known] = _last_times(state, present[known])
    return already_learned(times.instants, places, last[places], step[places], local=times.is_local)


def planned(length: int, times: Times | None, keys: Any, state: StreamState | None) -> Plan:
    """Put each key's rows in time order, without those whose times the state has passed."""
    given = numbered(keys, length, state)
    if times is None:
        return Plan(length, None, given)
    rows = learning_order(times.instants, given.rows, local=times.is_local)
    if state and state.settings.time:
        order = np.arange(length) if rows is None else rows
        numbers = np.zeros(length, int) if given.rows is None else given.rows
        if (repeats := _repeats(times.take(order), numbers[order], state)).any():
            rows = order[~repeats]
            logging.getLogger("clipsgd_jax").warning(
                f"{repeats.sum():,} of the {length:,} rows are not after the last time that the "
                "state has learned for their key: they are not learned, and their results are NaN"
            )
    if rows is None or keys is None:
        return Plan(length, rows, given)
    # New keys are numbered as they would be in the sorted rows, whose every bit then agrees.
    return Plan(length, rows, numbered(as_keys(keys, length)[rows], len(rows), state))


def ranks(keys: np.ndarray) -> np.ndarray:
    """How many earlier rows have each row's key."""
    order = np.argsort(keys, kind="stable")
    found = np.empty(len(keys), np.int64)
    found[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return found


class _GivenOrderLog(Log):
    """The incidents of rows that were rearranged, with their rows counted as they were given."""

    def __init__(self, state: StreamState, emitted: Arrays, plan: Plan) -> None:
        super().__init__(state, emitted)
        assert plan.rows is not None
        self._given, self._has_times = plan.rows, state.settings.time is not None
        self._owners = np.zeros_like(plan.rows) if plan.keys.rows is None else plan.keys.rows
        self._ends = state.in_use("incident.rows")[:: state.settings.streams].astype(int)
        self._numbers = state.key_numbers

    @functools.cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """Key by key, where each learned row stood among its key's; and where each key's begin."""
        places, as_given = np.empty_like(self._given), np.argsort(self._given)
        places[as_given] = ranks(self._owners[as_given])
        counts = np.bincount(self._owners, minlength=len(self._ends))
        return places[np.argsort(self._owners, kind="stable")], np.append(0, np.cumsum(counts))

    def _row(self, key: Any, row: int | None) -> int | None:
        number = self._numbers[key] if self._numbers else key or 0
        places, begins = self._places
        places = places[begins[number] : begins[number + 1]]
        earlier = self._ends[number] - len(places)  # The key's rows in the calls before.
        return row if row is None or row < earlier else int(earlier + places[row - earlier])

    def each(self, name: str) -> Iterator[tuple[int, Incident]]:
        for row, incident in super().each(name):
            changes: dict[str, Any] = {}
            for moment in ("start", "peak", "end"):
                given = self._row(incident.key, getattr(incident, f"{moment}_row"))
                changes[f"{moment}_row"] = given
                if not self._has_times:
                    changes[moment] = given
            known_at = row if row < 0 else int(self._given[row])
            yield known_at, dataclasses.replace(incident, **changes)
