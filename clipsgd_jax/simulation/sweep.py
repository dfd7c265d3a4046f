"""Seeds and hyperparameters in one compiled, vectorised call."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from clipsgd_jax.core.estimators import Estimator
from clipsgd_jax.core.pytree import PyTree
from clipsgd_jax.data.runs import ESTIMATOR
from clipsgd_jax.simulation.checkpoint import ALL, Checkpoint, identify
from clipsgd_jax.simulation.checks import require_components, require_count, require_seeds
from clipsgd_jax.simulation.corruption import Adversary
from clipsgd_jax.simulation.devices import from_first_process, require_agreement, spans_hosts
from clipsgd_jax.simulation.grid import Axis, Grid, resolve, substitute
from clipsgd_jax.simulation.jobs import Runs, SweepJob, run_batches
from clipsgd_jax.simulation.recorded import Recorded, steps_for
from clipsgd_jax.simulation.results import SweepResult
from clipsgd_jax.simulation.scores import Measure, as_measure
from clipsgd_jax.simulation.simulate import Stream, compiled_run, recording_times, require_start

MOST_VALUES = 2**28  # A gigabyte of float32 results.
_SEEDS = 30
_REPEATED = 8  # How many of another program's saved runs are run again to check them.
_ROUNDING = 1e-4  # The relative difference that they may show.


@dataclasses.dataclass
class _Work:
    """One estimator's share of a sweep: what is done, and where it is saved."""

    job: SweepJob
    steps: int
    points: int
    devices: tuple[Any, ...]
    batch_size: int | None
    store: Checkpoint | None = None

    def __post_init__(self) -> None:
        self.runs = self.job.blank(self.points)
        self.done = np.zeros(len(self.runs.curve), bool)

    def _batches(self, done: np.ndarray) -> Iterator[tuple[np.ndarray, Runs]]:
        return run_batches(self.job, done, self.steps, self.points, self.devices, self.batch_size)

    def resume(self, folder: Path | None) -> None:
        """Take in the runs that a folder holds, if they are this sweep's."""
        several = spans_hosts(self.devices)
        if folder is None and not several:
            return
        identity = identify(self.job, self.steps, self.points)
        if several:
            require_agreement(self.devices, f"{identity} {folder is None} {self.batch_size}")
        if folder is None:
            return
        self.store = Checkpoint(folder, identity)
        restore = functools.partial(self.store.restore, self.runs, self.done)
        like = self.runs, self.done, self.done.astype(np.int32)
        self.runs, self.done, foreign = (
            from_first_process(self.devices, restore, like) if several else restore()
        )
        if foreign.any() and not self._reproduces(foreign):
            raise self.store.refusal()

    def _reproduces(self, foreign: np.ndarray) -> bool:
        """Whether the saved runs come out the same: a few from the best to the worst, or all."""
        cells = np.flatnonzero(foreign)
        ranked = cells[np.argsort(self.runs.curve[cells, -1])]
        skipped = foreign != ALL
        skipped[ranked[np.linspace(0, len(cells) - 1, _REPEATED).astype(int)]] = False
        return all(
            np.allclose(again, saved[chosen], rtol=_ROUNDING, atol=0, equal_nan=True)
            for chosen, batch in self._batches(skipped)
            for again, saved in zip(batch, self.runs, strict=True)
        )

    def finish(self, report: Callable[[], None]) -> None:
        writes = not spans_hosts(self.devices) or jax.process_index() == 0
        for cells, batch in self._batches(self.done):
            for whole, part in zip(self.runs, batch, strict=True):
                whole[cells] = part
            self.done[cells] = True
            if self.store is not None and writes:
                self.store.save(cells, batch)
            report()


def _named(estimator: Any) -> dict[str | None, Estimator]:
    if not isinstance(estimator, Mapping):
        return {None: estimator}
    if not estimator or not all(isinstance(name, str) for name in estimator):
        raise TypeError("several estimators are given by name, as in {'ours': one, 'adam': other}")
    return dict(estimator)


def _spread(runs: Runs, sizes: list[int], axes: list[Axis], seeds: int) -> list[np.ndarray]:
    """Give an estimator's runs the grid's shape, repeating them along the axes that it lacks."""
    own = [size if axis else 1 for size, axis in zip(sizes, axes, strict=True)]
    arrays = [each.reshape(*own, seeds, *each.shape[1:]) for each in runs]
    if own == sizes:
        return arrays
    return [np.broadcast_to(each, (*sizes, *each.shape[len(own) :])) for each in arrays]


