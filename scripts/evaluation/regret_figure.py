"""The figure of the synthetic scoreboard: each scenario's regret over each rival's."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clipsgd_jax.plots import style
from evaluation import measures
from evaluation.scoreboards.synthetic import METHODS, RIVALS, ratios

TITLES = {"self_tuning": "cs.SelfTuning", "track": "cs.track", "regress": "cs.regress"}


def _panel(axes: Any, table: pd.DataFrame, method: str, drifts: list[str]) -> None:
    for rival, ratio in ratios(table, method):
        row = list(RIVALS).index(rival)
        kind = table["drift"][ratio.index].map(drifts.index).to_numpy()
        height = row + 0.7 * ((kind + 0.5) / len(drifts) - 0.5)
        axes.scatter(ratio, height, s=11, c=np.array(style.COLORS)[kind], alpha=0.7, lw=0)
        axes.vlines(measures.geometric_mean(ratio), row - 0.4, row + 0.4, style.BLACK, lw=2)
    axes.axvline(1, color=style.GREY, linestyle="--", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(RIVALS)), RIVALS.values())


def draw(table: pd.DataFrame, path: Path) -> None:
    """Draw the main suite from the whole table: a column for each task, a row for each method."""
    table = table[table["suite"] == "main"]
    drifts = list(table["drift"].unique())
    with style.figure(path, 2, 2, size=(11, 8.4), sharex=True, sharey=True) as (figure, panels):
        for column, (task, methods) in zip(panels.T, METHODS.items(), strict=True):
            rows = table[table["task"] == task]
            for axes, method in zip(column, methods, strict=True):
                _panel(axes, rows, method, drifts)
                axes.set_title(f"{TITLES[method]}, {task}: {len(rows)} scenarios")
            column[-1].set_xlabel("Our regret ÷ the rival's (below 1, we win)")
        first = panels[0, 0]
        first.invert_yaxis()
        for drift, color in zip(drifts, style.COLORS, strict=False):
            first.scatter([], [], color=color, label=f"drift: {drift}")
        first.plot([], [], "|", color=style.BLACK, ms=10, mew=2, label="geometric mean")
        figure.legend(loc="outside lower center", ncols=len(drifts) + 1)
        figure.suptitle("No settings, against rivals tuned for each scenario in hindsight")
