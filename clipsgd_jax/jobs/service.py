"""What the classes that take one event at a time share: options, keys, the state and a lock."""

import collections
import dataclasses
import inspect
import threading
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from clipsgd_jax.data import events
from clipsgd_jax.data.keys import Spellings, as_key
from clipsgd_jax.engine import driver, single
from clipsgd_jax.estimators import assembly
from clipsgd_jax.estimators.settings import Settings, settle, whole_number
from clipsgd_jax.jobs import calls, limits
from clipsgd_jax.state.streams import Key, StreamState

_OF_A_CALL = {"time", "keys", "state", "history", "in_place"}
_LABELS = ("positive", "classes")

Vectors = collections.OrderedDict[Key | None, single.Vector]


class Job(NamedTuple):
    """All that is held. An event makes any changes on a new one, which it keeps if it succeeds.

    Attributes:
        vectors: each key's state, with the longest idle first. Without keys, the key is None.
    """

    settings: Settings
    read: events.Reader
    program: single.Program
    vectors: Vectors


def _program(settings: Settings) -> single.Program:
    return single.program(assembly.for_settings(settings, True), settings.streams)


def _job(settings: Settings, vectors: Vectors) -> Job:
    read = events.reader(settings.columns, settings.names, settings.text)
    return Job(settings, read, _program(settings), vectors)


def _opened(state: StreamState) -> Job:
    settings = state.settings
    arrays = driver.reserve(assembly.for_settings(settings, True), state.arrays, 0)
    keys: Any = state.listed_keys() if settings.keyed else [None]
    vectors = _program(settings).vectors(arrays, len(keys))
    return _job(settings, Vectors(zip(keys, vectors, strict=True)))


def _state(job: Job) -> StreamState:
    settings, keys = job.settings, [key for key in job.vectors if key is not None]
    arrays = job.program.arrays([*job.vectors.values()] or [job.program.first])
    numbers = None if keys == [*range(len(keys))] else {key: at for at, key in enumerate(keys)}
    settings = dataclasses.replace(settings, keys=len(keys) if settings.keyed else 1)
    return StreamState(settings, arrays, numbers)


def with_settings(job: Job, settings: Settings) -> Job:
    """The job after it has met a label, or a kind of time."""
    if settings.cycles == job.settings.cycles or not job.vectors:
        return _job(settings, job.vectors)
    limits.require_room(settings, len(job.vectors), True)
    return _opened(_state(job).with_settings(settings))


class Service:
    """A batch call's options and state, for one event at a time."""

    _batch_call: ClassVar[Callable[..., Any]]

    def __init__(
        self, *, state: StreamState | None = None, max_keys: int | None = None, **options: Any
    ) -> None:
        call = type(self)._batch_call
        accepted = inspect.getfullargspec(call).kwonlyargs
        for name in options.keys() - (set(accepted) - _OF_A_CALL):
            raise TypeError(f"{type(self).__name__} has no option {name!r}")
        held, plain = calls.settings_of(state), dict(options)
        labels = [plain.pop(name, None) for name in _LABELS]
        facts = {"kind": call.__name__} | ({} if held else {"columns": 0})
        settings = settle(held, facts, plain)
        self._asked = calls.with_labels(settings, labels[0], labels[1], resumed=held is not None)
        self._options = {name: getattr(self._asked, name) for name in options}
        self._max_keys = None if max_keys is None else whole_number("max_keys", max_keys, 1, 10**9)
        self._job: Job | None = None
        if state:
            self._job = _opened(dataclasses.replace(state, settings=self._asked))
        self._spellings = Spellings(self._job.vectors if self._job else ())
        self._keys_that_fit = 0
        self._lock = threading.Lock()

    @property
    def state(self) -> StreamState | None:
        """A copy, for ``cs.save``, ``cs.forecast`` or ``state=``. None before the first event."""
        with self._lock:
            job = self._job and self._job._replace(vectors=self._job.vectors.copy())
        return job and _state(job)

    @property
    def _settings(self) -> Settings:
        return self._job.settings if self._job else self._asked

    @property
    def keys(self) -> list[Key]:
        """Those that have a state, with the longest idle first."""
        with self._lock:
            return [key for key in self._job.vectors if key is not None] if self._job else []

    def forget(self, key: Key | None = None) -> None:
        """Drop a key's state, if it has one. Its next event is its first."""
        with self._lock:
            if self._job:
                self._drop(self._job, self._checked(self._job, key))

    def _drop(self, job: Job, key: Key | None) -> None:
        job.vectors.pop(key, None)
        self._spellings.discard(key)

    def __getstate__(self) -> dict[str, Any]:
        state = self.state  # Which pickles in the stored format, with the options.
        return {"state": state, "max_keys": self._max_keys, **({} if state else self._options)}

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        Service.__init__(self, **arguments)

    def _checked(self, job: Job, key: Any) -> Key | None:
        if (key is not None) != job.settings.keyed:
            raise ValueError(f"key must be given for all events or for none, got {key!r}")
        if key is None or (type(key) is str and key in job.vectors):
            return key
        return self._spellings.find(as_key(key), job.vectors)

    def _job_for(self, event: Any, key: Any) -> Job:
        """The first event sets the columns, and the first dict their names."""
        job = self._job
        if job and (job.settings.names or not hasattr(event, "items")):
            return job
        names, found = events.shape_of(event)
        if job:
            if len(found) != job.settings.columns:
                raise ValueError(f"the state's {job.settings.columns} columns have no names yet")
            return _job(dataclasses.replace(job.settings, names=names), job.vectors)
        tracks = self._asked.kind == "track"
        settings = dataclasses.replace(
            self._asked,
            columns=len(found),
            names=names,
            text=tuple(at for at, cell in enumerate(found) if not tracks and events.is_text(cell)),
            flat=tracks and events.is_single(event),
            keyed=key is not None,
        )
        limits.require_room(settings, 1, True)
        return _job(settings, Vectors())

    def _require_room_for_a_key(self, job: Job) -> None:
        """Measuring takes time, so it waits until keys of full size could have used up the room."""
        whole = job.program.first.nbytes
        if len(job.vectors) * whole + whole > limits.MOST_STATE_BYTES and self._keys_that_fit < 1:
            held = sum(vector.nbytes for vector in job.vectors.values())
            limits.require_bytes(held + whole, job.settings)
            self._keys_that_fit = (limits.MOST_STATE_BYTES - held) // whole
        self._keys_that_fit -= 1

    def _step(self, job: Job, key: Any, row: list[Any], *, learn: bool) -> dict[str, Any]:
        """Call it with the lock held. Nothing changes until nothing can fail."""
        key, vectors, most = self._checked(job, key), job.vectors, self._max_keys
        if (before := vectors.get(key)) is None:
            before = job.program.first
            if learn and len(vectors) != most:
                self._require_room_for_a_key(job)
        after, outputs = job.program.step(np.asarray(before), np.array(row))
        if learn:
            # A key that has outgrown its compact form is not measured again.
            is_young = key is not None and (key not in vectors or type(before) is not np.ndarray)
            kept = job.program.compact(after) if is_young else after
            if key not in vectors:
                self._spellings.add(key)
            self._job, vectors[key] = job, kept
            vectors.move_to_end(key)
            while most and len(vectors) > most:
                self._drop(job, next(iter(vectors)))
        return outputs
