"""Text with a row on each line, read in blocks, from a file that may grow or from a pipe."""

import contextlib
import copy
import math
import re
import time
from collections.abc import Iterator
from pathlib import Path

from clipsgd_jax.io.cells.inputs import (
    MARKED_ROWS,
    SAMPLE_BYTES,
    ChangedInputError,
    Input,
    LastLine,
    Mark,
    are_distinctive,
    block_bytes,
    has_dates,
)
from clipsgd_jax.io.cells.records import MAX_LINE_BYTES, CellRows, count_lines, whole_lines
from clipsgd_jax.io.formats.source import IDLE_SECONDS, ByteSource

_LINE_ENDS = (b"\n", b"\r")
_TELLING_LINES = 10
_STILL_WRITTEN_SECONDS = 60  # A file that has rested for longer is not being written.


def _last_cell(line: bytes, delimiter: bytes) -> tuple[int, int]:
    """Its length, and that of the part from its last decimal mark on."""
    cell = line.rstrip().rpartition(delimiter)[2]
    return len(cell), len(re.sub(rb"^.*(?=[.,])|^[^.,]*$", b"", cell))


def _seems_cut(line: bytes, others: list[bytes], delimiter: bytes, *, surely: bool) -> bool:
    """Whether a line's last cell has fewer characters, or fewer decimals, than any other's.

    That is sure only among many others, if they have equally many decimals, or all have some and
    it has none.
    """
    sizes = [_last_cell(each, delimiter) for each in others if each.strip()]
    if not sizes:
        return False
    (length, fraction), (lengths, fractions) = _last_cell(line, delimiter), zip(*sizes, strict=True)
    if not surely:
        return length < min(lengths) or fraction < min(fractions)
    is_telling = len(sizes) >= _TELLING_LINES and (len(set(fractions)) == 1 or fraction <= 1)
    return is_telling and fraction < min(fractions)


