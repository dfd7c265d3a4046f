"""The benchmark's tables and its plot."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from clipsgd_jax.experiments import plotting, tables

START, END = "<!-- benchmark: start -->", "<!-- benchmark: end -->"

# For each section: a peer, and how many times faster than it we aim to be.
_TARGETS = {
    "sweeps": {"plain vmaps": 2, "numba": 2},
    "run": {"numba": 1 / 1.25, "river": 20, "Vowpal Wabbit": 20},
    "track": {"river": 5},
}
# Where the peer comes first: our programs, and how many times its time they may take.
_LIMITS = {"commands": {"clipsgd --help": 0.25, "clipsgd track": 1.5}, "events": {"cs.": 3}}
_COMPILED = ("cs.", "plain", "lax.", "numba", "clipsgd track")
_TITLES = {
    "sweeps": "Sweeps",
    "run": "One stream",
    "track": "Many series",
    "events": "One event",
    "commands": "Start-up",
}


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _time(seconds: float) -> str:
    scale, unit = next(
        pair
        for pair in [(1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")]
        if seconds * pair[0] >= 1 or pair[1] == "ns"
    )
    return f"{_rounded(seconds * scale)} {unit}"


def _verdict(section: str, program: str, ratio: float, version: str) -> str:
    """Judge a row by its time over the first row's. Only the first JAX version has targets."""
    if section in _LIMITS:
        most = next((v for name, v in _LIMITS[section].items() if program.startswith(name)), None)
        return "" if most is None else f"≤ {most:g}: {'met' if ratio <= most else '**missed**'}"
    least = _TARGETS[section].get(program.removesuffix(f", {version}"))
    return "" if least is None else f"≥ {least:g}: {'met' if ratio >= least else '**missed**'}"


def _lines(section: str, table: tables.Table) -> list[str]:
    unit = table["unit"][0]
    header = ["Work", "Program", f"Time per {unit}", "Ratio", "Target", "Compile", "Peak memory"]
    header += ["Difference"] * (section in ("sweeps", "run"))
    lines = [header, ["---"] * len(header)]
    for work in table.distinct("work"):
        group = table.where(work=work)
        version = group["program"][0].rpartition(", ")[2]
        for index, program in enumerate(group["program"]):
            row: dict[str, Any] = {name: column[index] for name, column in group.items()}
            ratio = row["seconds"] / group["seconds"][0]
            cells = [work if index == 0 else "", program, _time(row["seconds"]), _rounded(ratio)]
            cells.append(_verdict(section, program, ratio, version))
            compiling, peak = row["compile_seconds"], row["peak_mb"]
            compiles = program.startswith(_COMPILED)
            cells.append(f"{compiling:.1f} s" if compiles else "")
            cells.append("" if math.isnan(peak) else f"{peak:,.0f} MB")
            difference = row.get("difference", math.nan)
            cells.append("" if index == 0 or math.isnan(difference) else f"{difference:.1g}")
            lines.append(cells[: len(header)])
    return [f"| {' | '.join(cells)} |" for cells in lines]


def markdown(table: tables.Table) -> str:
    parts = []
    for section, title in _TITLES.items():
        if len((rows := table.where(section=section))["work"]):
            parts += [f"### {title}", f"{rows['machine'][0]}.", "\n".join(_lines(section, rows))]
    return "\n\n".join(parts)


def update_page(page: Path, text: str) -> None:
    """Replace what stands between the page's two markers."""
    before, _, rest = page.read_text(encoding="utf-8").partition(START)
    page.write_text(f"{before}{START}\n\n{text}\n\n{rest[rest.index(END) :]}", encoding="utf-8")


def plot(path: Path, table: tables.Table) -> None:
    with plotting.figure(path, 1, 4, size=(12, 3.5), sharey=True) as (figure, panels):
        for work, axes in zip(table.distinct("work"), panels, strict=True):
            rows = table.where(work=work)
            sizes, seconds = rows["size"], rows["seconds"]
            axes.loglog(sizes, seconds, "o-", label="steady time")
            axes.loglog(sizes, rows["compile_seconds"], "s-", label="compile time")
            line = seconds[-1] * sizes / sizes[-1]
            axes.loglog(sizes, line, ":", color=plotting.GREY, label="proportional")
            peak = f"{np.min(rows['peak_mb']):,.0f} to {np.max(rows['peak_mb']):,.0f} MB"
            axes.set(xlabel=work, title=f"{rows['program'][0]}: {peak}")
        panels[0].set_ylabel("seconds")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
