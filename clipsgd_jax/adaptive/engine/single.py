"""The compiled program that takes one row of one key.

A key's state is one vector of its own, which a step replaces and never changes. So a new key
compiles nothing and moves no other, and a step can be tried and thrown away.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.adaptive.engine import tiles
from clipsgd_jax.adaptive.engine.latency import jit_for_latency
from clipsgd_jax.adaptive.engine.tiles import Arrays
from clipsgd_jax.adaptive.protocol import Monitor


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
        self._run: Any = None
        self._readers: list[tuple[str, Callable[[list[float]], Any]]] = []

    def vectors(self, arrays: Arrays, keys: int) -> list[np.ndarray]:
        """Copies of the first keys' states."""
        used = keys * self._streams
        parts = [
            arrays[name][:used].reshape(keys, span.stop - span.start)
            for name, span in self.spans.items()
        ]
        return [vector.copy() for vector in np.concatenate(parts, axis=1, dtype=float)]

    def arrays(self, vectors: Sequence[np.ndarray]) -> Arrays:
        table, streams = np.stack(vectors), len(vectors) * self._streams
        return {
            name: table[:, self.spans[name]].astype(one.dtype).reshape(streams, *one.shape)
            for name, one in self._first.items()
        }

    def _advance(self, vector: jax.Array, row: jax.Array) -> jax.Array:
        """The next vector, followed by the outputs."""
        axis = (self._streams,) * (self._streams > 1)
        leaves = [
            vector[self.spans[name]].reshape((*axis, *one.shape)).astype(one.dtype)
            for name, one in self._first.items()
        ]
        state = jax.tree.unflatten(jax.tree.structure(jax.eval_shape(self._monitor.init)), leaves)
        state, outputs = (jax.vmap(self._monitor.step) if axis else self._monitor.step)(state, row)
        spans = _spans([output.size for output in outputs.values()])
        self._readers = [  # Tracing is what shows the outputs' shapes.
            (name, _reader(span, output.shape, output.dtype))
            for (name, output), span in zip(outputs.items(), spans, strict=True)
        ]
        parts = [*jax.tree.leaves(state), *outputs.values()]
        return jnp.concatenate([part.ravel() for part in parts], dtype=vector.dtype)

    def step(self, vector: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """With several streams, the row and each output have an axis for them."""
        with jax.enable_x64():
            if self._run is None:
                self._run = jit_for_latency(self._advance, vector, row)
            packed = np.asarray(self._run(vector, row))
        numbers = packed[len(vector) :].tolist()
        return packed[: len(vector)], {name: read(numbers) for name, read in self._readers}


@functools.lru_cache(maxsize=64)
def program(monitor: Monitor, streams: int) -> Program:
    return Program(monitor, streams)
