"""One input with its columns chosen: its blocks of cells, as batches of numbers and times."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.data.words import label_text, text_hashes
from clipsgd_jax.io.batch import Batch, Position
from clipsgd_jax.io.columns import ENOUGH_CELLS, Request, Roles, TooFewRowsError, choose_roles
from clipsgd_jax.io.continuation import require_same_request, same_roles
from clipsgd_jax.io.inputs import Input
from clipsgd_jax.io.keys import RowKeys, joined
from clipsgd_jax.io.names import unique_names
from clipsgd_jax.io.numbers import is_text, read_numbers, truth_of
from clipsgd_jax.io.overlap import Overlap, Scanned, row_hashes
from clipsgd_jax.io.problems import Problems
from clipsgd_jax.io.records import Rows, as_text, is_opaque, matches, to_numpy
from clipsgd_jax.io.source import IDLE_SECONDS
from clipsgd_jax.io.time_column import Moments, TimeColumn

_SHORT_COLUMN = 500
_TOTALS = r"(?i)\s*(?:(?:grand |sub)?totals?|sum|average|mean):?\s*"


class NoRowsError(ValueError):
    """The input has no data, or none yet."""


class Block(NamedTuple):
    """A batch whose keys have no numbers yet, with what recognises its rows in another file."""

    batch: Batch
    keys: RowKeys
    moments: Moments | None
    hashes: np.ndarray


def decide(
    source: Input,
    request: Request,
    earlier: Roles | None,
    *,
    decimal: str | None,
    is_alone: bool,
    give_up: Callable[[], bool],
) -> tuple[Roles, Rows]:
    """Choose the columns, or find the ``earlier`` ones; also return the first rows."""
    source.expect(earlier.values if earlier else [])
    while True:
        sample = source.sample(IDLE_SECONDS)
        try:
            if sample is None or not len(sample):
                state = "has a header but no rows" if source.header else "is empty"
                raise NoRowsError(f"{source.name} {state}")
            options: dict[str, Any] = {
                "delimiter": source.delimiter,
                "decimal": decimal,
                "is_whole": source.is_whole and is_alone,
                "labels": source.labels,
            }
            if earlier is None:
                unset = {
                    name: each
                    for name, each in source.presets.items()
                    if not getattr(request, name)
                }
                request = dataclasses.replace(request, **unset)
                return choose_roles(source.header, sample, request, **options), sample
            require_same_request(request, earlier)
            if request.columns:
                earlier = dataclasses.replace(earlier, by_default=False)
            is_former = unique_names(source.former_header) == earlier.names
            header = list(source.former_header) if is_former else source.header
            return same_roles(header, sample, earlier, options, request.label_column), sample
        except (NoRowsError, TooFewRowsError):
            if not source.can_wait or len(sample or ()) >= ENOUGH_CELLS or give_up():
                raise


def _hashes(values: np.ndarray, target: np.ndarray | None) -> np.ndarray:
    if target is None:
        return row_hashes(values)
    if target.dtype.kind != "f":
        labels, places = np.unique(target, return_inverse=True)
        target = text_hashes(labels.tolist())[places]
    return row_hashes(np.column_stack([values, target]))


class Reader:
    """``number`` counts the files with rows before this one in the run."""

    def __init__(
        self,
        source: Input,
        roles: Roles,
        clock: TimeColumn | None,
        problems: Problems,
        number: int,
        label_column: str | None = None,
    ) -> None:
        self.source, self.roles, self.clock, self._problems = source, roles, clock, problems
        self._number, self._line, self.overlap = number, 0, Overlap({}, [])
        self._index = {name: index for index, name in enumerate(roles.names)}
        self._stored_roles, self._label_column = roles.to_json(), label_column

    def position(self) -> Position:
        reading = self.clock and dataclasses.asdict(self.clock.reading)
        mark = self.source.mark() | {"roles": self._stored_roles, "reading": reading}
        return Position(mark, self._number, None if self.source.live else self._line, self.overlap)

    def blocks(self) -> Iterator[Block | None]:
        """Yield None where there is nothing new: in a quiet pipe, or an overlap."""
        end = max((line for line, _ in self.overlap.ends.values()), default=0)
        for rows in self.source.blocks():
            if rows:
                self._line = int(rows.lines[-1])
                rows = self._data_rows(rows, self._problems)
            if rows and self.clock and rows.lines[0] <= end:
                keys, instants = self._keys(rows)[2], self.clock.moments(rows).instants
                seen = self.overlap.covers(rows.lines, keys, instants)
                self._problems.repeated += int(seen.sum())
                rows = rows.without(seen)
            yield self._convert(rows) if rows else None

    def scan(self) -> Iterator[Scanned]:
        """Go through a file with times apart from the main pass, and report nothing."""
        assert self.clock is not None
        unreported = Problems()

        def hashes(rows: Rows, chosen: np.ndarray) -> np.ndarray:
            rows = rows.without(~chosen)
            return _hashes(self._values(rows, unreported), self._target(rows, unreported))

        with contextlib.closing(self.source.again()) as blocks:
            next(blocks, None)  # The sample.
            for block in blocks:
                if rows := self._data_rows(block, unreported):
                    keys, moments = self._keys(rows)[2], self.clock.moments(rows)
                    yield Scanned(rows.lines, keys, moments, functools.partial(hashes, rows))

    def _data_rows(self, rows: Rows, problems: Problems) -> Rows:
        """Leave out a totals row, and the header where two files were joined."""
        first, header, roles = rows.columns[0], self.source.header, self.roles
        if not self.source.has_totals:
            return rows
        # Such a row has a word or a blank where data has a time or a number.
        probe = rows.columns[self._index[roles.time or roles.values[0]]]
        span = pc.min_max(probe).as_py()
        if span["min"] >= "!" and span["max"] < "A" and (roles.time or first is probe):
            return rows
        unwanted = np.zeros(len(rows), bool)
        named = pc.is_in(
            pc.utf8_trim(first, " \ufeff"), pa.array(filter(None, header), pa.string())
        )
        for row in np.flatnonzero(to_numpy(named) & ~rows.ragged):
            cells = [column[row].as_py().strip(" \ufeff") for column in rows.columns]
            unwanted[row] = cells == header
            if cells != header and sorted(cells) == sorted(header):
                raise ValueError(
                    f"line {rows.lines[row]:,} repeats the header in another order; move the rows "
                    "from there on to a file of their own"
                )
        if roles.time:
            unwanted |= matches(probe, _TOTALS)
            unwanted |= to_numpy(pc.equal(probe, "")) & matches(first, _TOTALS)
        elif roles.names[0] not in roles.keys:
            unwanted |= matches(first, r"(?i)\s*(?:grand )?totals?:?\s*")
        problems.skipped.add(rows.lines[unwanted])
        return rows.without(unwanted)

    def _cells(self, rows: Rows, name: str) -> pa.Array:
        cells = rows.columns[self._index[name]]
        cells = as_text(cells) if is_opaque(cells) else cells
        return pc.if_else(rows.ragged, "", cells) if rows.ragged.any() else cells

    def _numbers(self, rows: Rows, names: list[str], problems: Problems) -> np.ndarray:
        """Read columns as a (rows, columns) array. Short ones of one format are read as one."""
        cells = [self._cells(rows, name) for name in names]
        groups = collections.defaultdict(list)
        for index, name in enumerate(names):
            apart = index if len(rows) > _SHORT_COLUMN else None
            groups[self.roles.formats[name], cells[index].type, apart].append(index)
        shape = len(names), len(rows)
        values, bad = np.empty(shape), np.empty(shape, bool)
        for (form, _, _), indices in groups.items():
            together = pa.concat_arrays([cells[index] for index in indices])
            parts = read_numbers(together, form, np.tile(rows.lines, len(indices)))
            values[indices], bad[indices] = (part.reshape(-1, len(rows)) for part in parts)
        for index, name in enumerate(names):
            problems.count_cells(name, cells[index], values[index], bad[index], rows.lines)
        return values.T

    def _words(self, rows: Rows, name: str) -> np.ndarray:
        encoded = as_text(self._cells(rows, name)).dictionary_encode()
        return text_hashes(encoded.dictionary.to_pylist())[to_numpy(encoded.indices)]

    def _values(self, rows: Rows, problems: Problems) -> np.ndarray:
        names, formats = self.roles.values, self.roles.formats
        numbers = self._numbers(rows, [name for name in names if name in formats], problems)
        if not self.roles.texts:
            return numbers
        columns = iter(numbers.T)
        return np.column_stack(
            [next(columns) if name in formats else self._words(rows, name) for name in names]
        )

    def _target(self, rows: Rows, problems: Problems) -> np.ndarray | None:
        if (name := self.roles.target) is None:
            return None
        if name in self.roles.formats:
            return self._numbers(rows, [name], problems)[:, 0]
        encoded = pc.utf8_slice_codeunits(
            as_text(self._cells(rows, name)), 0, 100
        ).dictionary_encode()
        words = [label_text(word) for word in encoded.dictionary.to_pylist()]
        return np.array(words)[to_numpy(encoded.indices)]

    def _is_labelled(self, rows: Rows) -> np.ndarray | None:
        if self._label_column is None:
            return None
        encoded = as_text(self._cells(rows, self._label_column)).dictionary_encode()
        words, places = encoded.dictionary.to_pylist(), to_numpy(encoded.indices)
        marks = list(map(truth_of, words))
        if None in marks:
            place = marks.index(None)
            raise ValueError(
                f"{self._label_column} holds {words[place][:40]!r} on line "
                f"{rows.lines[np.argmax(places == place)]:,}; --labels takes numbers, true and "
                "false, or yes and no"
            )
        return np.array(marks)[places]

    def _keys(self, rows: Rows) -> tuple[list[pa.Array], pa.Array | None, RowKeys]:
        columns = [as_text(rows.columns[self._index[name]]) for name in self.roles.keys]
        key = joined(columns) if columns else None
        return columns, key, RowKeys.of(key, len(rows))

    def _convert(self, rows: Rows) -> Block:
        problems = self._problems
        problems.count_rows(rows.lines, rows.ragged)
        values, target = self._values(rows, problems), self._target(rows, problems)
        key_columns, key, keys = self._keys(rows)
        time = times = moments = day_and_time = None
        if self.clock:
            time = rows.columns[self._index[self.clock.name]]
            time = as_text(time) if is_text(time) or is_opaque(time) else time
            times, moments = self.clock.read(
                rows, functools.partial(problems.count_times, rows.lines)
            )
            day_and_time = moments.cells if moments and self.clock.reading.hours else None
        batch = Batch(
            values=values,
            lines=rows.lines,
            file=problems.file,
            target=target,
            time=time,
            times=times,
            day_and_time=day_and_time,
            is_labelled=self._is_labelled(rows),
            key=key,
            key_columns=key_columns,
            end=self.position()._replace(is_sound=self.source.live or problems.is_sound),
        )
        return Block(batch, keys, moments, _hashes(values, target))
