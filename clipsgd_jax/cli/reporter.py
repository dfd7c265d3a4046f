"""Hands a run's incidents to the closing summary, the plot and ``--incidents``."""

from typing import Any

from clipsgd_jax.cli.incident_file import IncidentFile
from clipsgd_jax.cli.incidents import Summary
from clipsgd_jax.cli.ledger import Entry, Ledger
from clipsgd_jax.cli.models import Answer
from clipsgd_jax.cli.plotters import Plotter
from clipsgd_jax.io.tables.batch import Batch


class Reporter:
    """Lines wait for ``write``, so that a batch that is refused half way leaves none."""

    def __init__(
        self, ledger: Ledger, summary: Summary, plotter: Plotter | None, file: IncidentFile | None
    ) -> None:
        self.ledger, self._summary, self._plotter, self._file = ledger, summary, plotter, file
        self._waiting: list[Entry] = []
        self._has_written = False

    def add(self, batch: Batch, answer: Answer) -> None:
        entries = self.ledger.add(batch, openings=self._file is not None)
        if self._plotter:
            self._plotter.add(batch, answer, entries)
        self._note(entries)

    def _note(self, entries: list[Entry]) -> None:
        self._summary.add(entries)
        self._waiting += entries

    def announce(self) -> None:
        self._note(self.ledger.announce())

    def write(self) -> None:
        if self._file and (self._waiting or not self._has_written):  # The header is written anyway.
            self._file.write(self._waiting)
        self._waiting, self._has_written = [], True

    def commit(self) -> dict[str, Any]:
        return self._file.commit() if self._file else {}

    def finish(self) -> list[str]:
        """Take in what is still open, and return the summary."""
        self._summary.add(self.ledger.still_open())
        if self._plotter:
            self._plotter.shade(self.ledger.still_open())
        return self._summary.report()
