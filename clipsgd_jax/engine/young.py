"""A key's vector while its tables are nearly empty, held without its zeros."""

from typing import Any

import numpy as np


class Young:
    """``np.asarray`` gives the whole vector back, to the bit."""

    __slots__ = ("_numbers", "_places", "_size")

    def __init__(self, vector: np.ndarray) -> None:
        self._places = np.flatnonzero(vector.view(np.int64) != 0).astype(np.int32)
        self._numbers, self._size = vector[self._places], len(vector)

    @property
    def nbytes(self) -> int:
        return self._places.nbytes + self._numbers.nbytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        vector = np.zeros(self._size, dtype)
        vector[self._places] = self._numbers
        return vector

    def __getitem__(self, place: int) -> float:
        at = np.searchsorted(self._places, place)
        return self._numbers[at] if place in self._places[at : at + 1] else 0.0
