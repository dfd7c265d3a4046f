"""Lines to text cells. pyarrow splits the regular blocks, and the ``csv`` module the others."""

import contextlib
import csv
import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from clipsgd_jax.io.cells.arrays import EMPTY, byte_array, from_numpy, scalar, text_array, to_numpy
from clipsgd_jax.io.cells.strings import as_strings

MAX_LINE_BYTES = 1 << 20
MAX_COLUMNS = 10_000
MAX_LINES_IN_CELL = 100


@dataclasses.dataclass(frozen=True)
class CellRows:
    """Columns of cells, with each row's line number and whether its cells failed to line up.

    ``widths`` counts the cells of each row that has too many or too few, and is 0 for the others.
    """

    columns: list[pa.Array]
    lines: np.ndarray
    ragged: np.ndarray
    widths: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def without(self, unwanted: np.ndarray) -> "CellRows":
        if not unwanted.any():
            return self
        keep = from_numpy(~unwanted)
        columns = [column.filter(keep) for column in self.columns]
        return CellRows(columns, self.lines[~unwanted], self.ragged[~unwanted])


@dataclasses.dataclass(slots=True)
class TextRecord:
    """The cells of lines ``start`` up to ``stop``. ``stray`` marks a quote that never closed."""

    cells: list[str]
    start: int
    stop: int
    stray: bool = False


def is_opaque(cells: pa.Array) -> bool:
    """Whether a stored column holds bytes or nested values, which pyarrow cannot spell."""
    kinds = pa.types.is_string, pa.types.is_integer, pa.types.is_floating, pa.types.is_temporal
    return not any(is_kind(cells.type) for is_kind in kinds)


def _spelled(value: object) -> str:
    """Different values get different texts, even once those are trimmed."""
    if not isinstance(value, bytes):
        return "" if value is None else str(value)
    with contextlib.suppress(UnicodeDecodeError):
        if (text := value.decode()).isprintable() and text == text.strip():
            return text
    return f"0x{value.hex()}"


