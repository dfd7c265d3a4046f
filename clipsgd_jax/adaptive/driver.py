"""Run a monitor over many streams, in tiles of a fixed shape.

A stream always meets the same compiled program, however its rows are cut into calls. That makes
the results identical to the last bit, and a new length compiles nothing. Tiles are independent,
so they are spread over threads and devices.
"""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.pytree import select

Arrays = dict[str, np.ndarray]
TILE_VALUES = 2**15  # Inputs in one call of the compiled program.
TILE_STATE = 2**14  # Numbers in the states of one tile, so that they stay in a CPU's cache.
FIRST_STREAMS = 8  # These get a narrow tile, so that a few keys do not pay for a wide one.


class Tile(NamedTuple):
    streams: np.ndarray | slice
    lanes: int
    steps: int


@functools.partial(jax.jit, static_argnames="ragged")
def _advance(monitor: Any, state: Any, rows: jax.Array, counts: jax.Array, ragged: bool) -> Any:
    """Give each lane its first ``counts`` rows. Lanes are the last axis of every array."""

    @functools.partial(jax.vmap, in_axes=-1, out_axes=-1)
    @jax.jit  # Traced once, for the shapes and for the loop.
    def step(state: Any, row: jax.Array, active: jax.Array) -> Any:
        after, outputs = monitor.step(state, row)
        return select(active, after, state) if ragged else after, outputs

    def body(index: jax.Array, carry: Any) -> Any:
        state, outputs = step(carry[0], rows[index], index < counts)
        return state, jax.tree.map(lambda all_, one: all_.at[index].set(one), carry[1], outputs)

    shapes = jax.eval_shape(step, state, rows[0], counts > 0)[1]
    outputs = jax.tree.map(lambda one: jnp.zeros((len(rows), *one.shape), one.dtype), shapes)
    return jax.lax.fori_loop(0, jnp.max(counts), body, (state, outputs))


@functools.lru_cache(maxsize=64)
def _initial(monitor: Any) -> tuple[Arrays, Any]:
    """One stream's first state, as named arrays, and its tree structure."""
    with jax.enable_x64():
        leaves, structure = jax.tree.flatten_with_path(jax.jit(type(monitor).init)(monitor))
    name = functools.partial(jax.tree_util.keystr, simple=True, separator=".")
    return {name(path): np.asarray(leaf) for path, leaf in leaves}, structure


