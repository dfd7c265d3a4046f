"""Figure 4: how regret grows over time, with √T rows corrupted."""

from pathlib import Path

from matplotlib.ticker import StrMethodFormatter

from clipsgd_jax.experiments import tables
from clipsgd_jax.experiments.regret_by_alpha import RIVALS, TASK_NAMES
from clipsgd_jax.plots import style


def plot(path: Path, curves: tables.Table, note: str) -> Path:
    tasks, kappas = curves.distinct("task"), curves.distinct("kappa")
    layout = len(tasks), len(kappas)
    with style.figure(path, *layout, size=(13, 6.6), sharex=True, sharey="row") as (
        figure,
        grid,
    ):
        for task, row in zip(tasks, grid, strict=True):
            for kappa, axes in zip(kappas, row, strict=True):
                here = curves.where(task=task, kappa=kappa)
                clipped = here.where(method="clipped_sgd")
                alphas = clipped.distinct("alpha")
                for alpha, color in zip(alphas, style.shades(len(alphas)), strict=True):
                    line = clipped.where(alpha=alpha)
                    tables.band(axes, line, "t", color=color, marker="", label=f"α = {alpha:g}")
                for method, look in RIVALS.items():
                    tables.band(axes, here.where(method=method), "t", marker="", **look)
                axes.set(title=f"{TASK_NAMES[task]}, κ = {kappa:g}", xlim=(0, None))
            row[0].set(ylabel="regret so far", ylim=(0, None))
            row[0].yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
            row[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
        for axes in grid[-1]:
            axes.set_xlabel("row t")
        count = curves["corruptions"][0]
        figure.suptitle(f"Figure 4. Regret over time, with {count:g} rows corrupted\n{note}")
    return path
