"""Tables out: CSV and Parquet, written afresh or continued after a stop."""

import collections
import contextlib
import errno
import gzip
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Protocol, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.io.checkpoint import replacing
from clipsgd_jax.io.numbers import is_text
from clipsgd_jax.io.source import digest

_TAIL_BYTES = 1024
_PARQUET_ROWS = 50_000


class Writer(Protocol):
    def write(self, batch: pa.RecordBatch) -> None: ...

    def commit(self) -> dict[str, Any]:
        """Make what was written durable, and return how far that is."""
        ...


def numbers(values: np.ndarray) -> pa.Array:
    """A column for output: NaN becomes an empty cell, and truth values 0 and 1."""
    if values.dtype == bool:
        return pa.array(values.astype(np.int8))
    missing = np.isnan(values)
    return pa.array(values, mask=missing if missing.any() else None)


def number_columns(values: np.ndarray) -> list[pa.Array]:
    """``numbers`` for each column. One conversion for all of them keeps a wide row quick."""
    return _parts(numbers(values.T.ravel()), values.shape[1])


def _parts(joined: pa.Array, count: int) -> list[pa.Array]:
    rows = len(joined) // count
    return [joined.slice(index * rows, rows) for index in range(count)]


def _cells(column: pa.Array, delimiter: str) -> pa.Array:
    """Quote text where CSV needs it, and put an apostrophe before what a spreadsheet would run."""
    if not is_text(column):
        return column.cast(pa.string())
    if pc.any(pc.match_substring_regex(column, rf'^[=+@\t-]|["\r\n{delimiter}]')).as_py():
        is_number = pc.match_substring_regex(column, r"^[+-]\d*[.,]?\d+(?:[eE][+-]?\d+)?$")
        column = pc.if_else(
            is_number, column, pc.replace_substring_regex(column, r"^([=+@\t\r-])", r"'\1")
        )
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
        needs_quotes = pc.match_substring_regex(column, f'["\r\n{delimiter}]')
        column = pc.if_else(needs_quotes, quoted, column)
    return column


def csv_header(names: list[str], delimiter: str) -> bytes:
    return (delimiter.join(_cells(pa.array(names), delimiter).to_pylist()) + "\n").encode()


def csv_rows(batch: pa.RecordBatch, delimiter: str) -> bytes:
    cells, places = batch.columns, collections.defaultdict(list)
    for index, column in enumerate(cells):
        places[column.type].append(index)
    for indices in places.values():
        joined = _cells(pa.concat_arrays([cells[index] for index in indices]), delimiter)
        for index, part in zip(indices, _parts(joined, len(indices)), strict=True):
            cells[index] = part
    lines = pc.binary_join_element_wise(*cells, delimiter, null_handling="replace")
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    return text[0].as_buffer().to_pybytes() + b"\n"


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


class _CsvWriter:
    """Every write ends a row, and in a gzip file ends a member, so a file can be cut there."""

    def __init__(self, file: BinaryIO, path: Path | None, names: list[str]) -> None:
        self.file = file
        suffixes = [suffix.lower() for suffix in path.suffixes[-2:]] if path else []
        self.zipped = suffixes[-1:] == [".gz"]
        self.delimiter = "\t" if ".tsv" in suffixes else ","
        self.header = csv_header(names, self.delimiter)

    def emit(self, data: bytes) -> None:
        self.file.write(gzip.compress(data, 3, mtime=0) if self.zipped else data)
        self.file.flush()

    def write(self, batch: pa.RecordBatch) -> None:
        self.emit(csv_rows(batch, self.delimiter))

    def commit(self) -> dict[str, Any]:
        return {}


class _ContinuedCsv(_CsvWriter):
    """Appends under one header, after cutting off what a killed run wrote since its last save."""

    def __init__(
        self, file: BinaryIO, path: Path, names: list[str], undo: dict[str, Any], live: bool
    ) -> None:
        self._live = live
        super().__init__(file, path, names)
        size = file.seek(0, os.SEEK_END)
        if undo and size >= undo["size"] and digest(self._tail(undo["size"])) == undo["tail"]:
            size = file.truncate(undo["size"])
        file.seek(0)
        start = (gzip.GzipFile(fileobj=file, mode="rb") if self.zipped else file).read(
            len(self.header)
        )
        if size and start != self.header:
            raise ValueError(f"{path} has other columns than this run writes; choose another --out")
        self._opening = b"" if size else self.header
        if size and not self.zipped and not self._tail(size).endswith(b"\n"):
            self._opening = b"\n"

    def _tail(self, size: int) -> bytes:
        self.file.seek(max(size - _TAIL_BYTES, 0))
        return self.file.read(min(size, _TAIL_BYTES))

    def write(self, batch: pa.RecordBatch) -> None:
        self.emit(self._opening + csv_rows(batch, self.delimiter))
        self._opening = b""

    def commit(self) -> dict[str, Any]:
        if self._live:  # A pipe's rows cannot be read again, so they are never cut off.
            return {}
        os.fsync(self.file.fileno())
        size = self.file.seek(0, os.SEEK_END)
        return {"size": size, "tail": digest(self._tail(size))}


