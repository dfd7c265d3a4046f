"""Run a monitor over many streams, in tiles of a fixed shape.

A stream always meets the same compiled program, however its rows are cut into calls. That makes
the results identical to the last bit, and a new length compiles nothing. Tiles are independent,
so they are spread over threads.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from clipsgd_jax.core.cores import cores
from clipsgd_jax.core.protocol import SPARSE, Monitor
from clipsgd_jax.engine import context, stages, tiles
from clipsgd_jax.engine.paged import Paged
from clipsgd_jax.engine.stages import Call
from clipsgd_jax.engine.tiles import Arrays, Shape

TILE_VALUES = 2**15  # Inputs in one call of the compiled program.
TILE_STATE = 9 * 2**11  # About how many numbers a tile's states hold, to stay in a CPU's cache.
WIDER_ON_ACCELERATORS = 64
FIRST_STREAMS = 8  # These get a narrow tile, so that a few keys do not pay for a wide one.
CALL_STATE = 2**18  # Numbers in the states of all the tiles in one call.
JOB_STATE = 2**21  # Numbers in the states that a thread holds unpaged at a time.


def reserve(monitor: Monitor, arrays: Arrays, streams: int) -> Arrays:
    """Check stored states against a monitor, and add fresh ones until there are enough."""
    first = tiles.first_state(monitor)
    arrays = arrays or {name: one[None][:0] for name, one in first.items()}
    held = len(next(iter(arrays.values())))
    expected = {name: ((held, *one.shape), one.dtype) for name, one in first.items()}
    if {name: (array.shape, array.dtype) for name, array in arrays.items()} != expected:
        raise ValueError("the state is damaged: its arrays do not fit its settings")
    arrays = arrays | {name: Paged.of(arrays[name]) for name in filter(tiles.is_table, first)}
    if held >= streams:
        return arrays
    total = max(streams, held + held // 4)  # Room to spare keeps a trickle of new keys linear.

    def grown(array: Any, one: np.ndarray) -> Any:
        if isinstance(array, Paged):
            return array.grown(total)
        # np.concatenate would choose column order, in which gathering a stream is much slower.
        longer = np.empty((total, *one.shape), one.dtype)
        longer[:held], longer[held:] = array, one
        return longer

    return {name: grown(arrays[name], one) for name, one in first.items()}


def _numbers(monitor: Monitor) -> int:
    return sum(one.size for one in tiles.first_state(monitor).values())


def _widest(monitor: Monitor) -> int:
    """The lanes of a full tile: a power of two."""
    budget = TILE_STATE * (1 if context.device().platform == "cpu" else WIDER_ON_ACCELERATORS)
    touched = _numbers(monitor) - tiles.numbers_in_place(monitor)
    return 2 ** min(budget // touched, 8 * budget // _numbers(monitor)).bit_length()


def _in_parallel(work: Callable[[Any, Any], None], jobs: Sequence[Any]) -> None:
    device = context.device()  # Other threads do not see which one this thread has named.
    if len(jobs) == 1:
        work(jobs[0], device)
        return
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(work, jobs, [device] * len(jobs)))


def _collector(results: Arrays, name: str, rows: tuple[int, ...], block: np.ndarray) -> np.ndarray:
    """The array that collects an output; the first tile to finish allocates it."""
    if name not in results:
        results.setdefault(name, np.empty((*rows, *block.shape[1:-1]), block.dtype))
    return results[name]


def _sparse(block: np.ndarray, rows: np.ndarray, streams: np.ndarray, real: Any) -> np.ndarray:
    """From a (steps, numbers, lanes) output: the row, stream and numbers of each that is set."""
    steps, lanes = np.nonzero((block[:, 0] != 0) & real)
    rows, streams = np.broadcast_arrays(rows, streams)
    return np.column_stack([rows[steps, lanes], streams[steps, lanes], block[steps, :, lanes]])


def _merged(found: list[tuple[str, np.ndarray]]) -> Arrays:
    """In order of row and stream, without the repeats that spare lanes make."""
    merged = {}
    for name in {name for name, _ in found}:
        whole = np.concatenate([part for each, part in found if each == name])
        merged[name] = whole[np.unique(whole[:, :2], axis=0, return_index=True)[1]]
    return merged


def _tiled(members: np.ndarray, lanes: int) -> np.ndarray:
    """Lay members out as (tiles, lanes). Spare lanes repeat the last, and so its results."""
    return np.pad(members, (0, -len(members) % lanes), mode="edge").reshape(-1, lanes)


def _shares(monitor: Monitor, members: np.ndarray) -> list[np.ndarray]:
    """Deal tiles out evenly: a share for each core, or more if their states would be large."""
    count = cores() * -(-members.size * _numbers(monitor) // (cores() * JOB_STATE))
    return [members[first::count] for first in range(min(count, len(members)))]


def _steps(monitor: Monitor, lanes: int, width: int) -> int:
    """The rows of one call. A state that dwarfs its row gets more, since each call copies it."""
    usual = int(np.clip(TILE_VALUES // (lanes * width), 16, 4096))
    return max(usual, _numbers(monitor) // (64 * width))


def _side_by_side(monitor: Monitor, arrays: Arrays, rows: np.ndarray) -> Arrays:
    """Advance the states in place by (T, streams, width) rows; outputs are (T, streams, ...)."""
    length, streams, width = rows.shape
    lanes = min(1 << (streams - 1).bit_length(), _widest(monitor))
    shape = Shape(1, _steps(monitor, lanes, width), ragged=False)
    results: Arrays = {}
    found: list[tuple[str, np.ndarray]] = []

    def calls(share: np.ndarray) -> Iterator[Call]:
        for tile, members in enumerate(share):
            chosen = slice(members[0], members[-1] + 1)
            for first in range(0, max(length, 1), shape.steps):
                span, is_full = (
                    slice(first, first + shape.steps),
                    chosen.stop - chosen.start == lanes,
                )
                part = rows[span, chosen if is_full else members].swapaxes(1, 2)
                counts = np.full((1, lanes), len(part), np.int64)
                yield Call(slice(tile, tile + 1), part, counts, (span, chosen, members))

    def work(share: np.ndarray, device: Any) -> None:
        packed = tiles.pack(monitor, arrays, share)
        overlap = len(jobs) < cores() and length > shape.steps
        for (span, chosen, members), outputs in stages.advance(
            monitor, shape, packed, calls(share), device, overlap=overlap
        ):
            for name, block in outputs.items():
                if name in SPARSE:
                    numbers = span.start + np.arange(len(block))[:, None]
                    found.append((name, _sparse(block, numbers, members, True)))
                    continue
                target = _collector(results, name, (length, streams), block)
                target[span, chosen] = np.moveaxis(block[..., : chosen.stop - chosen.start], -1, 1)
        tiles.unpack(monitor, packed, arrays, share)

    jobs = _shares(monitor, _tiled(np.arange(streams), lanes))
    _in_parallel(work, jobs)
    return results | _merged(found)


def _cuts(lengths: np.ndarray, shape: Shape) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Cut the tiles' steps into calls. Yields the tiles, and each step's tile and number."""
    ends, done = np.cumsum(lengths), 0
    while done < ends[-1]:
        first = int(np.searchsorted(ends, done, side="right"))
        steps = np.arange(done, min(done + shape.steps, ends[first : first + shape.tiles][-1]))
        tile = np.searchsorted(ends, steps, side="right")
        yield slice(first, tile[-1] + 1), tile, steps - (ends - lengths)[tile]
        done += len(steps)


