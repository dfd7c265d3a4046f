"""The reader that every command uses: any input, as batches of numbers, keys and times."""

import collections
import dataclasses
import functools
import unicodedata
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.hashing import text_hashes
from clipsgd_jax.io.columns import (
    ENOUGH_CELLS,
    Request,
    Roles,
    TooFewRowsError,
    choose_roles,
    likely_key,
)
from clipsgd_jax.io.continuation import require_same_request, same_roles, with_decimal
from clipsgd_jax.io.inputs import Input, as_text
from clipsgd_jax.io.names import listed
from clipsgd_jax.io.numbers import is_missing, is_text, read_numbers
from clipsgd_jax.io.problems import Problems
from clipsgd_jax.io.records import Rows, matches, to_numpy
from clipsgd_jax.io.source import IDLE_SECONDS
from clipsgd_jax.io.time_column import Reading, RowTimes, TimeColumn

MAX_KEYS = 500_000
MAX_KEY_LENGTH = 1000
_REMEMBERED_FILES = 16
_SHORT_COLUMN = 500
_TOTALS = r"(?i)\s*(?:(?:grand |sub)?totals?|sum|average|mean):?\s*"


class NoRowsError(ValueError):
    """The input has no data, or none yet."""


class Position(NamedTuple):
    """A place in the input, the number of keys met before it, and how times were read there."""

    mark: dict[str, Any]
    keys: int
    reading: Reading | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """Consecutive rows. ``values`` is (rows, columns), with NaN where a cell was not read.

    A text feature's values are hashes. ``target`` holds numbers or text labels, and ``key_numbers``
    counts keys as they first appear. ``time`` is as it was typed, and ``times`` as it was read.
    """

    values: np.ndarray
    lines: np.ndarray
    target: np.ndarray | None
    time: pa.Array | None
    times: RowTimes | None
    key: pa.Array | None
    key_numbers: np.ndarray | None
    end: Position

    def __len__(self) -> int:
        return len(self.lines)


