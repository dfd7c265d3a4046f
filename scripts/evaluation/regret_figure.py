"""The figure of the synthetic scoreboard: each scenario's regret over each rival's."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from clipsgd_jax.plots import style
from evaluation import measures
from evaluation.scoreboards.synthetic import RIVALS, ratios

METHOD = "self_tuning"
SUITE_NAMES = {"main": "First suite", "other": "Second suite", "wide": "Third suite"}
# The suites' drifts, by kind. A kind's place in this dict gives its colour.
KINDS = {
    "none": ("none",),
    "slow walk": ("slow walk",),
    "fast walk": ("fast walk",),
    "jumps": ("jumps", "small jumps", "large jumps"),
    "sine or ramp": ("sine", "fast sine", "ramp"),
}
_PLACES = {drift: place for place, drifts in enumerate(KINDS.values()) for drift in drifts}
_LEAST = 0.05  # Smaller ratios are drawn at this edge, so that the contest near 1 can be seen.


def _panel(axes: Any, table: pd.DataFrame) -> None:
    for rival, ratio in ratios(table, METHOD):
        row = list(RIVALS).index(rival)
        kind = table["drift"][ratio.index].map(_PLACES).to_numpy()
        height = row + 0.7 * ((kind + 0.5) / len(KINDS) - 0.5)
        colors = np.array(style.COLORS)[kind]
        axes.scatter(ratio.clip(lower=_LEAST), height, s=11, c=colors, alpha=0.7, lw=0)
        middle = max(measures.geometric_mean(ratio), _LEAST)
        axes.vlines(middle, row - 0.4, row + 0.4, style.BLACK, lw=2)
    axes.axvline(1, color=style.GREY, linestyle="--", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks([_LEAST, 0.1, 0.25, 0.5, 1, 2], [f"≤{_LEAST}", "0.1", "0.25", "0.5", "1", "2"])
    axes.minorticks_off()
    axes.set_yticks(range(len(RIVALS)), RIVALS.values())


def draw(table: pd.DataFrame, path: Path) -> None:
    """Draw self-tuning's scores from the whole table: a column for each suite, a row for a task."""
    with style.figure(path, 2, 3, size=(13, 10), sharex=True, sharey=True) as (figure, panels):
        for axes, ((task, suite), rows) in zip(
            panels.flat, table.groupby(["task", "suite"]), strict=True
        ):
            _panel(axes, rows)
            sizes = ", ".join(map(str, rows["dimension"].unique()))
            axes.set_title(f"{SUITE_NAMES[suite]}: {task}, d = {sizes}")
        for axes in panels[-1]:
            axes.set_xlabel("Our regret ÷ the rival's (below 1, we win)")
        first = panels[0, 0]
        first.invert_yaxis()
        for kind, color in zip(KINDS, style.COLORS, strict=False):
            first.scatter([], [], color=color, label=f"drift: {kind}")
        first.plot([], [], "|", color=style.BLACK, ms=10, mew=2, label="geometric mean")
        figure.legend(loc="outside lower center", ncols=len(KINDS) + 1)
        figure.suptitle(
            "cs.SelfTuning with no settings, against rivals tuned for each scenario in hindsight"
        )
