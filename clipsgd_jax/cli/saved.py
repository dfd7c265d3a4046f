"""The ``--state`` file: the model's state, with how far the input and the output had got."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from clipsgd_jax.adaptive.state import StreamState
from clipsgd_jax.cli.options import say
from clipsgd_jax.io import checkpoint
from clipsgd_jax.io.journal import Journal
from clipsgd_jax.io.writers import has_rows
from clipsgd_jax.state import streams

_SECONDS_BETWEEN_SAVES = 1.0
_LARGEST_SHARE_OF_TIME = 0.1

Undo = tuple[dict[str, Any], dict[str, Any]]  # Where --out and --incidents end.


class Output:
    """A file that the job appends to.

    Attributes:
        undo: where it ended at the last save; the next run cuts off what lies beyond.
    """

    def __init__(
        self, path: Path | None, state: Path, journal: Journal, stored: dict[str, Any] | None
    ) -> None:
        self.path = path and os.path.relpath(path.resolve(), state.resolve().parent)
        self.journal = journal
        self.undo: dict[str, Any] = stored["undo"] if stored and stored["path"] == self.path else {}

    def remember(self) -> dict[str, Any]:
        return {"path": self.path, "undo": self.undo}


class StateFile:
    """Saves happen on a copy in another thread, so that a slow disk holds up no row.

    Without a ``pool`` for that thread, the file is only read.

    Attributes:
        has_output: the stored rows were answered one by one, as ``forecast``'s are not.
        ledger: what the job remembers of its open incidents.
    """

    def __init__(
        self,
        path: Path,
        out: Path | None,
        pool: ThreadPoolExecutor | None,
        *,
        writes_rows: bool,
        incidents: Path | None = None,
    ) -> None:
        self.path, self._pool, self._writes_rows = path, pool, writes_rows
        self._pending: Future[None] | None = None
        self._due = time.monotonic() + _SECONDS_BETWEEN_SAVES
        document, arrays = checkpoint.read(path) if path.exists() else ({}, [])
        if "tree" in document:
            raise ValueError(f"{path} holds an estimator's state, not one of track or fit")
        self.state = streams.unpack(path, document, arrays, say) if "stream" in document else None
        self.input: dict[str, Any] | None = document.get("input")
        if self.state and self.state.settings.keyed and not self.input:
            raise ValueError(f"{path} was saved from Python, and has no names for its keys")
        self.has_output = bool(document) and document.get("command") != "forecast"
        self.out = Output(out, path, Journal(path), document.get("output"))
        journal = Journal(path, "incidents-journal")
        self.incidents = Output(incidents, path, journal, document.get("incidents"))
        self.ledger: dict[str, Any] = document.get("ledger", {})
        for output, written in ((self.out, out), (self.incidents, incidents)):
            # A journal shows that the rows are this job's own, from a pipe before its first save.
            if not document and written and not output.journal.exists() and has_rows(written):
                raise ValueError(
                    f"{written} already has rows, and the state {path} is new, so they could be "
                    "written twice; remove it, or choose another file"
                )

    @property
    def is_read_only(self) -> bool:
        """``track`` would skip the rows that ``forecast`` had added to its state."""
        return self._pool is None or (self.has_output and not self._writes_rows)

    @property
    def is_due(self) -> bool:
        return (self._pending is None or self._pending.done()) and time.monotonic() >= self._due

    @property
    def is_settled(self) -> bool:
        """Whether the state on the disk leaves nothing in the outputs to be cut off."""
        has_failed = self._pending and self._pending.exception()
        return not (self.out.undo or self.incidents.undo or has_failed)

    def wait(self) -> None:
        if self._pending:
            self._pending.result()

    def save(
        self,
        state: StreamState | None,
        memory: dict[str, Any],
        ledger: dict[str, Any],
        undo: Undo,
        *,
        wait: bool,
    ) -> None:
        assert self._pool is not None
        self.wait()
        started = time.monotonic()
        if state and not wait:
            copies = {name: array.copy() for name, array in state.arrays.items()}
            state = dataclasses.replace(state, arrays=copies)
        document, arrays = streams.pack(state) if state else ({}, [])
        self.out.undo, self.incidents.undo = undo
        document |= {"input": memory, "output": self.out.remember()}
        document |= {"incidents": self.incidents.remember(), "ledger": ledger}
        if not self._writes_rows:
            document["command"] = "forecast"

        def write() -> None:
            checkpoint.write(self.path, document, arrays, locked=True)
            spent = time.monotonic() - started
            self._due = started + max(_SECONDS_BETWEEN_SAVES, spent / _LARGEST_SHARE_OF_TIME)

        self._pending = self._pool.submit(write)
        if wait:
            self.wait()


@contextlib.contextmanager
def open_state(
    path: Path, out: Path | None, incidents: Path | None = None, *, writes_rows: bool = True
) -> Iterator[StateFile]:
    with checkpoint.locked(path), ThreadPoolExecutor(1) as pool:
        saved = StateFile(path, out, pool, writes_rows=writes_rows, incidents=incidents)
        try:
            yield saved
        finally:
            for output in (saved.out, saved.incidents):
                if output.path and saved.is_settled:
                    output.journal.discard()


@contextlib.contextmanager
def open_for_forecast(path: Path) -> Iterator[StateFile]:
    """Another job's state is read without a lock, so that the job may run meanwhile."""
    if (found := StateFile(path, None, None, writes_rows=False)).has_output:
        yield found
    else:
        del found
        with open_state(path, None, writes_rows=False) as saved:
            yield saved
