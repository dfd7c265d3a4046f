"""Forecasts of a series, one row ahead and a cycle ahead."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from clipsgd_jax.evaluation import corpus, library, measures
from clipsgd_jax.evaluation.cache import Cache, Scores
from clipsgd_jax.evaluation.rivals import baselines, holt_winters
from clipsgd_jax.evaluation.scoreboards import board
from clipsgd_jax.evaluation.scoreboards.board import OURS, Board, Figure, Request
from clipsgd_jax.experiments.tables import Row

METHODS = (OURS, "last value", "seasonal naive")
RIVAL = "Holt-Winters"


def rival(series: corpus.Series, cache: Cache) -> Scores:
    """The errors ``next`` and ``ahead`` of Holt-Winters at its best settings."""
    problem = [corpus.fingerprint(series.path), series.periods, series.horizon, measures.ORIGINS]
    return cache.get(
        f"forecasts/{series.path.stem}",
        [problem, holt_winters.GRID, holt_winters.LEAST_CYCLES],
        lambda: holt_winters.best_errors(series.read(), series.periods, series.horizon),
    )


def _measure(series: corpus.Series, cache: Cache) -> Row:
    values, best = series.read(), rival(series, cache)
    judged = np.arange(measures.first_judged(len(values)), len(values))
    origins = measures.forecast_origins(len(values), series.horizon)
    period = round(min(series.periods, default=1))
    row: Row = {"family": series.family, "name": series.name, "half": series.half}
    for measure, steps, targets, ours in (
        ("next", 1, judged, library.next_values(values)[judged]),
        ("ahead", series.horizon, origins + series.horizon, library.forecasts(values, origins)),
    ):
        last = baselines.last_value(values, steps)[targets]
        seasonal = baselines.seasonal_naive(values, period, steps)[targets]
        for method, predictions in zip(METHODS, (ours, last, seasonal), strict=True):
            row[f"{measure}: {method}"] = measures.absolute_error(predictions, values[targets])
        row[f"{measure}: {RIVAL}"] = best[measure]
    return row


def _figures(streams: pd.DataFrame) -> Iterator[Figure]:
    ratios = pd.DataFrame(
        {
            (measure, method): streams[f"{measure}: {method}"] / streams[f"{measure}: {RIVAL}"]
            for measure, method in itertools.product(("next", "ahead"), METHODS)
        }
    )
    families = ratios.groupby(streams["family"]).agg(measures.geometric_mean)
    for family, row in families.iterrows():
        for (measure, method), ratio in row.items():
            yield Figure(family, measure, method, ratio)
    for (measure, method), column in families.items():
        yield Figure("overall", measure, method, measures.geometric_mean(column))
        worst = ratios[measure, method].max(skipna=False)
        yield Figure("overall", f"{measure}, worst", method, worst)


def score(request: Request) -> Board:
    """Errors over the rival's: geometric means within each family, and then over the families."""
    chosen = corpus.series(board.required(request.corpus, "--data-dir"), request.half, request.only)
    streams = board.tabulate(chosen, lambda series: _measure(series, request.cache), request)
    return Board(streams, board.by_half(streams, _figures))
