"""Measures of estimates, predictions, bands and alarms. All take and return NumPy."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

WARM_UP = 50  # A model's first rows, which are not judged.
ORIGINS = 300  # The most forecasts that are judged on one series.
SLACK = 5  # An incident is widened by this many rows on each side.
BLOCK = 30  # Rows outside incidents are judged in blocks of this length.


def geometric_mean(values: ArrayLike) -> float:
    """NaN if any value is, so that a failure on one stream is never averaged away.

    >>> round(geometric_mean([2, 8]), 9)
    4.0
    """
    return float(np.exp(np.mean(np.log(np.asarray(values, float)))))


def regret(path: np.ndarray, truth: np.ndarray) -> float:
    """The sum over rows of the distance between the estimate and the truth, both (T, d)."""
    return float(np.linalg.norm(np.asarray(path, float) - truth, axis=1).sum())


def absolute_error(predictions: np.ndarray, truth: np.ndarray) -> float:
    """The mean absolute error over the rows whose truth is known."""
    return float(np.abs(predictions - truth)[np.isfinite(truth)].mean())


def brier_score(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The mean squared error of (T,) probabilities, or of (T, k) ones summed over the classes."""
    return float(np.square(probabilities - truth).sum() / len(truth))


def model_loss(predictions: np.ndarray, truth: np.ndarray, task: str) -> float:
    """The absolute error of a regression, or else the Brier score, after the warm-up."""
    measure = absolute_error if task == "regression" else brier_score
    return measure(predictions[WARM_UP:], truth[WARM_UP:])


def coverage(lower: np.ndarray, upper: np.ndarray, truth: np.ndarray) -> float:
    """The share of known values within the band. A band of NaN covers nothing."""
    return float(((lower <= truth) & (truth <= upper))[np.isfinite(truth)].mean())


def interval_score(lower: np.ndarray, upper: np.ndarray, truth: np.ndarray) -> float:
    """A 95% band's mean width, plus 40 times its mean miss (Gneiting and Raftery, 2007).

    >>> interval_score(np.zeros(2), np.ones(2), np.array([0.5, 1.5]))
    11.0
    """
    miss = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    return float((upper - lower + 40 * miss)[np.isfinite(truth)].mean())


def with_outliers(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move a seeded 2% of the rows ten ranges up or down. Also gives the others, among NaNs."""
    random = np.random.default_rng(len(values))
    chosen, signs = random.random(len(values)) < 0.02, random.choice([-1, 1], len(values))
    distance = 10 * (np.nanmax(values) - np.nanmin(values))
    return values + chosen * signs * distance, np.where(chosen, np.nan, values)


def first_judged(rows: int) -> int:
    """Forecasts are judged on the last two thirds of a series."""
    return rows // 3


def forecast_origins(rows: int, horizon: int) -> np.ndarray:
    """The last row seen before each forecast, in order.

    They are the rows whose multiples of the golden ratio have the least fractional parts. That
    spreads them evenly but not regularly, so that they favour no phase of a cycle.

    >>> forecast_origins(9, horizon=2).tolist()
    [3, 4, 5, 6]
    """
    allowed = np.arange(first_judged(rows), rows - horizon)
    fractions, _ = np.modf(allowed * 0.6180339887)
    return allowed[np.sort(np.argsort(fractions)[:ORIGINS])]


class Peaks(NamedTuple):
    """The highest score in each labelled incident, and in each block of clean rows."""

    incidents: np.ndarray
    clean: np.ndarray


def peaks(scores: np.ndarray, labels: np.ndarray, first: int = 0) -> Peaks:
    """Reduce a series' scores to one for each incident and block, from row ``first`` on.

    Incidents that touch once widened are one. A missing score counts as 0.
    """
    scores = np.nan_to_num(np.asarray(scores, float))
    near = np.zeros(len(scores), bool)
    for row in np.flatnonzero(labels):
        near[max(row - SLACK, 0) : row + SLACK + 1] = True
    edges = np.diff(near.astype(int), prepend=0, append=0)
    spans = zip(np.flatnonzero(edges > 0), np.flatnonzero(edges < 0), strict=True)
    incidents = [scores[max(a, first) : b].max() for a, b in spans if b - SLACK > first]
    clean_rows = first + np.flatnonzero(~near[first:])
    _, starts = np.unique((clean_rows - first) // BLOCK, return_index=True)
    return Peaks(np.array(incidents), np.maximum.reduceat(scores[clean_rows], starts))


def pool(series: Iterable[Peaks]) -> Peaks:
    """Join the peaks of several series, so that one threshold must suit them all."""
    return Peaks(*map(np.concatenate, zip(*series, strict=True)))


def average_precision(found: Peaks) -> float:
    """The mean, over incidents, of the precision at the threshold that just catches each.

    A tie counts against the incident. NaN without incidents.

    >>> average_precision(Peaks(incidents=np.array([9, 1]), clean=np.array([0, 2, 3])))
    0.75
    """
    if not len(found.incidents):
        return np.nan
    thresholds = -found.incidents
    caught = np.searchsorted(np.sort(thresholds), thresholds, side="right")
    false = np.searchsorted(np.sort(-found.clean), thresholds, side="right")
    return float(np.mean(caught / (caught + false)))


def alarm_quality(alarms: Peaks) -> dict[str, float]:
    """F1, recall and precision, from the peaks of true/false alarms. Each is 0 without a catch."""
    caught, false = (int(np.count_nonzero(side)) for side in alarms)
    missed = len(alarms.incidents) - caught
    return {
        "F1": 2 * caught / max(2 * caught + missed + false, 1),
        "recall": caught / max(caught + missed, 1),
        "precision": caught / max(caught + false, 1),
    }
