"""What a state has found out about its series' times."""

import datetime
from typing import NamedTuple

import numpy as np

from clipsgd_jax.estimators.series.knots import SLOW
from clipsgd_jax.estimators.series.periods import Period
from clipsgd_jax.state.streams import StreamState

# The slope of the data on a true shape is about one. A shape that only trails a slower cycle is far
# smaller than the swings that it follows.
_LEAST_SLOPE, _MOST_SLOPE = 0.35, 2.0
# Chance gives a wandering series a correlation of about 0.4 over the root of the passes behind it.
_CHANCE, _MOST_PASSES = 1.0, 32


class Findings(NamedTuple):
    """
    Attributes:
        steps: each series' usual step, in seconds or in the unit of its numbers; NaN if unknown.
        gaps: how often each series has lost one row or more.
        periods: those that were named, or those in use in any series, the shortest first.
        rate_units: with ``counter``, the time that each series' rates are per; NaN if unknown.
    """

    steps: np.ndarray
    gaps: np.ndarray
    periods: tuple[datetime.timedelta | int, ...]
    rate_units: np.ndarray | None


def _in_use(state: StreamState, steps: np.ndarray) -> list[Period]:
    cycles = state.settings.cycles
    if state.settings.period is not None or not cycles:
        return list(cycles)
    size, spread, correlation, rows = (
        state.in_use(f"cycles.shrinkage.{name}")[..., SLOW].reshape(-1, len(cycles))
        for name in ("size", "spread", "correlation", "rows")
    )
    passes = np.minimum(rows * steps[:, None] / [cycle.length for cycle in cycles], _MOST_PASSES)
    fits = (correlation * spread > _LEAST_SLOPE * size) & (
        correlation * spread < _MOST_SLOPE * size
    )
    used = fits & (correlation * np.sqrt(passes) > _CHANCE)
    return sorted(
        cycle for cycle, anywhere in zip(cycles, used.any(axis=0), strict=True) if anywhere
    )


def _known(durations: np.ndarray) -> np.ndarray:
    return np.where(durations > 0, durations, np.nan)


def findings(state: StreamState) -> Findings:
    steps, gaps = (state.in_use(f"clock.{name}").ravel() for name in ("step", "gaps"))
    periods = (
        int(cycle.length) if cycle.counted else datetime.timedelta(seconds=cycle.length)
        for cycle in _in_use(state, steps)
    )
    units = _known(state.in_use("counter.unit").ravel()) if state.settings.counter else None
    return Findings(_known(steps), gaps.astype(int), tuple(periods), units)