class Table:
    """An input with its columns chosen.

    ``memory`` is what ``remember`` returned on an earlier run. The same columns are then used,
    and a file that was read before continues where it stopped. ``give_up`` ends the wait for a
    pipe's first row.
    """

    def __init__(
        self,
        source: Input,
        request: Request,
        *,
        decimal: str | None = None,
        memory: dict[str, Any] | None = None,
        give_up: Callable[[], bool] = lambda: False,
    ) -> None:
        self.source = source
        self._likely_key: str | None = None
        self.keys: list[str] = list(memory["keys"]) if memory else []
        self._key_numbers = {key: number for number, key in enumerate(self.keys)}
        self._marks: list[dict[str, Any]] = list(memory["files"]) if memory else []
        mark = None if source.live else source.resume(self._marks)
        self.resumed = mark is not None
        sample = None
        if mark is not None:
            self._marks.remove(mark)
            self.roles = with_decimal(Roles.from_json(mark["roles"]), decimal)
            require_same_request(request, self.roles)
        else:
            earlier = Roles.from_json(memory["roles"]) if memory else None
            self.roles, sample = self._decide(request, decimal, earlier, give_up)
            source.start()
        self._index = {name: index for index, name in enumerate(self.roles.names)}
        self.clock: TimeColumn | None = None
        if self.roles.time:
            stored = (mark or {}).get("reading") or (memory or {}).get("reading")
            reached = memory["times"] if memory and not self.resumed else None
            self.clock = TimeColumn(source, self.roles, request, sample, stored, reached)
        self.start = self._position()
        self.problems = Problems(self.roles, source.unit)

    def _decide(
        self,
        request: Request,
        decimal: str | None,
        earlier: Roles | None,
        give_up: Callable[[], bool],
    ) -> tuple[Roles, Rows]:
        source = self.source
        while True:
            sample = source.sample(IDLE_SECONDS)
            try:
                if sample is None or not len(sample):
                    state = "has a header but no rows" if source.header else "is empty"
                    raise NoRowsError(f"{source.name} {state}")
                options: dict[str, Any] = {
                    "delimiter": source.delimiter,
                    "decimal": decimal,
                    "is_whole": source.is_whole,
                }
                if earlier is None:
                    roles = choose_roles(source.header, sample, request, **options)
                    self._likely_key = likely_key(sample, roles)
                    return roles, sample
                require_same_request(request, earlier)
                if request.columns:
                    earlier = dataclasses.replace(earlier, by_default=False)
                return same_roles(source.header, sample, earlier, options), sample
            except (NoRowsError, TooFewRowsError):
                if not source.can_wait or len(sample or ()) >= ENOUGH_CELLS or give_up():
                    raise

    def _position(self) -> Position:
        return Position(
            self.source.mark(), len(self.keys), self.clock.reading if self.clock else None
        )

    @property
    def backwards_line(self) -> int | None:
        """Where the time was first seen to run backwards within a key."""
        return self.clock.order.line if self.clock else None

    def remember(self, position: Position) -> dict[str, Any]:
        """What a later run needs to go on from ``start`` or a batch's ``end``, as JSON values."""
        roles = dataclasses.asdict(self.roles)
        reading = position.reading and dataclasses.asdict(position.reading)
        here = [] if self.source.live else [position.mark | {"roles": roles, "reading": reading}]
        return {
            "roles": roles,
            "keys": self.keys[: position.keys],
            "reading": reading,
            "times": self.clock.order.reached() if self.clock else {},
            "files": (here + self._marks)[:_REMEMBERED_FILES],
        }

    def batches(self) -> Generator[Batch | None, None, None]:
        """Yield the rows in file order, and None whenever a pipe is quiet."""
        blocks = (rows and self._data_rows(rows) for rows in self.source.blocks())
        batches = (self._convert(rows) if rows else None for rows in blocks)
        if self.source.live:
            yield from batches
            return
        with ThreadPoolExecutor(1) as pool:  # A file is read one batch ahead.
            following = functools.partial(next, filter(None, batches), None)
            ahead = pool.submit(following)
            while batch := ahead.result():
                ahead = pool.submit(following)
                yield batch

    def _data_rows(self, rows: Rows) -> Rows:
        """Leave out a totals row, and the header where two files were joined."""
        first, header, roles = rows.columns[0], self.source.header, self.roles
        if self.source.unit == "row":
            return rows
        # Such a row has a word or a blank where data has a time or a number.
        probe = rows.columns[self._index[roles.time or roles.values[0]]]
        span = pc.min_max(probe).as_py()
        if span["min"] >= "!" and span["max"] < "A" and (roles.time or first is probe):
            return rows
        unwanted = np.zeros(len(rows), bool)
        for row in np.flatnonzero(to_numpy(pc.ends_with(first, header[0]))) if header[0] else ():
            unwanted[row] = header == [
                cells[row].as_py().strip(" \ufeff") for cells in rows.columns
            ]
        if roles.time:
            unwanted |= matches(probe, _TOTALS)
            unwanted |= to_numpy(pc.equal(probe, "")) & matches(first, _TOTALS)
        elif roles.names[0] != roles.key:
            unwanted |= matches(first, r"(?i)\s*(?:grand )?totals?:?\s*")
        self.problems.skipped.add(rows.lines[unwanted])
        return rows.without(unwanted)

    def _numbers(self, rows: Rows, names: list[str]) -> np.ndarray:
        """Read columns as a (rows, columns) array. Short ones of one format are read as one."""
        cells = [self._cells(rows, name) for name in names]
        groups = collections.defaultdict(list)
        for index, name in enumerate(names):
            apart = index if len(rows) > _SHORT_COLUMN else None
            groups[self.roles.formats[name], cells[index].type, apart].append(index)
        shape = len(names), len(rows)
        values, bad = np.empty(shape), np.empty(shape, bool)
        for (form, _, _), indices in groups.items():
            joined = pa.concat_arrays([cells[index] for index in indices])
            parts = read_numbers(joined, form, np.tile(rows.lines, len(indices)))
            values[indices], bad[indices] = (part.reshape(-1, len(rows)) for part in parts)
        for index, name in enumerate(names):
            self.problems.count_cells(name, cells[index], values[index], bad[index], rows.lines)
        return values.T

    def _hashes(self, rows: Rows, name: str) -> np.ndarray:
        encoded = as_text(self._cells(rows, name)).dictionary_encode()
        words = ("" if is_missing(word) else word for word in encoded.dictionary.to_pylist())
        return text_hashes(words)[to_numpy(encoded.indices)]

    def _values(self, rows: Rows) -> np.ndarray:
        names, formats = self.roles.values, self.roles.formats
        numbers = self._numbers(rows, [name for name in names if name in formats])
        if not self.roles.texts:
            return numbers
        columns = iter(numbers.T)
        return np.column_stack(
            [next(columns) if name in formats else self._hashes(rows, name) for name in names]
        )

    def _cells(self, rows: Rows, name: str) -> pa.Array:
        cells = rows.columns[self._index[name]]
        return pc.if_else(rows.ragged, "", cells) if rows.ragged.any() else cells

    def _number_keys(self, key: pa.Array) -> np.ndarray:
        encoded = key.dictionary_encode()
        texts = encoded.dictionary.to_pylist()
        numbers = list(map(self._key_numbers.get, texts))
        for index, text in enumerate(texts) if None in numbers else ():
            if numbers[index] is None:
                text = unicodedata.normalize("NFC", text)
                numbers[index] = self._key_numbers.setdefault(text, len(self.keys))
                if numbers[index] == len(self.keys):
                    self.keys.append(text)
                if len(self.keys) > MAX_KEYS or len(text) > MAX_KEY_LENGTH:
                    raise ValueError(
                        f"the column {self.roles.key!r} passes the limit of {MAX_KEYS:,} keys of "
                        f"up to {MAX_KEY_LENGTH:,} characters, at {text[:40]!r}; check --by"
                    )
        return np.array(numbers, np.int32)[to_numpy(encoded.indices)]

    def _convert(self, rows: Rows) -> Batch:
        roles = self.roles
        values = self._values(rows)
        target = time = times = key = numbers = None
        if roles.target in roles.formats:
            target = self._numbers(rows, [roles.target])[:, 0]
        elif roles.target:
            labels = pc.utf8_slice_codeunits(as_text(self._cells(rows, roles.target)), 0, 100)
            encoded = labels.dictionary_encode()
            words = [unicodedata.normalize("NFKC", word) for word in encoded.dictionary.to_pylist()]
            target = np.array(words)[to_numpy(encoded.indices)]
        if roles.key:
            key = as_text(rows.columns[self._index[roles.key]])
            numbers = self._number_keys(key)
        if roles.time:
            time = rows.columns[self._index[roles.time]]
            time = as_text(time) if is_text(time) else time
        if self.clock:
            unread = functools.partial(self.problems.count_times, rows.lines)
            times = self.clock.read(rows, numbers, unread)
        self.problems.rows += len(rows)
        self.problems.ragged.add(rows.lines[rows.ragged])
        return Batch(
            values=values,
            lines=rows.lines,
            target=target,
            time=time,
            times=times,
            key=key,
            key_numbers=numbers,
            end=self._position(),
        )

    def describe(self, *, suggest_key: bool = False) -> list[str]:
        """Which columns are used, and which are not."""
        roles = self.roles
        units = {name: f" (in {form.unit})" for name, form in roles.formats.items() if form.unit}
        units |= dict.fromkeys(roles.texts, " (text)")
        values = listed([name + units.get(name, "") for name in roles.values])
        parts = [
            f"target: {roles.target}; features: {values}" if roles.target else f"series: {values}"
        ]
        parts += [f"key: {roles.key}"] * bool(roles.key)
        parts += [f"time: {self.clock.description()}"] if self.clock else []
        if any(form.decimal == "," for form in roles.formats.values()):
            parts.append("decimal mark: comma")
        if not any(self.source.header):
            parts.append("no header")
        elif not self.resumed and (line := self.start.mark.get("line", 0)) > 2:
            parts.append(f"data starts on line {line}")
        hours = self.clock.reading.hours if self.clock and self.clock.is_used else None
        unused = listed([f"{name} ({why})" for name, why in roles.unused.items() if name != hours])
        notes = ["; ".join(parts), *([f"not used: {unused}"] if unused else [])]
        if suggest_key and (key := self._likely_key):
            notes.append(f"warning: each time has a row per {key}; pass --by {key} to part them")
        return notes
