"""Figures 2 and 3: final regret against α, for each amount of drift and corruption."""

from pathlib import Path
from typing import Any

from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from clipsgd_jax.experiments import tables
from clipsgd_jax.plots import style

_COLORS = style.METHOD_COLORS
TASK_NAMES = {"mean": "Mean estimation", "regression": "Linear regression"}
RIVALS: dict[str, dict[str, Any]] = {
    "baseline": {"label": "baseline, η = 1/(t+1)", "color": _COLORS["baseline"], "linestyle": "--"},
    "self_tuning": {"label": "self-tuning", "color": _COLORS["self_tuning"], "linestyle": "-."},
}


def _panel(axes: Any, clipped: tables.Table, rivals: dict[str, tables.Table]) -> None:
    tables.band(
        axes, clipped, "alpha", color=_COLORS["clipped_sgd"], label="clipped SGD, η = $H^{-α}$"
    )
    for method, rival in rivals.items():
        look = RIVALS[method]
        axes.axhline(rival["median"][0], **look)
        axes.axhspan(rival["p05"][0], rival["p95"][0], color=look["color"], alpha=0.15, lw=0)
    best = clipped["median"].argmin()
    at = clipped["alpha"][best], clipped["median"][best]
    axes.plot(*at, "*", color=style.BLACK, markersize=10, label="best α", zorder=5)
    axes.text(0.97, 0.95, f"best α = {at[0]:g}", transform=axes.transAxes, ha="right", va="top")


def plot(path: Path, task: str, regret: tables.Table, self_tuning: tables.Table, note: str) -> Path:
    regret, self_tuning = regret.where(task=task), self_tuning.where(task=task)
    kappas, counts = regret.distinct("kappa"), regret.distinct("corruptions")
    layout = len(counts), len(kappas)
    with style.figure(path, *layout, size=(12, 6.4), sharex=True, sharey=True) as (figure, grid):
        for count, row in zip(counts, grid, strict=True):
            for kappa, axes in zip(kappas, row, strict=True):
                here = regret.where(kappa=kappa, corruptions=count)
                rivals = {
                    "baseline": here.where(method="baseline"),
                    "self_tuning": self_tuning.where(kappa=kappa, corruptions=count),
                }
                _panel(axes, here.where(method="clipped_sgd"), rivals)
                state = f"{count:g} rows corrupted" if count else "clean"
                axes.set(title=f"κ = {kappa:g}, {state}", yscale="log")
            row[0].set_ylabel("final regret")
        for axes in grid[-1]:
            axes.set_xlabel("α")
        scale = grid[0, 0].yaxis
        scale.set_major_locator(LogLocator(subs=(1, 3)))
        scale.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        scale.set_minor_formatter(NullFormatter())
        number = 2 if task == "mean" else 3
        figure.suptitle(f"Figure {number}. {TASK_NAMES[task]}, with drift $T^κ$\n{note}")
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return path
