"""One sheet of an Excel or OpenDocument workbook, read by the same rules as delimited text."""

import dataclasses
import datetime
import decimal
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from clipsgd_jax.data.wording import listed
from clipsgd_jax.io.cells.arrays import text_array
from clipsgd_jax.io.cells.columns import ENOUGH_CELLS, Request, Roles
from clipsgd_jax.io.cells.headers import kind_of
from clipsgd_jax.io.cells.inputs import Dialect
from clipsgd_jax.io.cells.layout import SAMPLE_LINES, find_layout, require_few_columns
from clipsgd_jax.io.cells.names import fold
from clipsgd_jax.io.cells.numbers import split_unit
from clipsgd_jax.io.cells.records import CellRows
from clipsgd_jax.io.formats.stored import StoredInput

MAX_UNPACKED_BYTES = 1 << 30
# A time that was filled down a column, or typed as a day's fraction, is off by up to this much.
_DRIFT = datetime.timedelta(milliseconds=50)
_HALF_A_SECOND = datetime.timedelta(milliseconds=500)

Grid = list[list[Any]]


def _sheet(book: calamine.CalamineWorkbook, name: str) -> calamine.CalamineSheet:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except calamine.MergedCellsNotSupported:  # OpenDocument's cannot be read.
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _grid(sheet: calamine.CalamineSheet) -> Grid:
    """The rows from the sheet's first. A cell that is merged downwards fills each of its rows."""
    top, left = sheet.start or (0, 0)
    require_few_columns(sheet.width)
    grid: Grid = sheet.to_python()
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if 0 <= first - top < len(grid) and 0 <= column - left < len(grid[0]):
            for row in grid[first - top + 1 : last - top + 1]:
                row[column - left] = grid[first - top][column - left]
    return [[""] * len(grid[0])] * top + grid if grid else []


def _rows_of_numbers(sheet: calamine.CalamineSheet) -> int:
    def is_number(cell: Any) -> bool:
        if isinstance(cell, str):
            return kind_of(cell.strip()) in ("number", "measure")
        return isinstance(cell, int | float | datetime.timedelta)

    return sum(any(map(is_number, row)) for row in sheet.to_python(nrows=SAMPLE_LINES))


def _named_sheet(path: str, names: list[str], wanted: str) -> str:
    found = [wanted] if wanted in names else [name for name in names if fold(name) == fold(wanted)]
    if not found and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    if len(found) != 1:
        raise ValueError(f"{path} has no sheet {wanted!r}; its sheets are {listed(names)}")
    return found[0]


def _only_table(path: str, book: calamine.CalamineWorkbook, names: list[str]) -> str:
    """The sheet with the table. A cover or a page of notes may hold a few numbers beside it."""
    counts = {
        name: _rows_of_numbers(book.get_sheet_by_name(name, load_merged_cells=False))
        for name in names
    }
    most = max(counts.values())
    # A sheet with few rows is a table too if the largest is not five times as long.
    tables = [name for name, count in counts.items() if count >= min(ENOUGH_CELLS, most / 5)]
    if most and len(tables) > 1:
        raise ValueError(
            f"{path} has a table on each of the sheets {listed(tables)}; choose one with --sheet"
        )
    return tables[0]


def _read_sheet(path: str, wanted: str | None) -> tuple[str, list[str], Grid]:
    """The sheet's name, the names of all that are visible, and its cells."""
    with Path(path).open("rb") as file:
        if zipfile.is_zipfile(file):
            unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            if unpacked > MAX_UNPACKED_BYTES:
                raise ValueError(
                    f"{path} passes the limit of {MAX_UNPACKED_BYTES >> 20:,} MiB for an unpacked "
                    "workbook; save the table as CSV"
                )
        file.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(file)
    names = [
        each.name
        for each in book.sheets_metadata
        if each.typ == calamine.SheetTypeEnum.WorkSheet
        and (each.visible == calamine.SheetVisibleEnum.Visible or each.name == wanted)
    ]
    if not names:
        raise ValueError(f"{path} has no visible sheet of cells")
    if wanted is not None:
        name = _named_sheet(path, names, wanted)
    else:
        name = _only_table(path, book, names) if len(names) > 1 else names[0]
    return name, names, _grid(_sheet(book, name))


