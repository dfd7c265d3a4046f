"""Regression and classification: each row is predicted, then learned."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from clipsgd_jax.experiments.tables import Row
from evaluation import corpus, library, measures
from evaluation.cache import Cache, Scores
from evaluation.rivals import baselines, river_models
from evaluation.scoreboards import board
from evaluation.scoreboards.board import OURS, Board, Figure, Request

METHODS = (OURS, "last target", "average", "river")


def _truth(y: pd.Series, task: str) -> np.ndarray:
    """The targets as numbers. Several classes get a column each, in sorted order."""
    if task == "multiclass":
        return (y.to_numpy()[:, None] == np.unique(y)[None]).astype(float)
    return y.to_numpy(float)


def rivals(table: corpus.Table, cache: Cache) -> Scores:
    """The losses of the last target, and of the average and river at their best rates."""

    def compute() -> Scores:
        X, y = table.read()
        truth = _truth(y, table.task)
        tried = {
            "last target": [baselines.exponential_average(truth, 1.0)],
            "average": [baselines.exponential_average(truth, r) for r in baselines.AVERAGE_RATES],
            "river": list(river_models.predictions(X, y, table.task, river_models.RATES)),
        }
        return {
            name: float(np.nanmin([measures.model_loss(run, truth, table.task) for run in runs]))
            for name, runs in tried.items()
        }

    grids = [baselines.AVERAGE_RATES, river_models.RATES, river_models.HUBER]
    inputs = [corpus.fingerprint(table.path), table.task, measures.WARM_UP, grids]
    return cache.get(f"models/{table.name}", inputs, compute)


def _measure(table: corpus.Table, cache: Cache) -> Row:
    X, y = table.read()
    predicted, truth = library.MODELS[table.task](X, y), _truth(y, table.task)
    loss, others = measures.model_loss(predicted.values, truth, table.task), rivals(table, cache)
    row = {"task": table.task, "name": table.name, "half": table.half, "rows": len(y), OURS: loss}
    row |= others | {"ratio": loss / min(others["average"], others["river"])}
    if predicted.band is not None:
        lower, upper, judged = (part[measures.WARM_UP :] for part in (*predicted.band, truth))
        row["covered"] = measures.coverage(lower, upper, judged)
    return row


def _figures(streams: pd.DataFrame) -> Iterator[Figure]:
    for task, rows in streams.groupby("task", sort=False):
        for method in METHODS:
            ratio = rows[method] / rows[["average", "river"]].min(axis=1)
            yield Figure(task, "loss ratio", method, measures.geometric_mean(ratio))
            yield Figure(task, "loss ratio, worst", method, ratio.max(skipna=False))
        if "covered" in rows and rows["covered"].notna().any():
            yield Figure(task, "covered", OURS, rows["covered"].mean())
            yield Figure(task, "covered, least", OURS, rows["covered"].min())


def score(request: Request) -> Board:
    """Losses over that of the better rival on each stream."""
    tables = corpus.tables(board.required(request.corpus, "--data-dir"), request.half, request.only)
    streams = board.tabulate(tables, lambda table: _measure(table, request.cache), request)
    return Board(streams, board.by_half(streams, _figures))
