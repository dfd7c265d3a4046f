"""river's linear models behind its scalers. river is optional, so it is imported on first use."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

HUBER = 1.345  # The corner of the loss, in standard deviations.
RATES = (0.001, 0.003, 0.01, 0.1)

Features = dict[Any, float]


def _huber_regression(rate: float) -> Any:
    from river import linear_model, optim

    loss = optim.losses.Huber(HUBER)
    return linear_model.LinearRegression(optim.SGD(rate), loss, intercept_lr=rate)


def weights(X: np.ndarray, y: np.ndarray, rate: float) -> np.ndarray:
    """A regression's weights after each row, in the data's units."""
    from river import preprocessing

    model, scaler, path = _huber_regression(rate), preprocessing.StandardScaler(), []
    for features, target in zip(X.tolist(), y.tolist(), strict=True):
        row = dict(enumerate(features))
        scaler.learn_one(row)
        model.learn_one(scaler.transform_one(row), target)
        scaled, variances = model.weights, scaler.vars
        path.append([scaled[j] / (variances[j] ** 0.5 or 1) for j in row])
    return np.array(path)


def means(values: np.ndarray, rate: float) -> np.ndarray:
    """The estimate of the mean after each row of (T, 1) values: a regression on no features."""
    from river import preprocessing

    model, path = preprocessing.TargetStandardScaler(_huber_regression(rate)), []
    for value in values[:, 0].tolist():
        model.learn_one({}, value)
        path.append([model.predict_one({})])
    return np.array(path)


def _encoded(X: pd.DataFrame) -> Iterator[tuple[Features, Features]]:
    """Each row before and after the scaler learns it. Text is one-hot, and gaps are left out."""
    from river import preprocessing

    scaler, numeric = preprocessing.StandardScaler(), X.select_dtypes(["number", "bool"])
    text = X.columns.difference(numeric.columns)
    for row in X.to_dict("records"):
        numbers = {name: float(row[name]) for name in numeric.columns if pd.notna(row[name])}
        flags = {f"{name}={row[name]}": 1.0 for name in text if pd.notna(row[name])}
        before = scaler.transform_one(numbers) | flags
        scaler.learn_one(numbers)
        yield before, scaler.transform_one(numbers) | flags


def _model(task: str, rate: float, classes: list[Any]) -> tuple[Any, Callable[[Features], Any]]:
    """A model, and the function that gives its prediction as numbers."""
    from river import linear_model, optim, preprocessing

    model: Any
    if task == "regression":
        model = preprocessing.TargetStandardScaler(_huber_regression(rate))
        return model, model.predict_one
    if task == "binary":
        model = linear_model.LogisticRegression(optim.SGD(rate))
        return model, lambda row: model.predict_proba_one(row)[True]
    model = linear_model.SoftmaxRegression(optim.SGD(rate))

    def probabilities(row: Features) -> list[float]:
        found = model.predict_proba_one(row)
        return [found.get(label, 0.0) for label in classes]

    return model, probabilities


def predictions(X: pd.DataFrame, y: pd.Series, task: str, rates: Sequence[float]) -> np.ndarray:
    """For each rate, each row's prediction before it is learned.

    That is a number for a ``regression``, the probability of 1 for a ``binary`` task, and those of
    the sorted labels for a ``multiclass`` one.
    """
    classes = sorted(y.unique())
    models, found = [_model(task, rate, classes) for rate in rates], []
    for (before, after), target in zip(_encoded(X), y.tolist(), strict=True):
        found.append([predict(before) for _, predict in models])
        for model, _ in models:
            model.learn_one(after, target)
    return np.array(found).swapaxes(0, 1)
