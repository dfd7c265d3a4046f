"""The list that ends a run: the strongest alarms, kept in bounded memory."""

import numpy as np

from clipsgd_jax.cli.models import Answer
from clipsgd_jax.io.problems import counted
from clipsgd_jax.io.table import Batch

LISTED = 10
_CAUSES = 3


def when(batch: Batch, row: int, unit: str) -> str:
    """A row's time as it was typed, or else its place in the file."""
    time = None if batch.time is None else batch.time[row].cast("string").as_py()
    return time or f"{unit} {batch.lines[row]}"


def series_name(name: str, key: str | None) -> str:
    return name if key is None else f"{name} [{key}]"


def _figures(answer: Answer, row: int, column: int) -> tuple[str, str]:
    """A value and what was expected, with enough digits to tell them apart at a level of 1e9."""
    value, expected = float(answer.values[row, column]), float(answer.expected[row, column])
    if answer.classes:
        return answer.classes[int(value)], answer.classes[int(expected)]
    gap = abs(value - expected)
    lost = np.log10(max(abs(value), abs(expected)) / gap) if 0 < gap < np.inf else 0
    digits = int(min(max(lost + 3, 5), 15))
    return f"{value:.15g}", f"{expected:.{digits}g}"


class Incidents:
    """With ``joint``, the series that a row's alarm blames are one incident."""

    def __init__(self, series: list[str], unit: str, *, joint: bool) -> None:
        self._series, self._unit, self._joint = series, unit, joint
        self.count = 0
        self._strongest: list[tuple[float, int, list[list[str]]]] = []

    def add(self, batch: Batch, answer: Answer) -> None:
        rows, columns = np.nonzero(answer.alarm)
        if self._joint:
            rows, firsts = np.unique(rows, return_index=True)
            columns = columns[firsts]
        self.count += len(rows)
        scores = np.nan_to_num(answer.score[rows, columns])
        for index in np.argsort(-scores, kind="stable")[:LISTED]:
            row = int(rows[index])
            key = None if batch.key is None else batch.key[row].as_py()
            blamed = np.flatnonzero(answer.alarm[row]) if self._joint else [columns[index]]
            table = [
                [
                    when(batch, row, self._unit),
                    series_name(self._series[column], key),
                    *_figures(answer, row, column),
                    f"{scores[index]:.1f}",
                ]
                for column in blamed[:_CAUSES]
            ]
            self._strongest.append((-scores[index], int(batch.lines[row]), table))
        self._strongest = sorted(self._strongest)[:LISTED]

    def report(self) -> list[str]:
        if not self.count:
            return ["no incidents"]
        table = [["time", "series", "value", "expected", "score"]]
        for _, _, rows in sorted(self._strongest, key=lambda incident: incident[1]):
            table += [[cell[:60] for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        title = counted(self.count, "incident") + f", the strongest {LISTED}" * (
            self.count > LISTED
        )
        aligned = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return [f"{title}:", *(f"  {line}" for line in aligned)]
