"""Which keys have been idle for too long, by the rows' own times or by their count."""

import datetime
import heapq
import math
from typing import Any

import numpy as np

from clipsgd_jax.io.packing import packed, unpacked


class Expiry:
    """For each row, call ``advance`` and then ``touch``.

    The job's clock is the latest time that two successive rows have reached, so that one mistyped
    year does not end every key. A row's own key is judged by that row's time as well.

    Args:
        limit: rows or a duration; 0 for never. None follows the stored one.
        stored: what ``remember`` returned on an earlier run.
    """

    def __init__(self, limit: int | datetime.timedelta | None, stored: dict[str, Any]) -> None:
        if limit is None:
            self._limit, self.uses_times = stored["limit"], stored["uses_times"]
        elif isinstance(limit, datetime.timedelta):
            self._limit, self.uses_times = limit.total_seconds(), True
        else:
            self._limit, self.uses_times = limit, False
        self._clock = self._previous = self._now = -math.inf
        self._last: dict[int, float] = {}  # Of each key in use, by number.
        if stored.get("uses_times") == self.uses_times:
            self._clock, self._previous = unpacked(stored["clock"], float).tolist()
            numbers, times = unpacked(stored["numbers"], np.int32), unpacked(stored["last"], float)
            self._last = dict(zip(numbers.tolist(), times.tolist(), strict=True))
        # For each key, a time no later than its last. It is renewed only on reaching the top.
        self._heap: list[tuple[float, int]] = []

    def watch(self, numbers: list[int]) -> None:
        """Start with the keys in use. Those without a time are idle from the first that comes."""
        self._last = {number: self._last.get(number, -math.inf) for number in numbers}
        self._heap = sorted((time, number) for number, time in self._last.items())

    def remember(self) -> dict[str, Any]:
        return {
            "limit": self._limit,
            "uses_times": self.uses_times,
            "clock": packed(np.array([self._clock, self._previous], float)),
            "numbers": packed(np.array(list(self._last), np.int32)),
            "last": packed(np.array(list(self._last.values()), float)),
        }

    def _tick(self, instant: float) -> None:
        if not self.uses_times:
            instant = max(self._previous, 0) + 1
        elif math.isnan(instant):
            self._now = self._clock
            return
        if self._previous == -math.inf:
            self._last = dict.fromkeys(self._last, instant)
        reached = min(instant, self._previous) if self.uses_times else instant
        self._clock, self._previous = max(self._clock, reached), instant
        self._now = max(self._clock, instant)

    def advance(self, instant: float, own: int | None) -> list[int]:
        """Take a row's time and its key's number, if it has one; return the keys that expire."""
        self._tick(instant)
        last, heap, expired = self._last, self._heap, []
        if not self._limit:
            return []
        while heap and self._clock - heap[0][0] > self._limit:
            time, number = heapq.heappop(heap)
            if last.get(number) == time:
                expired.append(number)
                del last[number]
            elif last.get(number, time) > time:
                heapq.heappush(heap, (last[number], number))
        if own in last and self._now - last[own] > self._limit:
            expired.append(own)
            del last[own]
            if len(heap) > 2 * len(last) + 100:  # Its entry stays behind.
                self.watch(list(last))
        return expired

    def touch(self, number: int) -> None:
        if number not in self._last:
            heapq.heappush(self._heap, (self._now, number))
        self._last[number] = max(self._last.get(number, self._now), self._now)
