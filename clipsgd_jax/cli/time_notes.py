"""What a state has found out about its times, in words."""

import datetime

import numpy as np

from clipsgd_jax.data.durations import DAY, HOUR, MONTH, WEEK, YEAR
from clipsgd_jax.data.wording import counted
from clipsgd_jax.jobs.findings import findings
from clipsgd_jax.state.streams import StreamState

_UNITS = {"year": YEAR, "month": MONTH, "week": WEEK, "day": DAY, "hour": HOUR, "minute": 60}
_ROUNDING = 0.005  # So that 365 days are a year, and 59.9 seconds with jitter a minute.


def duration(seconds: float) -> str:
    """In the largest unit of which it is a whole number, such as "90 minutes"."""
    for unit, size in _UNITS.items():
        count = round(seconds / size)
        if count and abs(seconds / size - count) <= _ROUNDING:
            return counted(count, unit)
    for unit, size in _UNITS.items():
        if size <= DAY and seconds >= 3 * size:
            return f"{seconds / size:,.1f} {unit}s"
    text = f"{seconds:.3g}"
    return f"{text} second{'s' if text != '1' else ''}"


def _period(period: datetime.timedelta | int) -> str:
    if isinstance(period, datetime.timedelta):
        return duration(period.total_seconds())
    return counted(period, "step")


def _range(lengths: np.ndarray, *, dates: bool) -> str:
    """The shortest and the longest of those that are known."""
    known, spell = lengths[~np.isnan(lengths)], duration if dates else "{:.6g}".format
    if not len(known):
        return "unknown"
    return " to ".join(dict.fromkeys(map(spell, (known.min(), known.max()))))


def time_note(state: StreamState) -> str | None:
    """Such as "step: 1 hour; cycles: 1 day, 1 week; 3 gaps", over all that the state has seen."""
    settings, found = state.settings, findings(state)
    cycles = ", ".join(map(_period, found.periods))
    if settings.time is None:
        return f"cycles: {cycles}" if cycles else None
    steps = _range(found.steps, dates=settings.time == "dates")
    if found.rate_units is not None:
        units = _range(found.rate_units, dates=settings.time == "dates")
        steps += f" (rates are per {units})" if units != steps else ""
    # The columns of a key share its rows, and so its gaps.
    gaps = int(found.gaps.reshape(-1, settings.columns).max(axis=1).sum())
    cycles = cycles or ("none found" if settings.cycles else "not looked for")
    return f"step: {steps}; cycles: {cycles}; {counted(gaps, 'gap')}"
