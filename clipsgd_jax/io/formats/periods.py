"""pandas' periods, which it stores as counts since 1970, without pandas."""

import json
import re

import numpy as np
import pyarrow as pa

from clipsgd_jax.io.cells.arrays import from_numpy, scalar, to_numpy

_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_DAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_MONTHS_IN = {"M": 1, "Q": 3, "Y": 12, "A": 12}
# NumPy's units. The capitals are those of pandas before 2.2.
_UNITS = {"D": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us", "ns": "ns"}
_UNITS |= {"H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def frequency(field: pa.Field) -> str | None:
    """Such as "Q-DEC". The type is known to pyarrow only once pandas has registered it."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return json.loads(field.type.__arrow_ext_serialize__())["freq"]
    if (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period":
        return json.loads(field.metadata[b"ARROW:extension:metadata"])["freq"]
    return None


def starts(column: pa.Array, frequency: str) -> pa.Array:
    """The day or moment at which each period begins."""
    column = getattr(column, "storage", column)
    counts, missing = to_numpy(column.fill_null(scalar(0))), to_numpy(column.is_null())
    unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
    if unit in _MONTHS_IN:
        months = _MONTHS_IN[unit] * counts + _MONTHS.index(end or "DEC") - 11
        times = months.astype("datetime64[M]").astype("datetime64[D]")
    elif unit == "W":  # Week 1 is the first to end after 1970 began, on a Thursday.
        times = (7 * counts + _DAYS.index(end or "SUN") - 10).astype("datetime64[D]")
    elif unit == "B":
        times = np.busday_offset(np.zeros(len(counts), "datetime64[D]"), counts)
    elif unit in _UNITS:
        times = counts.astype(f"datetime64[{_UNITS[unit]}]")
        times = times.astype("datetime64[s]") if _UNITS[unit] in ("h", "m") else times
    else:
        raise ValueError(f"a pandas period of {frequency!r} cannot be read; store .to_timestamp()")
    return from_numpy(times, missing)
