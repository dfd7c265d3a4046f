"""How far a state has read in each of the files that it remembers."""

import contextlib
import os

from clipsgd_jax.io.cells.inputs import ChangedInputError, Input, Mark, has_dates
from clipsgd_jax.io.formats.files import Files
from clipsgd_jax.io.formats.source import digest
from clipsgd_jax.io.tables.batch import Position

_REMEMBERED_FILES = 16


def _name(source: Input) -> str:
    return digest(os.fsencode(source.name))[:12]


class Marks:
    """A stored mark serves one file of a run, and the run's own marks serve none of its files.

    So two parts that happen to hold the same rows are both read, with or without a kill between.
    """

    def __init__(self, stored: list[Mark], roles: object, files: int) -> None:
        self._stored = [{"roles": roles} | mark for mark in stored]
        self._unclaimed = {id(mark): mark for mark in self._stored}
        self._by_name = {mark.get("name"): mark for mark in self._stored} if files > 1 else {}
        self._claimed: dict[int, int] = {}  # By which of the run's files.
        self._names: list[str] = []
        self._finished: list[Position] = []
        self._room = max(len(stored), _REMEMBERED_FILES + files * (files > 1))

    def resume(self, source: Input) -> Mark | None:
        """Start on the next file with rows, and go to the place that was reached in it."""
        number, mark = len(self._finished), None
        self._names[number:] = [_name(source)]
        if source.live:
            return None
        # Trying every mark on every part of a large folder would take quadratic time.
        if id(likely := self._by_name.get(self._names[number])) in self._unclaimed and likely:
            with contextlib.suppress(ValueError):
                mark = source.resume([likely])
        if mark := mark or self._resume_any(source):
            del self._unclaimed[id(mark)]
            self._claimed[id(mark)] = number
        return mark

    def _resume_any(self, source: Input) -> Mark | None:
        """A file that has changed is a new export, if its times can show which rows are new."""
        try:
            return source.resume(list(self._unclaimed.values()))
        except ChangedInputError as error:
            mark = error.mark
            if "reading" not in mark and mark["roles"]["time"]:  # Format 1 did not read times.
                return None
            has_times = bool((mark.get("reading") or {}).get("spellings"))
            if has_dates(mark) or (has_times and mark["name"] != _name(source)):
                return None
            raise

    def finish(self, end: Position) -> None:
        self._finished.append(end)

    def _own(self, position: Position) -> Mark:
        return position.mark | {"name": self._names[position.file]}

    def remember(self, position: Position) -> list[Mark]:
        """The latest first. A pipe has no mark, and nor has a new file before its first row."""
        resumed = set(self._claimed.values())
        own = [
            self._own(each)
            for each in [position, *self._finished[: position.file][::-1]]
            if each.line or each.file in resumed
        ]
        others = [
            mark
            for mark in self._stored
            if self._claimed.get(id(mark), position.file + 1) > position.file
        ]
        marks = (own + others)[: self._room]
        for index in range(_REMEMBERED_FILES, len(marks)):  # Parts share their columns.
            if marks[index]["roles"] == position.mark["roles"]:
                marks[index] = {
                    name: each for name, each in marks[index].items() if name != "roles"
                }
        return marks


def places_in(files: Files, stored: list[Mark]) -> tuple[list[Mark], list[Mark]]:
    """The marks that a run on these files would resume, and those that stand within a line."""
    found, cut = [], []
    with contextlib.suppress(ValueError):  # The run itself reports it.
        for source in files.inputs(lambda: False):
            if mark := source.resume([each for each in stored if each not in found]):
                found.append(mark)
                cut += [mark] if source.was_cut_short else []
    return found, cut
