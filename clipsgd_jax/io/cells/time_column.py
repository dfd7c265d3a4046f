"""Reading the time column of one input, the same way however its rows fall into batches."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.data import zones
from clipsgd_jax.data.durations import DAY
from clipsgd_jax.data.times import Times
from clipsgd_jax.io.cells import spellings
from clipsgd_jax.io.cells.abbreviations import UNPLACED, offsets_by_name
from clipsgd_jax.io.cells.arrays import scalar, text_array
from clipsgd_jax.io.cells.columns import WHOLE_HOURS, Request, Roles
from clipsgd_jax.io.cells.inputs import Input
from clipsgd_jax.io.cells.numbers import decimal_votes, is_text
from clipsgd_jax.io.cells.records import CellRows, as_text, is_opaque, matches
from clipsgd_jax.io.cells.stamps import (
    COMPACT,
    NUMBER,
    SERIAL,
    TIME_OF_DAY,
    UNIX,
    Stamps,
    read_stamps,
)
from clipsgd_jax.io.cells.times import is_date, names_time

# Programs that have no type for a day write it with this time.
_MIDNIGHT = r"[ T](?:0?0:00(?::00(?:\.0+)?)?|12:00(?::00)? AM)"
_ORDERS = {"dmy": "day, month, year", "mdy": "month, day, year", "ymd": "year, month, day"}


class Moments(NamedTuple):
    """The time cells of some rows, and what they say in each spelling that is open."""

    cells: pa.Array
    readings: dict[str, Stamps]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """How the times are read. It is stored with the state, as JSON values.

    Attributes:
        spellings: those that the cells so far leave open. Times are used while there is one.
        calendar: whether the job's times are dates; None until it has had any.
        hours: a second column, which holds the time of day.
        whole_days: the dates have no time of day, so that no zone applies to them.
        stored_zone: that of a Parquet column.
        has_zone: the cells give their zone. None until one has been read.
        timezone, order, is_ignored: the user's options.
        offset: the latest that a cell gave.
        rules: 1 for a job of release 0.1.0, whose times must not leap. It ignores abbreviations
            such as CET, and finds a time of day only as text in the column after the day's.
        is_abbreviated: the cells name their zone by an abbreviation. That gives the right steps,
            but several places share CST or IST, so the offset is not to be written.
    """

    spellings: list[str] = dataclasses.field(default_factory=list)
    decimal: str = "."
    calendar: bool | None = None
    hours: str | None = None
    whole_days: bool = False
    stored_zone: str | None = None
    has_zone: bool | None = None
    timezone: str | None = None
    order: str | None = None
    is_ignored: bool = False
    offset: str | None = None
    rules: int = 1
    is_abbreviated: bool = False

    @property
    def zone(self) -> str | None:
        """The zone whose wall clock the times follow, where one is named."""
        return self.timezone or self.stored_zone if self.calendar and not self.whole_days else None

    def stamps(self, cells: pa.Array, spelling: str) -> Stamps:
        names = offsets_by_name(self.timezone) if self.rules > 1 else {}
        return read_stamps(cells, spelling, self.decimal, names)


def with_options(reading: Reading | None, request: Request) -> Reading:
    """An option that is left out follows the state. A new zone would shift every cycle."""
    held = reading or Reading(rules=2)
    if held.calendar and request.timezone not in (None, held.timezone):
        before = f"--timezone {held.timezone}" if held.timezone else "no --timezone"
        raise ValueError(f"the state was made with {before}; use the same, or a new state")
    timezone, order = request.timezone or held.timezone, request.date_order or held.order
    is_ignored = request.ignore_times or held.is_ignored
    return dataclasses.replace(held, timezone=timezone, order=order, is_ignored=is_ignored)


class TimeColumn:
    """Chooses a spelling, and then reads each batch's times.

    A file is read ahead, where need be, to tell day from month. A pipe cannot be, so its rows have
    no time up to the first that shows the order.

    ``stored`` is an earlier run's ``Reading``: of this input if there is no ``sample``, since it
    is resumed, and otherwise of the input before it.
    """

    def __init__(
        self,
        source: Input,
        roles: Roles,
        request: Request,
        sample: CellRows | None,
        stored: dict[str, Any] | None,
    ) -> None:
        self._source, self._roles, self.name = source, roles, str(roles.time)
        self.reading = with_options(Reading(**stored) if stored else None, request)
        self.example, self._tried = "", 0
        self._preferred = self.reading.spellings
        held = [spellings.date_order(each) for each in self._preferred]
        is_overruled = request.date_order and any(held) and request.date_order not in held
        if sample is None and len(self._preferred) == 1 and not is_overruled:
            return
        self._change(spellings=[], has_zone=None, hours=None, offset=None)
        if sample is None:
            with contextlib.closing(source.again()) as blocks:
                sample = next(blocks, None)
        if sample is not None and len(sample.columns) == len(roles.names):
            self._choose(sample.without(sample.ragged))

    def _change(self, **fields: Any) -> None:
        self.reading = dataclasses.replace(self.reading, **fields)

    def _column(self, rows: CellRows, name: str) -> pa.Array:
        cells = rows.columns[self._roles.names.index(name)]
        return as_text(cells) if is_text(cells) or is_opaque(cells) else cells

    def _cells(self, rows: CellRows) -> pa.Array:
        cells = self._column(rows, self.name)
        if self.reading.hours:
            hours = as_text(self._column(rows, self.reading.hours))
            hours = pc.replace_substring_regex(hours, r"^(\d\d?)$", r"\1:00")
            days = pc.replace_substring_regex(as_text(cells), _MIDNIGHT + "$", "")
            cells = pc.binary_join_element_wise(days, hours, scalar(" "))
        return cells

    def as_written(self, rows: CellRows) -> pa.Array:
        """The times for the output: as typed, but a stored time or an hour is joined to its day."""
        hours = self.reading.hours
        is_whole = self._roles.unused.get(hours or "") == WHOLE_HOURS
        if hours and (is_whole or pa.types.is_time(self._column(rows, hours).type)):
            return self._cells(rows)
        return self._column(rows, self.name)

    def _hours_column(self, sample: CellRows, days: list[str]) -> str | None:
        """A column of times of day: the one after a column of ``days``, or one named as a time."""
        names = self._roles.names
        if whole := [name for name, why in self._roles.unused.items() if why == WHOLE_HOURS]:
            return whole[0]
        has_clock = ":" in days[0]
        if has_clock and not matches(text_array(days), ".*" + _MIDNIGHT).all():
            return None
        following = [] if has_clock else names[names.index(self.name) + 1 :][:1]
        candidates = [*following, *filter(names_time, self._roles.unused)]
        if self.reading.rules == 1:
            candidates = [name for name in following if is_text(self._column(sample, name))]
        for name in candidates:
            if name in self._roles.unused:
                cells = text_array(spellings.present(self._column(sample, name)))
                if len(cells) and matches(cells, TIME_OF_DAY).all():
                    return name
        return None

    def _choose(self, sample: CellRows) -> None:
        first = spellings.present(self._cells(sample))
        self.example = first[0] if first else ""
        marks = [form.decimal for form in self._roles.formats.values() if form.decimal]
        votes = [mark for mark, _ in decimal_votes(first).most_common()]
        self._change(decimal=[*votes, *marks, "."][0])
        if is_date(self.example):
            self._change(hours=self._hours_column(sample, first))
        cells = self._cells(sample)
        if self._source.live:
            self._try_cells(cells)
        else:
            with contextlib.closing(self._all_cells(sample)) as blocks:
                self._take(spellings.of_file(self.name, cells, blocks, **self._choices()), cells)

    def _all_cells(self, sample: CellRows) -> Generator[pa.Array, None, None]:
        yield self._cells(sample)
        with contextlib.closing(self._source.again()) as blocks:
            for rows in blocks:
                if rest := rows.without(rows.ragged | np.isin(rows.lines, sample.lines)):
                    yield self._cells(rest)

    def _choices(self) -> dict[str, Any]:
        reading = self.reading
        return {"decimal": reading.decimal, "order": reading.order, "preferred": self._preferred}

    def _try_cells(self, cells: pa.Array) -> None:
        """Take a pipe's spellings from its first readable time."""
        for cell in itertools.islice(spellings.present(cells), spellings.TRIED_CELLS - self._tried):
            self._tried += 1
            if found := spellings.of_cell(self.name, cell, **self._choices()):
                self._take(found, text_array([cell]))
                return

    def _require_placed(self, cells: pa.Array) -> None:
        """Times cannot be moved to the user's zone from one that is not known."""
        zone = self.reading.timezone
        if zone and self.reading.rules > 1:
            unknown = UNPLACED.keys() - offsets_by_name(zone).keys()
            for name in unknown.intersection(" ".join(spellings.present(cells)).split()):
                raise ValueError(
                    f"{self.name} is in {name}, which several places use, and {zone} does not; "
                    "name that place with --timezone, or leave the option out"
                )

    def _take(self, found: list[str], cells: pa.Array) -> None:
        self._change(spellings=found)
        if not found:
            return
        stamps = self.reading.stamps(cells, found[0])
        is_read = ~np.isnan(stamps.instants)
        has_zone = bool(2 * np.sum(~np.isnan(stamps.offsets[is_read])) > is_read.sum())
        gives_offsets = ~np.isnan(read_stamps(cells, found[0], self.reading.decimal).offsets)
        self._change(is_abbreviated=has_zone and not gives_offsets[is_read].all())
        self._require_placed(cells)
        stored_zone = getattr(cells.type, "tz", None)
        has_clock = "%H" in found[0] or any(":" in cell for cell in spellings.present(cells))
        whole_days = not (has_zone or has_clock or np.any(stamps.instants[is_read] % DAY))
        self._change(has_zone=has_zone, stored_zone=stored_zone, whole_days=whole_days)
        if self.reading.calendar is None and (len(found) == 1 or self._source.live):
            self._change(calendar=found != [NUMBER])

    @property
    def is_used(self) -> bool:
        """Whether batches carry times, if only unknown ones until a pipe shows its order."""
        found = self.reading.spellings
        is_sure = len(found) == 1 or (self._source.live and bool(found))
        is_same_kind = self.reading.calendar == (found != [NUMBER])
        return is_sure and is_same_kind and not self.reading.is_ignored

    def unknown(self, count: int) -> Times | None:
        """Times of this column's kind that are all unknown, or None if rows are counted."""
        return self._on_the_wall(Stamps(*np.full((2, count), np.nan))) if self.is_used else None

    def _settle(self, readings: dict[str, Stamps]) -> Stamps:
        """On a pipe, keep the spelling of the first cell that fits only one."""
        fits = np.array([~np.isnan(each.instants) for each in readings.values()])
        telling = np.flatnonzero(fits.sum(axis=0) == 1)
        row = telling[0] if len(telling) else fits.shape[1]
        spelling = list(readings)[fits[:, row].argmax() if len(telling) else 0]
        if len(telling):
            self._change(spellings=[spelling])
        instants, offsets = readings[spelling]
        return Stamps(np.where(np.arange(len(instants)) < row, np.nan, instants), offsets)

    def _on_the_wall(self, stamps: Stamps) -> Times:
        reading, (instants, offsets) = self.reading, stamps
        zone = reading.zone
        if not reading.calendar or (zone is None and not reading.has_zone):
            return Times(instants, np.zeros(len(instants)), bool(reading.calendar), None)
        if zone:
            offsets = zones.offsets(instants, zone)
        elif len(given := offsets[~np.isnan(instants)]):
            self._change(offset=zones.offset_name(given[-1]))
        offsets = np.where(np.isnan(instants), 0.0, offsets)
        return Times(instants, offsets, True, zone or self.reading.offset or "+00:00")

    def _readings(self, cells: pa.Array, ragged: np.ndarray) -> dict[str, Stamps]:
        reading, readings = self.reading, {}
        for spelling in reading.spellings:
            instants, offsets = reading.stamps(cells, spelling)
            # Among stamps with a zone, one without could be hours out, and so could the reverse.
            is_unfit = ragged | (np.isnan(offsets) == reading.has_zone)
            readings[spelling] = Stamps(np.where(is_unfit, np.nan, instants), offsets)
        return readings

    def moments(self, rows: CellRows) -> Moments:
        """The rows' times in each spelling that is open. Unlike ``read``, it changes nothing."""
        cells = self._cells(rows)
        return Moments(cells, self._readings(cells, rows.ragged))

    @property
    def recurs(self) -> bool:
        """Whether other files hold the same times for other rows, as with a row's number."""
        is_row_label = self.name == "column_1" and self.reading.spellings == [NUMBER]
        return is_row_label or bool(re.fullmatch(TIME_OF_DAY, self.example))

    def read(
        self, rows: CellRows, unread: Callable[[pa.Array, np.ndarray], None]
    ) -> tuple[Times | None, Moments]:
        """The next rows' times, or None if rows are counted. ``unread`` is told of bad cells."""
        if self._source.live and not self.reading.spellings:
            self._try_cells(self._cells(rows))
        moments = self.moments(rows)
        cells, readings = moments
        if not self.is_used:
            return None, moments
        is_unread = np.all([np.isnan(each.instants) for each in readings.values()], axis=0)
        if len(readings) > 1:
            stamps = self._settle(readings)
            is_unread |= np.isnan(stamps.instants) & (np.cumsum(~np.isnan(stamps.instants)) > 0)
        else:
            [stamps] = readings.values()
        unread(cells, is_unread & ~rows.ragged)
        return self._on_the_wall(stamps), moments

    def description(self) -> str:
        """The column's name, with whatever was chosen that a reader could doubt."""
        reading, notes = self.reading, []
        if len(reading.spellings) == 1:
            [spelling] = reading.spellings
            notes += [f"Unix time in {spelling.split()[-1]}"] if spelling in UNIX else []
            notes += ["a spreadsheet's day numbers"] if spelling == SERIAL else []
            notes += ["digits of a date"] if spelling in COMPACT else []
            notes += [_ORDERS[order]] if (order := spellings.date_order(spelling)) else []
        name = f"{self.name} and {reading.hours}" if reading.hours and self.is_used else self.name
        return name + "".join(f" ({note})" for note in notes)

    def notes(self) -> list[str]:
        """Why rows are counted, or what ``--timezone`` does, where that may come as a surprise."""
        reading, counted = self.reading, "so rows are counted as equal steps"
        example = f", such as {self.example[:40]!r}," if self.example else ""
        if reading.is_ignored:
            return [f"the times in {self.name} are ignored, {counted}"]
        if not reading.spellings:
            return [f"the times in {self.name}{example} cannot be read, {counted}"]
        if len(reading.spellings) > 1:
            orders = " or ".join(sorted(map(str, map(spellings.date_order, reading.spellings))))
            until = " until a date shows the order" if self._source.live else ""
            return [
                f"day and month cannot be told apart in {self.name}{example} {counted}"
                f"{until}; pass --date-order {orders}"
            ]
        if not self.is_used:
            kinds = ["numbers", "dates"][:: 1 if reading.calendar else -1]
            return [f"{self.name} holds {kinds[0]} where the state has had {kinds[1]}, {counted}"]
        if reading.spellings == [NUMBER] and re.fullmatch(r"4\d{4}(?:[.,]\d+)?", self.example):
            return [
                f"{self.name} is read as plain numbers; if they are a spreadsheet's days, call the "
                "column date"
            ]
        if reading.timezone and (reading.whole_days or not reading.calendar):
            return [f"--timezone has no effect: {self.name} has no time of day"]
        if reading.timezone and not (reading.has_zone or reading.stored_zone):
            return [
                f"{self.name} has no zone and is taken as UTC; if it is already the local time in "
                f"{reading.timezone}, leave out --timezone"
            ]
        return []
