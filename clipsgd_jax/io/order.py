"""Noticing when the time runs backwards."""

import numpy as np


class TimeOrder:
    """Looks for the first time that is earlier than the one before it under the same key.

    Where day and month could be swapped, the times must run backwards in both readings.
    """

    def __init__(self) -> None:
        self.earlier: dict[str, float] = {}
        self._latest: dict[str, np.ndarray] = {}
        self.line: int | None = None
        self._first_backwards: dict[str, int] = {}

    def check(
        self, instants: dict[str, np.ndarray], keys: np.ndarray | None, lines: np.ndarray
    ) -> None:
        """Take the next rows in each reading, and set ``line`` once the order is known broken."""
        keys = np.zeros(len(lines), np.int32) if keys is None else keys
        for reading, times in instants.items():
            known = ~np.isnan(times)
            if known.any() and reading not in self._first_backwards:
                self._compare(reading, times[known], keys[known], lines[known])
        if instants and instants.keys() <= self._first_backwards.keys():
            self.line = max(self._first_backwards[reading] for reading in instants)

    def forget(self, keys: np.ndarray) -> None:
        for latest in self._latest.values():
            latest[keys[keys < len(latest)]] = -np.inf

    def reached(self) -> dict[str, float]:
        """A time that every key has reached, in each reading: the next run's ``earlier``."""
        known = {reading: times[times > -np.inf] for reading, times in self._latest.items()}
        return self.earlier | {each: times.min() for each, times in known.items() if len(times)}

    def _compare(
        self, reading: str, times: np.ndarray, keys: np.ndarray, lines: np.ndarray
    ) -> None:
        latest = self._latest.get(reading, np.empty(0))
        if keys.max() >= len(latest):
            latest = self._latest[reading] = np.append(latest, np.full(keys.max() + 1, -np.inf))
        backwards = times < np.maximum(latest[keys], self.earlier.get(reading, -np.inf))
        if (times[1:] < times[:-1]).any():
            order = np.argsort(keys, kind="stable")
            backwards[order[1:]] |= (np.diff(times[order]) < 0) & (np.diff(keys[order]) == 0)
        np.maximum.at(latest, keys, times)
        if backwards.any():
            self._first_backwards[reading] = int(lines[backwards.argmax()])
