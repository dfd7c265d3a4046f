"""Seeds and hyperparameters in one compiled, vectorised call."""

import functools
import hashlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from clipsgd_jax.core.estimators import Estimator
from clipsgd_jax.core.pytree import PyTree
from clipsgd_jax.simulation import batches
from clipsgd_jax.simulation.checkpoint import Checkpoint, Runs
from clipsgd_jax.simulation.checks import require_components, require_count, require_seeds
from clipsgd_jax.simulation.corruption import Adversary
from clipsgd_jax.simulation.devices import (
    call_each,
    from_first_process,
    map_on,
    spans_hosts,
    threads_for,
)
from clipsgd_jax.simulation.grid import Axis, Grid, resolve, sharing_order, substitute
from clipsgd_jax.simulation.results import SweepResult
from clipsgd_jax.simulation.simulate import (
    Stream,
    compiled_run,
    recording_times,
    run_seed,
)

MOST_VALUES = 2**28  # A gigabyte of float32 results.


class _Job(NamedTuple):
    """The numbers that define a sweep. The seeds are the grid's last axis."""

    parts: dict[str, Any]
    params: PyTree
    axes: list[Axis]
    seeds: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(len(next(iter(axis.values()))) for axis in self.axes), len(self.seeds))

    def first_run(self) -> dict[str, Any]:
        firsts = jax.tree.map(lambda values: values[0], self.axes)
        return substitute(self.parts, firsts) | {"params": self.params, "seed": self.seeds[0]}


@functools.partial(jax.jit, static_argnames=("steps", "points", "devices"))
def _run_tiles(job: _Job, tiles: PyTree, steps: int, points: int, devices: tuple[Any, ...]) -> Runs:
    def run_tile(job: _Job, positions: tuple[jax.Array, ...]) -> Runs:
        def run(*values: Any) -> Any:
            chosen = substitute(job.parts, values[:-1])
            result = run_seed(
                **chosen, params=job.params, seed=values[-1], steps=steps, points=points
            )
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

    return map_on(devices, run_tile, job, tiles)


def _batches(
    job: _Job, done: np.ndarray, steps: int, points: int, devices: tuple[Any, ...], size: int | None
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
        program = program or _run_tiles.lower(*calls[0], steps, points, devices).compile()
        runs = call_each(program, calls)
        cells = np.ravel([np.ravel_multi_index(np.ix_(*each), job.shape) for each in group])
        cells, rows = np.unique(cells, return_index=True)
        cells, rows = cells[~done[cells]], rows[~done[cells]]
        yield cells, Runs(*(each.reshape(-1, *each.shape[1 + len(tile) :])[rows] for each in runs))


def _fingerprint(job: _Job, steps: int, points: int) -> str:
    """A digest of the numbers and of the program, which covers functions and their closures."""
    program = compiled_run.lower(**job.first_run(), steps=steps, points=points).as_text()
    digest = hashlib.sha256(f"{program}{[sorted(axis) for axis in job.axes]}{job.shape}".encode())
    for leaf in jax.tree.leaves(job):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


def _seeds(seeds: Any) -> np.ndarray:
    if np.ndim(seeds) == 0:
        require_count("seeds", seeds, MOST_VALUES)
        return np.arange(seeds, dtype=np.uint32)
    if np.ndim(seeds) != 1 or len(seeds) == 0:
        raise ValueError(f"seeds must be a count or a list of at least one seed, got {seeds!r}")
    return require_seeds("seeds", seeds)


def sweep(
    estimator: Estimator,
    stream: Stream,
    grid: Grid | None = None,
    *,
    steps: int,
    seeds: int | Sequence[int] = 30,
    adversary: Adversary | None = None,
    params: PyTree = None,
    points: int = 1,
    batch_size: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    devices: Sequence[Any] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> SweepResult:
    """Simulate every combination of a grid's values with every seed, in one compiled program.

    All settings share a seed's random numbers. New values of the same shape compile nothing.

    Args:
        grid: maps a number in the estimator, the stream or the adversary to its values. Name it
            by its field, or by as much of its dotted path as is needed to single it out. A tuple
            of names, mapped to rows of values, makes one axis on which they move together.
        steps, adversary, params, points: as for ``simulate``.
        seeds: a count, or the seeds themselves.
        batch_size: the most runs that a device takes in one call. By default it is chosen to fit.
        checkpoint: a folder for finished batches. The same call resumes from it.
        devices: those to use; by default all that JAX sees, on every host.
        progress: called with the runs done and their total, after each batch.

    >>> import clipsgd_jax as cs
    >>> estimator = cs.ClippedSGD(cs.losses.mean, learning_rate=0.1, clip_norm=5.0)
    >>> stream = cs.streams.Mean(2, drift=cs.streams.RandomWalk(0.1))
    >>> result = sweep(estimator, stream, {"learning_rate": [0.001, 0.1, 1]}, steps=500, seeds=5)
    >>> result.regret.shape, result.best
    ((3, 5), {'learning_rate': 0.1})
    """
    require_components(stream=stream, estimator=estimator, adversary=adversary)
    times = recording_times(steps, points)
    steps, points = int(steps), len(times)
    if batch_size is not None:
        require_count("batch_size", batch_size)
    devices = tuple(jax.devices() if devices is None else devices)
    require_count("the number of devices", len(devices))
    parts = {"estimator": estimator, "stream": stream, "adversary": adversary}
    axes, labels = resolve(parts, {} if grid is None else grid)
    job = _Job(parts, params, axes, _seeds(seeds))
    total = math.prod(job.shape)
    if total * (points + 2) > MOST_VALUES:
        raise ValueError(
            f"{total:,} runs with {points:,} points each exceed the limit of {MOST_VALUES:,} "
            "results; use fewer values, seeds or points"
        )

    real = jax.dtypes.canonicalize_dtype(float)
    runs = Runs(np.zeros((total, points), real), np.zeros(total, real), np.zeros(total, np.int32))
    done = np.zeros(total, bool)
    several = spans_hosts(devices)
    fingerprint = _fingerprint(job, steps, points) if several or checkpoint is not None else ""
    if several:
        agreed = np.frombuffer(f"{fingerprint}{checkpoint is None:d}".encode(), np.uint8)
        if (multihost_utils.process_allgather(agreed) != agreed).any():
            raise ValueError("every process must call sweep with the same arguments")
    store = None if checkpoint is None else Checkpoint(Path(checkpoint), fingerprint)
    if store is not None:
        restore = functools.partial(store.restore, runs, done)
        runs, done = from_first_process(restore, (runs, done)) if several else restore()

    report = progress or (lambda done, total: None)
    report(int(done.sum()), total)
    for cells, batch in _batches(job, done, steps, points, devices, batch_size):
        for whole, part in zip(runs, batch, strict=True):
            whole[cells] = part
        done[cells] = True
        if store is not None and (not several or jax.process_index() == 0):
            store.save(cells, batch)
        report(int(done.sum()), total)
    shaped = (each.reshape(job.shape + each.shape[1:]) for each in runs)
    return SweepResult(labels, job.seeds.astype(int), times, *shaped)
