"""``Tracker``, ``Regressor`` and ``Classifier``: the batch calls, one event at a time.

Pickles name these classes, so they must stay importable from here.
"""

import dataclasses
import functools
import math
import types
from typing import Any

import numpy as np

from clipsgd_jax.data import events
from clipsgd_jax.data.columns import is_absent
from clipsgd_jax.data.times import as_time
from clipsgd_jax.estimators.settings import Settings, with_times
from clipsgd_jax.jobs import calls, reports
from clipsgd_jax.jobs.reports import Incident
from clipsgd_jax.jobs.results import Fitted, Tracked
from clipsgd_jax.jobs.service import Job, Service, with_settings
from clipsgd_jax.state.streams import Key, in_column_order


class Row(types.SimpleNamespace):
    """One row of a batch call's result, under the same names, as Python numbers.

    What has an entry for each column is a dict if the columns have names, and otherwise a list.
    ``incidents`` lists those that this row has ended or begun.
    """


@functools.cache
def _public(result: type) -> frozenset[str]:
    return frozenset(each.name for each in dataclasses.fields(result) if each.name[0] != "_")


def _row(result: type, outputs: dict[str, Any], incidents: list[Incident]) -> Row:
    public = _public(result)
    return Row(
        **{name: each for name, each in outputs.items() if name in public}, incidents=incidents
    )


def _incidents(outputs: dict[str, Any], settings: Settings, key: Key | None) -> list[Incident]:
    """Take out of the outputs those that the row has ended or begun."""
    found = []
    for name in ("silences", "closed", "opened"):
        emitted = outputs.pop(name, None)
        for stream, numbers in (
            enumerate(emitted if settings.streams > 1 else [emitted]) if emitted else ()
        ):
            if numbers[0]:
                found.append(reports.incident(name, numbers[1:], settings, key, stream))
    return found


def _by_column(entries: list[Any], settings: Settings) -> Any:
    return dict(zip(settings.names, entries, strict=True)) if settings.names else entries


class Tracker(Service):
    """``track``, one event at a time.

    Args:
        state: that of a result of ``track``, or of another tracker. It is copied.
        max_keys: past this many, a new key takes the place of the one that has been idle longest.
        **options: those of ``track``.

    >>> tracker = Tracker()
    >>> [tracker.update(value, key="db").estimate for value in (4.0, None, 4.0)]
    [4.0, 4.0, 4.0]
    """

    _batch_call = calls.track

    def update(self, value: Any, time: Any = None, key: Key | None = None) -> Row:
        """Answer an event, and learn from it. A refused event changes nothing.

        Args:
            value: a number, or for several columns a dict or a sequence. None is missing.
            time: a date or a number.
            key: a string or an integer.
        """
        return self._event(value, time, key, learn=True)

    def preview(self, value: Any, time: Any = None, key: Key | None = None) -> Row:
        """What ``update`` would answer, without learning."""
        return self._event(value, time, key, learn=False)

    def expire(self, before: Any) -> list[Key]:
        """Forget the keys whose last event was before a time, and return them."""
        if (limit := as_time(before)) is None:
            raise ValueError(f"before must be a date or a number, got {before!r}")
        with self._lock:
            if not (job := self._job):
                return []
            if job.settings.time != ("dates" if limit.calendar else "numbers"):
                held = job.settings.time or "absent"
                raise ValueError(f"the events' times are {held}, but before is {before!r}")
            last = job.program.spans["clock.now"].start
            idle = [
                key
                for key, vector in job.vectors.items()
                if key is not None and vector[last] < limit.instant
            ]
            for key in idle:
                self._drop(job, key)
        return idle

    def _timed(self, job: Job, time: Any) -> tuple[Job, list[float]]:
        """The job with this kind of time, and what a row holds of it."""
        settings, stamp = job.settings, None if time is None else as_time(time)
        if stamp is None:
            if settings.period and settings.time != "dates":
                calls.require_dates(settings)
            return job, [math.nan, math.nan] if settings.time else []
        if (settings.time, settings.zone) != ("dates" if stamp.calendar else "numbers", stamp.zone):
            calls.require_dates(settings := with_times(settings, stamp))
            job = with_settings(job, settings)
        return job, [stamp.instant, stamp.offset]

    def _event(self, value: Any, time: Any, key: Key | None, *, learn: bool) -> Row:
        with self._lock:
            job = self._job_for(value, key)
            values = job.read(value)
            job, stamp = self._timed(job, time)
            settings = job.settings
            row = [[each, *stamp] for each in values] if settings.streams > 1 else values + stamp
            outputs = self._step(job, key, row, learn=learn)
        incidents = _incidents(outputs, settings, key)
        if not settings.flat or settings.joint:
            outputs = {name: self._shown(each, settings) for name, each in outputs.items()}
        return _row(Tracked, outputs, incidents)

    @staticmethod
    def _shown(output: Any, settings: Settings) -> Any:
        if not isinstance(output, list):
            return output if settings.joint else _by_column([output], settings)
        return output[0] if settings.flat else _by_column(output, settings)


