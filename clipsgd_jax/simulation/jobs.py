"""One estimator's grid of runs, computed a batch at a time by one compiled program."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from clipsgd_jax.core.loops import Loop
from clipsgd_jax.core.pytree import PyTree
from clipsgd_jax.simulation import batches
from clipsgd_jax.simulation.devices import call_each, map_on, threads_for
from clipsgd_jax.simulation.grid import Axis, sharing_order, substitute
from clipsgd_jax.simulation.simulate import compiled_run, run_seed


class Runs(NamedTuple):
    """The outputs of many runs, one on each row."""

    curve: np.ndarray
    path_length: np.ndarray
    corruptions: np.ndarray


class SweepJob(NamedTuple):
    """The numbers that define a sweep. The seeds are the grid's last axis."""

    parts: dict[str, Any]
    params: PyTree
    axes: list[Axis]
    seeds: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(len(next(iter(axis.values()))) for axis in self.axes), len(self.seeds))

    def blank(self, points: int) -> Runs:
        """Room for the outputs of every run."""
        total, real = math.prod(self.shape), jax.dtypes.canonicalize_dtype(float)
        return Runs(
            np.zeros((total, points), real), np.zeros(total, real), np.zeros(total, np.int32)
        )

    def first_run(self) -> dict[str, Any]:
        firsts = jax.tree.map(lambda values: values[0], self.axes)
        return substitute(self.parts, firsts) | {"params": self.params, "seed": self.seeds[0]}


def _run_tile(job: SweepJob, positions: tuple[jax.Array, ...], steps: int, points: int) -> Runs:
    def run(*values: Any) -> Any:
        chosen = substitute(job.parts, values[:-1])
        result = run_seed(**chosen, params=job.params, seed=values[-1], steps=steps, points=points)
        return result.curve, result.path_length, result.corruptions

    # One vmap for each axis: what does not depend on an axis, such as the noise, is
    # computed once for all its values.
    count = len(positions)
    for index in reversed(range(count)):
        run = jax.vmap(run, [0 if other == index else None for other in range(count)])
    chosen = [
        jax.tree.map(lambda values, at=at: values[at], axis)
        for axis, at in zip([*job.axes, job.seeds], positions, strict=True)
    ]
    return Runs(*run(*chosen))


@functools.partial(jax.jit, static_argnames=("steps", "points", "devices"))
def _run_tiles(
    job: SweepJob, tiles: PyTree, steps: int, points: int, devices: tuple[Any, ...]
) -> Runs:
    return map_on(devices, functools.partial(_run_tile, steps=steps, points=points), job, tiles)


@functools.partial(Loop, static_argnames=("steps", "points"))
def _run_tiles_in_turn(job: SweepJob, tiles: PyTree, steps: int, points: int) -> Runs:
    return jax.lax.map(lambda tile: _run_tile(job, tile, steps, points), tiles)


def _program(
    job: SweepJob, tiles: PyTree, steps: int, points: int, devices: tuple[Any, ...]
) -> Any:
    """On one CPU device, one kernel if the tile suits it."""
    on_one_cpu = len(devices) == 1 and devices[0].platform == "cpu"
    kernel = on_one_cpu and _run_tiles_in_turn.kernel(job, tiles, steps=steps, points=points)
    return kernel or _run_tiles.lower(job, tiles, steps, points, devices).compile()


def run_batches(
    job: SweepJob,
    done: np.ndarray,
    steps: int,
    points: int,
    devices: tuple[Any, ...],
    size: int | None,
) -> Iterator[tuple[np.ndarray, Runs]]:
    """Run what is not done. Yield each batch's flat positions in the grid, and its runs."""
    one = compiled_run.eval_shape(**job.first_run(), steps=steps, points=points)
    sizes = [
        max(1, sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(part)))
        for part in (one.state, one.curve)
    ]
    order = [*sharing_order(job.parts, job.axes), len(job.axes)]
    most = size or batches.runs_per_tile(devices[0], *sizes)
    threads = 1 if size else min(threads_for(devices), done.size)
    workers = threads * len(devices)
    tile = batches.tile_shape(job.shape, order, most, workers)
    unfinished = ~done.reshape(job.shape)
    left = [each for each in batches.tiles(job.shape, tile) if unfinished[np.ix_(*each)].any()]
    if not left:
        return
    depth = 1 if size else batches.tiles_per_call(math.prod(tile), steps, *sizes)
    count = workers * batches.even_share(math.ceil(len(left) / workers), depth)
    program = None
    for start in range(0, len(left), count):
        # The last tile fills any empty places, so that every call has the same shapes.
        group = [left[min(index, len(left) - 1)] for index in range(start, start + count)]
        shares = (np.split(np.stack(axis), threads) for axis in zip(*group, strict=True))
        calls = [(job, tiles) for tiles in zip(*shares, strict=True)]
        program = program or _program(*calls[0], steps, points, devices)
        runs = call_each(program, calls)
        cells = np.ravel([np.ravel_multi_index(np.ix_(*each), job.shape) for each in group])
        cells, rows = np.unique(cells, return_index=True)
        cells, rows = cells[~done[cells]], rows[~done[cells]]
        yield cells, Runs(*(each.reshape(-1, *each.shape[1 + len(tile) :])[rows] for each in runs))
