"""The paths of ``cs.baselines``' windows, for a whole recording at once.

The estimators sort their window on every row, which is too slow for windows of thousands of rows.
Tests hold these functions to the same results.
"""

import itertools

import numpy as np
import polars as pl


def rolling_median(samples: np.ndarray, window: int) -> np.ndarray:
    """The estimate of ``cs.baselines.RollingMedian`` after each row."""
    table = pl.DataFrame(samples, orient="row")
    return table.select(pl.all().rolling_median(window, min_samples=1)).to_numpy()


def median_of_means(samples: np.ndarray, window: int, blocks: int) -> np.ndarray:
    """The estimate of ``cs.baselines.MedianOfMeans`` after each row. ``blocks`` is odd."""
    sums = np.cumsum(np.insert(samples, 0, 0, axis=0), axis=0, dtype=float)
    seen = np.arange(blocks, len(samples) + 1)
    # Counted back from the newest of n rows, block j starts at the age ⌈j·n/k⌉.
    edges = [seen + -j * np.minimum(seen, window) // blocks for j in range(blocks + 1)]
    means = [
        ((sums[end] - sums[start]) / (end - start)[:, None]).astype(samples.dtype)
        for end, start in itertools.pairwise(edges)
    ]
    first = [np.median(samples[:rows], axis=0) for rows in range(1, blocks)]
    return np.vstack([*first, _middle(means)])


def _middle(arrays: list[np.ndarray]) -> np.ndarray:
    """The elementwise median of a few arrays, by a bubble sort that stops halfway.

    It is several times quicker than ``np.median``, which sorts each element's values by themselves.
    """
    for _ in range(len(arrays) // 2 + 1):
        largest, rest = arrays[0], []
        for each in arrays[1:]:
            rest.append(np.minimum(largest, each))
            largest = np.maximum(largest, each)
        arrays = rest
    return largest
