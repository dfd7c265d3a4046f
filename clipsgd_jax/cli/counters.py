"""Noticing columns that are running totals, so that ``track`` can suggest ``--counter``."""

import numpy as np

_MOST_ROWS, _MOST_CELLS = 2000, 500_000
_WATCHED_KEYS = 16
_LEAST_RISES = 15
_RISES_PER_RESET = 15


class Counters:
    """Keeps the first rows of a few keys, since a pipe's batch may be too short to judge."""

    def __init__(self, columns: int) -> None:
        self._room = min(_MOST_ROWS, _MOST_CELLS // columns)
        self._values, self._keys = [np.empty((0, columns))], [np.empty(0, int)]
        self._group: int | None = None

    def add(self, values: np.ndarray, keys: np.ndarray) -> None:
        if not (self._room and len(values)):
            return
        if self._group is None:
            self._group = keys[0] // _WATCHED_KEYS
        if len(rows := np.flatnonzero(keys // _WATCHED_KEYS == self._group)[: self._room]):
            self._values.append(values[rows])
            self._keys.append(keys[rows])
            self._room -= len(rows)

    def found(self) -> np.ndarray:
        """The columns that rise by varying amounts, and fall only rarely and by over a half.

        One that always rises alike numbers the rows.
        """
        keys = np.concatenate(self._keys)
        order = np.argsort(keys, kind="stable")
        values, same_key = np.concatenate(self._values)[order], np.diff(keys[order]) == 0
        before, after = values[:-1][same_key] / 2, values[1:][same_key] / 2  # No overflow.
        rises, falls = after > before, after < before
        least = np.min(after - before, axis=0, where=rises, initial=np.inf)
        most = np.max(after - before, axis=0, where=rises, initial=0)
        grows = rises.sum(axis=0) >= np.maximum(_LEAST_RISES, _RISES_PER_RESET * falls.sum(axis=0))
        only_resets = ~np.any(falls & (after > before / 2), axis=0) & ~np.any(values < 0, axis=0)
        return np.flatnonzero(grows & only_resets & (0.99 * most > least))
