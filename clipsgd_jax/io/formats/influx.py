"""The roles of the columns in InfluxDB's CSV, which has a row for each field of each point."""

import contextlib
from typing import Any

from clipsgd_jax.io.cells.arrays import take
from clipsgd_jax.io.cells.inputs import Input
from clipsgd_jax.io.cells.records import matches

_NOT_TAGS = {"", "result", "table", "_start", "_stop", "_time", "_value"}


def is_export(header: list[str]) -> bool:
    return {"result", "table", "_time"} <= set(header)


def tags(header: list[str], above: list[str], delimiter: str) -> list[str]:
    """The columns that part the series. A pivoted table has values among its other columns."""
    groups = [line.split(delimiter) for line in above if line.startswith("#group")]
    if "_value" in header:
        names = header
    else:
        marks = groups[0] if groups else []
        names = [name for name, mark in zip(header, marks, strict=False) if mark == "true"]
    return [name for name in names if name not in _NOT_TAGS]


def _has_one_measurement(source: Input) -> bool:
    if source.live:
        return False
    column, table = source.header.index("_measurement"), source.header.index("table")
    seen = set()
    with contextlib.closing(source.again()) as blocks:
        for rows in blocks:
            is_data = matches(rows.columns[table], r"\d+") & ~rows.ragged
            seen.update(take(rows.columns[column], is_data).unique().to_pylist())
    return len(seen) == 1


def presets(source: Input, keys: list[str]) -> dict[str, Any]:
    """The measurement is left out of the key where the whole file has one."""
    if "_measurement" in keys and _has_one_measurement(source):
        keys = [name for name in keys if name != "_measurement"]
    return {"time": "_time", "key": keys}
