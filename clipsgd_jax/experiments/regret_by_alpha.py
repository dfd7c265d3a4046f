"""Figures 2 and 3: final regret against α, for each amount of drift and corruption."""

from pathlib import Path
from typing import Any

from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from clipsgd_jax.experiments import tables
from clipsgd_jax.experiments.regret import OUTLIER
from clipsgd_jax.plots import style

_COLORS = style.METHOD_COLORS
TASK_NAMES = {"mean": "Mean estimation", "regression": "Linear regression"}
RIVALS: dict[str, dict[str, Any]] = {
    "best_beta": {"label": "best (α, β)", "color": _COLORS["best_beta"], "linestyle": "-"},
    "baseline": {"label": "baseline, η = 1/(t+1)", "color": _COLORS["baseline"], "linestyle": "--"},
    "self_tuning": {"label": "self-tuning", "color": _COLORS["self_tuning"], "linestyle": "-."},
}
_IDLE = {"label": "staying at the start", "color": _COLORS["trivial"], "linestyle": ":"}
_CASES = {
    ("mean", "paper"): "{count:g} rows set to 0",
    ("mean", "outliers"): f"{{count:g}} rows set to {OUTLIER:g}",
    ("regression", "paper"): "{count:g} rows corrupted",
    ("regression", "printed-drift"): "corrupted, drift as printed",
}


def _panel(axes: Any, papers: tables.Table, others: tables.Table) -> None:
    clipped = papers.where(method="clipped_sgd")
    label = "clipped SGD, η = $H^{-α}$, λ = $2H^{0.25}$"
    tables.band(axes, clipped, "alpha", color=_COLORS["clipped_sgd"], label=label)
    best = clipped["median"].argmin()
    at = clipped["alpha"][best], clipped["median"][best]
    axes.plot(*at, "*", color=style.BLACK, markersize=10, label="best α", zorder=5)
    for method, look in (RIVALS | {"idle": _IDLE}).items():
        rival = (papers if method == "baseline" else others).where(method=method)
        axes.axhline(rival["median"][0], **look)
        axes.axhspan(rival["p05"][0], rival["p95"][0], color=look["color"], alpha=0.15, lw=0)
    tuned = others.where(method="best_beta")
    pair = f"({tuned['alpha'][0]:g}, {tuned['beta'][0]:g})".replace("-", "−")
    text = f"best α = {at[0]:g}\nbest (α, β) = {pair}"
    axes.text(0.98, 0.98, text, transform=axes.transAxes, ha="right", va="top", fontsize=9)


def plot(path: Path, task: str, papers: tables.Table, others: tables.Table, note: str) -> Path:
    """``papers`` holds the paper's own two methods, and ``others`` the rest."""
    papers, others = papers.where(task=task), others.where(task=task)
    kappas, cases = papers.distinct("kappa"), papers.distinct("case")
    options: dict[str, Any] = {"size": (12, 1 + 2.7 * len(cases)), "sharex": True, "sharey": "row"}
    with style.figure(path, len(cases), len(kappas), **options) as (figure, grid):
        for case, row in zip(cases, grid, strict=True):
            for kappa, axes in zip(kappas, row, strict=True):
                here = papers.where(kappa=kappa, case=case)
                _panel(axes, here, others.where(kappa=kappa, case=case))
                state = _CASES.get((task, case), case).format(count=here["corruptions"][0])
                axes.set(title=f"κ = {kappa:g}, {state}", yscale="log")
            low, high = row[0].get_ylim()
            # The extra height keeps the lines clear of each panel's text.
            row[0].set(ylabel="final regret", ylim=(low, high * (high / low) ** 0.15))
            row[0].yaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=12))
            row[0].yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
            row[0].yaxis.set_minor_formatter(NullFormatter())
        for axes in grid[-1]:
            axes.set_xlabel("α")
        number = 2 if task == "mean" else 3
        figure.suptitle(f"Figure {number}. {TASK_NAMES[task]}, with drift $T^κ$\n{note}")
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return path
