"""What a sweep's results and their pictures agree on."""

import numpy as np

ESTIMATOR = "estimator"
"""The name of the axis that a dict of estimators makes."""


def percentile(values: np.ndarray, percent: float, axis: int = -1) -> np.ndarray:
    """A percentile in which a run that diverged counts as infinitely bad."""
    largest = np.finfo(np.float64).max
    wide = np.nan_to_num(np.asarray(values, np.float64), nan=largest, posinf=largest)
    between = np.percentile(wide, percent, axis)
    return np.where(np.percentile(wide, percent, axis, method="higher") < largest, between, np.inf)
