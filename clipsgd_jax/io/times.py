"""Finding the time column, and noticing when it runs backwards. Times are never rewritten."""

import contextlib
import datetime
import itertools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.io.numbers import is_text
from clipsgd_jax.io.records import matches, to_numpy

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"\[?(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?([-/])\d\d?\3\d\d|\d{4}-[01]\d$"
    rf"|(?:\w{{3}},? )?(?:\d\d?[-/ ]{_MONTH}[-/ ]\d{{2,4}}|{_MONTH} +\d\d?,? \d{{2,4}})"
    r"|\d\d?:\d\d(?::\d\d)?)(?:$|[T ,:_\]]|(?<=:\d\d)\.)",
    re.IGNORECASE,
)
_ISO = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?)?"
_ZONE = r"(?:Z|[+-]\d\d(?::?\d\d)?)"
_DAYS = [
    *(mark.join(("%Y", "%m", "%d")) for mark in "-/."),
    *(
        mark.join((*order, year))
        for mark in "-/. "
        for order in (("%d", "%m"), ("%m", "%d"), ("%d", "%b"), ("%b", "%d"))
        for year in ("%Y", "%y")
    ),
    "%b %d, %Y",
    "%Y-%m",
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_ALWAYS_TIME = {"timestamp", "datetime", "date", "ts", "unixtime"}
_OFTEN_TIME = {"time", "t", "epoch", "step", "tick", "index", "instant", "year"}


def is_date(cell: str) -> bool:
    return _DATE.match(cell) is not None


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def names_time(name: str) -> bool:
    """Whether a column's name alone suggests the time."""
    pattern = rf"(?:{'|'.join(_ALWAYS_TIME | _OFTEN_TIME)})(?:[ _(\[]+(?:s|sec|seconds|utc)\W?)?"
    return "timestamp" in _words(name) or bool(re.fullmatch(pattern, name.strip("_@# ").lower()))


def hints_time(name: str) -> bool:
    """Whether a name has a word of time in it, as ``created_at`` and ``response_time`` do."""
    return not {"at", *_ALWAYS_TIME, *_OFTEN_TIME}.isdisjoint(_words(name)) or names_time(name)


def is_epoch(value: float) -> bool:
    """Whether a number could be a Unix time from 2001 to 2065, in seconds or thousandths."""
    return any(1e9 * 1000**power <= value < 3e9 * 1000**power for power in range(4))


def numbers_are_times(name: str, values: np.ndarray) -> bool:
    """Whether a numeric column is a clock. One called ``time`` may instead hold durations."""
    words = _words(name)
    if "timestamp" in words or "".join(words) in _ALWAYS_TIME:
        return True
    steps = np.diff(values)
    ordered = min(np.sum(steps < 0), np.sum(steps > 0)) <= 0.1 * np.count_nonzero(steps)
    if len(values) and is_epoch(values[0]):
        return not name or hints_time(name)
    return bool(ordered) and names_time(name)


def _readings(cell: str) -> list[str]:
    """Every way of reading a time that fits it: 01/02/2024 has two."""
    if re.fullmatch(f"{_ISO}{_ZONE}?", cell):
        return ["iso" if re.fullmatch(_ISO, cell) else "zoned"]
    if re.fullmatch(r"-?\d+(?:[.,]\d+)?", cell):
        return ["number"]
    found = []
    for day, clock in itertools.product(_DAYS, _CLOCKS) if is_date(cell) else ():
        with contextlib.suppress(ValueError):
            datetime.datetime.strptime(cell, day + clock)
            found.append(day + clock)
    return found


def _instants(cells: pa.Array, reading: str) -> np.ndarray:
    """Numbers in the order of the times, NaN where a cell does not fit the reading."""
    if "%" in reading:
        cells = pc.strptime(cells, reading, "s", error_is_null=True)
    elif is_text(cells):
        kind, pattern = {
            "iso": (pa.timestamp("ns"), _ISO),
            "zoned": (pa.timestamp("ns", "UTC"), _ISO + _ZONE),
            "number": (pa.float64(), r"-?\d+(?:\.\d+)?"),
        }[reading]
        try:
            cells = cells.cast(kind)
        except pa.ArrowInvalid:
            cells = pc.replace_substring(cells, ",", ".")
            cells = pc.if_else(matches(cells, pattern), cells, None).cast(kind)
    if pa.types.is_temporal(cells.type):
        cells = cells.view(pa.int64() if cells.type.bit_width == 64 else pa.int32())
    return to_numpy(cells.cast(pa.float64(), safe=False))


class TimeOrder:
    """Looks for the first time that is earlier than the one before it under the same key.

    Where day and month could be swapped, the times must run backwards in both readings.
    """

    def __init__(self, earlier: dict[str, float] | None = None) -> None:
        self._earlier = earlier or {}
        self._latest: dict[str, np.ndarray] = {}
        self._attempts = 0
        self.line: int | None = None
        self._first_backwards: dict[str, int] = {}

    def check(self, cells: pa.Array, keys: np.ndarray | None, lines: np.ndarray) -> None:
        """Take the next rows, and set ``line`` once the order is known to be broken."""
        if not self._latest and self._attempts < 10:
            self._attempts += 1
            heads = cells[:10].to_pylist() if is_text(cells) else ["0"]
            readings = next(filter(None, (_readings(cell or "") for cell in heads)), [])
            self._latest = {reading: np.empty(0) for reading in readings}
        keys = np.zeros(len(lines), np.int32) if keys is None else keys
        instants = {}
        for reading in self._latest:
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                instants[reading] = _instants(cells, reading)
        fewest = min((np.sum(~np.isfinite(times)) for times in instants.values()), default=0)
        for reading, times in instants.items():
            known = np.isfinite(times)
            if len(times) - known.sum() > fewest:
                del self._latest[reading]
            elif known.any() and reading not in self._first_backwards:
                self._compare(reading, times[known], keys[known], lines[known])
        if self._latest and self._latest.keys() <= self._first_backwards.keys():
            self.line = max(self._first_backwards[reading] for reading in self._latest)

    def reached(self) -> dict[str, float]:
        """A time that every key has reached, in each reading: the next run's ``earlier``."""
        known = {reading: times[times > -np.inf] for reading, times in self._latest.copy().items()}
        return self._earlier | {each: times.min() for each, times in known.items() if len(times)}

    def _compare(
        self, reading: str, times: np.ndarray, keys: np.ndarray, lines: np.ndarray
    ) -> None:
        latest = self._latest[reading]
        if keys.max() >= len(latest):
            latest = self._latest[reading] = np.append(latest, np.full(keys.max() + 1, -np.inf))
        backwards = times < np.maximum(latest[keys], self._earlier.get(reading, -np.inf))
        if (times[1:] < times[:-1]).any():
            order = np.argsort(keys, kind="stable")
            backwards[order[1:]] |= (np.diff(times[order]) < 0) & (np.diff(keys[order]) == 0)
        np.maximum.at(latest, keys, times)
        if backwards.any():
            self._first_backwards[reading] = int(lines[backwards.argmax()])
