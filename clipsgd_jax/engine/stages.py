"""Take tiles through a monitor's two stages, each of which is a program of its own.

Two small programs compile side by side, and sooner than one large one. The second is also the same
for many jobs. Where a core is free, the first runs a call ahead of the second.
"""

import functools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from clipsgd_jax.core.cores import cores
from clipsgd_jax.core.protocol import REPORT, Monitor, Stage
from clipsgd_jax.engine import tiles
from clipsgd_jax.engine.tiles import Arrays, Shape

_T = TypeVar("_T")


class Call(NamedTuple):
    """Some steps of the ``chosen`` tiles. ``tiles.advance`` describes the rows and the counts."""

    chosen: slice
    rows: np.ndarray
    counts: np.ndarray
    label: Any  # The caller's own, to tell it where the outputs belong.


@functools.lru_cache(maxsize=256)
def _compile(
    monitor: Monitor, shape: Shape, numbers: tuple[int, ...], width: int, lanes: int, device: Any
) -> None:
    """Have both programs ready, by a call of each on no rows."""

    def idle(stage: Stage, numbers: int, width: int) -> None:
        nothing = np.zeros((0, numbers, lanes)), np.zeros((0, width, lanes))
        tiles.advance(stage, shape, *nothing, np.zeros((0, lanes), np.int64), device)

    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(idle, monitor.stages, numbers, (width, monitor.report_width)))


def _one_ahead(items: Iterator[_T]) -> Iterator[_T]:
    with ThreadPoolExecutor(1) as helper:
        coming = helper.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = helper.submit(next, items, None)
            yield item


def advance(
    monitor: Monitor,
    shape: Shape,
    packed: list[np.ndarray],
    calls: Iterable[Call],
    device: Any,
    *,
    overlap: bool,
) -> Iterator[tuple[Any, Arrays]]:
    """Advance each stage's packed states in place. Yield each call's label and its outputs."""
    (first, second), numbers = monitor.stages, tuple(each.shape[1] for each in packed)

    def predict(call: Call) -> tuple[Call, Arrays]:
        _compile(monitor, shape, numbers, *call.rows.shape[1:], device)
        states = packed[0][call.chosen]
        return call, tiles.advance(first, shape, states, call.rows, call.counts, device)

    predicted = map(predict, calls)
    for call, outputs in _one_ahead(predicted) if overlap else predicted:
        states, reports = packed[1][call.chosen], outputs.pop(REPORT)
        yield (
            call.label,
            outputs | tiles.advance(second, shape, states, reports, call.counts, device),
        )
