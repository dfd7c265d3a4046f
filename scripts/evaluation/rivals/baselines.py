"""Baselines of a few lines each, which any method ought to beat."""

import math

import numpy as np
import pandas as pd

AVERAGE_RATES = (1.0, 0.5, 0.2, 0.05, 0.01, 0.002)
Z_WARM_UP = 30  # Changes that the plain z-score sees before it scores.
Z_LIMIT = 1e6  # Keeps the first change of a constant column finite.


def exponential_average(targets: np.ndarray, rate: float) -> np.ndarray:
    """Each row's prediction from the targets before it. Rate 1 repeats the last target.

    It is their plain mean until there are 1/rate of them, and 0 on the first row.

    >>> exponential_average(np.array([4.0, 2.0, 7.0, 0.0]), rate=0.5).tolist()
    [0.0, 4.0, 3.0, 5.0]
    """
    predictions = np.zeros(targets.shape)
    for row in range(1, len(targets)):
        last = predictions[row - 1]
        predictions[row] = last + max(rate, 1 / row) * (targets[row - 1] - last)
    return predictions


def last_value(values: np.ndarray, steps: int) -> np.ndarray:
    """Each row's forecast from ``steps`` rows before: the latest value that was known then."""
    return pd.Series(values).ffill().shift(steps).to_numpy()


def seasonal_naive(values: np.ndarray, period: int, steps: int) -> np.ndarray:
    """Like ``last_value``, but the latest known value at the row's own phase, if there is one.

    >>> seasonal_naive(np.array([1, 5, np.nan, 6, 3, 7]), period=2, steps=1).tolist()
    [nan, 1.0, 1.0, 5.0, 1.0, 6.0]
    """
    in_phase = pd.Series(values).groupby(np.arange(len(values)) % period).ffill()
    earlier = in_phase.shift(period * math.ceil(steps / period)).to_numpy()
    return np.where(np.isnan(earlier), last_value(values, steps), earlier)


def plain_z_score(values: np.ndarray) -> np.ndarray:
    """The last change over the root mean square of the changes before it.

    A row of several columns gets the root mean square of their scores. A missing value repeats the
    one before.
    """
    changes = np.diff(pd.DataFrame(values).ffill().to_numpy(float), axis=0, prepend=np.nan)
    squares, known = np.nan_to_num(changes) ** 2, ~np.isnan(changes)
    totals, counts = np.cumsum(squares, axis=0)[:-1], np.cumsum(known, axis=0)[:-1]
    ratios = np.zeros(squares.shape)
    scored = (counts >= Z_WARM_UP) & (squares[1:] > 0)
    with np.errstate(divide="ignore"):
        np.divide(squares[1:] * counts, totals, out=ratios[1:], where=scored)
    return np.sqrt(np.minimum(ratios, Z_LIMIT**2).mean(axis=1))
