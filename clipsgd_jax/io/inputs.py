"""The two kinds of input, delimited text and Parquet, as blocks of rows behind one interface."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.io.layout import find_layout, require_few_columns
from clipsgd_jax.io.numbers import is_text
from clipsgd_jax.io.records import Rows, count_lines, read_block, whole_lines
from clipsgd_jax.io.source import IDLE_SECONDS, Source, changed_input, digest

SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 50_000
_SAMPLE_BYTES = 1 << 20
_BLOCK_ROWS = 200_000
_BLOCK_BYTES = 8 << 20
_BLOCK_CELLS = 600_000
_MARKED_ROWS = 64

Mark = dict[str, Any]


def _sample_size(width: int) -> int:
    return max(20, min(SAMPLE_ROWS, _SAMPLE_CELLS // width))


def _block_rows(width: int) -> int:
    return max(1, min(_BLOCK_ROWS, _BLOCK_CELLS // width))


class TextInput:
    """CSV and its relatives. Each block of a file ends at a place fixed by where it began.

    With ``growing``, an unfinished last row of a file is left for a later run.
    """

    unit = "line"

    def __init__(
        self, source: Source, *, delimiter: str | None, decimal: str | None, growing: bool
    ) -> None:
        self.source, self.name, self.live = source, source.name, source.live
        self._options = {"delimiter": delimiter, "decimal": decimal}
        self._growing = growing and not source.live
        self.delimiter, self.header = ",", list[str]()
        self.line, self.is_whole = 1, False
        self._block_bytes = _BLOCK_BYTES
        self._preamble = (0, 0)

    def _lines(self, size: int) -> tuple[bytes, bool]:
        """The whole lines among the next ``size`` bytes, and whether the input ends with them."""
        source = self.source
        if source.tail.endswith(b"\r") and source.buffer.startswith(b"\n"):
            source.consume(1)
        ended = source.ended and len(source.buffer) <= size and not self._growing
        return whole_lines(source.buffer[:size], self.line, ended=ended), ended

    def sample(self, wait: float) -> Rows | None:
        """The first rows: of a pipe, those that have come so far. None if there are no lines."""
        self.source.fill(2 * _SAMPLE_BYTES + 1, wait)
        if self.source.buffer.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")):
            is_parquet = self.source.buffer.startswith(b"PAR1")
            raise ValueError(
                "Parquet must be read from a file, not a pipe or an archive"
                if is_parquet
                else f"{self.name} is a workbook or a zip archive; save the table as CSV"
            )
        block, ended = self._lines(2 * _SAMPLE_BYTES)
        if self.source.offset == 0 and b"\0" in block[:4]:
            raise ValueError(f"{self.name} is not UTF-8 text; try --encoding utf-16-le")
        raw = block.splitlines(keepends=True)[: 2 * SAMPLE_ROWS]
        ended = ended and sum(map(len, raw)) == len(block)
        lines = [line.decode().rstrip("\r\n") for line in raw]
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        layout = find_layout(lines, **self._options, ended=ended)
        if layout is None:
            return None
        require_few_columns(len(layout.header))
        self.delimiter, self.header = layout.delimiter, layout.header
        start = sum(map(len, raw[: layout.skip])) or 3 * block.startswith(b"\xef\xbb\xbf")
        self._preamble = (start, layout.skip)
        body = raw[layout.skip : layout.skip + _sample_size(len(self.header))]
        text = block[start : sum(map(len, raw[: layout.skip + len(body)]))]
        self.is_whole = ended and layout.skip + len(body) == len(raw)
        row_bytes = len(text) // max(len(body), 1) + 1
        self._block_bytes = min(_BLOCK_BYTES, row_bytes * _block_rows(len(self.header)))
        self.source.head_size = start + max(4096, min(_MARKED_ROWS * row_bytes, _SAMPLE_BYTES))
        width = len(self.header)
        return read_block(text, self.delimiter, width, layout.skip + 1, ended=self.is_whole)[0]

    @property
    def can_wait(self) -> bool:
        """Whether a later ``sample`` may see more."""
        source = self.source
        return self.live and not source.ended and len(source.buffer) <= 2 * _SAMPLE_BYTES

    def start(self) -> None:
        """Pass the lines above the data that ``sample`` found."""
        self.source.consume(self._preamble[0])
        self.line += self._preamble[1]

    def blocks(self) -> Iterator[Rows | None]:
        """Yield rows to the end of the input, and None whenever a pipe is quiet."""
        source, size, stuck = self.source, self._block_bytes, False
        while True:
            source.fill(size + 1, IDLE_SECONDS if stuck or not source.buffer else 0)
            block, ended = self._lines(size)
            rows, used = read_block(block, self.delimiter, len(self.header), self.line, ended=ended)
            stuck = not used
            if used:
                self.line += count_lines(block[:used])
                source.consume(used)
                size = self._block_bytes
                yield rows
            elif len(source.buffer) > size:
                size *= 2
            elif source.ended:
                return
            else:
                yield None

    def again(self) -> Generator[Rows, None, None]:
        """A file's sample and then all its rows, read apart from this pass."""
        with contextlib.closing(Source(self.name, self.source.encoding)) as source:
            yield from _from_the_start(TextInput(source, **self._options, growing=self._growing))

    @property
    def unfinished_line(self) -> int | None:
        """The line that was left for a later run."""
        return self.line if self.source.ended and self.source.buffer.strip() else None

    def mark(self) -> Mark:
        layout = {"delimiter": self.delimiter, "header": self.header, "block": self._block_bytes}
        return self.source.mark() | layout | {"line": self.line}

    def resume(self, marks: list[Mark]) -> Mark | None:
        """Go to the furthest of the marks that were made in this file, and return it."""
        similar = [mark for mark in marks if mark.get("offset") and self.source.starts_like(mark)]
        for mark in sorted(similar, key=lambda mark: -mark["offset"]):
            if self.source.advance_to(mark):
                self.delimiter, self.header = mark["delimiter"], mark["header"]
                self.line, self._block_bytes = mark["line"], mark["block"]
                return mark
        if similar:
            raise changed_input(self.name, f"line {similar[0]['line'] - 1:,}")
        return None

    def fraction_read(self) -> float:
        return self.source.fraction_read()


