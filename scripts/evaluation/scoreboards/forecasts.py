"""Forecasts of a series, one row ahead and a cycle ahead."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from clipsgd_jax.experiments.tables import Row
from evaluation import corpus, library, measures
from evaluation.cache import Cache, Scores
from evaluation.rivals import baselines, holt_winters
from evaluation.scoreboards import board
from evaluation.scoreboards.board import OURS, Board, Figure, Request

METHODS = (OURS, "last value", "seasonal naive")
RIVAL = "Holt-Winters"


def rival(series: corpus.Series, cache: Cache, outliers: bool = False) -> Scores:
    """The errors ``next`` and ``ahead`` of Holt-Winters at its best settings."""

    def compute() -> Scores:
        values, truths = (
            measures.with_outliers(series.read()) if outliers else (series.read(), None)
        )
        return holt_winters.best_errors(values, series.periods, series.horizon, truths)

    problem = [corpus.fingerprint(series.path), series.periods, series.horizon, measures.ORIGINS]
    name = f"forecasts/{series.path.stem}{'-outliers' * outliers}"
    return cache.get(name, [problem, holt_winters.GRID, holt_winters.LEAST_CYCLES], compute)


def _measure(series: corpus.Series, cache: Cache) -> Row:
    values, time, best = series.read(), corpus.times(series.path), rival(series, cache)
    judged = np.arange(measures.first_judged(len(values)), len(values))
    origins = measures.forecast_origins(len(values), series.horizon)
    period = round(min(series.periods, default=1))
    following, ahead = (
        library.next_values(values, time),
        library.forecasts(values, time, origins, series.horizon),
    )
    row: Row = {"family": series.family, "name": series.name, "half": series.half}
    for measure, steps, targets, ours in (
        ("next", 1, judged, following.values[judged]),
        ("ahead", series.horizon, origins + series.horizon, ahead.values),
    ):
        last = baselines.last_value(values, steps)[targets]
        seasonal = baselines.seasonal_naive(values, period, steps)[targets]
        for method, predictions in zip(METHODS, (ours, last, seasonal), strict=True):
            row[f"{measure}: {method}"] = measures.absolute_error(predictions, values[targets])
        row[f"{measure}: {RIVAL}"] = best[measure]

    assert following.band and ahead.band
    band = following.band[0][judged], following.band[1][judged], values[judged]
    corrupt, others = measures.with_outliers(values)
    harmed, unharmed = (
        measures.absolute_error(each.values[judged], others[judged])
        for each in (library.next_values(corrupt, time), following)
    )
    return row | {
        f"covered: {OURS}": measures.coverage(*band),
        f"covered ahead: {OURS}": measures.coverage(*ahead.band, values[origins + series.horizon]),
        f"interval score: {OURS}": measures.interval_score(*band) / best["next"],
        f"with outliers: {OURS}": harmed / unharmed,
        f"with outliers: {RIVAL}": rival(series, cache, outliers=True)["next"] / best["next"],
    }


def _figures(streams: pd.DataFrame) -> Iterator[Figure]:
    ratios = pd.DataFrame(
        {
            (measure, method): streams[f"{measure}: {method}"] / streams[f"{measure}: {RIVAL}"]
            for measure, method in itertools.product(("next", "ahead"), METHODS)
        }
    )
    for name in streams.filter(regex="^(covered|interval|with outliers)"):
        ratios[tuple(name.split(": "))] = streams[name]
    families = ratios.groupby(streams["family"]).agg(measures.geometric_mean)
    for family, row in families.iterrows():
        for (measure, method), ratio in row.items():
            yield Figure(family, measure, method, ratio)
    for (measure, method), column in families.items():
        yield Figure("overall", measure, method, measures.geometric_mean(column))
        each = ratios[measure, method]
        worst = each.min(skipna=False) if "covered" in measure else each.max(skipna=False)
        yield Figure("overall", f"{measure}, worst", method, worst)


def score(request: Request) -> Board:
    """Errors over the rival's: geometric means within each family, and then over the families."""
    chosen = corpus.series(board.required(request.corpus, "--data-dir"), request.half, request.only)
    streams = board.tabulate(chosen, lambda series: _measure(series, request.cache), request)
    return Board(streams, board.by_half(streams, _figures))