class _Model(Service):
    def update(self, x: Any, y: Any, key: Key | None = None) -> Row:
        """Predict a target, and then learn it. A refused event changes nothing.

        Args:
            x: a dict or a sequence. The first sets the columns, and which of them hold text. A
                later dict may leave some out.
            y: the target, or None if it is missing.
            key: a string or an integer.
        """
        return self._event(x, y, key, learn=True)

    def preview(self, x: Any, y: Any = None, key: Key | None = None) -> Row:
        """What ``update`` would answer, without learning."""
        return self._event(x, y, key, learn=False)

    def predict(self, x: Any, key: Key | None = None) -> Any:
        """The ``prediction`` that ``update`` would make, without learning."""
        return self.preview(x, None, key).prediction

    def _target(self, job: Job, y: Any) -> tuple[Job, float]:
        raise NotImplementedError

    def _event(self, x: Any, y: Any, key: Key | None, *, learn: bool) -> Row:
        with self._lock:
            job, target = self._target(self._job_for(x, key), y)
            settings, row = job.settings, [*job.read(x), target]
            numbers = settings.columns - len(settings.text)
            row[numbers:numbers] = [math.nan] * settings.spare
            outputs = self._step(job, key, row, learn=learn)
        params = outputs["params"]
        if settings.text:
            params = in_column_order(np.array([params]), settings)[0].tolist()
        else:
            del params[numbers:-1]
        outputs["weights"], outputs["intercept"] = _by_column(params[:-1], settings), params[-1]
        if settings.classes:
            outputs["probabilities"] = chances = outputs["prediction"]
            outputs["prediction"] = settings.classes[chances.index(max(chances))]
        elif settings.kind == "classify":
            outputs["positive"] = settings.positive
        return _row(Fitted, outputs, _incidents(outputs, settings, key))


class Regressor(_Model):
    """``regress``, one event at a time. It takes ``state``, ``max_keys`` and its options.

    See ``Tracker`` for the first two.
    """

    _batch_call = calls.regress

    def _target(self, job: Job, y: Any) -> tuple[Job, float]:
        return job, events.as_number("y", y)


@functools.lru_cache(maxsize=1024, typed=True)
def _label_code(y: Any, settings: Settings) -> tuple[float, dict[str, Any]]:
    """A label's number, and the settings that it changes."""
    codes, after = calls.label_codes([y], settings)
    sides = (name for name in ("positive", "negative") if getattr(settings, name) is None)
    return codes.item(), {name: new for name in sides if (new := getattr(after, name)) is not None}


class Classifier(_Model):
    """``classify``, one event at a time. It takes ``state``, ``max_keys`` and its options.

    See ``Tracker`` for the first two. ``predict`` gives the probability of the positive label, or
    with ``classes`` the likeliest label.
    """

    _batch_call = calls.classify

    def _target(self, job: Job, y: Any) -> tuple[Job, float]:
        if not events.is_single(y):
            raise ValueError(f"y must be one label, got {y!r:.60}")
        if is_absent(y):
            return job, math.nan
        code, met = _label_code(y.item() if isinstance(y, np.ndarray) else y, job.settings)
        return with_settings(job, dataclasses.replace(job.settings, **met)) if met else job, code
