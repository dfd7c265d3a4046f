"""The times of an incident's rows as the input has them, though those rows may be long gone."""

import enum
import math
from typing import Any, NamedTuple

import numpy as np

from clipsgd_jax.io.cells.arrays import take
from clipsgd_jax.io.cells.strings import as_strings
from clipsgd_jax.io.tables.batch import Batch
from clipsgd_jax.state.streams import StreamState


class Slot(enum.IntEnum):
    """The rows of a stream that its state can refer to later. Its onsets come after these."""

    START, PEAK, END, LAST_VALUE, RESUMED = range(5)


_ROWS = ["record.start", "record.peak", "record.end", "silence.last", "silence.resumed"]


class TypedTime(NamedTuple):
    """
    Attributes:
        text: None for a row that was learned by something that keeps no such texts, or whose
            stamp was not believed.
        position: among all rows of this run; -1 for an earlier run's.
        ago: how many later rows its key has had.
    """

    text: str | None
    position: int
    ago: int


def when(batch: Batch, rows: np.ndarray, unit: str) -> list[str]:
    """Some rows' times as they were typed, or else their places in the file."""
    typed = batch.time if batch.day_and_time is None else batch.day_and_time
    times = [""] * len(rows) if typed is None else as_strings(take(typed, rows)).to_pylist()
    files = [""] * len(rows) if batch.files is None else " of " + batch.files[rows]
    places = zip(times, batch.lines[rows].tolist(), files, strict=True)
    return [time or f"{unit} {line}{file}" for time, line, file in places]


def _as_learned(batch: Batch, rows: np.ndarray, instants: np.ndarray, unit: str) -> np.ndarray:
    """Those texts, with None for a row that the state holds at another instant than its stamp."""
    distinct, which = np.unique(rows, return_inverse=True)
    texts = np.array(when(batch, distinct, unit), object)[which]
    if batch.times is not None:
        texts[np.abs(batch.times.instants[rows] - instants) > 0] = None
    return texts


def _moments(state: StreamState, streams: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
    """The (streams, slots) rows and instants. Onsets may yet become starts."""
    arrays = state.arrays
    rows, instants = (
        [arrays[f"incident.{name}.{field}"][streams] for name in _ROWS]
        for field in ("row", "instant")
    )
    if "detector.onsets.ago" in arrays:
        ago, instant = (arrays[f"detector.onsets.{name}"][streams] for name in ("ago", "instant"))
        shape = len(ago), math.prod(ago.shape[1:])
        rows.append(arrays["incident.rows"][streams][:, None] - 1 - ago.reshape(shape))
        instants.append(instant.reshape(shape))
    return np.column_stack(rows).astype(int), np.column_stack(instants)


class TypedTimes:
    """A state numbers a stream's rows. This keeps the text of each ``Slot``'s row beside it.

    For each batch call ``begin``, then ``find`` for what the batch emitted, and then ``keep``.
    """

    def __init__(self, state: StreamState | None, memory: dict[str, Any]) -> None:
        self._counts = state.in_use("incident.rows").astype(int) if state else np.zeros(0, int)
        used = slice(len(self._counts))
        self._rows = _moments(state, used)[0] if state else np.zeros((0, len(Slot)), int)
        self._texts = np.full(self._rows.shape, None)
        self._positions = np.full(self._texts.shape, -1)
        last = memory.get("last_values", [])
        self._texts[: len(last), Slot.LAST_VALUE] = last
        for stream, *texts in memory.get("open", ()):
            self._texts[stream, : Slot.LAST_VALUE] = texts
        for stream, text in memory.get("resumed", ()):
            self._texts[stream, Slot.RESUMED] = text
        if onsets := memory.get("onsets"):
            self._texts[: len(onsets), len(Slot) :] = onsets
        self._done = 0
        self._batch: Batch | None = None

    def remember(self, state: StreamState, open_streams: np.ndarray) -> dict[str, Any]:
        used = state.settings.keys * state.settings.streams if state.settings.time else 0
        held = self._texts[:, : Slot.LAST_VALUE]
        resumed = np.flatnonzero(np.isfinite(state.in_use("incident.silence.resumed.instant")))
        return {
            "open": [[stream, *held[stream]] for stream in open_streams.tolist()],
            "last_values": self._texts[:used, Slot.LAST_VALUE].tolist(),
            "onsets": self._texts[
                : state.settings.keys * state.settings.streams, len(Slot) :
            ].tolist(),
            "resumed": [[each, self._texts[each, Slot.RESUMED]] for each in resumed.tolist()],
        }

    def _make_room(self, streams: int, slots: int) -> None:
        held = len(self._counts)
        if streams > held:
            more = max(streams - held, held)
            self._counts = np.append(self._counts, np.zeros(more, int))
            self._rows, self._texts, self._positions = (
                np.vstack([array.reshape(held, slots), np.full((more, slots), blank)])
                for array, blank in ((self._rows, -1), (self._texts, None), (self._positions, -1))
            )

    def begin(self, batch: Batch, state: StreamState, unit: str) -> None:
        """``state`` has just learned the batch."""
        each = state.settings.streams
        self._make_room(state.settings.keys * each, _moments(state, slice(0))[0].shape[1])
        self._batch, self._unit = batch, unit
        self._order = np.argsort(batch.owners, kind="stable")
        present, sizes = np.unique(batch.owners, return_counts=True)
        self._streams = (present[:, None] * each + np.arange(each)).ravel()
        self._sizes, self._stops = np.repeat(sizes, each), np.repeat(np.cumsum(sizes), each)
        self._counts[self._streams] = state.arrays["incident.rows"][self._streams]

    def find(self, stream: int, slot: Slot, row: int, instant: float) -> TypedTime:
        ago = int(self._counts[stream]) - 1 - row
        if self._batch is not None:
            index = np.searchsorted(self._streams, stream)
            if ago < self._sizes[index]:
                rows = self._order[[self._stops[index] - 1 - ago]]
                [text] = _as_learned(self._batch, rows, np.array([instant]), self._unit)
                return TypedTime(text, self._done + rows[0], ago)
        place = (
            self._place_of_start(np.array([stream]), np.array([row]))[0]
            if slot == Slot.START
            else slot
        )
        return TypedTime(self._texts[stream, place], self._positions[stream, place], ago)

    def _place_of_start(self, streams: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The slot that held each row before this batch: the start's, or else an onset's."""
        holds = self._rows[streams] == rows[:, None]
        holds[:, Slot.START + 1 : len(Slot)] = False
        return holds.argmax(axis=1)

    def keep(self, state: StreamState) -> None:
        assert self._batch is not None
        streams = self._streams
        held, instants = _moments(state, streams)
        places = self._place_of_start(streams, held[:, Slot.START])
        for kept in (self._texts, self._positions):
            kept[streams, Slot.START] = kept[streams, places]
        self._rows[streams] = held
        ago = self._counts[streams, None] - 1 - held
        indices, slots = np.nonzero((ago >= 0) & (ago < self._sizes[:, None]))
        rows = self._order[self._stops[indices] - 1 - ago[indices, slots]]
        texts = _as_learned(self._batch, rows, instants[indices, slots], self._unit)
        self._texts[self._streams[indices], slots] = texts
        self._positions[self._streams[indices], slots] = self._done + rows
        self._done, self._batch = self._done + len(self._batch), None
