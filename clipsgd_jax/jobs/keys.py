"""Give each key its place in a state.

Keys are numbered in the order of their first rows. A key's number decides which compiled tile it
meets, and that order is the same however the rows are cut into calls.
"""

from typing import Any, NamedTuple

import numpy as np

from clipsgd_jax.data import columns
from clipsgd_jax.data.keys import Key, Spellings, as_key, as_keys
from clipsgd_jax.engine import tiles
from clipsgd_jax.estimators import assembly
from clipsgd_jax.state.streams import StreamState


class Numbered(NamedTuple):
    """
    Attributes:
        rows: (T,) the number of each row's key; None without keys.
        total: how many keys there are, with the state's.
        table: the state's ``key_numbers``, and ``new`` those to add to them.
    """

    rows: np.ndarray | None
    total: int
    table: dict[Key, int] | None = None
    new: dict[Key, int] | None = None

    def merged(self, *, in_place: bool) -> dict[Key, int] | None:
        if self.table is None:
            return None
        table = self.table if in_place else dict(self.table)
        table.update(self.new or {})
        return table


def _distinct(keys: np.ndarray) -> tuple[list[Key], np.ndarray]:
    """The keys in the order of their first rows, and which of them each row has."""
    values, places = columns.distinct(keys)
    return [each if type(each) in (str, int) else as_key(each) for each in values], places


def _numbers(keys: list[Key], table: dict[Key, int]) -> tuple[list[int], dict[Key, int]]:
    """The number of each of some distinct keys, and those of them that the table lacks."""
    new: dict[Key, int] = {}
    unknown = [key for key in keys if key not in table]
    spellings = Spellings(table if any(isinstance(key, str) for key in unknown) else ())
    found = {}
    for key in unknown:
        if (known := spellings.find(key, table)) in table:
            found[key] = table[known]
        else:
            known = spellings.find(key, new)
            found[key] = new.setdefault(known, len(table) + len(new))
            spellings.add(known)
    return [found[key] if key in found else table[key] for key in keys], new


def _number_themselves(keys: np.ndarray, count: int) -> bool:
    """Whether each key is one of the first ``count`` integers, or the next one."""
    if keys.dtype.kind not in "iu" or keys.min() < 0 or keys.max() >= count + len(keys):
        return False
    highest = np.maximum.accumulate(np.append(count - 1, keys.astype(np.int64)))
    return bool(np.diff(highest).max() <= 1)


def numbered(keys: Any, rows: int, state: StreamState | None) -> Numbered:
    """Number a call's keys, without changing the state."""
    if keys is None:
        return Numbered(None, 1)
    keys = as_keys(keys, rows)
    count, table = (state.settings.keys, state.key_numbers) if state else (0, None)
    if not rows:
        return Numbered(np.zeros(0, np.int64), count, table)
    if table is None and _number_themselves(keys, count):
        return Numbered(keys.astype(np.int64), max(count, int(keys.max()) + 1))
    if table is None:
        table = {number: number for number in range(count)}
    distinct, which = _distinct(keys)
    numbers, new = _numbers(distinct, table)
    return Numbered(np.array(numbers, np.int64)[which], count + len(new), table, new)


def clear(state: StreamState, numbers: Any) -> None:
    """Put the given integer keys back to their first state, in place. Unknown ones are skipped."""
    numbers, table = np.asarray(numbers, np.int64).ravel(), state.key_numbers
    if table is not None:
        numbers = np.array([table.get(key, -1) for key in numbers.tolist()], np.int64)
    settings = state.settings
    numbers = numbers[(numbers >= 0) & (numbers < settings.keys)]
    streams = (numbers[:, None] * settings.streams + np.arange(settings.streams)).ravel()
    for name, first in tiles.first_state(assembly.for_settings(settings)).items():
        state.arrays[name][streams] = first
