"""Keys: their names, which join the cells of several columns, and their dense numbers."""

import collections
import csv
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.data.words import key_spelling
from clipsgd_jax.io.cells.arrays import distinct, scalar, text_array
from clipsgd_jax.io.cells.expiry import Expiry
from clipsgd_jax.io.cells.records import quoted

MAX_KEYS = 500_000
MAX_KEY_LENGTH = 1000
# A batch is cut where a number passes to another key, so this is also the shortest piece.
SPARE_NUMBERS = 256


def joined(columns: list[pa.Array]) -> pa.Array:
    """Each row's key. Several cells make a line of CSV, so that no two keys merge."""
    if len(columns) == 1:
        return columns[0]
    return pc.binary_join_element_wise(*(quoted(each, ",") for each in columns), scalar(","))


def parted(names: list[str], count: int) -> list[pa.Array]:
    """The columns that ``joined`` made the names from."""
    if count == 1:
        return [text_array(names)]
    rows = list(csv.reader(names))
    return [text_array([cells[index] for cells in rows]) for index in range(count)]


class RowKeys(NamedTuple):
    """The names that occur in some rows, as they first appear, and each row's place among them."""

    names: list[str]
    places: np.ndarray

    @classmethod
    def of(cls, key: pa.Array | None, rows: int) -> "RowKeys":
        """Without a key, all rows have one with an empty name."""
        if key is None:
            return cls([""], np.zeros(rows, np.int32))
        names, places = distinct(key)
        return cls(list(map(key_spelling, names)), places)


class Keys:
    """Numbers keys from 0 as they first appear. An expired key's number goes to a later key.

    A number decides which compiled program a key meets, so it depends on the rows alone and not on
    how they are cut into batches.

    Attributes:
        names: by number. A free number keeps the name of its last key.
        numbers: of the keys that have not expired.
        free: numbers in the order in which they expired.
    """

    def __init__(self, column: str | None, memory: dict[str, Any], expiry: Expiry | None) -> None:
        self._column, self.expiry, self.expired = column, expiry, 0
        self.names: list[str] = list(memory.get("keys", ()))
        self.free = collections.deque[int](memory.get("free", ()))
        self.numbers = {self.names[number]: number for number in numbers_in_use(memory)}
        if expiry:
            expiry.watch(list(self.numbers.values()))

    def remember(self, count: int) -> dict[str, Any]:
        expiry = {"free": list(self.free), "expiry": self.expiry.remember()} if self.expiry else {}
        return {"keys": self.names[:count]} | expiry

    def _add(self, name: str) -> int:
        is_full = len(self.names) >= MAX_KEYS
        if (is_full and not self.free) or len(name) > MAX_KEY_LENGTH:
            raise ValueError(
                f"the column {self._column!r} passes the limit of {MAX_KEYS:,} keys of up to "
                f"{MAX_KEY_LENGTH:,} characters, at {name[:40]!r}; check --by"
            )
        number = (
            self.free.popleft() if is_full or len(self.free) > SPARE_NUMBERS else len(self.names)
        )
        self.names[number : number + 1], self.numbers[name] = [name], number
        return number

    def _release(self, number: int) -> None:
        del self.numbers[self.names[number]]
        self.free.append(number)
        self.expired += 1

    def number(self, keys: RowKeys, instants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's number, and the rows at which a new key takes over a used number."""
        known, expiry = self.numbers, self.expiry
        if expiry is None:
            found = [known[name] if name in known else self._add(name) for name in keys.names]
            return np.array(found, np.int32)[keys.places], np.zeros(0, int)
        numbers, takeovers = [], []
        for row, (place, instant) in enumerate(
            zip(keys.places.tolist(), instants.tolist(), strict=True)
        ):
            name = keys.names[place]
            for number in expiry.advance(instant, known.get(name)):
                self._release(number)
            if name not in known:
                count = len(self.names)
                if self._add(name) < count:
                    takeovers.append(row)
            numbers.append(known[name])
            expiry.touch(numbers[-1])
        return np.array(numbers, np.int32), np.array(takeovers, int)


def numbers_in_use(memory: dict[str, Any]) -> list[int]:
    """Those of the remembered keys that have not expired."""
    free = set(memory.get("free", ()))
    return [number for number in range(len(memory.get("keys", ()))) if number not in free]
