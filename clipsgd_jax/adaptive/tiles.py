"""The compiled program that advances one tile: a fixed number of streams, by a block of rows.

States cross into the program packed, as one column of numbers per stream, because each array
passed costs more than a row does.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.adaptive import programs
from clipsgd_jax.adaptive.lanes import over_lanes
from clipsgd_jax.core.pytree import select

Arrays = dict[str, np.ndarray]


class Shape(NamedTuple):
    """A tile's size. In a ragged tile the lanes have different numbers of rows."""

    lanes: int
    steps: int
    ragged: bool


@programs.jit
def _first(monitor: Any) -> Any:
    return monitor.init()


@functools.lru_cache(maxsize=64)
def first_state(monitor: Any) -> Arrays:
    """One stream's first state, as named arrays in the order of packing."""
    with jax.enable_x64():
        leaves = jax.tree.leaves_with_path(_first(monitor))
    name = functools.partial(jax.tree_util.keystr, simple=True, separator=".")
    return {name(path): np.asarray(leaf) for path, leaf in leaves}


def pack(monitor: Any, arrays: Arrays, streams: np.ndarray | slice) -> np.ndarray:
    """Gather some streams' states as the columns of a matrix."""
    layout = first_state(monitor).items()
    parts = [arrays[name][streams].reshape(-1, one.size).T for name, one in layout if one.size]
    return np.concatenate(parts, dtype=np.float64)


def unpack(monitor: Any, packed: np.ndarray, arrays: Arrays, streams: np.ndarray | slice) -> None:
    start = 0
    for name, one in first_state(monitor).items():
        part = packed[start : start + one.size]
        arrays[name][streams] = part.T.reshape(packed.shape[1], *one.shape)
        start += one.size


@functools.partial(programs.jit, static_argnames="ragged")
def _advance(monitor: Any, packed: Any, rows: Any, counts: Any, *, ragged: bool) -> Any:
    """Give each lane its first ``counts`` rows. Lanes are the last axis of every array."""
    lanes = len(counts)
    layout, structure = jax.tree.flatten(jax.eval_shape(monitor.init))
    parts = jnp.split(packed, np.cumsum([one.size for one in layout])[:-1])
    state = structure.unflatten(
        part.reshape(*one.shape, lanes).astype(one.dtype)
        for part, one in zip(parts, layout, strict=True)
    )

    @jax.jit  # Traced once, for the shapes and for the loop.
    @over_lanes
    def step(state: Any, row: jax.Array, active: jax.Array) -> Any:
        after, outputs = monitor.step(state, row)
        return select(active, after, state) if ragged else after, outputs

    def body(index: jax.Array, carry: Any) -> Any:
        state, outputs = step(carry[0], rows[index], index < counts)
        return state, jax.tree.map(lambda all_, one: all_.at[index].set(one), carry[1], outputs)

    shapes = jax.eval_shape(step, state, rows[0], counts > 0)[1]
    outputs = jax.tree.map(lambda one: jnp.zeros((len(rows), *one.shape), one.dtype), shapes)
    state, outputs = jax.lax.fori_loop(0, jnp.max(counts), body, (state, outputs))
    parts = [leaf.reshape(leaf.size // lanes, lanes) for leaf in jax.tree.leaves(state)]
    return jnp.concatenate(parts, dtype=packed.dtype), outputs


def run(
    monitor: Any,
    shape: Shape,
    packed: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    device: Any,
) -> Iterator[tuple[slice, Arrays]]:
    """Advance packed states in place by (steps, width, streams) rows. Yields outputs by block."""
    used = len(counts)
    # Spare lanes repeat the last stream, so that they take no rare branch of their own.
    lanes = np.minimum(np.arange(shape.lanes), used - 1)
    state, counts = packed.take(lanes, axis=1), counts[lanes]
    for start in range(0, max(len(rows), 1), shape.steps):
        part = rows[start : start + shape.steps]
        block = np.zeros((shape.steps, rows.shape[1], shape.lanes))
        block[: len(part), :, :used], block[: len(part), :, used:] = part, part[..., -1:]
        left = np.clip(counts - start, 0, shape.steps)
        with jax.enable_x64(), jax.default_device(device):
            after, outputs = _advance(monitor, state, block, left, ragged=shape.ragged)
        state = np.asarray(after)
        trimmed = {name: np.asarray(out)[: len(part), ..., :used] for name, out in outputs.items()}
        yield slice(start, start + len(part)), trimmed
    packed[:] = state[:, :used]
