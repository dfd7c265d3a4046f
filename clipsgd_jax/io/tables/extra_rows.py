"""Rows that stand among the data and are not data: totals, and headers.

A totals row may have its label in any language, so it is told by where it stands and what it holds.
"""

import contextlib
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.io.cells.arrays import distinct, is_in, take, to_numpy
from clipsgd_jax.io.cells.columns import Roles
from clipsgd_jax.io.cells.headers import ANNOTATIONS, kind_of
from clipsgd_jax.io.cells.inputs import Input
from clipsgd_jax.io.cells.layout import second_table
from clipsgd_jax.io.cells.records import CellRows, matches
from clipsgd_jax.io.cells.totals import Totals, totals_at_the_ends

_TOTALS = r"(?i)\s*(?:(?:grand |sub)?totals?|sum|average|mean):?\s*"
# A label has a letter, and no two numbers apart as a date has: "Total 2024" is one, "1 May 24" not.
_LABEL = r"[^\d]*(?:\d+[^\d]*)?"


def _cells(rows: CellRows, row: int) -> list[str]:
    return [column[row].as_py().strip(" \ufeff") for column in rows.columns]


def _is_label(cell: str) -> bool:
    return kind_of(cell.strip()) == "text"


def _labels(cells: pa.Array) -> np.ndarray:
    """Which cells hold words."""
    if pc.max(cells).as_py() < "A" and pc.min(cells).as_py()[:1] in "-0123456789":
        return np.zeros(len(cells), bool)  # Each begins as a number does, or is blank.
    found = matches(cells, _LABEL) & to_numpy(pc.match_substring_regex(cells, r"\pL"))
    words, places = distinct(take(cells, found))
    found[found] = np.array(list(map(_is_label, words)), bool)[places]
    return found


class _Survey:
    """Goes through all the rows of an input in order, for totals and for a second table."""

    def __init__(self, source: Input, roles: Roles, probe: int) -> None:
        self._source, self._roles, self._probe = source, roles, probe
        self._totals = Totals(roles)
        self._last_line, self._first_time = 0, ""
        self._follows_a_break = False
        self._heading: tuple[int, list[str]] | None = None  # On the row before.

    def _is_heading(self, cells: list[str], follows_a_break: bool) -> bool:
        names, header = list(filter(None, cells)), self._source.header
        is_title = len(header) > 1 and not any(cells[1:])
        if is_title or not names or names[0] in ANNOTATIONS:
            return False
        # Years may be names too, but only beside the first column's own name.
        if not (all(map(_is_label, names)) or (cells[0] and cells[0] == header[0])):
            return False
        if sorted(cells) == sorted(header):
            return follows_a_break and cells == header
        return follows_a_break or (bool(cells[0]) and cells[0] == header[0])

    def _require_one_table(self, line: int, names: list[str], below: list[str]) -> None:
        """The same header may be where two files were joined, unless the times start again."""
        if names == self._source.header:
            has_one_clock = self._roles.time and not self._roles.keys
            is_another = bool(has_one_clock) and below[self._probe] == self._first_time
        else:
            is_another = any(kind_of(cell) in ("number", "measure") for cell in below)
        if is_another:
            raise second_table(f"{self._source.unit} {line:,}", names)

    def _look_for_tables(self, rows: CellRows, is_label: np.ndarray, is_blank: np.ndarray) -> None:
        is_data = ~(is_label | is_blank | rows.ragged)
        if not self._first_time and is_data.any():
            self._first_time = _cells(rows, int(is_data.argmax()))[self._probe]
        follows_a_gap = np.diff(rows.lines, prepend=self._last_line or rows.lines[0]) > 1
        self._last_line = int(rows.lines[-1])
        for row in np.flatnonzero(~is_data | np.append(True, ~is_data[:-1])).tolist():
            cells = _cells(rows, row)
            if self._heading:
                self._require_one_table(*self._heading, cells)
            follows_a_break = self._follows_a_break or bool(follows_a_gap[row])
            is_heading = not is_data[row] and self._is_heading(cells, follows_a_break)
            self._heading = (int(rows.lines[row]), cells) if is_heading else None
            is_title = _is_label(cells[0]) and not any(cells[1:])
            self._follows_a_break = not is_data[row] and (is_title or cells[0] in ANNOTATIONS)

    def totals(self, rows: CellRows) -> np.ndarray:
        """The lines of the totals among the next rows."""
        probe = rows.columns[self._probe]
        is_label = _labels(probe)
        is_blank = is_in(pc.ascii_trim_whitespace(probe), [""]) & bool(self._roles.time)
        self._look_for_tables(rows, is_label, is_blank)
        if self._probe and not self._roles.time:  # Here a word is a bad cell among the values.
            return rows.lines[:0]
        return rows.lines[self._totals.among(rows, is_label, is_blank)]


class ExtraRows:
    """Only a file with a word or a blank where data has a time or a number is read ahead."""

    def __init__(self, source: Input, roles: Roles) -> None:
        self._source, self._roles = source, roles
        numeric = [name for name in roles.names if name in roles.formats]
        self._probe = roles.names.index(roles.time or (numeric or roles.values)[0])
        self._survey = _Survey(source, roles, self._probe)

    @functools.cached_property
    def _totals_in_file(self) -> np.ndarray:
        with contextlib.closing(self._source.again()) as blocks:
            next(blocks, None)  # The sample.
            return np.concatenate([np.zeros(0, int), *map(self._survey.totals, blocks)])

    def _headers(self, rows: CellRows) -> np.ndarray:
        """The header again, where two files were joined, with any annotations above it."""
        header = self._source.header
        found = is_in(rows.columns[0], ANNOTATIONS)
        column = next((index for index, name in enumerate(header) if name), 0)
        is_named = is_in(pc.utf8_trim(rows.columns[column], " \ufeff"), filter(None, header))
        for row in np.flatnonzero(is_named & ~rows.ragged).tolist():
            cells = _cells(rows, row)
            found[row] = cells == header
            if cells != header and sorted(cells) == sorted(header):
                raise ValueError(
                    f"{self._source.unit} {rows.lines[row]:,} repeats the header in another order; "
                    "move the rows from there on to a file of their own"
                )
        return found

    def _named_totals(self, rows: CellRows) -> np.ndarray:
        """English labels need no sums, which a cut or filtered export would not bear out."""
        first, probe, roles = rows.columns[0], rows.columns[self._probe], self._roles
        if roles.time:
            return matches(probe, _TOTALS) | is_in(probe, [""]) & matches(first, _TOTALS)
        if roles.names[0] in roles.keys:
            return np.zeros(len(rows), bool)
        return matches(first, r"(?i)\s*(?:grand )?totals?:?\s*")

    def among(self, rows: CellRows) -> np.ndarray:
        """Which rows are to be left out. A pipe's rows must all pass here once, in order."""
        source, roles, unwanted = self._source, self._roles, np.zeros(len(rows), bool)
        if not source.has_totals:
            return unwanted
        probe = rows.columns[self._probe]
        span = pc.min_max(probe).as_py()
        has_only_numbers = span["min"] >= "-" and span["max"] < "A"
        if source.live:
            unwanted |= np.isin(rows.lines, self._survey.totals(rows))
        elif not has_only_numbers and (
            _labels(probe).any() or (roles.time and not span["min"].strip())
        ):
            unwanted |= np.isin(rows.lines, self._totals_in_file)
        if roles.time or not source.live:
            unwanted |= totals_at_the_ends(rows, roles)
        if not has_only_numbers or (self._probe and not roles.time):
            unwanted |= self._headers(rows) | self._named_totals(rows)
        return unwanted
