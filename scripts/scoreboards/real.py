"""Predict-then-learn scores on two real streams, beside river's scaler and linear models."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from river import linear_model, optim, preprocessing

import clipsgd_jax as cs

RATES = (0.0001, 0.001, 0.01, 0.1, 1.0)


def _river(model: Any, X: pl.DataFrame, y: np.ndarray) -> np.ndarray:
    pipeline, predictions = preprocessing.StandardScaler() | model, []
    for row, target in zip(X.iter_rows(named=True), y.tolist(), strict=True):
        is_label = isinstance(target, bool)
        predictions.append(
            pipeline.predict_proba_one(row)[True] if is_label else pipeline.predict_one(row)
        )
        pipeline.learn_one(row, target)
    return np.array(predictions)


def scores(data_dir: Path) -> Iterator[dict[str, Any]]:
    table = pl.read_csv(data_dir / "elec2.csv.gz", infer_schema_length=None)
    X, y = table.drop("class"), (table["class"] == "UP").to_numpy()
    methods = {"cs.classify": cs.classify(X, y).prediction} | {
        f"river, rate {rate}": _river(linear_model.LogisticRegression(optim.SGD(rate)), X, y)
        for rate in RATES
    }
    for method, probability in methods.items():
        right = np.clip(np.where(y, probability, 1 - probability), 1e-15, 1)
        measured = {
            "accuracy": np.mean((probability > 0.5) == y),
            "log_loss": -np.log(right).mean(),
        }
        yield {"data": "electricity", "method": method} | measured
    yield {"data": "electricity", "method": "previous row", "accuracy": np.mean(y[1:] == y[:-1])}

    table = pl.read_csv(data_dir / "bike_sharing_hour.csv.gz", infer_schema_length=None)
    X = table.drop("instant", "dteday", "casual", "registered", "cnt")
    y = table["cnt"].to_numpy().astype(float)
    methods = {"cs.regress": cs.regress(X, y).prediction, "previous row": np.append(0, y[:-1])}
    for rate in RATES:
        methods[f"river, rate {rate}"] = _river(
            linear_model.LinearRegression(optim.SGD(rate)), X, y
        )
    for method, prediction in methods.items():
        yield {
            "data": "bike sharing",
            "method": method,
            "absolute_error": np.abs(prediction - y).mean(),
        }
