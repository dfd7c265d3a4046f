"""The times that a state from an earlier release had reached, as a ``Learned``.

Such a state knows where each key ended, and not what came before, so every earlier time counts as
held. It has ``last_rows``, by key, or only ``times``: one that every key had reached.
"""

import time
from typing import Any

import numpy as np

from clipsgd_jax.data.durations import DAY, MOST_OF_A_YEAR
from clipsgd_jax.io.cells.arrays import text_array
from clipsgd_jax.io.cells.spellings import date_order
from clipsgd_jax.io.cells.stamps import NUMBER, STORED, read_stamps
from clipsgd_jax.io.cells.time_column import Reading
from clipsgd_jax.io.packing import unpacked
from clipsgd_jax.io.resuming.by_key import EVERY_TIME, UNKNOWN, HeldRows, HeldTimes
from clipsgd_jax.io.resuming.overlap import Learned
from clipsgd_jax.io.resuming.timeline import HIGHEST, LONG_AGO, Timeline

_MOST_DAYS, _MOST_SECONDS = 1e5, 1e10  # Since 1970. A larger number is in a smaller unit.


def _stored_seconds(ticks: float) -> float:
    """The unit of a Parquet column was not kept."""
    if abs(ticks) < _MOST_DAYS:
        return ticks * DAY
    while abs(ticks) >= _MOST_SECONDS:
        ticks /= 1000
    return ticks


def _common_time(memory: dict[str, Any], spelling: str) -> float:
    """The time that every key had reached, in a spelling of the present input; or -inf."""
    times = memory.get("times", {})
    if memory.get("reading") and spelling in times:
        return times[spelling]
    if "iso" in times or "zoned" in times:
        return round(times.get("iso", times.get("zoned")) / 1e9, 6)
    if NUMBER in times and spelling == STORED:
        return _stored_seconds(times[NUMBER])
    if NUMBER in times:
        cell = text_array([np.format_float_positional(times[NUMBER], trim="-")])
        return float(np.nan_to_num(read_stamps(cell, spelling).instants[0], nan=-np.inf))
    alike = (each for name, each in times.items() if date_order(name[:8]) == date_order(spelling))
    return next(alike, -np.inf)


def _timeline(memory: dict[str, Any], keys: int, common: float, *, calendar: bool) -> Timeline:
    def array(name: str, dtype: type) -> np.ndarray:
        return unpacked(memory.get("last_rows", {}).get(name, ""), dtype)

    def by_key(name: str, dtype: type, absent: float) -> np.ndarray:
        return np.append(array(name, dtype), np.full(keys, absent, dtype))[:keys]

    latest, stamps = by_key("latest", float, -np.inf), by_key("stamps", float, np.nan)
    counts = by_key("counts", np.int64, 0)
    # A time is taken for mistyped if the last row is long before it, or if it is long after today.
    latest = np.where(calendar & (latest - stamps >= MOST_OF_A_YEAR), stamps, latest)
    latest = np.where(np.isfinite(latest), latest, common)
    latest[calendar & (latest > time.time() + MOST_OF_A_YEAR)] = -np.inf
    known = np.flatnonzero(np.isfinite(latest)).astype(np.int32)
    starts = np.column_stack([np.full(len(known), LONG_AGO), latest[known]]).ravel()
    times = HeldTimes((known.repeat(2), starts, np.tile([EVERY_TIME, np.inf], len(known))))

    owners, hashes = array("owners", np.int32), array("hashes", np.uint64)
    is_last = stamps == latest
    owners, hashes = owners[is_last[owners]], hashes[is_last[owners]]
    unknown = np.where(is_last, counts, 1) - np.bincount(owners, minlength=keys)
    counted = known[unknown[known] > 0]
    order = np.argsort(all_owners := np.append(counted, owners), kind="stable")
    hashes = np.append(np.full(len(counted), UNKNOWN, np.uint64), hashes)[order]
    counts = np.append(unknown[counted], np.ones(len(owners), np.int64))[order]
    rows = HeldRows((all_owners[order], latest[all_owners[order]], hashes, counts))

    reached = np.repeat(latest[:, None], HIGHEST + 1, axis=1)
    horizon = float(array("horizon", float).max(initial=LONG_AGO))
    return Timeline(reached=reached, times=times, rows=rows, horizon=horizon)


def migrated(memory: dict[str, Any], reading: Reading | None) -> Learned:
    """``reading`` is that of the present input, since the first release stored none."""
    if not memory or reading is None or not reading.spellings:
        return Learned()
    names, calendar = memory.get("keys") or [""], reading.spellings != [NUMBER]
    if (memory.get("reading") or {}).get("calendar") not in (None, calendar):
        return Learned()
    timelines = {
        date_order(each) or "": _timeline(
            memory, len(names), _common_time(memory, each), calendar=calendar
        )
        for each in reading.spellings
    }
    kept = np.ones(len(names), bool)
    kept[memory.get("free", [])] = False  # Those that have expired.
    names = [name for name, is_kept in zip(names, kept, strict=True) if is_kept]
    return Learned(
        numbers={name: number for number, name in enumerate(names)},
        keys=len(names),
        timelines={order: each.keeping(kept) for order, each in timelines.items()},
        calendar=calendar,
    )
