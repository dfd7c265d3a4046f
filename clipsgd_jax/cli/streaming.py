"""The loop that the commands share: read, learn, write and save, until told to stop."""

import argparse
import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import pyarrow as pa

from clipsgd_jax.cli.chart import Chart
from clipsgd_jax.cli.incidents import Incidents
from clipsgd_jax.cli.models import Answer, Model
from clipsgd_jax.cli.options import say
from clipsgd_jax.cli.progress import progress
from clipsgd_jax.cli.saved import StateFile, open_state
from clipsgd_jax.io.columns import ENOUGH_CELLS, Request, Roles
from clipsgd_jax.io.inputs import SAMPLE_ROWS, Dialect, Input, open_input
from clipsgd_jax.io.names import unique_names
from clipsgd_jax.io.problems import counted
from clipsgd_jax.io.table import Batch, NoRowsError, Table
from clipsgd_jax.io.writers import Writer, open_output, require_distinct


def dialect(options: argparse.Namespace) -> Dialect:
    return Dialect(delimiter=options.delimiter, decimal=options.decimal, encoding=options.encoding)


def request(options: argparse.Namespace) -> Request:
    return Request(
        columns=options.columns,
        time=options.time,
        key=options.by,
        target=options.target,
        task="classify" if options.classes else options.task,
        has_classes=bool(options.classes),
        takes_words=options.takes_words,
        timezone=options.timezone,
        date_order=options.date_order,
        ignore_times=options.ignore_times,
    )


def order_warning(table: Table) -> str | None:
    if (line := table.backwards_line) is None:
        return None
    return (
        f"warning: {table.roles.time} runs backwards at {table.source.unit} {line:,}; "
        "rows are taken in file order, so sort a newest-first export first"
    )


