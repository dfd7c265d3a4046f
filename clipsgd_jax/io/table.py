"""What every command reads: any inputs in turn, as one run of batches with numbered keys."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from clipsgd_jax.io.batch import Batch, Position
from clipsgd_jax.io.columns import ENOUGH_CELLS, Request, Roles, label_column, likely_key
from clipsgd_jax.io.continuation import require_same_request, with_decimal
from clipsgd_jax.io.decision import NoRowsError, decide
from clipsgd_jax.io.expiry import Expiry
from clipsgd_jax.io.files import Files
from clipsgd_jax.io.inputs import SAMPLE_ROWS, Input
from clipsgd_jax.io.keys import Keys
from clipsgd_jax.io.marks import Marks
from clipsgd_jax.io.names import listed
from clipsgd_jax.io.order import TimeOrder
from clipsgd_jax.io.overlap import LastRows, Overlap
from clipsgd_jax.io.problems import Problems, counted
from clipsgd_jax.io.reader import Block, Reader
from clipsgd_jax.io.time_column import TimeColumn


class Table:
    """Inputs with their columns chosen. Each file goes on from the one before, as a new run would.

    ``memory`` is what ``remember`` returned on an earlier run. The same columns are then used, a
    file that was read before continues where it stopped, and a new one after any overlap.
    ``give_up`` ends the wait for a pipe's first row.

    Attributes:
        source, roles, clock: those of the file that is being read.
        resumed: the first file was read before.
        backwards: where the time was first seen to run backwards within a key.
    """

    def __init__(
        self,
        files: Files,
        request: Request,
        *,
        memory: dict[str, Any] | None = None,
        give_up: Callable[[], bool] = lambda: False,
    ) -> None:
        self.files, self._sources = files, files.inputs(give_up)
        self._request, self._memory, self._give_up = request, memory or {}, give_up
        self.problems, self._order = Problems(), TimeOrder()
        self.backwards: str | None = None
        self._marks = Marks(self._memory.get("files", []), self._memory.get("roles"), len(files))
        self._last_rows = LastRows(self._memory.get("last_rows"))
        self._taken: Callable[[], None] | None = None
        self._likely_key: str | None = None
        self._reader: Reader
        self._open_next(None)
        self.start = self._reader.position()._replace(keys=len(self.keys))
        self._latest: Position | None = self.start
        self._at_start: dict[str, Any] | None = None

    @property
    def keys(self) -> list[str]:
        """Their names, by number."""
        return self.numbering.names

    @property
    def overlaps(self) -> bool:
        return bool(self._reader.overlap.ends)

    @contextlib.contextmanager
    def _naming_the_file(self, source: Input) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if len(self.files) == 1 or source.name in str(error):
                raise
            raise ValueError(f"{source.name}: {error}") from None

    def _open_next(self, before: Position | None) -> bool:
        """Go to the next file that has rows, and say whether there is one."""
        for source in self._sources:
            self.problems.file = source.name if len(self.files) > 1 else None
            try:
                with self._naming_the_file(source):
                    self._open(source, before)
                return True
            except NoRowsError as error:
                if before is None and self.files.opened == len(self.files):
                    raise NoRowsError("; ".join([str(error), *source.notes()])) from None
                self.problems.remark([str(error), *source.notes()])
        return False

    def _open(self, source: Input, before: Position | None) -> None:
        request, decimal = self._request, self.files.dialect.decimal
        earlier = before.mark if before else self._memory
        held = Roles.from_json(earlier["roles"]) if earlier else None
        source.expect(request, held)
        mark, sample = self._marks.resume(source), None
        if mark:
            roles = with_decimal(Roles.from_json(mark["roles"]), decimal)
            require_same_request(request, roles)
        else:
            options: dict[str, Any] = {"is_alone": len(self.files) == 1, "give_up": self._give_up}
            roles, sample = decide(source, request, held, decimal=decimal, **options)
            if held is None:
                self._likely_key = likely_key(sample, roles)
            source.start()
        reading = (mark or {}).get("reading") or earlier.get("reading")
        clock = TimeColumn(source, roles, request, sample, reading) if roles.time else None
        self.source, self.roles, self.clock = source, roles, clock
        if before is None:
            self.resumed = mark is not None
            self.numbering = Keys(roles.key, self._memory, self._expiry())
            if not roles.key:
                self.numbering.numbers[""] = 0
        self.problems.begin(roles, source)
        self._order.earlier = {} if mark else self._memory.get("times", {})
        number, self._labels = before.file + 1 if before else 0, label_column(request, roles)
        self._reader = Reader(source, roles, clock, self.problems, number, self._labels)
        if mark and "overlap" in mark:
            self._reader.overlap = Overlap(**mark["overlap"])
        elif not (mark or source.live) and clock and not clock.recurs and self._last_rows:
            self._reader.overlap = self._last_rows.find(self._reader.scan(), self.numbering)

    def _expiry(self) -> Expiry | None:
        limit, stored = self._request.expire, self._memory.get("expiry", {})
        if not (limit or stored):
            return None
        expiry, clock = Expiry(limit, stored), self.clock
        if not self.roles.key:
            raise ValueError("--expire forgets idle keys, and so needs --by")
        if limit and expiry.uses_times and not (clock and clock.is_used and clock.reading.calendar):
            reason = "".join(f" ({note})" for note in clock.notes()) if clock else ""
            raise ValueError(f"an --expire that is a duration needs dates{reason}; give it in rows")
        return expiry

    def can_remember(self, position: Position) -> bool:
        """Keys that a later batch has expired cannot be brought back."""
        return position is self._latest or position is self.start or not self.numbering.expiry

    def remember(self, position: Position) -> dict[str, Any]:
        """What a later run needs to go on from a place, as JSON values.

        That is ``start``, the ``end`` of the latest batch, or that of the batch before it.
        """
        if position is self.start and self._at_start:
            return self._at_start
        if position is self._latest:
            self._settle()
        return self.numbering.remember(position.keys) | {
            "roles": position.mark["roles"],
            "reading": position.mark["reading"],
            "times": self._order.reached(),
            "last_rows": self._last_rows.remember(),
            "files": self._marks.remember(position),
        }

    def _settle(self) -> None:
        """Count the latest batch as seen. Until it has been learned, it might be refused."""
        if taken := self._taken:
            self._taken = None
            taken()

    def _blocks(self) -> Generator[Block | None, None, None]:
        """One file's. An unreadable file is refused before its last batch is learned."""
        blocks, problems = self._reader.blocks(), self.problems
        if self.source.live:
            for block in blocks:
                yield block
                problems.require_readable(SAMPLE_ROWS)
        else:
            with ThreadPoolExecutor(1) as pool:  # A file is read one batch ahead.
                following = functools.partial(next, ([block] for block in blocks), None)
                ahead = pool.submit(following)
                while found := ahead.result():
                    ahead, [block] = pool.submit(following), found
                    if block and not block.batch.end.is_sound and not ahead.result():
                        problems.require_readable(ENOUGH_CELLS)
                    yield block
        problems.require_readable(ENOUGH_CELLS)

    def batches(self) -> Generator[Batch | None, None, None]:
        """Yield the rows in order, and None whenever there is nothing new for a while."""
        self._at_start = self.remember(self.start)
        while True:
            with self._naming_the_file(self.source), contextlib.closing(self._blocks()) as blocks:
                for block in blocks:
                    yield block and self._numbered(block)
                    self._settle()
            self.problems.remark(self.source.notes())
            self._marks.finish(end := self._reader.position())
            if not self._open_next(end):
                return
            yield None

    def _numbered(self, block: Block) -> Batch:
        batch, self._latest = block.batch, None
        if batch.key is not None:
            instants = batch.times.instants if batch.times else np.full(len(batch), np.nan)
            numbers, takeovers = self.numbering.number(block.keys, instants)
            batch = dataclasses.replace(batch, key_numbers=numbers, takeovers=takeovers)
        self._latest = batch.end._replace(keys=len(self.keys))
        batch = dataclasses.replace(batch, end=self._latest)
        self._taken = functools.partial(self._note_times, batch, block)
        return batch

    def _note_times(self, batch: Batch, block: Block) -> None:
        if (moments := block.moments) is None:
            return
        instants = moments.instants
        stamps = instants if len(moments.readings) == 1 else moments.as_typed()
        for span, piece in batch.pieces():
            numbers = block.keys.places if piece.key_numbers is None else piece.key_numbers
            self._last_rows.forget(piece.restarted)
            self._last_rows.add(numbers, stamps[span], instants[span], block.hashes[span])
            if self.backwards is None:
                readings = {name: each.instants[span] for name, each in moments.readings.items()}
                self._order.forget(piece.restarted)
                self._order.check(readings, numbers, piece.lines)
                if line := self._order.line:
                    self.backwards = f"{self.source.unit} {line:,}" + f" of {batch.file}" * bool(
                        batch.file
                    )

    def fraction_read(self) -> float:
        return (self.files.opened - 1 + self.source.fraction_read()) / len(self.files)

    def describe(self, *, suggest_key: bool = False) -> list[str]:
        """Which columns are used, and which are not."""
        roles = self.roles
        units = {name: f" (in {form.unit})" for name, form in roles.formats.items() if form.unit}
        units |= dict.fromkeys(roles.texts, " (text)")
        values = listed([name + units.get(name, "") for name in roles.values])
        parts = [
            f"target: {roles.target}; features: {values}" if roles.target else f"series: {values}"
        ]
        parts += [f"key: {listed(roles.keys)}"] * bool(roles.key)
        parts += [f"time: {self.clock.description()}"] if self.clock else []
        parts += [f"labels: {self._labels}"] if self._labels else []
        if any(form.decimal == "," for form in roles.formats.values()):
            parts.append("decimal mark: comma")
        if len(self.files) > 1:
            parts.append(counted(len(self.files), "file"))
        if not any(self.source.header):
            parts.append("no header")
        elif not self.resumed and (line := self.start.mark.get("line", 0)) > 2:
            parts.append(f"data starts on line {line}")
        hours = self.clock.reading.hours if self.clock and self.clock.is_used else None
        used = hours, self._labels
        unused = listed(
            [f"{name} ({why})" for name, why in roles.unused.items() if name not in used]
        )
        notes = ["; ".join(parts), *([f"not used: {unused}"] if unused else [])]
        if suggest_key and (key := self._likely_key):
            keys = ",".join([*roles.keys, key])
            notes.append(f"warning: each time has a row per {key}; pass --by {keys} to part them")
        # Folders of dates only cut a table up. Others may well part its series.
        folders = [name for name in self.source.labels if name in roles.unused]
        if suggest_key and not roles.key and folders:
            notes.append(f"if each {listed(folders)} is a series of its own, pass it to --by")
        return notes
