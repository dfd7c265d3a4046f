"""Check what ``track``, ``regress`` and ``classify`` are given, and turn it into arrays."""

import numbers
from typing import Any

import numpy as np

from clipsgd_jax.adaptive.alarms.incidents import FALSE_ALARM_RATE
from clipsgd_jax.adaptive.blend.gate import PATIENCE
from clipsgd_jax.adaptive.state import StreamState

MOST_KEYS = 10_000_000
MOST_PERIOD = 1_000_000
_DEFAULTS = {"patience": PATIENCE, "false_alarm_rate": FALSE_ALARM_RATE, "joint": False}


def as_table(name: str, values: Any) -> tuple[np.ndarray, bool]:
    """Return a (T, n) float64 array with NaN for what is missing, and whether it was (T,)."""
    if hasattr(values, "isna"):  # pandas, whose NA is not a float.
        kinds = {dtype.kind for dtype in np.atleast_1d(values.dtypes)}
        values = values.to_numpy(na_value=np.nan, dtype=float if kinds <= set("biuf") else object)
    array = np.ma.asarray(values)
    try:
        if array.dtype.kind in "Mmc":
            raise TypeError(f"found {array.dtype}")
        table = np.ma.filled(array.astype(np.float64, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold only numbers: {error}") from None
    if table.ndim not in (1, 2) or table.shape[1:] == (0,):
        raise ValueError(f"{name} must have shape (rows,) or (rows, columns), got {table.shape}")
    return (table[:, None], True) if table.ndim == 1 else (table, False)


def column_names(values: Any) -> list[str] | None:
    """A data frame's column names."""
    names = getattr(values, "column_names", None) or getattr(values, "columns", None)
    return None if names is None else [str(name) for name in names]


def as_keys(keys: Any, rows: int) -> np.ndarray | None:
    if keys is None:
        return None
    keys = np.asarray(keys)
    if keys.shape != (rows,) or (rows and keys.dtype.kind not in "iu"):
        raise ValueError(f"keys must be {rows} integers, one for each row")
    if rows and not 0 <= keys.min() <= keys.max() < MOST_KEYS:
        raise ValueError(f"keys must be from 0 to {MOST_KEYS - 1:,}")
    return keys.astype(np.int64, copy=False)


def _checked(name: str, value: Any) -> Any:
    """An option as a JSON value."""
    if name == "joint":
        return bool(value)
    if name == "false_alarm_rate":
        if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
            raise ValueError(f"false_alarm_rate must be between 0 and 1, got {value!r}")
        return float(value)
    least, most = (2, MOST_PERIOD) if name == "period" else (1, 10**9)
    if not (isinstance(value, numbers.Real) and least <= float(value) <= most and value % 1 == 0):
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, got {value!r}")
    return int(float(value))


def settings_for(
    state: StreamState | None, facts: dict[str, Any], options: dict[str, Any]
) -> dict[str, Any]:
    """Combine facts about the data with the options, the state's settings and the defaults."""
    given = {name: _checked(name, value) for name, value in options.items() if value is not None}
    if state is None:
        return {name: _DEFAULTS.get(name) for name in options} | facts | given | {"keys": 0}
    if not isinstance(state, StreamState):
        raise TypeError(
            f"state must be the .state of an earlier result, got {type(state).__name__}"
        )
    for name, value in (facts | given).items():
        held = state.settings.get(name)
        if name != "flat" and held != value and (name != "names" or (held and value)):
            raise ValueError(
                f"the state was made with {name}={held!r}, but this call has {value!r}"
            )
    return dict(state.settings)
