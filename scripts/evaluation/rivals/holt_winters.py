"""Holt-Winters smoothing, given the true periods and tuned in hindsight.

The model is additive, with up to two seasons, a damped trend and an AR(1) error. With e the value
less ``level + δ·trend + seasons``, a row makes these steps:

    level ← level + δ·trend + α·e
    trend ← δ·trend + α·β·e
    slot  ← slot + γ·(1 − α)·e      in each season, with its own γ

and the forecast h rows ahead adds ρʰ·e.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from evaluation import measures

# With logarithms or without, these make 648 settings.
GRID = {
    "alpha": (0.003, 0.02, 0.1, 0.3, 0.6, 0.95),
    "beta, delta": ((0.0, 0.0), (0.02, 0.98), (0.2, 0.9)),
    "rho": (0.0, 0.5, 0.9),
    "short gamma": (0.03, 0.15, 0.5),
    "long gamma": (0.0, 0.15),
}
LEAST_CYCLES = 3  # A season that the series holds fewer times is left out.


class Setting(NamedTuple):
    alpha: float
    beta: float = 0.0
    delta: float = 0.0
    rho: float = 0.0
    gammas: tuple[float, ...] = ()


class HoltWinters:
    """One series, smoothed at many settings side by side.

    Args:
        start: the first cycle's values. Their mean is the first level, and what they differ from
            it by is the first season. The trend and any other season start at 0.
        periods: the length of each season in rows, which need not be whole.
    """

    def __init__(
        self, start: np.ndarray, periods: Sequence[float], settings: Sequence[Setting]
    ) -> None:
        self.alpha, self.beta, self.delta, self.rho, gammas = map(
            np.array, zip(*settings, strict=True)
        )
        self.gains = [gamma * (1 - self.alpha) for gamma in gammas.T]
        self.level = np.full(len(settings), np.nanmean(start))
        self.trend, self.error = np.zeros((2, len(settings)))
        self.seasons = [np.zeros((math.ceil(period), len(settings))) for period in periods]
        if periods:
            self.seasons[0] += np.nan_to_num(start - np.nanmean(start))[:, None]
        self.periods, self.rows = periods, 0

    def _slots(self, row: int) -> list[np.ndarray]:
        pairs = zip(self.seasons, self.periods, strict=True)
        return [season[int(row % period)] for season, period in pairs]

    def predict(self, steps: int = 1) -> np.ndarray:
        """Each setting's forecast, ``steps`` rows after the last one seen."""
        reach = sum(self.delta**step for step in range(1, steps + 1))
        unseasonal = self.level + reach * self.trend + self.rho**steps * self.error
        return sum(self._slots(self.rows + steps - 1), unseasonal)

    def update(self, value: float) -> None:
        """Learn from a row. A missing one only moves time on."""
        slots = self._slots(self.rows)
        self.rows += 1
        self.trend *= self.delta
        self.level += self.trend
        if not math.isfinite(value):
            self.error *= self.rho
            return
        self.error = value - sum(slots, self.level)
        self.level += self.alpha * self.error
        self.trend += self.alpha * self.beta * self.error
        for slot, gain in zip(slots, self.gains, strict=True):
            slot += gain * self.error


def _errors(
    values: np.ndarray, truths: np.ndarray, periods: Sequence[float], horizon: int, logarithms: bool
) -> np.ndarray:
    """Each setting's mean absolute error, one row ahead and ``horizon`` rows ahead: (2, n)."""
    axes: list = list(GRID.values())[: 3 + len(periods)]
    settings = [
        Setting(alpha, beta, delta, rho, tuple(gammas))
        for alpha, (beta, delta), rho, *gammas in itertools.product(*axes)
    ]
    series = np.log(values) if logarithms else values
    restore: Callable[[np.ndarray], np.ndarray] = np.exp if logarithms else np.asarray
    start = series[: math.ceil(periods[0])] if periods else series[np.isfinite(series)][:1]
    model, first = HoltWinters(start, periods, settings), measures.first_judged(len(values))
    origins = set(measures.forecast_origins(len(values), horizon).tolist())
    totals, counts = np.zeros((2, len(settings))), np.zeros((2, 1))

    def judge(kind: int, steps: int) -> None:
        if math.isfinite(truth := truths[model.rows + steps - 1]):
            totals[kind] += np.abs(restore(model.predict(steps)) - truth)
            counts[kind] += 1

    with np.errstate(over="ignore", invalid="ignore"):  # Some settings are unstable.
        for row, value in enumerate(series.tolist()):
            if row >= first:
                judge(0, 1)
            model.update(value)
            if row in origins:
                judge(1, horizon)
    return totals / counts


def best_errors(
    values: np.ndarray, periods: Sequence[float], horizon: int, truths: np.ndarray | None = None
) -> dict[str, float]:
    """The least errors ``next`` and ``ahead``, each at its own best setting.

    The two shortest periods are used, and logarithms are tried if every value is positive.
    Errors are against ``truths``, by default the values.
    """
    used = [period for period in sorted(periods)[:2] if LEAST_CYCLES * period <= len(values)]
    choices = [False, True] if np.nanmin(values) > 0 else [False]
    truths = values if truths is None else truths
    errors = np.hstack(
        [_errors(values, truths, used, horizon, logarithms) for logarithms in choices]
    )
    return dict(zip(("next", "ahead"), np.nanmin(errors, axis=1).tolist(), strict=True))
