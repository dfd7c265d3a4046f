"""Give each key its place in a state.

Keys are numbered in the order of their first rows. A key's number decides which compiled tile it
meets, and that order is the same however the rows are cut into calls.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from clipsgd_jax.adaptive import monitors
from clipsgd_jax.adaptive.engine import tiles
from clipsgd_jax.adaptive.state import Key, StreamState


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


def as_key(key: Any) -> Key:
    if isinstance(key, str):
        return str.__str__(key)  # The value of an enumeration, and not its name.
    if isinstance(key, int | np.integer) and not isinstance(key, bool | np.timedelta64):
        return int(key)
    raise ValueError(f"keys must be strings or integers, got {key!r}")


def _as_array(keys: Any, rows: int) -> np.ndarray:
    # NumPy would turn a list's integers into text beside a string, or into floats if very large.
    array = np.asarray(keys, None if hasattr(keys, "__array__") else object)
    if array.shape != (rows,):
        raise ValueError(f"keys must be {rows} strings or integers, one for each row")
    if np.ma.is_masked(keys) or (array.dtype.kind == "f" and np.isnan(array).any()):
        raise ValueError("keys must be strings or integers, but one is missing")
    if rows and array.dtype.kind not in "iuOUT":
        raise ValueError(f"keys must be strings or integers, got {array.dtype}")
    return array


def _distinct(keys: np.ndarray) -> tuple[list[Key], np.ndarray]:
    """The keys in the order of their first rows, and which of them each row has."""
    if keys.dtype.kind in "iu":
        import pyarrow as pa  # Slow to import, and most calls have no keys.

        encoded = pa.array(keys.astype(keys.dtype.type, copy=False)).dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    cells = keys.tolist()
    if not set(map(type, cells)) <= {int, str}:
        cells = list(map(as_key, cells))
    places = dict(zip(dict.fromkeys(cells), itertools.count()))
    return list(places), np.fromiter(map(places.get, cells), np.int64, len(cells))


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
    keys = _as_array(keys, rows)
    count, table = (state.settings.keys, state.key_numbers) if state else (0, None)
    if not rows:
        return Numbered(np.zeros(0, np.int64), count, table)
    if table is None and _number_themselves(keys, count):
        return Numbered(keys.astype(np.int64), max(count, int(keys.max()) + 1))
    if table is None:
        table = {number: number for number in range(count)}
    distinct, which = _distinct(keys)
    new = dict(zip((key for key in distinct if key not in table), itertools.count(count)))
    numbers = np.array([new[key] if key in new else table[key] for key in distinct], np.int64)
    return Numbered(numbers[which], count + len(new), table, new)


def cleared(state: StreamState, numbers: Any) -> StreamState:
    """Put the given integer keys back to their first state, in place. Unknown ones are skipped."""
    numbers, table = np.asarray(numbers, np.int64).ravel(), state.key_numbers
    if table is not None:
        numbers = np.array([table.get(key, -1) for key in numbers.tolist()], np.int64)
    settings = state.settings
    numbers = numbers[(numbers >= 0) & (numbers < settings.keys)]
    streams = (numbers[:, None] * settings.streams + np.arange(settings.streams)).ravel()
    for name, first in tiles.first_state(monitors.for_settings(settings)).items():
        state.arrays[name][streams] = first
    return state
