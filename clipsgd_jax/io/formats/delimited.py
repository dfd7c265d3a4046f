"""CSV and its relatives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from clipsgd_jax.io.cells.inputs import SAMPLE_ROWS, Dialect, sample_size
from clipsgd_jax.io.cells.layout import find_layout, require_few_columns
from clipsgd_jax.io.cells.records import CellRows, matches, read_block
from clipsgd_jax.io.formats import influx
from clipsgd_jax.io.formats.lines import LineInput
from clipsgd_jax.io.formats.source import ByteSource

_ROWS_OF_A_NEW_WIDTH = 20  # So many in a row are no accident: the columns have changed.


class DelimitedInput(LineInput):
    has_totals = True
    flaw = "with the wrong number of cells or a stray quote"

    def __init__(self, source: ByteSource, dialect: Dialect, *, growing: bool) -> None:
        super().__init__(source, growing=growing)
        self._options = {"delimiter": dialect.delimiter, "decimal": dialect.decimal}
        self._tags: list[str] = []

    def _open(self, source: ByteSource) -> None:
        super()._open(source)
        self._streak = (0, 0, 0)  # The latest rows of one wrong width: it, their count, first line.

    def sample(self, wait: float) -> CellRows | None:
        block, ended = self._first_lines(wait)
        if self.source.offset == 0 and b"\0" in block[:4]:
            raise ValueError(f"{self.name} is not UTF-8 text; try --encoding utf-16-le")
        raw = block.splitlines(keepends=True)[: 2 * SAMPLE_ROWS]
        ended = ended and sum(map(len, raw)) == len(block)
        lines = [line.decode().rstrip("\r\n") for line in raw]
        lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
        layout = find_layout(lines, **self._options, ended=ended)
        if layout is None:
            return None
        require_few_columns(width := len(layout.header))
        self.delimiter, self.header = layout.delimiter, layout.header
        self.former_header = layout.former_header
        start = sum(map(len, raw[: layout.skip])) or 3 * block.startswith(b"\xef\xbb\xbf")
        body = raw[layout.skip : layout.skip + sample_size(width)]
        text = block[start : sum(map(len, raw[: layout.skip + len(body)]))]
        self.is_whole = ended and layout.skip + len(body) == len(raw)
        self._found_data(start, layout.skip, len(text) // max(len(body), 1) + 1)
        rows = read_block(text, self.delimiter, width, layout.skip + 1, ended=self.is_whole)[0]
        if influx.is_export(self.header):
            rows = rows.without(~matches(rows.columns[self.header.index("table")], r"\d+"))
            self.labels = ["table"]
            self._tags = influx.tags(self.header, lines[: layout.skip], self.delimiter)
        return rows

    @property
    def presets(self) -> Mapping[str, Any]:  # type: ignore[override]
        return influx.presets(self, self._tags) if influx.is_export(self.header) else {}

    def _parse(self, block: bytes, *, ended: bool) -> tuple[CellRows, int]:
        rows, used = read_block(block, self.delimiter, len(self.header), self.line, ended=ended)
        if rows:
            self._require_same_width(rows)
        if self.growing and (count := self._streak[1]):
            # A log that is polled often shows its new width a few rows at a time. They wait.
            used = sum(map(len, block.splitlines(keepends=True)[: rows.lines[-count] - self.line]))
            rows, self._streak = rows.without(rows.lines >= rows.lines[-count]), (0, 0, 0)
        return rows, used

    def _require_same_width(self, rows: CellRows) -> None:
        width, count, first = self._streak
        widths, previous = rows.widths if rows.widths is not None else np.zeros(0, int), -1
        # Lines of one cell are remarks or tracebacks.
        for row in np.flatnonzero(widths > 1).tolist():
            if row != previous + 1 or widths[row] != width:
                width, count, first = int(widths[row]), 0, int(rows.lines[row])
            count, previous = count + 1, row
            if count >= _ROWS_OF_A_NEW_WIDTH:
                raise ValueError(
                    f"from line {first:,}, rows have {width} cells where the header has "
                    f"{len(self.header)}; if a second table begins there, or the columns have "
                    "changed, move those rows to a new file under their own header, and otherwise "
                    "check --delimiter"
                )
        self._streak = (width, count, first) if previous == len(rows) - 1 else (0, 0, 0)
