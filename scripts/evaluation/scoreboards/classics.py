"""Electricity and bike sharing, on every row and by the measures that are usual for them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from clipsgd_jax.experiments.tables import Row
from evaluation import corpus, library, measures
from evaluation.cache import Cache, Scores
from evaluation.rivals import baselines, river_models
from evaluation.scoreboards import board
from evaluation.scoreboards.board import OURS, Board, Figure, Request

FILES = {"electricity": "elec2.csv.gz", "bikes": "bike_sharing_hour.csv.gz"}
RIVER_RATES = (0.0001, 0.001, 0.01, 0.1, 1.0)


def _read(name: str, path: Path) -> tuple[pd.DataFrame, pd.Series, str]:
    frame = pd.read_csv(path)
    if name == "electricity":
        return frame.drop(columns="class"), (frame["class"] == "UP").astype(int), "binary"
    # The target is the sum of "casual" and "registered".
    X = frame.drop(columns=["instant", "dteday", "casual", "registered", "cnt"])
    return X, frame["cnt"].astype(float), "regression"


def _losses(predictions: np.ndarray, truth: np.ndarray, task: str) -> Scores:
    if task == "regression":
        return {"absolute error": measures.absolute_error(predictions, truth)}
    likelihood = np.where(truth == 1, predictions, 1 - predictions)
    return {
        "error rate": float(np.mean((predictions > 0.5) != truth)),
        "log loss": float(-np.log(np.maximum(likelihood, 1e-15)).mean()),
    }


def _measure(name: str, folder: Path, cache: Cache) -> Row:
    path = folder / FILES[name]
    X, y, task = _read(name, path)
    truth = y.to_numpy(float)

    def river() -> Scores:
        runs = river_models.predictions(X, y, task, RIVER_RATES)
        return pd.DataFrame([_losses(run, truth, task) for run in runs]).min().to_dict()

    last = _losses(baselines.exponential_average(truth, 1.0), truth, task)
    last.pop("log loss", None)  # A repeated label is no probability.
    inputs = [corpus.fingerprint(path), RIVER_RATES, river_models.HUBER]
    methods = {
        OURS: _losses(library.MODELS[task](X, y).values, truth, task),
        "last target": last,
        "river": cache.get(f"classics/{name}", inputs, river),
    }
    return {"name": name} | {
        f"{measure}: {method}": loss
        for method, losses in methods.items()
        for measure, loss in losses.items()
    }


def _figures(streams: pd.DataFrame) -> Iterator[Figure]:
    for name, row in streams.set_index("name").iterrows():
        for column, loss in row.dropna().items():
            measure, method = column.split(": ")
            yield Figure(name, measure, method, loss)


def score(request: Request) -> Board:
    """river gets its best rate for each measure."""
    folder = board.required(request.extras, "--extras-dir")
    names = list(filter(request.selects, FILES))
    streams = board.tabulate(names, lambda name: _measure(name, folder, request.cache), request)
    return Board(streams, board.whole(_figures(streams)))