def _spelled_moment(moment: datetime.datetime) -> str:
    nearest = (min(moment, datetime.datetime.max - _HALF_A_SECOND) + _HALF_A_SECOND).replace(
        microsecond=0
    )
    return str(nearest if abs(nearest - moment) < _DRIFT else moment)


def _spelled(cell: Any) -> str:
    """A cell as a program would write it in CSV. Durations are in seconds."""
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, datetime.datetime):
        return _spelled_moment(cell)
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def _without_mark(cell: Any) -> str:
    """The same, but 1.25 is 125e-2, which says nothing of the decimal mark and fits either."""
    text = _spelled(cell)
    if not isinstance(cell, float | datetime.timedelta) or "." not in text:
        return text
    sign, digits, exponent = decimal.Decimal(text).as_tuple()
    return f"{'-' if sign else ''}{''.join(map(str, digits))}e{exponent}"


def _has_mark(text: str) -> bool:
    """Whether a text is a number with a point or a comma."""
    return ("." in text or "," in text) and split_unit(text.strip()) is not None


def _line(row: list[Any]) -> str:
    cells = (" ".join(_spelled(cell).split()) for cell in row)
    return "\t".join('"' + cell.replace('"', '""') + '"' if '"' in cell else cell for cell in cells)


def _with_clock(cells: list[Any]) -> list[Any]:
    """Midnight comes as a date alone. Among times of day, it is to be spelled as they are."""
    if datetime.datetime not in set(map(type, cells)):
        return cells
    midnight = datetime.time()
    return [
        datetime.datetime.combine(cell, midnight) if type(cell) is datetime.date else cell
        for cell in cells
    ]


class WorkbookInput(StoredInput):
    """Its cells become text, since a column may mix typed numbers and dates with typed-in ones.

    Rows have the numbers that they have in the sheet.
    """

    has_totals = True

    def __init__(self, path: str, dialect: Dialect) -> None:
        try:
            sheet, sheets, grid = _read_sheet(path, dialect.sheet)
        except (calamine.CalamineError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a readable workbook: {error}") from None
        others = [name for name in sheets if name != sheet and dialect.sheet is None]
        note = f"read the sheet {sheet}, and not {listed(others)}; --sheet chooses another"
        self._notes = [note] if others else []
        lines = list(map(_line, grid[:SAMPLE_LINES]))
        layout = find_layout(lines, delimiter="\t", decimal=None, ended=len(lines) == len(grid))
        header, skip = (layout.header, layout.skip) if layout else ([], len(grid))
        filled = [
            place
            for place in range(skip, len(grid))
            if any(not isinstance(cell, str) or cell.strip() for cell in grid[place][: len(header)])
        ]
        self._numbers = np.array(filled, np.int64) + 1
        self._columns = [
            _with_clock([grid[place][index] for place in filled]) for index in range(len(header))
        ]
        texts = {cell for column in self._columns for cell in column if isinstance(cell, str)}
        # Numbers that are stored as text follow their author's language. Typed ones must neither
        # speak for them nor be read by their rules.
        self._spell = _spelled
        if dialect.decimal or any(map(_has_mark, texts)):
            self._spell, self.delimiter = _without_mark, ";"
        super().__init__(path, header, len(filled))

    def expect(self, request: Request, earlier: Roles | None) -> None:
        if earlier and any(form.decimal == "," for form in earlier.formats.values()):
            self._spell = _without_mark

    def _read(self, size: int) -> Iterator[pa.RecordBatch]:
        for start in range(0, len(self._numbers), size):
            cells = (map(self._spell, column[start : start + size]) for column in self._columns)
            yield pa.record_batch([text_array(list(each)) for each in cells], self.header)

    def _batches(self, start: int, size: int) -> Iterator[CellRows]:
        for rows in super()._batches(start, size):
            yield dataclasses.replace(rows, lines=self._numbers[rows.lines - 1])

    def notes(self) -> list[str]:
        return self._notes
