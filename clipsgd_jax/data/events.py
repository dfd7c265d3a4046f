"""Read one event as the batch calls would read it as a row, without their cost for each call."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clipsgd_jax.data import tables
from clipsgd_jax.data.columns import is_absent
from clipsgd_jax.data.words import text_hash

_PLAIN = frozenset([float, bool, np.float64, np.float32, np.int64, np.int32, np.bool_])


def as_number(name: Any, cell: Any) -> float:
    if type(cell) in _PLAIN or (type(cell) is int and cell.bit_length() < 1000):
        return float(cell)
    if is_absent(cell):
        return math.nan
    try:
        return tables.as_numbers("", [cell]).values.reshape(()).item()
    except (ValueError, OverflowError):
        raise ValueError(f"{name} must be a number, got {cell!r:.60}") from None


_cached_hash = functools.lru_cache(maxsize=4096)(text_hash)  # Events repeat their words.


def _as_hash(cell: Any) -> float:
    return _cached_hash(tables.as_text(cell))


def is_single(event: Any) -> bool:
    """Whether an event is one cell, and not a dict or a sequence of them."""
    if isinstance(event, str | bytes) or not hasattr(event, "__len__"):
        return True
    return getattr(event, "ndim", 1) == 0


def is_text(cell: Any) -> bool:
    """As in a table, a string that spells a number is a number."""
    return isinstance(cell, str | bytes) and not tables.spells_number(cell)


def as_table(event: Any, *, has_text: bool) -> tables.NumberTable:
    """A table with an event's columns, and no rows."""
    if not hasattr(event, "items"):
        names, cells = None, [event] if is_single(event) else list(event)
    else:
        named = {str(name): cell for name, cell in event.items()}
        names, cells = tuple(named), list(named.values())
        if len(named) < len(event):
            raise ValueError("an event's names must differ, also when written as text")
    if not cells:
        raise ValueError("the first event must have at least one value: it sets the columns")
    text = tuple(at for at, cell in enumerate(cells) if has_text and is_text(cell))
    return tables.NumberTable(np.empty((0, len(cells))), names, text, is_single(event))


class EventReader:
    """Turns events into rows of numbers, with the hashes of any text columns last."""

    def __init__(self, columns: int, names: tuple[str, ...] | None, text: tuple[int, ...]) -> None:
        self._columns, self._text = columns, text
        self._places = {name: at for at, name in enumerate(names or ())}
        labels: Sequence[Any] = names or range(columns)
        self._numeric = [
            (at, f"column {label!r}" if columns > 1 or names else "the value")
            for at, label in enumerate(labels)
            if at not in text
        ]

    def _by_name(self, event: Any) -> list[Any]:
        cells: list[Any] = [math.nan] * self._columns
        for name, cell in event.items():
            if (at := self._places.get(str(name))) is None:
                raise ValueError(
                    f"{name!r} is not one of the columns, which the first event set; "
                    "name them all there, with None for what is missing"
                )
            cells[at] = cell
        return cells

    def __call__(self, event: Any) -> list[float]:
        if type(event) is float or not hasattr(event, "items"):
            cells = [event] if type(event) is float or is_single(event) else list(event)
        else:
            cells = self._by_name(event)
        if len(cells) != self._columns:
            raise ValueError(f"the state has {self._columns} columns, and the event {len(cells)}")
        row = [
            cells[at] if type(cells[at]) is float else as_number(name, cells[at])
            for at, name in self._numeric
        ]
        return row + [_as_hash(cells[at]) for at in self._text] if self._text else row


reader = functools.lru_cache(maxsize=64)(EventReader)
