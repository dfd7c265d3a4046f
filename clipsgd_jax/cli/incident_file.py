"""The table of ``--incidents``: a line when an incident opens, and one when it closes."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clipsgd_jax.cli.incidents import label_text
from clipsgd_jax.cli.ledger import Entry
from clipsgd_jax.cli.models import Model, finite
from clipsgd_jax.cli.saved import Output
from clipsgd_jax.io.cells.arrays import from_numpy, text_array
from clipsgd_jax.io.cells.keys import parted
from clipsgd_jax.io.cells.names import unique_names
from clipsgd_jax.io.checkpoint import naming
from clipsgd_jax.io.formats.paths import is_json_lines
from clipsgd_jax.io.writers import Writer, numbers, open_output

_WORDS = ["series", "start", "peak", "end", "reason", "direction"]
_FIELDS = ["status", *_WORDS, "value", "expected", "lower", "upper", "score", "columns"]
_OF_THE_CHANGE = ["before", "after", "slope", "recovered"]  # A running job's file may lack these.
_FIELDS += _OF_THE_CHANGE


def _names(keys: list[str]) -> list[str]:
    """Where a key's column has a field's name, it is the key's that gets a number."""
    return [_FIELDS[0], *unique_names(_FIELDS + keys)[len(_FIELDS) :], *_FIELDS[1:]]


def _figures(cells: list[float]) -> pa.Array:
    return numbers(finite(np.array(cells, float)))


def _flags(cells: list[bool | None]) -> pa.Array:
    """As 0 and 1, like a table's alarms."""
    return _figures([np.nan if cell is None else float(cell) for cell in cells]).cast(pa.int8())


def _lists(cells: list[list[str]]) -> pa.Array:
    ends = np.cumsum([0, *map(len, cells)], dtype=np.int32)
    return pa.ListArray.from_arrays(from_numpy(ends), text_array(itertools.chain(*cells)))


class IncidentFile:
    def __init__(self, path: Path, writer: Writer, model: Model) -> None:
        self._path, self._writer, self._keys = path, writer, model.roles.keys
        self._series = [model.roles.target] if model.roles.target else model.roles.values
        self._is_json, self._has_labels = is_json_lines(path), model.roles.task == "classify"
        # What makes a column of each field's cells.
        self._makers: list[Callable[[Any], pa.Array]] = [text_array] * (1 + len(_WORDS))
        self._makers += [text_array if self._has_labels else _figures] * 2 + [_figures] * 3
        self._makers.append(_lists if self._is_json else text_array)
        self._makers += [_figures] * 3 + [_flags]

    def _cells(self, entry: Entry) -> list[Any]:
        found = entry.incident
        is_whole_row = found.series is None and len(self._series) > 1
        columns = [self._series[each] for each in found.columns]
        return [
            entry.status,
            None if is_whole_row else self._series[found.series or 0],
            entry.start.text,
            None if entry.is_silence else entry.peak.text,
            entry.end.text if entry.status == "closed" else None,
            found.reason,
            found.direction,
            *map(label_text if self._has_labels else float, (found.value, found.expected)),
            found.lower,
            found.upper,
            found.score,
            columns if self._is_json else "|".join(columns),
            found.before,
            found.after,
            found.slope,
            found.recovered if entry.status == "closed" else None,
        ]

    def write(self, entries: list[Entry]) -> None:
        rows = list(map(self._cells, entries))
        status, *rest = (make([row[at] for row in rows]) for at, make in enumerate(self._makers))
        keys = parted([str(each.key) for each in entries], len(self._keys)) if self._keys else []
        with naming(self._path):
            self._writer.write(pa.record_batch([status, *keys, *rest], _names(self._keys)))

    def commit(self) -> dict[str, Any]:
        with naming(self._path):
            return self._writer.commit()


@contextlib.contextmanager
def open_incidents(
    path: Path, model: Model, continued: Output | None, *, live: bool
) -> Iterator[IncidentFile]:
    journal, undo = (continued.journal, continued.undo) if continued else (None, None)
    names, as_json = _names(model.roles.keys), is_json_lines(path)
    with open_output(
        path, names, live=live, journal=journal, undo=undo, as_json=as_json, optional=_OF_THE_CHANGE
    ) as writer:
        yield IncidentFile(path, writer, model)
