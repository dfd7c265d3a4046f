"""Finding the time column, by its name and its cells."""

import re

import numpy as np

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"\[?(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?([-/])\d\d?\3\d\d|\d{4}-[01]\d$"
    rf"|(?:\w{{3}},? )?(?:\d\d?[-/ ]{_MONTH}[-/ ]\d{{2,4}}|{_MONTH} +\d\d?,? \d{{2,4}})"
    r"|\d\d?:\d\d(?::\d\d)?)(?:$|[T ,:_\]]|(?<=:\d\d)\.)",
    re.IGNORECASE,
)
_MONTH_NAME = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_MONTH_OR_QUARTER = re.compile(
    rf"(?:{_MONTH_NAME})[- ]\d\d(?:\d\d)?|\d{{4}}[- ]?Q[1-4]|Q[1-4][- ]\d{{4}}", re.IGNORECASE
)
_ALWAYS_TIME = {"timestamp", "datetime", "date", "ts", "unixtime"}
_OFTEN_TIME = {"time", "t", "epoch", "step", "tick", "index", "instant", "year"}


def is_date(cell: str) -> bool:
    return bool(_DATE.match(cell) or _MONTH_OR_QUARTER.fullmatch(cell))


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def names_time(name: str) -> bool:
    """Whether a column's name alone suggests the time."""
    pattern = rf"(?:{'|'.join(_ALWAYS_TIME | _OFTEN_TIME)})(?:[ _(\[]+(?:s|sec|seconds|utc)\W?)?"
    return "timestamp" in _words(name) or bool(re.fullmatch(pattern, name.strip("_@# ").lower()))


def hints_time(name: str) -> bool:
    """Whether a name has a word of time in it, as ``created_at`` and ``response_time`` do."""
    return not {"at", *_ALWAYS_TIME, *_OFTEN_TIME}.isdisjoint(_words(name)) or names_time(name)


def names_the_hour(name: str) -> bool:
    return _words(name) in (["hour"], ["hr"], ["hour", "of", "day"])


def names_a_count(name: str) -> bool:
    """Whether a column counts steps, so that its 200012 is not a December."""
    return not {"step", "tick", "index", "instant", "t"}.isdisjoint(_words(name))


def is_serial_day(name: str, value: float) -> bool:
    """Whether a column of dates holds a spreadsheet's count of days, from 1927 to 2119."""
    return not {"date", "datetime"}.isdisjoint(_words(name)) and 10_000 <= value < 80_000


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