class LineInput(Input):
    """Each block of a file ends at a place fixed by where it began.

    With ``growing``, a last line without a newline may be half a row. It is left for a later run if
    it is no whole row, or if the file is a log: one that has been seen to end its lines.
    """

    unit = "line"

    def __init__(self, source: ByteSource, *, growing: bool) -> None:
        self.name, self.live = source.name, source.live
        self.growing = growing and not source.live
        self._open(source)

    def _open(self, source: ByteSource) -> None:
        self.source, self.header, self.line = source, [], 1
        self._block_bytes, self._preamble = SAMPLE_BYTES, (0, 0)
        self._is_log = self._is_open = False
        self._cut_line: int | None = None

    def _parse(self, block: bytes, *, ended: bool) -> tuple[CellRows, int]:
        """The rows in whole lines that start at ``line``, and the bytes that they took."""
        raise NotImplementedError

    def _lines(self, size: int) -> tuple[bytes, bool]:
        """The whole lines among the next ``size`` bytes, and whether the input ends with them."""
        source = self.source
        if source.tail.endswith(b"\r") and source.buffer.startswith(b"\n"):
            source.consume(1)
        ended = source.ended and len(source.buffer) <= size and not self.growing
        return whole_lines(source.buffer[:size], self.line, ended=ended), ended

    def _first_lines(self, wait: float) -> tuple[bytes, bool]:
        self.source.fill(2 * SAMPLE_BYTES + 1, wait)
        if self.last_line is not LastLine.WAIT and self.source.ended and self._has_a_lone_row():
            with contextlib.suppress(ValueError):  # It may end within a character.
                return whole_lines(self.source.buffer, self.line, ended=True), True
        return self._lines(2 * SAMPLE_BYTES)

    def _has_a_lone_row(self) -> bool:
        """Whether the file is an object, or a header and a line as wide, so that it has a row."""
        first, *rest = self.source.buffer[:SAMPLE_BYTES].splitlines() or [b""]
        if len(rest) != 1:
            return not rest and first.endswith(b"}")
        is_as_wide = all(first.count(mark) <= rest[0].count(mark) for mark in b",;\t|")
        return is_as_wide and not rest[0].endswith((b",", b";", b"\t", b"|"))

    def _may_be_half_a_row(self, line: bytes) -> bool:
        if line.endswith(b"}"):
            return False
        others = self.source.tail.splitlines()[1:]  # The first is the header, or cut.
        is_fresh = time.time() - Path(self.name).stat().st_mtime < _STILL_WRITTEN_SECONDS
        surely = self.last_line is LastLine.TAKE
        return is_fresh and _seems_cut(line, others, self.delimiter.encode(), surely=surely)

    def _last_row(self) -> CellRows | None:
        """Take what remains of a file that has ended, if that seems to be whole."""
        rest = self.source.buffer
        if self.last_line is LastLine.WAIT or self._is_log or rest.endswith(_LINE_ENDS):
            return None
        if not rest.strip() or self._may_be_half_a_row(rest.splitlines()[-1]):
            return None
        try:
            rest.decode()
        except UnicodeDecodeError:
            return None
        rows, used = self._parse(rest, ended=True)
        if used < len(rest) or not len(rows) or rows.ragged[-1]:
            return None
        self.line += count_lines(rest)
        self.source.consume(used)
        self._is_open = True
        return rows

    def _close_the_line(self) -> None:
        """Go past the end of a line that an earlier run took before it had one."""
        source = self.source
        source.fill(MAX_LINE_BYTES)
        if end := re.search(rb"\r\n?|\n", source.buffer):
            self._cut_line = self.line if self.was_cut_short else None
            source.consume(end.end())
            self.line, self._is_open = self.line + 1, False

    def _found_data(self, start: int, skipped_lines: int, row_bytes: int) -> None:
        self._preamble = (start, skipped_lines)
        self._block_bytes = block_bytes(len(self.header), row_bytes)
        self.source.head_size = start + max(4096, min(MARKED_ROWS * row_bytes, SAMPLE_BYTES))

    @property
    def can_wait(self) -> bool:
        source = self.source
        return self.live and not source.ended and len(source.buffer) <= 2 * SAMPLE_BYTES

    def start(self) -> None:
        self.source.consume(self._preamble[0])
        self.line += self._preamble[1]

    def blocks(self) -> Iterator[CellRows | None]:
        source, size, stuck = self.source, self._block_bytes, False
        if self._is_open:
            self._close_the_line()
        while not self._is_open:
            source.fill(size + 1, IDLE_SECONDS if stuck or not source.buffer else 0)
            block, ended = self._lines(size)
            rows, used = self._parse(block, ended=ended)
            stuck = not used
            if used:
                self.line += count_lines(block[:used])
                source.consume(used)
                size = self._block_bytes
                yield rows
            elif len(source.buffer) > size:
                size *= 2
            elif source.ended:
                if self.growing and (last := self._last_row()):
                    yield last
                return
            else:
                yield None

    @contextlib.contextmanager
    def reopened(self) -> Iterator[Input]:
        with contextlib.closing(ByteSource(self.name, self.source.encoding)) as source:
            other = copy.copy(self)
            other._open(source)
            yield other

    def drop_digest(self) -> None:
        self.source.drop_digest()

    def mark(self) -> Mark:
        layout = {"delimiter": self.delimiter, "header": self.header, "block": self._block_bytes}
        source = self.source
        ends_a_line = source.ended and not source.buffer and source.tail.endswith(_LINE_ENDS)
        ending = {"is_log": self._is_log or ends_a_line, "is_open": self._is_open}
        return source.mark() | layout | ending | {"line": self.line}

    def resume(self, marks: list[Mark]) -> Mark | None:
        source, changed = self.source, None
        similar = [mark for mark in marks if mark.get("offset") and source.starts_like(mark)]
        head = source.buffer
        for mark in sorted(similar, key=lambda mark: -mark["offset"]):
            source.advance_to(mark["offset"], mark["head_size"], may_skip=has_dates(mark))
            found = source.mark()
            if all(mark.get(name, each) == each for name, each in found.items()):
                self.delimiter, self.header = mark["delimiter"], mark["header"]
                self.line, self._block_bytes = mark["line"], mark["block"]
                self._resume_the_line(mark)
                return mark
            source.advance_to(math.inf, mark["head_size"], may_skip=True)
            ends_alike = mark["tail"] in (found["tail"], source.mark()["tail"])
            first_rows = head[: min(mark["offset"], mark["head_size"])].splitlines()
            if not ends_alike and are_distinctive(first_rows):
                changed = changed or mark
            source.rewind()
        if changed:
            raise ChangedInputError(self.name, f"line {changed['line'] - 1:,}", changed)
        return None

    def _resume_the_line(self, mark: Mark) -> None:
        self._is_open = mark.get("is_open", False)
        self.source.fill(1)
        self.was_cut_short = self._is_open and self.source.buffer[:1] not in (b"", *_LINE_ENDS)
        self._is_log = mark.get("is_log", False) or self.was_cut_short

    def fraction_read(self) -> float:
        return self.source.fraction_read()

    def notes(self) -> list[str]:
        note = (
            f"line {self.line:,} is unfinished (no newline, an open quote or the wrong number of "
            "cells): it waits for the next run"
        )
        rest = self.source.buffer
        is_header = not self.source.offset and rest.endswith(_LINE_ENDS)
        notes = (
            [note] if self.growing and self.source.ended and rest.strip() and not is_header else []
        )
        if self._cut_line:
            notes.append(
                f"warning: line {self._cut_line:,} has grown since an earlier run took it for a "
                "whole row; the rest of it is left out"
            )
        return notes
