"""Time zones, from ``zoneinfo``, which reads the ``tzdata`` package where the system has no files.

Arrow's own zone functions are not used: they need the system's files, and end summer time in 2037.
"""

import bisect
import datetime
import functools
import zoneinfo

import numpy as np

_HOUR, _DAY = 3600, 86400
_EPOCH = datetime.datetime(1970, 1, 1)
# Python's dates run from the year 1 to 9999. These lie some days inside that.
EARLIEST, LATEST = -62_135_000_000, 253_402_000_000


def zone_named(name: str) -> datetime.tzinfo:
    """The zone of a name such as Europe/Berlin, or of an offset such as +02:00."""
    try:
        if name[:1] in ("+", "-"):
            return datetime.datetime.strptime(name, "%z").tzinfo or datetime.UTC
        return datetime.UTC if name.upper() == "UTC" else zoneinfo.ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise ValueError(f"{name!r} is not a time zone such as Europe/Berlin or +02:00") from None


def offset_name(seconds: float) -> str:
    """The name of a fixed offset, such as +02:00."""
    hours, minutes = divmod(abs(int(seconds)) // 60, 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}"


def name_of(zone: datetime.tzinfo) -> str | None:
    """What ``zone_named`` would call a zone of Python, pytz or dateutil; None if it has no name."""
    if isinstance(zone, zoneinfo.ZoneInfo):
        return zone.key
    if name := getattr(zone, "zone", None):  # pytz
        return name
    if "zoneinfo/" in (path := getattr(zone, "_filename", "")):  # dateutil has only this.
        return path.rpartition("zoneinfo/")[2]
    if (fixed := zone.utcoffset(None)) is None:
        return None
    return offset_name(fixed.total_seconds()) if fixed else "UTC"


def _offset_at(instant: int, zone: datetime.tzinfo) -> float:
    utc = (_EPOCH + datetime.timedelta(seconds=instant)).replace(tzinfo=zone)
    return (zone.fromutc(utc) - utc).total_seconds()


def _offsets_during(day: int, zone: datetime.tzinfo) -> list[tuple[int, float]]:
    """The offset at the start of a day, and any other with the second at which it begins."""
    seconds = range(day * _DAY, (day + 1) * _DAY)
    first, last = _offset_at(seconds[0], zone), _offset_at(seconds[-1], zone)
    if first == last:
        return [(seconds[0], first)]
    change = bisect.bisect_left(seconds, True, key=lambda each: _offset_at(each, zone) != first)
    return [(seconds[0], first), (seconds[change], last)]


def offsets(instants: np.ndarray, zone: str) -> np.ndarray:
    """The seconds by which a zone's clock is ahead of UTC at each instant; NaN where that is NaN.

    The zone is asked about each day that occurs, and not about each row.

    >>> offsets(np.array(["2040-01-01", "2040-07-01"], "M8[s]").astype(float), "Europe/Berlin")
    array([3600., 7200.])
    """
    place, known = zone_named(zone), ~np.isnan(instants)
    found = np.full(instants.shape, np.nan)
    if isinstance(place, datetime.timezone):
        found[known] = place.utcoffset(None).total_seconds()
    elif known.any():
        seconds = np.clip(instants[known], EARLIEST, LATEST)
        days = np.unique(np.floor(seconds / _DAY)).astype(int).tolist()
        begins, ahead = np.array([each for day in days for each in _offsets_during(day, place)]).T
        found[known] = ahead[np.searchsorted(begins, seconds, side="right") - 1]
    return found


def instants_of(walls: np.ndarray, zone: str) -> np.ndarray:
    """The instants at which a zone's clock shows some times, given as seconds since 1970.

    A time that is shown twice is taken at its first showing. One that is skipped is read with the
    offset from before the change, as in Python.
    """
    before, after = offsets(walls - _DAY, zone), offsets(walls + _DAY, zone)
    has_changed = offsets(walls - before, zone) != before
    return walls - np.where(has_changed & (offsets(walls - after, zone) == after), after, before)


@functools.cache
def _all_zones() -> list[zoneinfo.ZoneInfo]:
    return [zoneinfo.ZoneInfo(name) for name in zoneinfo.available_timezones()]


@functools.lru_cache(maxsize=4096)
def is_repeated_hour(hour: int) -> bool:
    """Whether some zone's clock shows this hour twice. Hours count from 1970 on that clock.

    >>> [is_repeated_hour(int(np.datetime64(day + "T02", "h").astype(int)))
    ...  for day in ("2024-10-27", "2024-10-28")]
    [True, False]
    """
    # Clocks go back only at night, which spares most callers the loading of every zone.
    if 4 < hour % 24 < 22 or not EARLIEST < hour * _HOUR < LATEST:
        return False
    first = _EPOCH + datetime.timedelta(hours=hour, minutes=59)
    second, zero = first.replace(fold=1), datetime.timedelta()
    return any(
        (zone.utcoffset(first) or zero) > (zone.utcoffset(second) or zero) for zone in _all_zones()
    )
