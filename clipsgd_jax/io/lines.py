"""Text with a row on each line, read in blocks, from a file that may grow or from a pipe."""

import contextlib
import copy
import math
from collections.abc import Iterator

from clipsgd_jax.io.inputs import (
    MARKED_ROWS,
    SAMPLE_BYTES,
    ChangedInputError,
    Input,
    Mark,
    are_distinctive,
    block_bytes,
    has_dates,
)
from clipsgd_jax.io.records import Rows, count_lines, whole_lines
from clipsgd_jax.io.source import IDLE_SECONDS, Source


class LineInput(Input):
    """Each block of a file ends at a place fixed by where it began.

    With ``growing``, an unfinished last row of a file is left for a later run.
    """

    unit = "line"

    def __init__(self, source: Source, *, growing: bool) -> None:
        self.name, self.live = source.name, source.live
        self.growing = growing and not source.live
        self._open(source)

    def _open(self, source: Source) -> None:
        self.source, self.header, self.line = source, [], 1
        self._block_bytes, self._preamble = SAMPLE_BYTES, (0, 0)

    def _parse(self, block: bytes, *, ended: bool) -> tuple[Rows, int]:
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
        return self._lines(2 * SAMPLE_BYTES)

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

    def blocks(self) -> Iterator[Rows | None]:
        source, size, stuck = self.source, self._block_bytes, False
        while True:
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
                return
            else:
                yield None

    @contextlib.contextmanager
    def reopened(self) -> Iterator[Input]:
        with contextlib.closing(Source(self.name, self.source.encoding)) as source:
            other = copy.copy(self)
            other._open(source)
            yield other

    def drop_digest(self) -> None:
        self.source.drop_digest()

    def mark(self) -> Mark:
        layout = {"delimiter": self.delimiter, "header": self.header, "block": self._block_bytes}
        return self.source.mark() | layout | {"line": self.line}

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

    def fraction_read(self) -> float:
        return self.source.fraction_read()

    def notes(self) -> list[str]:
        note = (
            f"line {self.line:,} is unfinished (no newline, an open quote or the wrong number of "
            "cells): it waits for the next run"
        )
        rest = self.source.buffer
        is_header = not self.source.offset and rest.endswith((b"\n", b"\r"))
        return (
            [note] if self.growing and self.source.ended and rest.strip() and not is_header else []
        )
