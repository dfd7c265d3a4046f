"""Cut a grid into tiles, which are vectorised, and group the tiles into calls."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_CACHE_BYTES = 2**17  # A tile's states and their temporaries then stay in a core's L2 cache.
_MEMORY_BYTES = 2**26
_SHARING = 8  # With fewer runs to share them, random numbers cost more than cache misses.
_NATIVE = 127  # With more runs, XLA makes each sum a library call, which breaks the loop up.
_CALL_WORK = 2**34  # Bytes of state times rows: a second or two on one core.


def runs_per_tile(device: Any, state_bytes: int, curve_bytes: int) -> int:
    """How many runs a device should vectorise at once."""
    if device.platform == "cpu":
        fitting = _MEMORY_BYTES // (state_bytes + curve_bytes)
        return max(1, min(fitting, _NATIVE, max(_CACHE_BYTES // state_bytes, _SHARING)))
    # Each step of a scan launches kernels, so an accelerator wants as few tiles as will fit.
    return 1 + 2**30 // (state_bytes + curve_bytes)


def tiles_per_call(runs: int, steps: int, state_bytes: int, curve_bytes: int) -> int:
    """How many tiles a device takes before progress is reported and saved."""
    by_time = _CALL_WORK // (runs * (state_bytes + 64) * steps)
    return max(1, min(by_time, _MEMORY_BYTES // (runs * curve_bytes)))


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts, each at most ``most``, that cover the total."""
    return math.ceil(total / math.ceil(total / most))


def tile_shape(shape: Sequence[int], order: Sequence[int], runs: int, devices: int) -> list[int]:
    """Fit a tile of at most ``runs`` runs, keeping the axes that come first in ``order`` whole."""
    runs = min(runs, math.ceil(math.prod(shape) / devices))
    tile = [1] * len(shape)
    for axis in order:
        tile[axis] = even_share(shape[axis], runs)
        runs //= tile[axis]
    # Where the tiles would leave a device idle at the end, thinner ones even the load.
    last = next((axis for axis in reversed(order) if tile[axis] > 1), order[-1])

    def longest(size: int) -> int:
        sizes = [*tile[:last], size, *tile[last + 1 :]]
        count = math.prod(math.ceil(whole / part) for whole, part in zip(shape, sizes, strict=True))
        return math.ceil(count / devices) * size

    tile[last] = min(range(tile[last], tile[last] // 2, -1), key=longest)
    return tile


def tiles(shape: Sequence[int], tile: Sequence[int]) -> list[tuple[np.ndarray, ...]]:
    """Each tile's positions along each axis. One that overhangs the grid repeats the last."""
    pieces = [
        np.minimum(np.arange(math.ceil(whole / part) * part), whole - 1).reshape(-1, part)
        for whole, part in zip(shape, tile, strict=True)
    ]
    return list(itertools.product(*pieces))
