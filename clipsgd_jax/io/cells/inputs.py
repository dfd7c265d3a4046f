"""What every format gives the reader: blocks of rows, and marks that find a place again."""

import contextlib
import dataclasses
import enum
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

from clipsgd_jax.io.cells.columns import Request, Roles
from clipsgd_jax.io.cells.records import CellRows

SAMPLE_ROWS = 1000
SAMPLE_BYTES = 1 << 20
MARKED_ROWS = 64
_SAMPLE_CELLS = 50_000
_BLOCK_ROWS = 200_000
_BLOCK_BYTES = 8 << 20
_BLOCK_CELLS = 600_000

Mark = dict[str, Any]


class LastLine(enum.Enum):
    """What to do with a growing file's last line if it has no newline, and so may be half a row."""

    WAIT = enum.auto()
    TAKE_IF_LIKE_THE_OTHERS = enum.auto()
    TAKE = enum.auto()  # Unless it is plainly cut. For a caller that can take it back.


class ChangedInputError(ValueError):
    """A file starts like the one in which a ``mark`` was made, and then differs."""

    def __init__(self, name: str, position: str, mark: Mark) -> None:
        super().__init__(
            f"{name} starts like a file that the state has read up to {position}, but was since "
            "cut or edited before that point; pass only its new rows, or use a new state"
        )
        self.mark = mark


def has_dates(mark: Mark) -> bool:
    """Whether the marked file's rows are known by their dates, so that the mark only saves time."""
    reading = mark.get("reading") or {}
    return bool(reading.get("calendar") and reading["spellings"] and not reading["is_ignored"])


def are_distinctive(rows: Sequence[object]) -> bool:
    """Whether another file is unlikely to begin with these rows, as it may well with zeros."""
    return 2 * len(set(rows)) > len(rows)


def sample_size(width: int) -> int:
    return max(20, min(SAMPLE_ROWS, _SAMPLE_CELLS // max(width, 1)))


def block_rows(width: int) -> int:
    return max(1, min(_BLOCK_ROWS, _BLOCK_CELLS // max(width, 1)))


def block_bytes(width: int, row_bytes: int) -> int:
    return min(_BLOCK_BYTES, row_bytes * block_rows(width))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dialect:
    """What the user said about a text file or a workbook; None leaves a choice to the reader."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None


class Input:
    """One file or pipe. Call ``resume``, or else ``sample`` and ``start``; then ``blocks``.

    Attributes:
        unit: what the places of its rows are called.
        live: it is a pipe, whose rows cannot be read again.
        header: the columns' names, once ``sample`` or ``resume`` has found them.
        is_whole: no row follows the sample.
        labels: columns that say where a row belongs, and so are no series even if numeric.
        presets: the fields of a ``Request`` that the format settles, unless the user does.
        former_header: the names that earlier releases took from a header of several rows.
        has_totals: a row of totals, or the header again, may stand among its rows.
        flaw: what is wrong with a ragged row.
        last_line: set by the caller, before ``resume`` or ``sample``.
        was_cut_short: ``resume`` found that the row before its mark was only half a line.
    """

    name: str
    header: list[str]
    unit, delimiter = "row", ","
    live, is_whole = False, False
    labels: Sequence[str] = ()
    presets: Mapping[str, Any] = {}
    former_header: Sequence[str] = ()
    has_totals, flaw = False, ""
    last_line, was_cut_short = LastLine.WAIT, False

    def expect(self, request: Request, earlier: Roles | None) -> None:
        """Say, before ``resume`` or ``sample``, what the user asks for and earlier input had."""

    def sample(self, wait: float) -> CellRows | None:
        """The first rows: of a pipe, those that have come so far. None if there are no lines."""
        raise NotImplementedError

    @property
    def can_wait(self) -> bool:
        """Whether a later ``sample`` may see more."""
        return False

    def start(self) -> None:
        """Pass the lines above the data that ``sample`` found."""

    def blocks(self) -> Iterator[CellRows | None]:
        """Yield rows to the end of the input, and None whenever a pipe is quiet."""
        raise NotImplementedError

    def reopened(self) -> contextlib.AbstractContextManager["Input"]:
        raise NotImplementedError

    def again(self) -> Generator[CellRows, None, None]:
        """A file's sample and then all its rows, read apart from this pass."""
        with self.reopened() as other:
            if sample := other.sample(0):
                yield sample
                other.start()
                # The main pass reports an error, after the rows before it.
                with contextlib.suppress(ValueError):
                    yield from filter(None, other.blocks())

    def drop_digest(self) -> None:
        """Let marks know the file by its two ends alone, and not by all that was read."""

    def mark(self) -> Mark:
        """The place after the latest block, as JSON values."""
        raise NotImplementedError

    def resume(self, marks: list[Mark]) -> Mark | None:
        """Go to the furthest of the marks that were made in this file, and return it.

        A file that has a mark's first and last rows, and others between them, is another file.
        """
        raise NotImplementedError

    def fraction_read(self) -> float:
        raise NotImplementedError

    def notes(self) -> list[str]:
        """What the user should know once it has been read."""
        return []
