"""Run a monitor over many streams, in tiles of a fixed shape.

A stream always meets the same compiled program, however its rows are cut into calls. That makes
the results identical to the last bit, and a new length compiles nothing. Tiles are independent,
so they are spread over threads and devices.
"""

import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from clipsgd_jax.adaptive import tiles
from clipsgd_jax.adaptive.tiles import Arrays, Shape

TILE_VALUES = 2**15  # Inputs in one call of the compiled program.
TILE_STATE = 2**13  # About how many numbers a tile's states hold, to stay in a CPU's cache.
WIDER_ON_ACCELERATORS = 64
FIRST_STREAMS = 8  # These get a narrow tile, so that a few keys do not pay for a wide one.
GATHERED_STEPS = 1024


def reserve(monitor: Any, arrays: Arrays, streams: int) -> Arrays:
    """Check stored states against a monitor, and add fresh ones until there are enough."""
    first = tiles.first_state(monitor)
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
    numbers = sum(one.size for one in tiles.first_state(monitor).values())
    budget = TILE_STATE * (1 if jax.default_backend() == "cpu" else WIDER_ON_ACCELERATORS)
    return 2 ** (budget // numbers).bit_length()


def _in_parallel(work: Callable[[Any, Any], None], jobs: Sequence[Any]) -> None:
    devices = jax.local_devices()
    if len(jobs) == 1:
        work(jobs[0], devices[0])
        return
    with ThreadPoolExecutor(max(len(devices), os.cpu_count() or 1)) as pool:
        list(pool.map(work, jobs, itertools.cycle(devices)))


def _collector(results: Arrays, name: str, rows: tuple[int, ...], block: np.ndarray) -> np.ndarray:
    """The array that collects an output; the first tile to finish allocates it."""
    if name not in results:
        results.setdefault(name, np.empty((*rows, *block.shape[1:-1]), block.dtype))
    return results[name]


def run_side_by_side(monitor: Any, arrays: Arrays, rows: np.ndarray) -> Arrays:
    """Advance the states in place by (T, streams, width) rows; outputs are (T, streams, ...)."""
    length, streams, width = rows.shape
    lanes = min(1 << (streams - 1).bit_length(), _widest(monitor))
    shape = Shape(lanes, int(np.clip(TILE_VALUES // (lanes * width), 16, 4096)), ragged=False)
    packed = tiles.pack(monitor, arrays, slice(streams))
    results: Arrays = {}

    def work(first: int, device: Any) -> None:
        chosen = slice(first, first + lanes)
        part = np.moveaxis(rows[:, chosen], 1, -1)
        counts = np.full(part.shape[-1], length)
        for span, outputs in tiles.run(monitor, shape, packed[:, chosen], part, counts, device):
            for name, block in outputs.items():
                target = _collector(results, name, (length, streams), block)
                target[span, chosen] = np.moveaxis(block, -1, 1)

    _in_parallel(work, range(0, streams, lanes))
    tiles.unpack(monitor, packed, arrays, slice(streams))
    return results


def run_interleaved(monitor: Any, arrays: Arrays, rows: np.ndarray, streams: np.ndarray) -> Arrays:
    """Advance the states in place by (T, width) rows, each of the stream named beside it."""
    if not len(rows):  # One row of a spare state shows the outputs' shapes.
        spare = np.zeros((1, rows.shape[1])), np.zeros(1, int)
        outputs = run_interleaved(monitor, reserve(monitor, {}, 1), *spare)
        return {name: output[:0] for name, output in outputs.items()}
    order = np.argsort(streams.astype(np.min_scalar_type(streams.max())), kind="stable")
    grouped = streams[order]
    starts = np.flatnonzero(np.append(True, grouped[1:] != grouped[:-1]))
    names, counts = grouped[starts], np.diff(np.append(starts, len(order)))
    # Streams with similar counts share a tile, so that few lanes idle.
    ranking = np.lexsort((-counts, names >= FIRST_STREAMS))
    names, starts, counts = names[ranking], starts[ranking], counts[ranking]
    early, widest = int(np.sum(names < FIRST_STREAMS)), _widest(monitor)
    tiers = (0, early, min(FIRST_STREAMS, widest)), (early, len(names), widest)
    jobs = [
        (slice(first, min(first + lanes, end)), lanes)
        for begin, end, lanes in tiers
        for first in range(begin, end, lanes)
    ]
    packed = tiles.pack(monitor, arrays, names)
    results: Arrays = {}

    def work(job: tuple[slice, int], device: Any) -> None:
        chosen, lanes = job
        shape = Shape(lanes, max(TILE_VALUES // (8 * lanes * rows.shape[1]), 16), ragged=True)
        most = counts[chosen].max()
        for first in range(0, most, GATHERED_STEPS):
            step = np.arange(first, min(first + GATHERED_STEPS, most))[:, None]
            real = step < counts[chosen]
            source = order[np.where(real, starts[chosen] + step, 0)]
            part = np.moveaxis(rows[source], 1, -1)
            blocks = tiles.run(monitor, shape, packed[:, chosen], part, real.sum(0), device)
            for span, outputs in blocks:
                places = source[span][real[span]]
                for name, block in outputs.items():
                    target = _collector(results, name, (len(rows),), block)
                    target[places] = np.moveaxis(block, -1, 1)[real[span]]

    _in_parallel(work, jobs)
    tiles.unpack(monitor, packed, arrays, names)
    return results
