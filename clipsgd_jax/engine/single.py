"""The compiled program that takes one row of one key.

A key's state is one vector of its own, which a step replaces and never changes. So a new key
compiles nothing and moves no other, and a step can be tried and thrown away.
"""

import functools
import itertools
import json
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.protocol import Monitor
from clipsgd_jax.engine import context, driver, programs, tiles
from clipsgd_jax.engine.reductions import without_reductions
from clipsgd_jax.engine.tiles import Arrays
from clipsgd_jax.engine.young import Young

Vector = np.ndarray | Young

_KEYS_AT_ONCE = 256  # Whose tables are written out in full, on the way to or from a state.
_YOUNG_SHARE = 0.02  # Of its tables, that a young key has filled: a few rows' worth.


def _spans(sizes: Sequence[int]) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(sizes)]))


def _reader(span: slice, shape: tuple[int, ...], dtype: np.dtype) -> Callable[[list[float]], Any]:
    """What takes an output, as Python numbers, from the list of them all."""
    if len(shape) > 1 or (shape and dtype.kind != "f"):
        return lambda numbers: np.array(numbers[span], dtype).reshape(shape).tolist()
    if dtype.kind == "f":
        return operator.itemgetter(span if shape else span.start)
    kind, at = bool if dtype.kind == "b" else int, span.start
    return lambda numbers: kind(numbers[at])


def _advance(
    vector: jax.Array, row: jax.Array, *, monitor: Monitor, streams: int
) -> dict[str, jax.Array]:
    """The next vector followed by the outputs, as one array, since each array costs time.

    Its name lists the outputs' names, shapes and types, so that a stored program still has them.
    """
    layout, structure = jax.tree.flatten(jax.eval_shape(monitor.init))
    axis = (streams,) if streams > 1 else ()
    leaves = [
        vector[span].reshape((*axis, *one.shape)).astype(one.dtype)
        for one, span in zip(layout, _spans([streams * one.size for one in layout]), strict=True)
    ]
    step = without_reductions(jax.vmap(monitor.step) if axis else monitor.step)
    state, outputs = step(jax.tree.unflatten(structure, leaves), row)
    parts = [part.ravel() for part in [*jax.tree.leaves(state), *outputs.values()]]
    name = json.dumps([(name, each.shape, each.dtype.name) for name, each in outputs.items()])
    return {name: jnp.concatenate(parts, dtype=vector.dtype)}


class Program:
    """Advances a key's ``streams`` streams by one row. It compiles at its first step.

    Attributes:
        first: a key's vector before any row.
        spans: where each of the state's arrays lies in a vector.
    """

    def __init__(self, monitor: Monitor, streams: int) -> None:
        self._monitor, self._streams = monitor, streams
        self._first = tiles.first_state(monitor)
        sizes = [streams * one.size for one in self._first.values()]
        self.spans = dict(zip(self._first, _spans(sizes), strict=True))
        parts = [np.tile(one.ravel(), streams) for one in self._first.values()]
        self.first = np.concatenate(parts, dtype=float)
        self._tables = [self.spans[name] for name in filter(tiles.is_table, self.spans)]
        self._run: Any = None
        self._readers: list[tuple[str, Callable[[list[float]], Any]]] = []

    def compact(self, vector: np.ndarray) -> Vector:
        """What to keep of a key's vector."""
        for span in self._tables:
            table = vector[span].view(np.int64)  # Integers are quicker to count.
            if np.count_nonzero(table) < _YOUNG_SHARE * len(table):
                return Young(vector)
        return vector

    def vectors(self, arrays: Arrays, keys: int) -> Iterator[Vector]:
        """Copies of the first keys' states."""
        for first in range(0, keys, _KEYS_AT_ONCE):
            count = min(_KEYS_AT_ONCE, keys - first)
            streams = first * self._streams + np.arange(count * self._streams)
            parts = [
                arrays[name][streams].reshape(count, span.stop - span.start)
                for name, span in self.spans.items()
            ]
            for vector in np.concatenate(parts, axis=1, dtype=float):
                yield self.compact(vector.copy())

    def arrays(self, vectors: Sequence[Vector]) -> Arrays:
        arrays = driver.reserve(self._monitor, {}, len(vectors) * self._streams)
        for first in range(0, len(vectors), _KEYS_AT_ONCE):
            table = np.stack([np.asarray(each) for each in vectors[first : first + _KEYS_AT_ONCE]])
            streams = first * self._streams + np.arange(len(table) * self._streams)
            for name, one in self._first.items():
                arrays[name][streams] = table[:, self.spans[name]].reshape(len(streams), *one.shape)
        return arrays

    def _compile(self, vector: np.ndarray, row: np.ndarray) -> None:
        static = {"monitor": self._monitor, "streams": self._streams}
        run = programs.compiled(_advance, (vector, row), static, one_kernel=True)
        [layout] = map(json.loads, run.out_info)
        spans = _spans([math.prod(shape) for _, shape, _ in layout])
        self._readers = [
            (name, _reader(span, tuple(shape), np.dtype(dtype)))
            for (name, shape, dtype), span in zip(layout, spans, strict=True)
        ]
        self._run = run

    def step(self, vector: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """With several streams, the row and each output have an axis for them."""
        if self._run is None:
            self._compile(vector, row)
        [packed] = context.call(self._run, vector, row).values()
        numbers = packed[len(vector) :].tolist()
        return packed[: len(vector)], {name: read(numbers) for name, read in self._readers}


@functools.lru_cache(maxsize=64)
def program(monitor: Monitor, streams: int) -> Program:
    return Program(monitor, streams)
