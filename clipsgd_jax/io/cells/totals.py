"""Telling a row that sums up others by its numbers."""

import dataclasses
import re

import numpy as np
import pyarrow.compute as pc

from clipsgd_jax.io.cells.columns import Roles
from clipsgd_jax.io.cells.numbers import read_numbers
from clipsgd_jax.io.cells.records import CellRows

_COLUMNS_TRIED = 4
_MOST_SUMMARIES = 8  # One below the other: the total, the least, the greatest and so on.
# A total is often worked out before the rows are rounded.
_TOLERANCE = 0.002
# Fewer rows than this add up to another by chance, where nothing else marks it out.
_ROWS_BEYOND_CHANCE = 6


def _values(rows: CellRows, roles: Roles) -> np.ndarray:
    """(rows, columns) of the first numeric columns, with 0 for what is missing."""
    names = [name for name, form in roles.formats.items() if not form.is_flag]
    names = [name for name in names if name != roles.names[0]][:_COLUMNS_TRIED]
    values = np.zeros((len(rows), len(names)), order="F")
    for index, name in enumerate(names):
        form = roles.formats[name]
        form = dataclasses.replace(form, decimal=form.decimal or ".")
        values[:, index] = read_numbers(rows.columns[roles.names.index(name)], form, rows.lines)[0]
    return np.where(rows.ragged[:, None] | ~(np.abs(values) < 1e290), 0, values)


def _equal(row: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return (row != 0) & np.isclose(row, expected, rtol=_TOLERANCE, atol=0)


class _Sums:
    """Of some rows, by column. Zeros are not counted, since they add up to anything."""

    def __init__(self) -> None:
        self.rows, zero = 0, np.zeros(1)
        self.count, self.total, self.least, self.most = zero, zero, zero + np.inf, zero - np.inf

    def add(self, values: np.ndarray) -> "_Sums":
        if len(values):
            self.rows += len(values)
            self.count = self.count + np.count_nonzero(values, axis=0)
            self.total = self.total + values.sum(axis=0)
            self.least = np.minimum(self.least, values.min(axis=0))
            self.most = np.maximum(self.most, values.max(axis=0))
        return self

    def add_up_to(self, row: np.ndarray) -> bool:
        return bool(np.any(_equal(row, self.total) & (self.count > 1)))

    def are_summed_up_by(self, row: np.ndarray) -> bool:
        """Whether a row holds their sum or their mean, or is far too large to be one of them."""
        if self.rows < 3:
            return self.add_up_to(row)
        largest = np.maximum(np.abs(self.least), np.abs(self.most))
        is_too_large = (np.abs(row) > 2 * largest) & (self.count > 2)
        return self.add_up_to(row) or bool(is_too_large.any()) or self.have_the_mean(row)

    def have_the_mean(self, row: np.ndarray) -> bool:
        """In every column that varies."""
        varies = np.broadcast_to(self.least < self.most, row.shape)
        return bool(varies.any() and _equal(row, self.total / self.rows)[varies].all())


class Totals:
    """Follows the rows of a table in which a total has a label or a blank in place of its time.

    A row above all the data is compared with the rows below it, and any other with those above.
    """

    def __init__(self, roles: Roles) -> None:
        self._roles, self._all, self._group = roles, _Sums(), _Sums()
        self._totals_running = 0

    def _add(self, data: np.ndarray) -> None:
        if data.size:
            self._all.add(data)
            self._group.add(data)
            self._totals_running = 0

    def among(self, rows: CellRows, is_label: np.ndarray, is_blank: np.ndarray) -> np.ndarray:
        values, is_odd = _values(rows, self._roles), is_label | is_blank
        found, start = np.zeros(len(rows), bool), 0
        if not is_odd.any():
            self._add(values)
            return found
        below = _Sums() if self._all.rows else _Sums().add(values[~is_odd])
        for row in [
            *np.flatnonzero(is_odd & ~rows.ragged & values.any(axis=1)).tolist(),
            len(rows),
        ]:
            self._add(values[start:row][~is_odd[start:row]])
            if row == len(rows):
                break
            others, start = self._all if self._all.rows else below, row + 1
            if is_label[row]:
                follows_a_total = 0 < self._totals_running < _MOST_SUMMARIES
                found[row] = follows_a_total or others.are_summed_up_by(values[row])
            found[row] |= others.add_up_to(values[row]) or self._group.add_up_to(values[row])
            self._totals_running = self._totals_running + 1 if found[row] else 0
            if found[row]:
                self._group = _Sums()
        return found


def _shape(cell: str) -> str:
    return re.sub(r"[^\W_]+", "x", cell.strip())


def _odd_ends(rows: CellRows, roles: Roles) -> list[int]:
    """The first and last rows, if their time has its own shape, or their label is unique."""
    last = len(rows) - 1
    if roles.time:  # A total may name its period, as in 2024 or Jan 1 - Jan 31.
        times = rows.columns[roles.names.index(roles.time)]
        pairs = (0, 1), (last, last - 1)
        return [a for a, b in pairs if _shape(times[a].as_py()) != _shape(times[b].as_py())]
    if roles.names[0] in (*roles.formats, *roles.keys):
        return []
    labels = rows.columns[0]
    return [row for row in (0, last) if pc.equal(labels, labels[row]).true_count == 1]


def totals_at_the_ends(rows: CellRows, roles: Roles) -> np.ndarray:
    """A first or last row that stands out by its first cell, and holds the sum of the others."""
    found = np.zeros(len(rows), bool)
    ends = _odd_ends(rows, roles) if len(rows) > _ROWS_BEYOND_CHANCE else []
    values = _values(rows, roles) if ends else np.zeros((len(rows), 0))
    for row in ends:
        others = _Sums().add(np.delete(values, row, axis=0))
        is_telling = np.broadcast_to(others.count >= _ROWS_BEYOND_CHANCE, values[row].shape)
        is_exact = np.isclose(values[row], others.total, rtol=_TOLERANCE / 10, atol=0)
        # Among signed values, the sum may well be an ordinary one.
        found[row] = np.any(is_telling & is_exact & (others.least >= 0))
    return found
