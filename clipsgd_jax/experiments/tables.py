"""The tables behind the figures. A plot reads its table, so it can be redrawn without a new run."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from clipsgd_jax.data.runs import percentile

Row = dict[str, Any]
Report = Callable[[int, int], None]
_T = TypeVar("_T")


def counted(items: Sequence[_T], progress: Report | None) -> Iterator[_T]:
    """Yield the items, and report each one as done."""
    for done, item in enumerate(items, start=1):
        yield item
        if progress is not None:
            progress(done, len(items))


def spread(values: Any, prefix: str = "") -> dict[str, float]:
    """The median and the 5–95% band of one value per seed."""
    levels = {"median": 50, "p05": 5, "p95": 95}
    return {prefix + name: float(percentile(values, level)) for name, level in levels.items()}


def _cell(value: Any) -> Any:
    return f"{value:.7g}" if isinstance(value, float | np.floating) else value


def write(path: Path, rows: Iterable[Row]) -> Path:
    """Write rows as CSV. A row may leave out columns."""
    rows = list(rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        columns = list(dict.fromkeys(name for row in rows for name in row))
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return path


class Table(dict[str, np.ndarray]):
    """Columns by name."""

    def where(self, **values: Any) -> "Table":
        """The rows that hold these values."""
        keep = np.all([self[name] == value for name, value in values.items()], axis=0)
        return Table({name: column[keep] for name, column in self.items()})

    def distinct(self, name: str) -> list[Any]:
        """A column's values, in the order in which they first appear."""
        return list(dict.fromkeys(self[name].tolist()))


def _column(cells: Sequence[str]) -> np.ndarray:
    try:
        return np.array([cell or "nan" for cell in cells], float)
    except ValueError:
        return np.array(cells)


def read(path: Path) -> Table:
    """Read a table that ``write`` wrote."""
    with path.open(newline="", encoding="utf-8") as file:
        return Table({name: _column(cells) for name, *cells in zip(*csv.reader(file), strict=True)})


def band(axes: Any, table: Table, x: str, prefix: str = "", **style: Any) -> None:
    """Draw the median against a column, with its 5–95% band."""
    (line,) = axes.plot(table[x], table[f"{prefix}median"], **{"marker": "o"} | style)
    low, high = table[f"{prefix}p05"], table[f"{prefix}p95"]
    axes.fill_between(table[x], low, high, color=line.get_color(), alpha=0.18, linewidth=0)
