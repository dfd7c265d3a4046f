"""Seeds and hyperparameters in one compiled, vectorised call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from clipsgd_jax.core.estimators import Estimator
from clipsgd_jax.core.pytree import PyTree
from clipsgd_jax.simulation.corruption import Adversary
from clipsgd_jax.simulation.grid import Axis, Grid, resolve, substitute
from clipsgd_jax.simulation.results import SweepResult
from clipsgd_jax.simulation.simulate import Stream, recording_times, require_components, run_seed


@functools.partial(jax.jit, static_argnames=("steps", "points"))
def _sweep(
    parts: PyTree, params: PyTree, axes: list[Axis], seeds: Any, steps: int, points: int
) -> Any:
    def cell(*values: Any) -> Any:
        chosen = substitute(parts, values[:-1])
        result = run_seed(**chosen, params=params, seed=values[-1], steps=steps, points=points)
        return result.curve, result.path_length, result.corruptions

    count = len(axes) + 1
    for index in reversed(range(count)):
        cell = jax.vmap(cell, [0 if other == index else None for other in range(count)])
    return cell(*axes, seeds)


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
    progress: Callable[[int, int], None] | None = None,
) -> SweepResult:
    """Simulate every combination of a grid's values with every seed."""
    require_components(stream=stream, estimator=estimator, adversary=adversary)
    times = recording_times(steps, points)
    parts = {"estimator": estimator, "stream": stream, "adversary": adversary}
    axes, labels = resolve(parts, {} if grid is None else grid)
    chosen = np.arange(seeds) if isinstance(seeds, int) else np.asarray(seeds)
    outputs = _sweep(parts, params, axes, chosen, steps, len(times))
    return SweepResult(labels, chosen, times, *map(np.asarray, outputs))
