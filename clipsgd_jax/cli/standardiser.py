"""Centres and spreads that use no later row, so that a sweep's scores stay out of sample."""

import numpy as np

_KEPT_ROWS = 4096


class Standardiser:
    """Each column's median and robust spread among earlier rows, in bounded memory.

    They come from a uniform sample of the rows so far, and are renewed whenever those have grown
    by an eighth. A column that has not varied yet has a spread of 0.
    """

    def __init__(self, columns: int) -> None:
        self._random = np.random.default_rng(0)
        self._kept, self._priority = np.empty((0, columns)), np.empty(0)
        self._center, self._spread = np.zeros((2, columns))
        self._seen, self._renew_at = 0, 1

    def _renew(self) -> None:
        for index, column in enumerate(self._kept.T):
            if len(column := column[~np.isnan(column)]):
                self._center[index] = center = np.quantile(column, 0.5, method="lower")
                # Leaving out the ties gives a column of mostly zeros a spread as well.
                gaps = np.abs(column - center)[column != center]
                share = len(gaps) / len(column)
                typical = np.quantile(gaps, 0.5, method="lower") if len(gaps) else 0.0
                self._spread[index] = 1.4826 * typical * np.sqrt(share)
        self._renew_at = self._seen + 1 + self._seen // 8

    def before_each(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take rows in; return the centres and spreads that held before each of them."""
        center, spread = np.empty((2, *rows.shape))
        start = 0
        while start < len(rows):
            span = slice(start, start + self._renew_at - self._seen)
            center[span], spread[span] = self._center, self._spread
            part = rows[span]
            priority = np.append(self._priority, self._random.random(len(part)))
            chosen = np.argsort(priority)[:_KEPT_ROWS]
            self._kept, self._priority = np.vstack([self._kept, part])[chosen], priority[chosen]
            self._seen, start = self._seen + len(part), start + len(part)
            if self._seen == self._renew_at:
                self._renew()
        return center, spread