def _parquet_writer(file: BinaryIO, schema: pa.Schema) -> Any:
    import pyarrow.parquet

    # Dictionaries and compression double the time to write distinct floats, and save little.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    codecs = dict.fromkeys(schema.names, "none") | dict.fromkeys(repeating, "snappy")
    return pyarrow.parquet.ParquetWriter(
        file, schema, use_dictionary=repeating, compression=codecs, write_statistics=False
    )


class _ParquetFile:
    """Gathers the small batches of a pipe into row groups of a useful size."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._writer = file, cast(Any, None)
        self._held: list[pa.RecordBatch] = []

    def _hold(self, batch: pa.RecordBatch) -> int:
        self._held.append(batch)
        if len(self._held) > 100:
            self._held = [pa.concat_batches(self._held)]
        return sum(map(len, self._held))

    def write(self, batch: pa.RecordBatch) -> None:
        if self._hold(batch) >= _PARQUET_ROWS or batch.nbytes > 1 << 20:
            self.commit()

    def commit(self) -> dict[str, Any]:
        if self._held:
            self._writer = self._writer or _parquet_writer(self._file, self._held[0].schema)
            self._writer.write_table(pa.Table.from_batches(self._held))
            self._held = []
        return {}

    def close(self) -> None:
        self.commit()
        if self._writer:
            self._writer.close()


class _ParquetParts(_ParquetFile):
    """A folder with a part for each block of a file, or for each save of a pipe."""

    def __init__(self, path: Path, names: list[str], undo: dict[str, Any], live: bool) -> None:
        import pyarrow.parquet

        if path.is_file():
            raise ValueError(f"with --state, {path} must be a folder of parts, but it is a file")
        path.mkdir(exist_ok=True)
        self._path, self._live, self._held = path, live, []
        parts = {int(part.stem[5:]): part for part in path.glob(f"part-{'[0-9]' * 9}.parquet")}
        if parts and pyarrow.parquet.read_schema(parts[min(parts)]).names != names:
            raise ValueError(f"{path} has other columns than this run writes; choose another --out")
        for number in [number for number in parts if undo and number >= undo["parts"]]:
            parts.pop(number).unlink()
        self._next = max(parts, default=-1) + 1

    def write(self, batch: pa.RecordBatch) -> None:
        if self._hold(batch) >= _PARQUET_ROWS or not self._live:
            self.commit()

    def commit(self) -> dict[str, Any]:
        if self._held:
            part = self._path / f"part-{self._next:09}.parquet"
            schema = self._held[0].schema
            with replacing(part, locked=True) as file, _parquet_writer(file, schema) as writer:
                writer.write_table(pa.Table.from_batches(self._held))
            self._next, self._held = self._next + 1, []
        return {} if self._live else {"parts": self._next}


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


@contextlib.contextmanager
def open_output(
    path: Path | None, names: list[str], *, live: bool = False, undo: dict[str, Any] | None = None
) -> Iterator[Writer]:
    """Open a table for writing, or standard output for None.

    With ``undo``, the table is continued: from its end if that is empty, and otherwise from that
    result of ``commit``. Without, it is replaced: at once if the input is ``live``, and otherwise
    only when the block succeeds.
    """
    with contextlib.ExitStack() as stack:
        if path and undo is not None and not _is_device(path):
            if is_parquet(path):
                yield _ParquetParts(path, names, undo, live)
            else:
                yield _ContinuedCsv(stack.enter_context(path.open("a+b")), path, names, undo, live)
            return
        if path is None:
            file = sys.stdout.buffer
        elif path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "Is a folder", str(path))
        else:
            direct = live or _is_device(path)
            file = stack.enter_context(path.open("wb") if direct else replacing(path))
        if path and is_parquet(path):
            yield stack.enter_context(contextlib.closing(_ParquetFile(file)))
        else:
            writer = _CsvWriter(file, path, names)
            writer.emit(writer.header)
            yield writer


def require_distinct(source: str | None, outputs: dict[str, Path | None]) -> None:
    """Refuse to write over the input, or two outputs to one path, by whatever link."""

    def identity(path: Path) -> object:
        return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()

    seen: dict[object, str] = {}
    with contextlib.suppress(OSError):
        if source is not None:
            status = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).stat()
            seen[status.st_dev, status.st_ino] = "the input"
    with contextlib.suppress(OSError):
        status = os.fstat(sys.stdout.fileno())
        if stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) in seen:
            raise ValueError("standard output goes to the input file; choose another path")
    for option, path in outputs.items():
        if path and not _is_device(path):
            if (other := seen.setdefault(identity(path), option)) != option:
                raise ValueError(
                    f"{option} {path} is the same file as {other}; choose another path"
                )
            if not path.resolve().parent.is_dir():
                raise ValueError(f"the folder of {option} {path} does not exist")
