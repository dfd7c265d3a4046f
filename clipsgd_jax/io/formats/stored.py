"""Tables that are stored whole, with typed columns. Their rows are numbered from 1."""

import contextlib
import copy
import functools
import hashlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.data.durations import PER_SECOND
from clipsgd_jax.io.cells.arrays import EMPTY, joined_bytes, scalar, text_array, to_numpy
from clipsgd_jax.io.cells.inputs import (
    MARKED_ROWS,
    ChangedInputError,
    Input,
    Mark,
    are_distinctive,
    block_rows,
    has_dates,
    sample_size,
)
from clipsgd_jax.io.cells.layout import require_few_columns
from clipsgd_jax.io.cells.records import CellRows, as_text, is_opaque
from clipsgd_jax.io.formats import periods
from clipsgd_jax.io.formats.source import digest, finished


def _plain(column: pa.Array, field: pa.Field) -> pa.Array:
    """Keep numbers and times as they are, and make text of what has a spelling."""
    if frequency := periods.frequency(field):
        return periods.starts(column, frequency)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_duration(column.type):  # In seconds.
        per_second = float(PER_SECOND[column.type.unit])
        return pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), scalar(per_second))
    if pa.types.is_decimal(column.type):
        # Databases store long identifiers so, and a float would merge them.
        is_long = column.type.scale == 0 and column.type.precision > 15
        return column.cast(pa.string()).fill_null(EMPTY) if is_long else column.cast(pa.float64())
    if column.type in (pa.string(), pa.large_string(), pa.string_view(), pa.bool_(), pa.null()):
        return column.cast(pa.string()).fill_null(EMPTY)
    return column


def _recognisable(column: pa.Array) -> list[str]:
    """Stored marks hold digests of this, so it must not change."""
    if is_opaque(column):
        try:
            column = column.cast(pa.string()).fill_null(EMPTY)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return [str(column.type).partition("<")[0]] * len(column)
    return as_text(column).to_pylist()


def _describe(rows: CellRows, start: int, count: int) -> list[str]:
    """Some rows as text, to recognise the file by."""
    columns = [_recognisable(column.slice(start, count)) for column in rows.columns]
    return [repr(cells) for cells in zip(*columns, strict=True)]


def _digest(rows: list[str]) -> str:
    return digest("".join(rows).encode())


def _as_bytes(column: pa.Array) -> bytes:
    """The same however a column is cut into batches. Stored marks hold digests of this too."""
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return to_numpy(column.cast(pa.float64(), safe=False)).astype("<f8").tobytes()
    cells = column if column.type == pa.string() else text_array(_recognisable(column))
    return joined_bytes(cells, "\0")


class StoredInput(Input):
    """A format says only how to read its ``total`` rows, in batches."""

    def __init__(self, name: str, header: list[str], total: int) -> None:
        require_few_columns(len(header))
        self.name, self._total = name, total
        self.header = ["" if name.startswith("__index_level_") else name.strip() for name in header]
        self.is_whole = total <= sample_size(len(header))
        self._rewind()

    def _rewind(self) -> None:
        self._done, self._first, self._last = 0, list[str](), list[str]()
        self._hashes = [hashlib.sha256() for _ in self.header]  # Of each column so far.

    def drop_digest(self) -> None:
        self._hashes = []

    def _add_to_digest(self, rows: CellRows, count: int) -> None:
        for running, column in zip(self._hashes, rows.columns, strict=False):
            running.update(_as_bytes(column[:count]))

    @contextlib.contextmanager
    def _naming_errors(self, kind: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.name} is not a readable {kind} file: {error}") from None

    def _read(self, size: int) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def _batches(self, start: int, size: int) -> Iterator[CellRows]:
        position = 0
        for batch in self._read(size) if start < self._total else ():
            rest = batch.slice(min(max(start - position, 0), len(batch)))
            position += len(batch)
            if len(rest):
                lines = np.arange(position - len(rest), position) + 1
                yield CellRows(
                    list(map(_plain, rest.columns, rest.schema)), lines, np.zeros(len(rest), bool)
                )

    def sample(self, wait: float) -> CellRows | None:
        return next(self._batches(0, sample_size(len(self.header))), None)

    def blocks(self) -> Iterator[CellRows | None]:
        for rows in self._batches(self._done, block_rows(len(self.header))):
            if len(self._first) < MARKED_ROWS:
                self._first += _describe(rows, 0, MARKED_ROWS - len(self._first))
            ending = _describe(rows, max(len(rows) - MARKED_ROWS, 0), MARKED_ROWS)
            self._last = (self._last + ending)[-MARKED_ROWS:]
            self._done += len(rows)
            self._add_to_digest(rows, len(rows))
            yield rows

    @contextlib.contextmanager
    def reopened(self) -> Iterator[Input]:
        other = copy.copy(self)
        other._rewind()
        other.drop_digest()
        yield other

    def mark(self) -> Mark:
        ends = {"rows": self._done, "head": _digest(self._first), "tail": _digest(self._last)}
        return ends | ({"all": _digest(list(map(finished, self._hashes)))} if self._hashes else {})

    def _has_all_rows_of(self, mark: Mark) -> bool:
        """Bring the digest up to a mark, and compare it if the mark has one."""
        if has_dates(mark):
            self.drop_digest()
            return True
        left = mark["rows"]
        for rows in self._batches(0, block_rows(len(self.header))):
            self._add_to_digest(rows, left)
            if (left := left - len(rows)) <= 0:
                break
        return mark.get("all") in (None, self.mark()["all"])

    def _described(self, start: int, stop: int) -> list[str]:
        found: list[str] = []
        for rows in self._batches(start, block_rows(len(self.header))):
            found += _describe(rows, 0, stop - start - len(found))
            if len(found) == stop - start:
                break
        return found

    def resume(self, marks: list[Mark]) -> Mark | None:
        first = self._described(0, MARKED_ROWS) if marks else []
        head = functools.cache(lambda count: _digest(first[:count]))
        similar = [
            mark
            for mark in marks
            if mark.get("rows") and head(min(mark["rows"], MARKED_ROWS)) == mark["head"]
        ]
        changed = None
        for mark in sorted(similar, key=lambda mark: -mark["rows"]):
            done = mark["rows"]
            last = self._described(max(done - MARKED_ROWS, 0), done)
            if done <= self._total and _digest(last) == mark["tail"]:
                if self._has_all_rows_of(mark):
                    self._done, self._first, self._last = done, first[:done], last
                    return mark
                self._rewind()
            elif are_distinctive(first[:done]):
                ending = self._described(max(self._total - MARKED_ROWS, 0), self._total)
                changed = changed or (None if _digest(ending) == mark["tail"] else mark)
        if changed:
            raise ChangedInputError(self.name, f"row {changed['rows']:,}", changed)
        return None

    def fraction_read(self) -> float:
        return self._done / max(self._total, 1)
