"""Plain incidents to plant in a real series, each sized by what that series has done before."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

KINDS = ("spike", "dip", "step", "leak", "outage", "stuck", "quiet hour")
PARTS_OF_CYCLE, PLACES, ROWS_LEFT = 12, 10, 64


class Host:
    """A series that incidents are planted in. ``periods`` are its true cycles, in rows."""

    def __init__(self, values: np.ndarray, periods: Sequence[float]) -> None:
        self.values, rows = values, np.arange(len(values))
        self._rest, self._part = pd.Series(values).interpolate(limit_direction="both"), 0 * rows
        if cycles := [round(each) for each in periods if 4 * round(each) <= len(values)]:
            short, long = min(cycles), max(cycles)
            level = self._rest.rolling(long, center=True, min_periods=1).median()
            self._rest -= (self._rest - level).groupby(rows % long).transform("median")
            if short >= 2 * PARTS_OF_CYCLE:
                self._part = rows % short * PARTS_OF_CYCLE // short

    def _moves(self, width: int, stop: int | None = None) -> pd.Series:
        """The distances between the means of adjacent runs of rows."""
        return self._rest[:stop].rolling(width).mean().diff(width).abs()

    def places(self, random: np.random.Generator) -> list[int]:
        """Rows in the second half: some anywhere, and some in the quietest part of the cycle."""
        known = np.isfinite(self.values)
        rows = 1 + np.flatnonzero(known[1:] & known[:-1])
        rows = rows[(rows >= len(known) // 2) & (rows < len(known) - ROWS_LEFT)]
        noise = self._moves(1).groupby(self._part).transform("quantile", 0.99).to_numpy()[rows]
        anywhere = random.choice(rows, PLACES)
        return sorted({*anywhere, *random.choice(rows[noise == noise.min()], PLACES // 2)})

    def incidents(self, row: int, sign: int) -> dict[str, np.ndarray]:
        """For each kind that suits a place, the values that replace those from there on."""
        past, coming = self.values[:row], self.values[row:]
        usual = {width: self._moves(width, row).quantile(0.99) for width in (1, 3, 8, 64, 128)}
        here = self._moves(1, row)[self._part[:row] == self._part[row]].quantile(0.99)
        added = {"spike": np.full(1, 4 * usual[1]), "dip": np.full(8, 3 * usual[8])}
        if row >= 8 * 64:
            added["step"] = np.full(64, 3 * usual[64])
        if row >= 8 * 128 and len(coming) >= 384:
            added["leak"] = np.arange(384) * 3 * usual[128] / 128
        if 0 < here < 0.4 * usual[1] and self._part[row + 2] == self._part[row]:
            added["quiet hour"] = np.full(3, 5 * here)

        found = {}
        for kind, change in added.items():
            own = coming[: len(change)]
            impossible = np.nanmin(self.values) >= 0 > np.nanmin(own + sign * change)
            found[kind] = own + (1 if impossible else sign) * change
        if np.nanmin(past) > 0 and np.nanmin(coming[:3]) > 2 * usual[3]:
            found["outage"] = np.zeros(3)
        if np.convolve(np.diff(past) == 0, np.ones(10)).max() < 10:
            found["stuck"] = np.full(40, past[-1])
        return {
            kind: rows
            for kind, rows in found.items()
            if not np.array_equal(rows, coming[: len(rows)], equal_nan=True)
        }
