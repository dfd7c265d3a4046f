"""Time cells to instants, in one named spelling. ``time_column`` chooses the spelling."""

import contextlib
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.data.durations import PER_SECOND
from clipsgd_jax.io.cells.arrays import EMPTY, distinct, null_unless, scalar, to_numpy
from clipsgd_jax.io.cells.numbers import NumberFormat, is_text, read_numbers
from clipsgd_jax.io.cells.records import matches

STORED, NUMBER, SERIAL, ISO = "stored", "number", "serial", "%Y-%m-%d"
UNIX = {f"unix {unit}": count for unit, count in PER_SECOND.items()}
COMPACT = ["%Y%m%d", "%Y%m", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"]
YEAR_FIRST = [mark.join(("%y", "%m", "%d")) for mark in "-/."]
SHORT_MONTHS = ["%b-%y", "%b %y"]
QUARTER = "quarter"
WRITTEN = [
    *(mark.join(("%Y", "%m", "%d")) for mark in "-/."),
    *(
        mark.join((*order, year))
        for mark in "-/. "
        for order in (("%d", "%m"), ("%m", "%d"), ("%d", "%b"), ("%b", "%d"))
        for year in ("%Y", "%y")
    ),
    *YEAR_FIRST,
    *("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%b-%Y"),
    *SHORT_MONTHS,
]
TIME_OF_DAY = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"

_FIELDS = {"%Y": r"\d{4}", "%y": r"\d\d", "%m": r"\d\d?", "%d": r"\d\d?", "%b": r"[a-z]{3,9}\.?"}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_CLOCK = (
    r"(?:(?:T|,? +|[:_,])(?P<hour>\d\d?)"
    r"(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9})\d*)?)?)?"
    r"\s?(?P<half>[ap]m)? ?(?P<utc>Z|UTC|GMT)? ?"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?(?: (?P<name>[a-z]{1,4}[tczk]))?)?"
)
_REWRITES = {
    "\u202f| @ ": " ",
    r"(\d[T _]\d\d)[-.](\d\d)[-.](\d\dZ?)$": r"\1:\2:\3",  # 14-30-00, as in file names
    r"^(\w{3} \w{3} +\d\d?) (\d\d:\d\d:\d\d(?: \w+)?) (\d{4})$": r"\1 \3 \2",  # As `date` prints it
}
_YEAR_2040, _CENTURY = 2_208_988_800, 36_525 * 86_400
# The years 1678 to 2261. Dates beyond them, such as 0001-01-01, stand for "unknown".
_EARLIEST, _LATEST = -9_214_560_000, 9_214_646_400
_SERIAL_OF_1970 = 25_569


class Stamps(NamedTuple):
    """The times of some rows.

    Attributes:
        instants: seconds since 1970 in UTC, or plain numbers; NaN where a cell was not read.
        offsets: seconds by which the wall clock is ahead of UTC; NaN where no zone is given.
    """

    instants: np.ndarray
    offsets: np.ndarray


def _seconds(times: pa.Array) -> np.ndarray:
    """Timestamps as seconds, rounded once, so that every unit gives the same number."""
    per_second = PER_SECOND[times.type.unit]
    whole, part = np.divmod(to_numpy(times.cast(pa.int64()).fill_null(scalar(0))), per_second)
    return np.where(to_numpy(times.is_null()), np.nan, whole + part / per_second)


def _without_zone(instants: np.ndarray) -> Stamps:
    return Stamps(instants, np.full(len(instants), np.nan))


def _stored(cells: pa.Array) -> Stamps:
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    is_stamp = pa.types.is_timestamp(cells.type)
    return _without_zone(_seconds(cells) if is_stamp else np.full(len(cells), np.nan))


def _parsed(cells: pa.Array, spelling: str, days: pa.Array | None) -> np.ndarray:
    """``days`` are the cells' days of the month. Before pyarrow 27, 30 February became 2 March."""
    times = pc.strptime(cells, spelling, "s", error_is_null=True)
    if days is not None:
        days = null_unless(times.is_valid(), days).cast(pa.int64())
        times = null_unless(pc.equal(pc.day(times), days), times)
    return _seconds(times)


def _compact(cells: pa.Array, spelling: str) -> Stamps:
    """Digits alone. strptime also takes short fields, so the length is checked first."""
    cells = pc.replace_substring_regex(cells.cast(pa.string()), r"\.0+$", "")
    # From 2030, a Unix time has the digits of an hour in the twentieth century.
    century = "(?:199|20\\d)" if spelling == "%Y%m%d%H" else r"(?:19|20)\d"
    cells = null_unless(matches(cells, rf"{century}\d{{{len(spelling) - 1}}}"), cells)
    days = pc.utf8_slice_codeunits(cells, 6, 8) if "%d" in spelling else None
    return _without_zone(_parsed(cells, spelling, days))


def _quarters(cells: pa.Array) -> Stamps:
    """2026Q1 or Q1 2026, as the quarter's first day."""
    text = pc.utf8_upper(cells.cast(pa.string()))
    text = pc.replace_substring_regex(text, r"^(Q\d)[- ](\d{4})$", r"\2\1")
    for quarter in range(4):
        text = pc.replace_substring_regex(
            text, rf"^(\d{{4}})[- ]?Q{quarter + 1}$", rf"\1Q{3 * quarter + 1:02}."
        )
    return _without_zone(_seconds(pc.strptime(text, "%YQ%m.", "s", error_is_null=True)))