def as_text(column: pa.Array) -> pa.Array:
    """A column as trimmed text."""
    if is_opaque(column):
        column = text_array(map(_spelled, column.to_pylist()))
    elif column.type != pa.string():
        column = as_strings(column).fill_null(EMPTY)
    return pc.utf8_trim_whitespace(column)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """Which cells match a pattern in full."""
    return to_numpy(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def quoted(cells: pa.Array, delimiter: str) -> pa.Array:
    """Texts as CSV has them, in quotes where they need any."""
    needs_quotes = pc.match_substring_regex(cells, f'["\r\n{delimiter}]')
    if not needs_quotes.true_count:
        return cells
    mark, doubled = scalar('"'), pc.replace_substring(cells, '"', '""')
    return pc.if_else(needs_quotes, pc.binary_join_element_wise(mark, doubled, mark, EMPTY), cells)


def count_lines(data: bytes) -> int:
    """The number of line ends, of any of the three kinds."""
    count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
    return count + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else count


def whole_lines(data: bytes, first_line: int, *, ended: bool) -> bytes:
    """Cut bytes after their last line end, unless the input ends there; refuse a huge line."""
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        end = max(data.rfind(mark, start, start + MAX_LINE_BYTES + 1) for mark in (b"\n", b"\r"))
        if end < 0:
            line = first_line + count_lines(data[:start])
            raise ValueError(f"line {line:,} is longer than the limit of {MAX_LINE_BYTES:,} bytes")
        start = end + 1
    if not ended:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    try:
        _ = data.isascii() or data.decode()
    except UnicodeDecodeError as error:
        raise ValueError(
            f"line {first_line + count_lines(data[: error.start]):,} is not UTF-8 text; name the "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None
    return data


def _split(text: str, delimiter: str) -> tuple[list[str], bool]:
    """Return the cells of some text, and whether it ends inside quotes."""
    text = text.strip(" ") if delimiter == " " else text
    reader = csv.reader([text, ""], delimiter=delimiter, skipinitialspace=True)
    return next(reader), reader.line_num > 1


def _spanning(
    lines: list[str], start: int, delimiter: str, width: int, ended: bool
) -> TextRecord | None:
    """Read a record whose first line ends inside quotes; None until its other lines arrive.

    The quote is stray unless it closes at the end of a cell and makes one row of the right width
    out of lines that are not rows themselves.
    """
    text = lines[start]
    stray = TextRecord(text.replace('"', "").split(delimiter), start, start + 1, stray=True)
    rows = int(len(stray.cells) >= width)
    for stop in range(start + 1, min(start + MAX_LINES_IN_CELL, len(lines))):
        rows += lines[stop].count(delimiter) == width - 1
        text += "\n" + lines[stop]
        if rows > 1 or len(text) > MAX_LINE_BYTES:
            return stray
        if '"' in lines[stop]:
            cells, is_open = _split(text, delimiter)
            if not is_open:
                fits = len(cells) == width and text.count('"') % 2 == 0
                return TextRecord(cells, start, stop + 1) if fits else stray
    return stray if ended or len(lines) - start >= MAX_LINES_IN_CELL else None


def records(lines: list[str], delimiter: str, width: int, *, ended: bool) -> Iterator[TextRecord]:
    """Split lines into records, stopping before one whose quoted cell is still unfinished."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))
    start = 0
    while start < len(lines):
        line = lines[start]
        if '"' in line or delimiter == " ":
            cells, is_open = _split(line, delimiter)
        else:
            cells, is_open = line.split(delimiter), False
        record = (
            _spanning(lines, start, delimiter, width, ended)
            if is_open
            else TextRecord(cells, start, start + 1)
        )
        if record is None:
            return
        yield record
        start = record.stop


def read_slowly(
    block: bytes, delimiter: str, width: int, first_line: int, *, ended: bool
) -> tuple[CellRows, int]:
    """Read any block of lines; return its rows and the number of bytes that they took."""
    lines = [line.decode() for line in block.splitlines()]
    table, starts, ragged, widths, stop = [], [], [], [], 0
    for record in records(lines, delimiter, width, ended=ended):
        cells, stop = record.cells, record.stop
        is_blank = not lines[record.start].strip() if width == 1 else not "".join(cells).strip()
        fits = not record.stray and len(cells) >= width and not "".join(cells[width:]).strip()
        if is_blank or (not fits and lines[record.start].startswith(("# ", "```"))):
            continue
        table.append(cells if len(cells) == width else (cells + [""] * width)[:width])
        starts.append(first_line + record.start)
        ragged.append(not fits)
        widths.append(0 if fits or record.stray else len(cells))
    columns = [text_array([cells[index] for cells in table]) for index in range(width)]
    unread = sum(map(len, block.splitlines(keepends=True)[stop:])) if stop < len(lines) else 0
    rows = CellRows(
        columns, np.array(starts, np.int64), np.array(ragged, bool), np.array(widths, int)
    )
    return rows, len(block) - unread


def _quotes_are_regular(block: bytes, delimiter: str, width: int) -> bool:
    """Whether every quote opens or closes a whole cell within one line, or is doubled in one."""
    if b'"' not in block:
        return True
    separator = f"\\x{ord(delimiter):02x}"
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n{separator}]*)'
    pattern = rf"(?:{cell}[{separator}\r\n])*{cell}"
    # In a lone column, "" is a missing value and an empty line is not; pyarrow reads both alike.
    return width > 1 and bool(matches(byte_array([block]), pattern)[0])


def read_quickly(block: bytes, delimiter: str, width: int, first_line: int) -> CellRows | None:
    """Read a block with one full row on each line, or return None if it is any other kind."""
    if delimiter == " " or not delimiter.isascii() or block.startswith(b"\xef\xbb\xbf"):
        return None
    if not _quotes_are_regular(block, delimiter, width):
        return None
    names = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(block) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    blank = np.ones(len(table), bool)
    for column in columns:
        if blank.any():
            blank &= to_numpy(pc.or_(pc.equal(column, EMPTY), pc.utf8_is_space(column)))
    lines = np.arange(first_line, first_line + len(table))
    return CellRows(columns, lines, np.zeros(len(table), bool)).without(blank)


def read_block(
    block: bytes, delimiter: str, width: int, first_line: int, *, ended: bool
) -> tuple[CellRows, int]:
    """Return the rows in a block of whole lines, and the number of bytes that they took."""
    rows = read_quickly(block, delimiter, width, first_line) if len(block) > 512 else None
    if rows is None:
        return read_slowly(block, delimiter, width, first_line, ended=ended)
    return rows, len(block)
