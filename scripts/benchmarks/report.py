"""The benchmark's tables and its plot."""

import math
import re
from pathlib import Path

import numpy as np

from benchmarks.exporter import STEP
from benchmarks.setup import Row
from clipsgd_jax.experiments import tables
from clipsgd_jax.plots import style

_COMPILED = ("cs.", "jax ", "plain", "lax.", "numba", "clipsgd track")
Cells = dict[str, str]


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _time(seconds: float) -> str:
    scale, unit = next(
        pair
        for pair in [(1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")]
        if seconds * pair[0] >= 1 or pair[1] == "ns"
    )
    return f"{_rounded(seconds * scale)} {unit}"


def _grid(lines: list[Cells]) -> str:
    """A Markdown table, without its empty columns."""
    header = [name for name in lines[0] if any(line[name] for line in lines)]
    rows = [header, ["---"] * len(header), *([line[name] for name in header] for line in lines)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _if_known(value: float, form: str) -> str:
    return "" if math.isnan(value) else form.format(value)


def _timing(row: Row, first: Row) -> Cells:
    compiles = row["program"].startswith(_COMPILED) or row["section"] == "options"
    allocated = row.get("allocated_mb", math.nan)
    compiling = row.get("compile_seconds", math.nan) if compiles else math.nan
    difference = math.nan if row is first else row.get("difference", math.nan)
    return {
        "Work": row["work"] if row is first else "",
        "Program": row["program"],
        f"Time per {row['unit']}": _time(row["seconds"]),
        "Ratio": _rounded(row["seconds"] / first["seconds"]),
        "Error": _if_known(row.get("error", math.nan), "{:.2f}"),
        "Compile": _if_known(compiling, "{:.1f} s"),
        "State": _if_known(row.get("state_kb", math.nan), "{:,.1f} kB"),
        "Allocated": _if_known(allocated, "{:,.1f} MB"),
        "Its ratio": _if_known(allocated / first.get("allocated_mb", math.nan), "{:.3g}"),
        "Peak memory": _if_known(row["peak_mb"], "{:,.0f} MB"),
        "Difference": _if_known(difference, "{:.1g}"),
    }


def _memory(row: Row, _: Row) -> Cells:
    return {
        "A series after": row["work"],
        "Its state": f"{row['state_kb']:.1f} kB",
        "Keys in the run": f"{row['size']:,.0f}",
        "Peak memory of the process": f"{row['peak_mb']:,.0f} MB",
    }


def _polls(row: Row, _: Row) -> Cells:
    return {
        f"Polls of {row['work']}": row["program"],
        "CPU time for each": _time(row["seconds"]),
        "Share of one core": f"{row['seconds'] / STEP:.1%}",
        "Most memory between polls": f"{row['peak_mb']:,.0f} MB",
    }


def _lines(section: str, table: tables.Table) -> list[Cells]:
    lines, cells = [], {"memory": _memory, "watch": _polls}.get(section, _timing)
    for work in table.distinct("work"):
        group = table.where(work=work)
        columns = (column.tolist() for column in group.values())
        rows = [dict(zip(group, values, strict=True)) for values in zip(*columns, strict=True)]
        lines += [cells(row, rows[0]) for row in rows]
    return lines


def markdown(table: tables.Table) -> dict[str, str]:
    """Each section's table, with the machine that it was measured on. One is a plot instead."""
    found = {}
    for section in table.distinct("section"):
        if section != "scaling":
            rows = table.where(section=section)
            found[section] = f"{_grid(_lines(section, rows))}\n\n{rows['machine'][0]}."
    return found


def update_page(page: Path, sections: dict[str, str]) -> None:
    """Put each table between the page's two comments that name its section."""

    def filled(marked: re.Match[str]) -> str:
        return f"<!-- {marked[1]} -->\n\n{sections.get(marked[1], '')}\n\n<!-- /{marked[1]} -->"

    text = re.sub(r"(?s)<!-- (\w+) -->.*?<!-- /\1 -->", filled, page.read_text("utf-8"))
    page.write_text(text, "utf-8")


def plot(path: Path, table: tables.Table) -> None:
    with style.figure(path, 1, 4, size=(12, 3.5), sharey=True) as (figure, panels):
        for work, axes in zip(table.distinct("work"), panels, strict=True):
            rows = table.where(work=work)
            sizes, seconds = rows["size"], rows["seconds"]
            axes.loglog(sizes, seconds, "o-", label="steady time")
            axes.loglog(sizes, rows["compile_seconds"], "s-", label="compile time")
            line = seconds[-1] * sizes / sizes[-1]
            axes.loglog(sizes, line, ":", color=style.GREY, label="proportional")
            peak = f"{np.min(rows['peak_mb']):,.0f} to {np.max(rows['peak_mb']):,.0f} MB"
            axes.set(xlabel=work, title=f"{rows['program'][0]}: {peak}")
        panels[0].set_ylabel("seconds")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
