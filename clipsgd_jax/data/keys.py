"""Keys in memory: strings or integers, which are the same wherever a file's would be."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from clipsgd_jax.data import columns
from clipsgd_jax.data.words import key_spelling

Key = str | int


def as_key(key: Any) -> Key:
    if isinstance(key, str):
        return str.__str__(key)  # The value of an enumeration, and not its name.
    if isinstance(key, int | np.integer) and not isinstance(key, bool | np.timedelta64):
        return int(key)
    if columns.is_absent(key):
        raise ValueError("keys must be strings or integers, but one is missing")
    raise ValueError(f"keys must be strings or integers, got {key!r}")


def as_keys(keys: Any, rows: int) -> np.ndarray:
    """A column of keys as integers or as objects, which ``as_key`` has yet to check."""
    # NumPy would turn a list's True into 1, and very large integers into floats.
    cells = columns.as_cells(keys) if hasattr(keys, "__array__") else np.asarray(keys, object)
    if cells.shape != (rows,):
        raise ValueError(f"keys must be {rows} strings or integers, one for each row")
    if cells.dtype.kind == "f" and np.isnan(cells).any():
        raise ValueError("keys must be strings or integers, but one is missing")
    if rows and cells.dtype.kind not in "iuO":
        raise ValueError(f"keys must be strings or integers, got {cells.dtype}")
    return cells


class Spellings:
    """Finds the known key that another spells differently: in its padding, or its Unicode form.

    A key keeps its first spelling, under which its user will look for it. Only those that differ
    from ``key_spelling`` are held here, and they are few.
    """

    def __init__(self, keys: Iterable[Key | None]) -> None:
        self._unusual: dict[str, str] = {}
        for key in keys:
            self.add(key)

    def add(self, key: Key | None) -> None:
        if isinstance(key, str) and (usual := key_spelling(key)) != key:
            self._unusual[usual] = key

    def discard(self, key: Key | None) -> None:
        if isinstance(key, str) and self._unusual.get(usual := key_spelling(key)) == key:
            del self._unusual[usual]

    def find(self, key: Key, known: Collection[Key | None]) -> Key:
        """The key as it is spelled among the known ones, or as it is if it is new."""
        if key in known or not isinstance(key, str):
            return key
        usual = key_spelling(key)
        first = usual if usual in known else self._unusual.get(usual, key)
        return first if first in known else key