def reserve(monitor: Any, arrays: Arrays, streams: int) -> Arrays:
    """Check stored states against a monitor, and add fresh ones until there are enough."""
    first, _ = _initial(monitor)
    arrays = arrays or {name: one[None][:0] for name, one in first.items()}
    held = len(next(iter(arrays.values())))
    expected = {name: ((held, *one.shape), one.dtype) for name, one in first.items()}
    if {name: (array.shape, array.dtype) for name, array in arrays.items()} != expected:
        raise ValueError("the state is damaged: its arrays do not fit its settings")
    if held >= streams:
        return arrays
    added = max(streams - held, held // 4)  # Room to spare keeps a trickle of new keys linear.
    return {
        name: np.concatenate([arrays[name], np.broadcast_to(one, (added, *one.shape))])
        for name, one in first.items()
    }


def _widest(monitor: Any) -> int:
    """The lanes of a full tile: a power of two."""
    numbers = sum(one.size for one in _initial(monitor)[0].values())
    budget = TILE_STATE if jax.default_backend() == "cpu" else 64 * TILE_STATE
    return 2 ** max(budget // numbers, 1).bit_length()


def _run_tile(
    monitor: Any, arrays: Arrays, tile: Tile, rows: np.ndarray, counts: np.ndarray, device: Any
) -> Iterator[tuple[slice, Arrays]]:
    """Feed a tile its (steps, width, streams) rows, and store its states. Yields outputs by block."""
    first, structure = _initial(monitor)
    used = len(counts)

    def padded(values: np.ndarray, fill: Any) -> np.ndarray:
        result = np.empty((*values.shape[:-1], tile.lanes), values.dtype)
        result[..., :used], result[..., used:] = values, fill
        return result

    leaves = [
        padded(np.moveaxis(arrays[name][tile.streams], 0, -1), one[..., None])
        for name, one in first.items()
    ]
    state, counts = jax.tree.unflatten(structure, leaves), padded(counts, 0)
    for start in range(0, max(len(rows), 1), tile.steps):
        part = rows[start : start + tile.steps]
        block = np.full((tile.steps, rows.shape[1], tile.lanes), np.nan)
        block[: len(part), :, :used] = part
        left = np.clip(counts - start, 0, tile.steps)
        with jax.enable_x64(), jax.default_device(device):
            state, outputs = _advance(
                monitor, state, block, left, isinstance(tile.streams, np.ndarray)
            )
        state = jax.tree.map(np.asarray, state)
        yield (
            slice(start, start + len(part)),
            {name: np.asarray(out)[: len(part), ..., :used] for name, out in outputs.items()},
        )
    for name, leaf in zip(first, jax.tree.leaves(state), strict=True):
        arrays[name][tile.streams] = np.moveaxis(leaf[..., :used], -1, 0)


def _in_parallel(work: Callable[[Any, Any], None], jobs: Sequence[Any]) -> None:
    devices = jax.local_devices()
    if len(jobs) == 1:
        return work(jobs[0], devices[0])
    with ThreadPoolExecutor(max(len(devices), os.cpu_count() or 1)) as pool:
        list(pool.map(work, jobs, (devices[n % len(devices)] for n in range(len(jobs)))))
    return None


def _destination(
    results: Arrays, name: str, rows: tuple[int, ...], block: np.ndarray
) -> np.ndarray:
    """The array that collects an output; the first tile to finish allocates it."""
    if name not in results:
        results.setdefault(name, np.empty((*rows, *block.shape[1:-1]), block.dtype))
    return results[name]


def run_side_by_side(monitor: Any, arrays: Arrays, rows: np.ndarray) -> Arrays:
    """Advance the states in place by (T, streams, width) rows; outputs are (T, streams, ...)."""
    length, streams, width = rows.shape
    lanes = min(1 << (streams - 1).bit_length(), _widest(monitor))
    steps = int(np.clip(TILE_VALUES // (lanes * width), 16, 4096))
    results: Arrays = {}

    def work(first: int, device: Any) -> None:
        chosen = slice(first, min(first + lanes, streams))
        part = np.moveaxis(rows[:, chosen], 1, -1)
        counts = np.full(part.shape[-1], length)
        tile = Tile(chosen, lanes, steps)
        for span, outputs in _run_tile(monitor, arrays, tile, part, counts, device):
            for name, block in outputs.items():
                target = _destination(results, name, (length, streams), block)
                target[span, chosen] = np.moveaxis(block, -1, 1)

    _in_parallel(work, range(0, streams, lanes))
    return results


def run_interleaved(monitor: Any, arrays: Arrays, rows: np.ndarray, streams: np.ndarray) -> Arrays:
    """Advance the states in place by (T, width) rows, each of the stream named beside it."""
    if not len(rows):
        outputs = run_side_by_side(monitor, reserve(monitor, {}, 1), rows[:, None])
        return {name: output[:, 0] for name, output in outputs.items()}
    order = np.argsort(streams.astype(np.min_scalar_type(streams.max())), kind="stable")
    grouped = streams[order]
    starts = np.flatnonzero(np.append(True, grouped[1:] != grouped[:-1]))
    names, counts = grouped[starts], np.diff(np.append(starts, len(order)))
    # Streams with similar counts share a tile, so that few lanes idle.
    busiest = np.argsort(-counts, kind="stable")
    widest = _widest(monitor)
    early = names[busiest] < FIRST_STREAMS
    jobs = [
        (group[first : first + lanes], lanes)
        for group, lanes in (
            (busiest[early], min(FIRST_STREAMS, widest)),
            (busiest[~early], widest),
        )
        for first in range(0, len(group), lanes)
    ]
    results: Arrays = {}

    def work(job: tuple[np.ndarray, int], device: Any) -> None:
        members, lanes = job
        tile = Tile(names[members], lanes, max(TILE_VALUES // (4 * lanes * rows.shape[1]), 16))
        most = counts[members[0]]
        for first in range(0, most, 16 * tile.steps):
            step = np.arange(first, min(first + 16 * tile.steps, most))[:, None]
            real = step < counts[members]
            source = order[np.where(real, starts[members] + step, 0)]
            part = np.moveaxis(rows[source], 1, -1)
            for span, outputs in _run_tile(monitor, arrays, tile, part, real.sum(0), device):
                places = source[span][real[span]]
                for name, block in outputs.items():
                    target = _destination(results, name, (len(rows),), block)
                    target[places] = np.moveaxis(block, -1, 1)[real[span]]

    _in_parallel(work, jobs)
    return results
