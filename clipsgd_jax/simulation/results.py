"""A sweep's results, labelled by axis."""

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from clipsgd_jax.data.runs import percentile

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, repr=False)
class SweepResult:
    """What ``sweep`` returns: NumPy arrays with the grid's axes in order, then the seeds.

    Where the sweep had a measure, or its stream no truth, "regret" is the sum of the rows' scores.

    Attributes:
        seeds: the seeds.
        times: the rows, counted from 1, at which ``curve`` was recorded.
        curve: the regret so far, of shape (*axes, seeds, times).
        path_length: how far the truth moved, of shape (*axes, seeds).
        corruptions: how many rows the adversary altered, of shape (*axes, seeds).
    """

    _labels: list[dict[str, np.ndarray]]
    seeds: np.ndarray
    times: np.ndarray
    curve: np.ndarray
    path_length: np.ndarray
    corruptions: np.ndarray
    _score: str = "regret"

    @property
    def axes(self) -> dict[str, np.ndarray]:
        """Each axis's name and values. Names that move together go by the first of them."""
        return dict(next(iter(labels.items())) for labels in self._labels)

    @property
    def regret(self) -> np.ndarray:
        """The final regret, of shape (*axes, seeds)."""
        return self.curve[..., -1]

    @property
    def median(self) -> np.ndarray:
        """The median regret over the seeds."""
        return percentile(self.regret, 50)

    @property
    def p05(self) -> np.ndarray:
        """The lower edge of the 5–95% band over the seeds."""
        return percentile(self.regret, 5)

    @property
    def p95(self) -> np.ndarray:
        """The upper edge of the 5–95% band over the seeds."""
        return percentile(self.regret, 95)

    @property
    def best(self) -> dict[str, Any]:
        """The setting with the least median regret. Fix the stream's axes with ``select`` first."""
        median = self.median
        if not np.isfinite(median).any():
            raise ValueError("every setting diverged, so none is best")
        return self._setting(np.unravel_index(np.argmin(median), median.shape))

    def _setting(self, index: tuple[Any, ...]) -> dict[str, Any]:
        return {
            name: values[position].tolist()
            for labels, position in zip(self._labels, index, strict=True)
            for name, values in labels.items()
        }

    def rows(self) -> list[dict[str, Any]]:
        """A row for each setting, with its median, p05 and p95."""
        summaries = {"median": self.median, "p05": self.p05, "p95": self.p95}
        return [
            self._setting(index) | {name: float(each[index]) for name, each in summaries.items()}
            for index in np.ndindex(self.regret.shape[:-1])
        ]

    def to_frame(self) -> "pandas.DataFrame":
        """``rows()`` as a pandas data frame."""
        import pandas

        return pandas.DataFrame(self.rows())

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the median over the seeds; return the matplotlib figure, and save it to ``path``.

        With several ``points``, it shows curves over time with their 5–95% bands: one for each of
        up to eight settings, or else for each named estimator at its best. Otherwise it shows the
        final score: against one axis with its band, or as a heat map of two. ``select`` fixes any
        further axes.
        """
        from clipsgd_jax.plots import sweeps

        return sweeps.draw(self, self._score, None if path is None else Path(path))

    def select(self, **setting: Any) -> "SweepResult":
        """Fix some axes at one of their values and drop them, as in ``select(kappa=0.5)``."""
        axes = self.axes
        if unknown := [name for name in setting if name not in axes]:
            raise ValueError(f"there is no axis {unknown[0]!r}; the axes are {list(axes)}")
        index = tuple(
            _position(name, values, setting[name]) if name in setting else slice(None)
            for name, values in axes.items()
        )
        return dataclasses.replace(
            self,
            _labels=[
                each for name, each in zip(axes, self._labels, strict=True) if name not in setting
            ],
            curve=self.curve[index],
            path_length=self.path_length[index],
            corruptions=self.corruptions[index],
        )

    def __repr__(self) -> str:
        sizes = [f"{name}: {len(values)}" for name, values in self.axes.items()]
        sizes += [f"seeds: {len(self.seeds)}", f"times: {len(self.times)}"]
        return f"SweepResult({', '.join(sizes)})"


def _position(name: str, values: np.ndarray, wanted: Any) -> int:
    """Where a value lies on an axis: exactly, or else to rounding, so that 0.3 finds 3 × 0.1."""
    if values.dtype.kind == "U" and wanted in values.tolist():
        return values.tolist().index(wanted)
    for tolerance in () if values.dtype.kind == "U" else (0, 1e-6):
        close = np.isclose(values, wanted, rtol=tolerance, atol=0, equal_nan=True)
        if (found := np.flatnonzero(close.reshape(len(values), -1).all(axis=1))).size:
            return int(found[0])
    raise ValueError(f"{name} was never {wanted}; its values are {values.tolist()}")
