"""The times of rows as the clock takes them, from whatever holds them.

pyarrow is imported on use, since a call without times would wait for it longer than for its answer.
"""

import datetime
import functools
import math
import zoneinfo
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCH = datetime.date(1970, 1, 1).toordinal()


class Times(NamedTuple):
    """
    Attributes:
        instants: (T,) seconds since 1970 in UTC, or plain numbers. NaN is one step after the last.
        offsets: (T,) seconds by which the wall clock is ahead of UTC.
        calendar: whether they are dates. Dates without a zone are taken as if they were UTC.
        zone: a name such as "Europe/Berlin", or the last row's offset, such as "+02:00".
    """

    instants: np.ndarray
    offsets: np.ndarray
    calendar: bool
    zone: str | None = None


class Time(NamedTuple):
    """One row of ``Times``."""

    instant: float
    offset: float
    calendar: bool
    zone: str | None = None


def _seconds(column: "pa.Array") -> np.ndarray:
    """Fractions are split off as integers, so that every unit gives the same floats."""
    whole, part = np.divmod(column.cast("int64").fill_null(0), _PER_SECOND[column.type.unit])
    missing = column.is_null().to_numpy(zero_copy_only=False)
    return np.where(missing, np.nan, whole + part / _PER_SECOND[column.type.unit])


def _column(time: Any) -> "pa.Array":
    import pyarrow as pa

    if str(getattr(time, "dtype", "")).startswith("period"):
        time = getattr(time, "dt", time).to_timestamp()
    if hasattr(time, "to_arrow"):
        time = time.to_arrow()
    if isinstance(time, np.ndarray) and time.dtype.kind in "Mm":
        coarse = np.datetime_data(time.dtype)[0] not in _PER_SECOND
        time = time.astype(f"{time.dtype.kind}8[s]") if coarse else time
    if isinstance(time, pa.ChunkedArray):
        return time.combine_chunks()
    return time if isinstance(time, pa.Array) else pa.array(time, from_pandas=True)


def _own_offsets(time: Any) -> np.ndarray | None:
    """The offsets of Python's aware datetimes, which may each have their own."""
    if not isinstance(time, list | tuple) and getattr(time, "dtype", None) != np.dtype(object):
        return None
    dated = (isinstance(each, datetime.datetime) and each == each for each in time)
    offsets = (each.utcoffset() if known else None for each, known in zip(time, dated, strict=True))
    return np.array([each.total_seconds() if each else 0.0 for each in offsets])


def _read(time: Any) -> Times | None:
    import pyarrow as pa
    import pyarrow.compute as pc

    column = _column(time)
    kind, zeros = column.type, np.zeros(len(column))
    if column.null_count == len(column):
        return None
    if pa.types.is_date(kind):
        return Times(_seconds(column.cast(pa.timestamp("s"))), zeros, True)
    if pa.types.is_timestamp(kind):
        instants, offsets = _seconds(column), _own_offsets(time)
        if offsets is None:
            offsets = np.round(_seconds(pc.local_timestamp(column)) - instants)
        return Times(instants, np.nan_to_num(offsets), True, kind.tz)
    if pa.types.is_duration(kind):
        return Times(_seconds(column), zeros, False)
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise TypeError(f"found {kind}; read text with pandas.to_datetime first")
    return Times(column.to_numpy(zero_copy_only=False).astype(float), zeros, False)


def as_times(time: Any, values: Any, rows: int) -> Times | None:
    """Read ``time``, or else an index of dates on the values. None if no row has a time."""
    index = getattr(values, "index", None)
    if time is None and str(getattr(index, "dtype", "")).startswith(("datetime", "period")):
        time = index
    if time is None:
        return None
    import pyarrow as pa

    try:
        length = len(time.instants if isinstance(time, Times) else time)
        times = time if isinstance(time, Times) else _read(time)
    except (TypeError, OverflowError, pa.ArrowException) as error:
        raise ValueError(f"time must hold dates or numbers: {error}") from None
    if length != rows:
        raise ValueError(f"time must have one entry for each of the {rows} rows, got {length}")
    return times


@functools.lru_cache(maxsize=1024)
def _zone_name(zone: datetime.tzinfo | None) -> str | None:
    import pyarrow as pa

    return pa.scalar(datetime.datetime(2000, 1, 1, tzinfo=zone)).type.tz


def _from_datetime(time: datetime.datetime) -> Time:
    offset = int((time.utcoffset() or datetime.timedelta()).total_seconds()) if time.tzinfo else 0
    wall = (time.toordinal() - _EPOCH) * 86400 + time.hour * 3600 + time.minute * 60 + time.second
    part = (time.microsecond * 1000 + getattr(time, "nanosecond", 0)) / 10**9
    return Time(wall - offset + part, offset, True, _zone_name(time.tzinfo))


def as_time(time: Any) -> Time | None:
    """Read one time as ``as_times`` would. The usual kinds skip pyarrow, which is slow for one."""
    if isinstance(time, datetime.datetime):
        if time != time:
            return None
        if time.tzinfo is None or isinstance(time.tzinfo, datetime.timezone | zoneinfo.ZoneInfo):
            return _from_datetime(time)
    elif (
        isinstance(time, float)
        or type(time) is np.int64
        or (type(time) is int and -1e18 < time < 1e18)
    ):
        return None if math.isnan(time) else Time(float(time), 0.0, False)
    elif isinstance(time, np.datetime64) and not np.isnat(time):
        if per_second := _PER_SECOND.get(np.datetime_data(time.dtype)[0]):
            whole, part = divmod(int(time.view(np.int64)), per_second)
            return Time(whole + part / per_second, 0.0, True)
    elif hasattr(time, "to_timestamp"):  # A pandas period.
        return as_time(time.to_timestamp())
    times = as_times(np.array([time]) if isinstance(time, np.generic) else [time], None, 1)
    return times and Time(times.instants.item(), times.offsets.item(), *times[2:])
