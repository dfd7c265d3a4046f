"""One pass through a run's inputs, in the order given: each is opened, resumed and read."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from clipsgd_jax.io.cells.columns import ENOUGH_CELLS, Request, Roles, label_column, likely_key
from clipsgd_jax.io.cells.inputs import SAMPLE_ROWS, Input, LastLine, has_dates
from clipsgd_jax.io.cells.problems import Problems
from clipsgd_jax.io.cells.time_column import TimeColumn
from clipsgd_jax.io.formats.files import Files
from clipsgd_jax.io.resuming.continuation import require_same_request, with_decimal
from clipsgd_jax.io.tables.batch import Position
from clipsgd_jax.io.tables.decision import NoRowsError, decide
from clipsgd_jax.io.tables.marks import Marks
from clipsgd_jax.io.tables.reader import Block, Reader


class Passage:
    """Each file goes on from the one before, as a new run would. The arguments are the table's.

    Attributes:
        reader: that of the file that is being read.
        resumed: the first file was read before.
        chosen: the columns of a new job, which a later passage need not choose again.
        likely_key: a column that seems to part the rows into series.
    """

    def __init__(
        self,
        files: Files,
        request: Request,
        memory: dict[str, Any],
        give_up: Callable[[], bool],
        last_line: LastLine,
        chosen: Roles | None = None,
    ) -> None:
        self.chosen = chosen
        self._files, self._request, self._memory, self._give_up = files, request, memory, give_up
        self._sources, self.opened, self._last_line = files.inputs(give_up), 0, last_line
        self.problems = Problems()
        self.marks = Marks(memory.get("files", []), memory.get("roles"), len(files))
        self.likely_key: str | None = None
        self.reader: Reader
        self._open_next(None)

    @contextlib.contextmanager
    def naming_the_file(self, source: Input) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if len(self._files) == 1 or source.name in str(error):
                raise
            raise ValueError(f"{source.name}: {error}") from None

    def _open_next(self, before: Position | None) -> bool:
        """Go to the next file that has rows, and say whether there is one."""
        for source in self._sources:
            self.opened += 1
            self.problems.file = source.name if len(self._files) > 1 else None
            try:
                with self.naming_the_file(source):
                    self._open(source, before)
                return True
            except NoRowsError as error:
                if before is None and self.opened == len(self._files):
                    raise NoRowsError("; ".join([str(error), *source.notes()])) from None
                self.problems.remark([str(error), *source.notes()])
        return False

    def _open(self, source: Input, before: Position | None) -> None:
        request, decimal = self._request, self._files.dialect.decimal
        earlier = before.mark if before else self._memory
        held = Roles.from_json(earlier["roles"]) if earlier else None
        source.expect(request, held)
        source.last_line = self._last_line
        mark, sample = self.marks.resume(source), None
        if mark:
            roles = with_decimal(Roles.from_json(mark["roles"]), decimal)
            require_same_request(request, roles)
        else:
            options: dict[str, Any] = {"is_alone": len(self._files) == 1, "give_up": self._give_up}
            options |= {"decimal": decimal, "chosen": self.chosen}
            roles, sample = decide(source, request, held, **options)
            if held is None:
                self.chosen = roles
                self.likely_key = likely_key(sample, roles)
            source.start()
        reading = (mark or {}).get("reading") or earlier.get("reading")
        clock = TimeColumn(source, roles, request, sample, reading) if roles.time else None
        if before is None:
            self.resumed = mark is not None
        self.problems.begin(roles, source)
        number, labels = before.file + 1 if before else 0, label_column(request, roles)
        self.reader = Reader(source, roles, clock, self.problems, number, labels, mark)
        if source.live or has_dates(self.reader.position().mark):
            source.drop_digest()

    def _blocks_of_the_file(self) -> Generator[Block | None, None, None]:
        """An unreadable file is refused before its last batch is learned."""
        blocks, problems = self.reader.blocks(), self.problems
        if self.reader.source.live:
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

    def readers(self) -> Iterator[Reader]:
        """Each file's in turn. The next is opened once the caller is done with one."""
        while True:
            yield self.reader
            self.problems.remark(self.reader.source.notes())
            self.marks.finish(end := self.reader.position())
            if not self._open_next(end):
                return

    def blocks(self) -> Generator[Block | None, None, None]:
        """Yield the rows as they stand, and None whenever there is nothing new for a while."""
        for reader in self.readers():
            with self.naming_the_file(reader.source):
                yield from self._blocks_of_the_file()
            yield None