def _plain(column: pa.Array) -> pa.Array:
    """Keep numbers and times as they are, and make text of everything else."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_temporal
    if pa.types.is_duration(column.type):  # In seconds.
        per_second = 1000.0 ** ["s", "ms", "us", "ns"].index(column.type.unit)
        return pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)
    if pa.types.is_decimal(column.type):
        return column.cast(pa.float64())
    if any(is_kind(column.type) for is_kind in kinds):
        return column
    try:
        return column.cast(pa.string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.repeat(str(column.type).partition("<")[0], len(column))


def as_text(column: pa.Array) -> pa.Array:
    """A column as trimmed text."""
    text = column if is_text(column) else column.cast(pa.string()).fill_null("")
    return pc.utf8_trim_whitespace(text)


class ParquetInput:
    """A Parquet file. Its rows are numbered from 1 where a text file's lines would be."""

    unit, delimiter = "row", ","
    live, can_wait, unfinished_line = False, False, None

    def __init__(self, source: Source) -> None:
        import pyarrow.parquet

        self._source, self.name = source, source.name
        with self._naming_errors():
            self._file = pyarrow.parquet.ParquetFile(
                source.name, buffer_size=1 << 16, pre_buffer=False
            )
        self.header = [name.strip() for name in self._file.schema_arrow.names]
        self.header = ["" if name.startswith("__index_level_") else name for name in self.header]
        require_few_columns(len(self.header))
        self._total = self._file.metadata.num_rows
        self.is_whole = self._total <= _sample_size(max(len(self.header), 1))
        self._done, self._first, self._last = 0, list[str](), list[str]()

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.name} is not a readable Parquet file: {error}") from None

    def _batches(self, start: int, size: int) -> Iterator[Rows]:
        position = 0
        with self._naming_errors():
            for batch in self._file.iter_batches(size, use_threads=False):
                rest = batch.slice(min(max(start - position, 0), len(batch)))
                position += len(batch)
                if len(rest):
                    lines = np.arange(position - len(rest), position) + 1
                    columns = [_plain(column) for column in rest.columns]
                    yield Rows(columns, lines, np.zeros(len(rest), bool))

    def sample(self, wait: float) -> Rows | None:
        return next(self._batches(0, _sample_size(max(len(self.header), 1))), None)

    def start(self) -> None:
        """Nothing lies above a Parquet file's data."""

    def blocks(self) -> Iterator[Rows | None]:
        for rows in self._batches(self._done, _block_rows(len(self.header))):
            if len(self._first) < _MARKED_ROWS:
                self._first += _describe(rows, 0, _MARKED_ROWS - len(self._first))
            ending = _describe(rows, max(len(rows) - _MARKED_ROWS, 0), _MARKED_ROWS)
            self._last = (self._last + ending)[-_MARKED_ROWS:]
            self._done += len(rows)
            yield rows

    def again(self) -> Generator[Rows, None, None]:
        yield from _from_the_start(ParquetInput(self._source))

    def mark(self) -> Mark:
        head, tail = (digest("".join(rows).encode()) for rows in (self._first, self._last))
        return {"rows": self._done, "head": head, "tail": tail}

    def _described(self, start: int, stop: int) -> list[str]:
        found: list[str] = []
        for rows in self._batches(start, _block_rows(len(self.header))):
            found += _describe(rows, 0, stop - start - len(found))
            if len(found) == stop - start:
                break
        return found

    def resume(self, marks: list[Mark]) -> Mark | None:
        first, changed = self._described(0, _MARKED_ROWS), None
        for mark in sorted(marks, key=lambda mark: -mark.get("rows", 0)):
            done = mark.get("rows", 0)
            if done and digest("".join(first[:done]).encode()) == mark["head"]:
                last = self._described(max(done - _MARKED_ROWS, 0), done)
                if done <= self._total and digest("".join(last).encode()) == mark["tail"]:
                    self._done, self._first, self._last = done, first[:done], last
                    return mark
                changed = changed_input(self.name, f"row {done:,}")
        if changed:
            raise changed
        return None

    def fraction_read(self) -> float:
        return self._done / max(self._total, 1)


def _from_the_start(source: TextInput | ParquetInput) -> Iterator[Rows]:
    if sample := source.sample(0):
        yield sample
        source.start()
        with contextlib.suppress(ValueError):  # The main pass reports it, after the rows before.
            yield from filter(None, source.blocks())


def _describe(rows: Rows, start: int, count: int) -> list[str]:
    """Some rows as text, to recognise the file by."""
    columns = [as_text(column.slice(start, count)).to_pylist() for column in rows.columns]
    return [repr(cells) for cells in zip(*columns, strict=True)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dialect:
    """What the user said about a text file; None leaves a choice to the reader."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None


Input = TextInput | ParquetInput


@contextlib.contextmanager
def open_input(path: str, dialect: Dialect, *, growing: bool = False) -> Iterator[Input]:
    """Open a path, or standard input for ``-``. The kind is told from the contents."""
    with contextlib.closing(Source(path, dialect.encoding)) as source:
        if source.is_parquet:
            yield ParquetInput(source)
        else:
            yield TextInput(
                source, delimiter=dialect.delimiter, decimal=dialect.decimal, growing=growing
            )