def _interleaved(monitor: Monitor, arrays: Arrays, rows: np.ndarray, streams: np.ndarray) -> Arrays:
    """Advance the states in place by (T, width) rows, each of the stream named beside it."""
    if not len(rows):  # One row of a spare state shows the outputs' shapes.
        spare = np.zeros((1, rows.shape[1])), np.zeros(1, int)
        outputs = _interleaved(monitor, reserve(monitor, {}, 1), *spare)
        return {name: output[:0] for name, output in outputs.items()}
    order = np.argsort(streams.astype(np.min_scalar_type(streams.max())), kind="stable")
    grouped = streams[order]
    starts = np.flatnonzero(np.append(True, grouped[1:] != grouped[:-1]))
    names, counts = grouped[starts], np.diff(np.append(starts, len(order)))
    busiest = np.argsort(-counts)  # Streams with similar counts share a tile, so few lanes idle.
    # Keys take their rare branches at different rows, which a narrower tile meets less often.
    width, wide = rows.shape[1], max(_widest(monitor) // 2, 1)
    narrow, most = min(FIRST_STREAMS, wide), max(CALL_STATE // (wide * _numbers(monitor)), 1)
    early = (names[busiest] < FIRST_STREAMS) & (narrow < wide)
    tiers = (
        (busiest[early], narrow, Shape(1, _steps(monitor, narrow, width), ragged=True)),
        (busiest[~early], wide, Shape(most, 2 * _steps(monitor, wide, width), ragged=True)),
    )
    jobs = [
        (share, shape)
        for group, lanes, shape in tiers
        if len(group)
        for share in _shares(monitor, _tiled(group, lanes))
    ]
    results: Arrays = {}
    found: list[tuple[str, np.ndarray]] = []

    def calls(members: np.ndarray, shape: Shape) -> Iterator[Call]:
        firsts, totals = starts[members], counts[members]
        for chosen, tile, step in _cuts(totals.max(axis=1), shape):
            real = step[:, None] < totals[tile]
            source = order[(firsts[tile] + step[:, None]) * real]
            taken = np.add.reduceat(real, np.unique(tile, return_index=True)[1], dtype=np.int64)
            yield Call(chosen, rows[source].swapaxes(1, 2), taken, (tile, source, real))

    def work(job: tuple[np.ndarray, Shape], device: Any) -> None:
        members, shape = job
        packed = tiles.pack(monitor, arrays, names[members])
        overlap = len(jobs) < cores() and counts[members].max() > shape.steps
        for (tile, source, real), outputs in stages.advance(
            monitor, shape, packed, calls(members, shape), device, overlap=overlap
        ):
            places = source[real]
            for name, block in outputs.items():
                if name in SPARSE:
                    found.append((name, _sparse(block, source, names[members[tile]], real)))
                    continue
                target = _collector(results, name, (len(rows),), block)
                target[places] = np.moveaxis(block, -1, 1)[real]
        tiles.unpack(monitor, packed, arrays, names[members])

    _in_parallel(work, jobs)
    return results | _merged(found)


def run(
    monitor: Monitor, arrays: Arrays, rows: np.ndarray, keys: np.ndarray | None
) -> tuple[Arrays, Arrays]:
    """Advance the states in place by (T, streams, width) rows, each of the key numbered beside it.

    Returns the (T, streams, ...) outputs, and the records of those named in ``SPARSE``: for each,
    its row, its stream among all keys' streams, and its numbers.
    """
    if keys is None:
        outputs = _side_by_side(monitor, arrays, rows)
        return outputs, {name: outputs.pop(name) for name in SPARSE if name in outputs}
    length, streams, width = rows.shape
    owners = (keys[:, None] * streams + np.arange(streams)[None]).ravel()
    flat = _interleaved(monitor, arrays, rows.reshape(-1, width), owners)
    emitted = {name: flat.pop(name) for name in SPARSE if name in flat}
    for records in emitted.values():
        records[:, 0] //= streams
    return {
        name: out.reshape(length, streams, *out.shape[1:]) for name, out in flat.items()
    }, emitted