@contextlib.contextmanager
def reading_progress(source: Input, *, rows_on_stdout: bool) -> Iterator[Callable[[], None]]:
    """A bar for a file, where standard error is a terminal that the rows do not go to."""
    if source.live or not sys.stderr.isatty() or (rows_on_stdout and sys.stdout.isatty()):
        yield lambda: None
    else:
        with progress("reading") as report:
            yield lambda: report(int(1000 * source.fraction_read()), 1000)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and its kin in a list, so that a run stops between batches. Twice ends it."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)

    numbers = [
        getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
    ]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    previous = {
        number: signal.signal(number, note)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _output_names(model: Model) -> list[str]:
    leading = [name for name in (model.roles.time, model.roles.key) if name]
    return unique_names(leading + model.names())


class Observer(Protocol):
    def add(self, batch: Batch, answer: Answer) -> None: ...


class Run:
    """One pass over a table. The state is saved only where it agrees with input and output."""

    def __init__(
        self, table: Table, model: Model, saved: StateFile | None, observers: list[Observer]
    ) -> None:
        self.table, self.model, self._observers = table, model, observers
        self._is_continued = bool(saved and saved.input)
        self.saved = saved if saved and not saved.is_read_only else None
        self.names = _output_names(model)
        self.position, self.rows, self.unsaved = table.start, 0, False
        self._in_agreement, self._has_warned = True, False

    def _save(self, undo: dict[str, Any], *, wait: bool) -> None:
        if self.saved:
            self.saved.save(self.model.state, self.table.remember(self.position), undo, wait=wait)
            self.unsaved = False

    def _take(self, batch: Batch, writer: Writer) -> None:
        if self.saved and not self.rows and (undo := writer.commit()):
            self._save(undo, wait=True)  # After a kill, this tells our rows from earlier ones.
        self._in_agreement = False
        try:
            answer = self.model.step(batch)
        except ValueError:
            self._in_agreement = True
            raise
        self.position, self.rows, self.unsaved = batch.end, self.rows + len(batch), True
        for observer in self._observers:
            observer.add(batch, answer)
        leading = [column for column in (batch.time, batch.key) if column is not None]
        try:
            writer.write(pa.record_batch(leading + answer.columns, self.names))
        except BrokenPipeError:
            self._in_agreement = True
            raise
        self._in_agreement = True

    def _introduce(self) -> None:
        table = self.table
        notes = table.describe(suggest_key=True)
        if table.clock and self.model.uses_times:
            notes += table.clock.notes()
        if self._is_continued:
            notes.append(
                "skipping the rows that are already done"
                if table.resumed
                else "this input is new to the state: continuing the series with all its rows"
            )
        for line in notes:
            say(line)

    def _read(self, writer: Writer, signals: list[int], advance: Callable[[], None]) -> None:
        batches = self.table.batches()
        try:
            for batch in batches:
                if batch:
                    self._take(batch, writer)
                    if not self._has_warned and (warning := order_warning(self.table)):
                        self._has_warned = True
                        say(warning)
                    advance()
                if signals:
                    break
                if self.table.source.live:
                    self.table.problems.require_readable(SAMPLE_ROWS)
                if self.saved and self.unsaved and self.saved.is_due:
                    self._save(writer.commit(), wait=False)
        except BrokenPipeError:
            pass
        finally:
            batches.close()
            if self.saved and self._in_agreement and (self.rows or self.saved.undo):
                writer.commit()
                self._save({}, wait=True)

    def follow(self, writer: Writer, signals: list[int], *, rows_on_stdout: bool) -> None:
        """Say what is read, and go to the end of the input or to a signal."""
        self._introduce()
        with reading_progress(self.table.source, rows_on_stdout=rows_on_stdout) as advance:
            self._read(writer, signals, advance)
        self.table.problems.require_readable(ENOUGH_CELLS)

    def finish(self, signals: list[int], report: list[str]) -> int:
        """Print the closing notes, and return the exit status."""
        table = self.table
        rows = counted(self.rows, "new row" if table.resumed else "row")
        keys = f", {counted(self.position.keys, 'key')}" if table.roles.key else ""
        times = table.problems.time_notes() if self.model.uses_times else []
        for line in [rows + keys, *table.problems.notes(), *times, *self.model.summary(), *report]:
            say(line)
        if signals:
            kept = "; the state is saved" * bool(self.saved)
            say(f"stopped by {signal.Signals(signals[0]).name}{kept}")
            return 128 + signals[0]
        note_unfinished_line(table.source)
        return 0


def note_unfinished_line(source: Input) -> None:
    if line := source.unfinished_line:
        say(
            f"line {line:,} is unfinished (no newline, or an open quote): it waits for the next run"
        )


def _nothing_yet(
    options: argparse.Namespace, kind: type[Model], saved: StateFile, source: Input
) -> None:
    """With a state, input without rows is a log that has none yet."""
    if saved.input and options.out is None:
        model = kind(options, Roles.from_json(saved.input["roles"]), saved.state, source.unit)
        with open_output(None, _output_names(model)):
            pass
    note_unfinished_line(source)


def require_same_command(options: argparse.Namespace, saved: StateFile) -> None:
    if saved.input and (saved.input["roles"]["target"] is None) != (options.target is None):
        other = "fit" if options.target is None else "track" if saved.has_output else "forecast"
        raise ValueError(f"the state {options.state} was made by clipsgd {other}")


def open_table(
    options: argparse.Namespace, source: Input, saved: StateFile | None, signals: list[int]
) -> Table:
    if saved:
        require_same_command(options, saved)
    return Table(
        source,
        request(options),
        decimal=options.decimal,
        memory=saved.input if saved else None,
        give_up=lambda: bool(signals),
    )


def stream(options: argparse.Namespace, kind: type[Model]) -> int:
    """Run a model over the input and write its answer to each row; return the exit status."""
    outputs = {"--out": options.out, "--state": options.state, "--plot": options.plot}
    require_distinct(options.file, outputs)
    with contextlib.ExitStack() as stack:
        saved = options.state and stack.enter_context(open_state(options.state, options.out))
        source = stack.enter_context(
            open_input(options.file, dialect(options), growing=bool(saved))
        )
        signals = stack.enter_context(deferred_signals())
        try:
            table = open_table(options, source, saved, signals)
        except NoRowsError as error:
            if not (saved or signals):
                raise
            say(str(error))
            if saved:
                _nothing_yet(options, kind, saved, source)
            return 128 + signals[0] if signals else 0
        if table.resumed and not saved.has_output:
            raise ValueError(
                f"the state {options.state} was made by clipsgd forecast, and track would skip the "
                "rows that it has read; give track a new state, which forecast can then use"
            )
        state = saved.state if saved else None
        model = kind(options, table.roles, state, source.unit, table.clock)
        if source.live and table.roles.key:
            model.warm_up()
        incidents = Incidents(model.series, source.unit, joint="joint_causes" in model.names())
        chart = Chart(model, table) if options.plot else None
        run = Run(table, model, saved, [incidents, chart] if chart else [incidents])
        with open_output(
            options.out, run.names, live=source.live, undo=saved.undo if saved else None
        ) as writer:
            run.follow(writer, signals, rows_on_stdout=options.out is None)
        status = run.finish(signals, incidents.report())
        if chart and run.rows:
            chart.draw(options.plot)
        return status
