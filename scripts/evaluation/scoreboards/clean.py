"""Alarms on noise alone: how their number compares with the stated rate, and what they catch."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import special

from clipsgd_jax.experiments.tables import Row
from evaluation import library
from evaluation.rivals import baselines
from evaluation.scoreboards import board
from evaluation.scoreboards.alarms import PLAIN
from evaluation.scoreboards.board import OURS, Board, Figure, Request

ROWS = 1_000_000
RATES = (1e-2, 1e-3, 1e-4, 1e-5)
NOISES: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "gaussian": lambda random: random.normal(size=ROWS),
    "student": lambda random: random.standard_t(2.5, ROWS),
    "pareto": lambda random: random.pareto(2.5, ROWS),
    "poisson": lambda random: random.poisson(0.1, ROWS),
    "daily": lambda random: random.poisson(300 + 8000 * np.sin(np.pi * np.arange(ROWS) / 288) ** 4),
}
TIMES = {"daily": np.datetime64("2020-01-01T00:00") + np.arange(ROWS) * np.timedelta64(5, "m")}
SPIKE, ROWS_BEFORE_SPIKE, SPIKE_TRIALS = 8, 2000, 2000


def _measure(noise: str, values: np.ndarray, rate: float) -> Row:
    """The numbers of alarms. The plain z-score's threshold is a Gaussian's, for this rate."""
    ours = library.series_alarms(values, TIMES.get(noise), rate).alarm
    plain = baselines.plain_z_score(values) > -special.ndtri(rate / 2)
    return {"noise": noise, "rate": rate, "rows": ROWS, OURS: ours.sum(), PLAIN: plain.sum()}


def _figures(streams: pd.DataFrame, random: np.random.Generator) -> Iterator[Figure]:
    for row in streams.to_dict("records"):
        for method in (OURS, PLAIN):
            ratio = row[method] / (row["rate"] * row["rows"])
            yield Figure(row["noise"], f"alarms over rate {row['rate']:.0e}", method, ratio)
    spiked = random.normal(size=(ROWS_BEFORE_SPIKE + 1, SPIKE_TRIALS))
    spiked[-1] = SPIKE
    caught = library.series_alarms(spiked).alarm[-1].mean()
    yield Figure("gaussian", f"spikes of {SPIKE} sd caught", OURS, caught)


def score(request: Request) -> Board:
    random = np.random.default_rng(0)
    noises = {name: draw(random) for name, draw in NOISES.items()}
    cases = [(name, noises[name], r) for name in noises if request.selects(name) for r in RATES]
    streams = board.tabulate(cases, lambda case: _measure(*case), request)
    return Board(streams, board.whole(_figures(streams, random)))
