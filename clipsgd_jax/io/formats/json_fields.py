"""JSON objects as rows of text cells. Nested fields have dotted names."""

import collections
import re
from collections.abc import Collection, Iterable

import numpy as np

from clipsgd_jax.io.cells.arrays import text_array
from clipsgd_jax.io.cells.columns import ENOUGH_CELLS
from clipsgd_jax.io.cells.layout import require_few_columns
from clipsgd_jax.io.cells.names import fold
from clipsgd_jax.io.cells.records import CellRows

_WORDS = {None: "", True: "true", False: "false"}

Fields = dict[str, str]
# By the number of the row or line. None stands for one that is no object.
Records = dict[int, Fields | None]


def _flatten(pairs: tuple[tuple[str, object], ...], prefix: str, fields: Fields) -> None:
    for name, value in pairs:
        if isinstance(value, tuple):
            _flatten(value, f"{prefix}{name}.", fields)
            continue
        cell = str(value) if isinstance(value, str | list) else _WORDS[value]  # type: ignore[index]
        if fields.setdefault(prefix + name, cell) != cell:
            raise ValueError(f"the field {prefix + name!r} has two values")


def fields_of(parsed: object) -> Fields:
    """The cells of an object that was parsed as a tuple of pairs, with its numbers as text."""
    if not isinstance(parsed, tuple):
        raise ValueError("it is no object")
    try:
        _flatten(parsed, "", fields := Fields())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return fields


def names_in(records: Records, expected: list[str]) -> list[str]:
    """The fields as they first appear, and then the ``expected`` ones that are absent."""
    rows = list(filter(None, records.values()))
    names = dict.fromkeys(name for row in rows for name in row)
    require_few_columns(len(names))
    # An object that is null in some rows is no column.
    for parent in {name[: dot.start()] for name in names for dot in re.finditer(r"\.", name)}:
        if parent in names and not any(row.get(parent) for row in rows):
            del names[parent]
    known = set(map(fold, names))
    return [*names, *(name for name in expected if fold(name) not in known)]


def filled(records: Records) -> set[str]:
    """The fields that have a value in some row."""
    return {name for row in records.values() if row for name, cell in row.items() if cell}


def examples(later: Iterable[tuple[int, Fields | None]], known: Collection[str]) -> Records:
    """The first rows that have a value for each field but the ``known``, to judge it by."""
    found, counts = Records(), collections.Counter[str]()
    for number, row in later:
        if new := [name for name, cell in (row or {}).items() if cell and name not in known]:
            counts.update(new)
            require_few_columns(len(known) + len(counts))
            # Many fields get one row each, so that the sample stays small.
            enough = ENOUGH_CELLS if len(counts) <= ENOUGH_CELLS else 1
            if any(counts[name] <= enough for name in new):
                found[number] = row
    return found


def as_rows(records: Records, header: list[str]) -> CellRows:
    rows = [fields or {} for fields in records.values()]
    columns = [text_array([row.get(name, "") for row in rows]) for name in header]
    ragged = np.array([fields is None for fields in records.values()], bool)
    return CellRows(columns, np.array(list(records), np.int64), ragged)