def _seeds(seeds: Any) -> np.ndarray:
    if np.ndim(seeds) == 0:
        require_count("seeds", seeds, MOST_VALUES)
        return np.arange(seeds, dtype=np.uint32)
    if np.ndim(seeds) != 1 or len(seeds) == 0:
        raise ValueError(f"seeds must be a count or a list of at least one seed, got {seeds!r}")
    return require_seeds("seeds", seeds)


def sweep(
    estimator: Estimator | Mapping[str, Estimator],
    stream: Stream,
    grid: Grid | None = None,
    *,
    steps: int | None = None,
    seeds: int | Sequence[int] | None = None,
    adversary: Adversary | None = None,
    params: PyTree = None,
    points: int = 1,
    measure: Measure | None = None,
    batch_size: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    devices: Sequence[Any] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> SweepResult:
    """Simulate every combination of a grid's values with every seed, in one compiled program.

    All settings share a seed's random numbers. New values of the same shape compile nothing.

    Args:
        estimator: one, or a dict of them, which becomes a first axis named ``"estimator"``. A name
            in the grid then applies to each that has it, and ``"adam.b1"`` to ``"adam"`` alone.
            An estimator's results repeat along an axis that does not apply to it.
        stream: generated, or ``streams.Recorded``.
        grid: maps a number in the estimator, the stream, the adversary or the measure to its
            values. Name it by its field, or by as much of its dotted path as singles it out. A
            tuple of names, mapped to rows of values, makes one axis on which they move together.
        steps, adversary, params, points, measure: as for ``simulate``.
        seeds: a count, or the seeds themselves. By default 30, or 1 for a recording without an
            adversary, where nothing is random.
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
    estimators, measure = _named(estimator), as_measure(measure)
    for each in estimators.values():
        require_components(stream=stream, estimator=each, adversary=adversary)
    times = recording_times(steps_for(stream, steps), points)
    steps, points = int(times[-1]), len(times)
    if seeds is None:
        seeds = 1 if isinstance(stream, Recorded) and adversary is None else _SEEDS
    if batch_size is not None:
        require_count("batch_size", batch_size)
    devices = tuple(jax.devices() if devices is None else devices)
    require_count("the number of devices", len(devices))
    shared = {"stream": stream, "adversary": adversary, "measure": measure}
    rivals = {name: {"estimator": each} | shared for name, each in estimators.items()}
    axes, labels = resolve(rivals, {} if grid is None else grid)
    chosen = _seeds(seeds)
    sizes = [len(next(iter(each.values()))) for each in labels]
    if (total := len(rivals) * math.prod(sizes) * len(chosen)) * (points + 2) > MOST_VALUES:
        raise ValueError(
            f"{total:,} runs with {points:,} points each exceed the limit of {MOST_VALUES:,} "
            "results; use fewer values, seeds or points"
        )

    # Every estimator is traced, and every checkpoint read, before the first of them runs.
    works = []
    for index, (name, parts) in enumerate(rivals.items()):
        job = SweepJob(parts, params, list(filter(None, axes[name])), chosen)
        largest = jax.tree.map(lambda values: values.max(axis=0), job.axes)
        require_start(substitute(parts, largest)["estimator"], stream, params)
        one = compiled_run.eval_shape(**job.first_run(), steps=steps, points=points)
        works.append(_Work(job, steps, points, devices, batch_size))
        subfolder = "" if name is None else f"estimator-{index}"
        works[-1].resume(None if checkpoint is None else Path(checkpoint, subfolder))

    def report() -> None:
        if progress is not None:
            progress(sum(int(w.done.sum()) for w in works), sum(w.done.size for w in works))

    report()
    results = []
    for name, work in zip(rivals, works, strict=True):
        work.finish(report)
        results.append(_spread(work.runs, sizes, axes[name], len(chosen)))
    curve, path_length, corruptions = results[0]
    if None not in rivals:
        labels = [{ESTIMATOR: np.array(list(rivals))}, *labels]
        curve, path_length, corruptions = map(np.stack, zip(*results, strict=True))
    score = "measure" if measure is not None else "loss" if one.truth is None else "regret"
    return SweepResult(labels, chosen.astype(int), times, curve, path_length, corruptions, score)