def _pattern(spelling: str) -> str:
    day = re.escape(spelling).replace("\\ ", ",? +")
    fields = _FIELDS | dict.fromkeys(("%m", "%d"), r"\d\d") if spelling in COMPACT else _FIELDS
    fields = fields | {"%d": f"(?P<of_month>{fields['%d']})"}
    day = re.sub("%.", lambda field: fields[field[0]], day)
    return rf"(?i)^\[?{_WEEKDAY}(?P<day>{day}){_CLOCK}\]?$"


def could_be(cell: str, spelling: str) -> bool:
    """Whether a cell has the form of a written spelling; its numbers may still be no date."""
    for pattern, replacement in _REWRITES.items():
        cell = re.sub(pattern, replacement, cell)
    return re.match(_pattern(spelling), cell) is not None


def _fit_nanoseconds(cells: pa.Array) -> bool:
    """Whether ISO dates are in the years that can be cast. pyarrow 20 lets others wrap around."""
    span = pc.min_max(cells).as_py()
    return len(cells) > 0 and span["min"] >= "1678" and span["max"] < "2262"


def _written(cells: pa.Array, spelling: str, zones: Mapping[str, float]) -> Stamps:
    """A day in the spelling, then any time of day, then any zone."""
    # The commonest forms are cast, which is twenty times quicker.
    if spelling == ISO and _fit_nanoseconds(cells):
        in_utc = bool(pc.all(pc.ends_with(cells, "Z")).as_py())
        with contextlib.suppress(pa.ArrowInvalid):
            instants = _seconds(cells.cast(pa.timestamp("ns", "UTC" if in_utc else None)))
            return Stamps(instants, np.full(len(cells), 0.0 if in_utc else np.nan))
    encoded = cells.dictionary_encode()
    texts = encoded.dictionary
    for pattern, replacement in _REWRITES.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    found = pc.extract_regex(texts, _pattern(spelling))
    parts = dict(
        zip(found.type.names, (each.fill_null(EMPTY) for each in found.flatten()), strict=True)
    )

    def number(name: str, prefix: str = "0") -> np.ndarray:
        digits = pc.binary_join_element_wise(scalar(prefix), parts[name], EMPTY)
        return to_numpy(digits.cast(pa.float64()))

    def has(name: str, pattern: str = ".+") -> np.ndarray:
        return matches(parts[name], pattern)

    days = parts["day"]
    if "%b" in spelling or " " in spelling:
        month = r"(?i)\b(sep)t\b\.?|([a-z])\.([-/ ])|,"
        days = pc.replace_substring_regex(days, month, r"\1\2\3")
    midnight = _parsed(days, spelling, parts.get("of_month"))
    if "%y" in spelling:  # strptime takes 60 for 2060.
        midnight = midnight - _CENTURY * (midnight >= _YEAR_2040)
    hour, minute, second = number("hour"), number("minute"), number("second")
    is_valid = (minute < 60) & (second <= 60) & (60 * hour + minute <= 1440)
    is_valid &= (number("hours") < 24) & (number("minutes") < 60) & ~(has("half") & (hour > 12))
    hour = np.where(has("half"), hour % 12 + 12 * has("half", "(?i)pm"), hour)
    offsets = (3600 * number("hours") + 60 * number("minutes")) * np.where(has("sign", "-"), -1, 1)
    has_zone = has("sign") | has("utc")
    names, which = distinct(pc.ascii_upper(parts["name"]))
    named = np.array([zones.get(name, np.nan) for name in names])[which]
    offsets = np.where(has_zone, offsets, np.nan_to_num(named))
    has_zone |= ~np.isnan(named)
    whole = midnight + 3600 * hour + 60 * minute + second - offsets
    instants = np.where(is_valid, whole + number("fraction", "0."), np.nan)
    places = to_numpy(encoded.indices)
    return Stamps(instants[places], np.where(has_zone, offsets, np.nan)[places])


def read_stamps(
    cells: pa.Array, spelling: str, decimal: str = ".", zones: Mapping[str, float] = {}
) -> Stamps:
    """Read trimmed text, numbers or stored times. A cell that does not fit the spelling is NaN.

    ``zones`` has the offset of each abbreviation, such as CET. Any other is ignored.
    """
    if spelling == STORED or pa.types.is_temporal(cells.type):
        stamps = _stored(cells if spelling == STORED else pa.nulls(len(cells)))
    elif spelling in (NUMBER, SERIAL, *UNIX):
        numbers = read_numbers(cells, NumberFormat(decimal), np.zeros(len(cells), int))[0]
        if spelling == NUMBER:
            return _without_zone(numbers)
        if spelling == SERIAL:
            days = np.where((numbers > 60) & (numbers < 1e5), numbers, np.nan)
            return _without_zone(np.round(86_400 * (days - _SERIAL_OF_1970)))
        seconds = numbers / UNIX[spelling]
        # Before 1973, a number is a zero for "unknown", or is in another unit.
        stamps = Stamps(np.where(seconds >= 1e8, seconds, np.nan), np.zeros(len(cells)))
    elif spelling == QUARTER:
        stamps = _quarters(cells)
    elif spelling in COMPACT:
        stamps = _compact(cells, spelling)
        if spelling == "%Y%m%d" and is_text(cells) and np.isnan(stamps.instants).any():
            timed, is_plain = _written(cells, spelling, zones), ~np.isnan(stamps.instants)
            stamps = Stamps(np.where(is_plain, stamps.instants, timed.instants), timed.offsets)
    else:
        stamps = _written(cells.cast(pa.string()).fill_null(EMPTY), spelling, zones)
    is_sane = (stamps.instants >= _EARLIEST) & (stamps.instants < _LATEST)
    return stamps._replace(instants=np.where(is_sane, stamps.instants, np.nan))
