"""The Numenta Anomaly Benchmark: its labelled series, and its score in the Standard profile.

Ahmad, Lavin, Purdy and Agha (2017), doi:10.1016/j.neucom.2017.04.070.
"""

import csv
import io
import json
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

FALSE_ALARM_COST = 0.11


class Series(NamedTuple):
    name: str
    values: np.ndarray
    windows: list[tuple[int, int]]  # The first and last row of each labelled anomaly.

    @property
    def probation(self) -> int:
        """The first rows, which are not judged."""
        return min(int(0.15 * len(self.values)), 750)


def load(archive: Path) -> list[Series]:
    """Read the real series in a tar file of NAB's ``data`` and ``labels`` folders."""
    with tarfile.open(archive) as tar:
        texts = {
            member.name: file.read().decode() for member in tar if (file := tar.extractfile(member))
        }
    labels = [text for name, text in texts.items() if name.endswith("combined_windows.json")]
    if not labels:
        raise ValueError(f"{archive} has no labels/combined_windows.json")
    windows, series = json.loads(labels[0]), []
    for path in sorted(Path(name) for name in texts if name.endswith(".csv")):
        spans = windows.get(f"{path.parent.name}/{path.name}")
        if spans is not None and path.parent.name.startswith("real"):
            _, *rows = csv.reader(io.StringIO(texts[path.as_posix()]))
            times, values = zip(*rows, strict=True)
            found = [(times.index(first[:19]), times.index(last[:19])) for first, last in spans]
            series.append(Series(path.stem, np.array(values, float), found))
    return series


def _sigmoid(position: float) -> float:
    """From 1 well before a window's end, through 0 there, to −1. The unit is its width."""
    return 2 / (1 + np.exp(5 * position)) - 1 if position <= 3 else -1.0


def points(series: Series, alarms: np.ndarray) -> float:
    """Up to 2 for the first alarm in each window, the earlier the more, less the false alarms."""
    total, found = 0.0, set()
    for row in series.probation + np.flatnonzero(alarms[series.probation :]):
        first, last = max((span for span in series.windows if span[0] <= row), default=(-1, -1))
        if last < 0:
            total -= FALSE_ALARM_COST
        elif row > last:
            total += FALSE_ALARM_COST * _sigmoid((row - last) / (last - first))
        elif first not in found:
            found.add(first)
            total += 1 + _sigmoid((row - last - 1) / (last - first + 1)) / _sigmoid(-1)
    return total


def perfect(corpus: Sequence[Series]) -> float:
    return 2.0 * sum(last >= series.probation for series in corpus for _, last in series.windows)


def score(corpus: Sequence[Series], alarms: Sequence[np.ndarray]) -> float:
    """0 for no alarms, and 100 for one on the first row of every window."""
    total = sum(points(*pair) for pair in zip(corpus, alarms, strict=True))
    return 100 * total / perfect(corpus)
