"""Regret against the budget Λ of each adversary, for clipped, plain and self-tuning SGD."""

from pathlib import Path
from typing import Any

import numpy as np

import clipsgd_jax as cs
from clipsgd_jax.experiments import plotting, tables

ROWS, SEEDS, DIMENSION = 10_000, 10, 16
BUDGETS = (0, 1, 3, 10, 30, 100, 300, 1000, 3000)
ALPHAS = np.arange(6, 21) / 20
ALPHA = 0.6
"""The α that the figure shows, which is the best one without corruption."""
SIZE = 1000.0

RATE, LEVEL = cs.schedules.DoublingRate(ALPHA), cs.schedules.DoublingClip()
_OUTLIER = cs.streams.Constant(SIZE / DIMENSION**0.5)
ADVERSARIES: dict[str, tuple[str, Any]] = {
    "periodic": ("Periodic", cs.adversaries.Periodic(0, ROWS, _OUTLIER)),
    "random": ("Random", cs.adversaries.Random(0, ROWS, _OUTLIER)),
    "burst": ("One burst, from T/2", cs.adversaries.Burst(0, ROWS // 2, _OUTLIER)),
    "along_error": (
        "Along the error, every third row",
        cs.adversaries.AlongError(0, 1000, 3, SIZE),
    ),
    "largest_steps": (
        "On the largest steps",
        cs.adversaries.LargestSteps(0, ROWS, RATE, LEVEL, SIZE),
    ),
}
METHODS = {
    "plain_sgd": (f"plain SGD, $η = 1/H^{{{ALPHA}}}$", plotting.GREY),
    "clipped_sgd": ("clipped SGD, the same η and $λ = 2H^{0.25}$", plotting.BLUE),
    "self_tuning": ("self-tuning", plotting.RED),
}


def measure(progress: tables.Report | None = None) -> tuple[list[tables.Row], list[tables.Row]]:
    """Return each method's regret, and the α that is best for clipped SGD, seed by seed."""
    noise = cs.streams.Radial(cs.streams.Pareto(3.0, 5**0.5))
    stream = cs.streams.Mean(DIMENSION, cs.streams.PowerWalk(0.5, ROWS), noise)
    settings = [(ALPHA, np.inf), *((alpha, LEVEL.scale) for alpha in ALPHAS)]
    names = "estimator.learning_rate.alpha", "estimator.clip_norm.scale"
    regrets, best = [], []
    for name, (_, adversary) in tables.counted(list(ADVERSARIES.items()), progress):
        options: dict[str, Any] = {"steps": ROWS, "seeds": SEEDS, "adversary": adversary}
        estimator = cs.ClippedSGD(cs.losses.mean, RATE, LEVEL)
        fixed = cs.sweep(estimator, stream, {"budget": BUDGETS, names: settings}, **options).regret
        tuned = cs.sweep(
            cs.SelfTuning(cs.losses.mean), stream, {"budget": BUDGETS}, **options
        ).regret
        for budget, (plain, *clipped), self_tuning in zip(BUDGETS, fixed, tuned, strict=True):
            case = {"adversary": name, "corruptions": budget}
            shown = plain, clipped[ALPHAS.tolist().index(ALPHA)], self_tuning
            regrets += [
                case | {"method": method} | tables.spread(regret)
                for method, regret in zip(METHODS, shown, strict=True)
            ]
            best.append(case | tables.spread(ALPHAS[np.argmin(clipped, axis=0)]))
    return regrets, best


def plot(out: Path) -> Path:
    regrets = tables.read(out / "adversaries.csv")
    best, path = tables.read(out / "adversaries_best_alpha.csv"), out / "adversaries.png"
    options: dict[str, Any] = {
        "sharex": True,
        "sharey": "row",
        "height_ratios": (2.2, 1),
        "squeeze": False,
    }
    with plotting.figure(path, 2, len(ADVERSARIES), size=(14, 5.8), **options) as (canvas, panels):
        for (upper, lower), (name, (title, _)) in zip(panels.T, ADVERSARIES.items(), strict=True):
            for method, (label, color) in METHODS.items():
                rows = regrets.where(adversary=name, method=method)
                tables.band(upper, rows, "corruptions", color=color, label=label)
            tables.band(lower, best.where(adversary=name), "corruptions", color=plotting.BLUE)
            upper.set(yscale="log", title=title)
            lower.set_xscale("symlog", linthresh=1, linscale=0.5)
            lower.set(xlabel="budget Λ", xlim=(-0.3, 1.5 * BUDGETS[-1]))
        panels[0, 0].set_ylabel("regret")
        panels[1, 0].set_ylabel("best α for\nclipped SGD")
        canvas.legend(*upper.get_legend_handles_labels(), loc="outside lower center", ncols=3)
        canvas.suptitle(
            f"Corrupted samples {SIZE:,.0f} units away: the paper's mean stream with κ = 0.5, "
            f"d = {DIMENSION}, T = {ROWS:,}; median and 5–95% of {SEEDS} seeds"
        )
    return path


def reproduce(
    out: Path, data_dir: Path | None = None, progress: tables.Report | None = None
) -> list[Path]:
    regrets, best = measure(progress)
    return [
        tables.write(out / "adversaries.csv", regrets),
        tables.write(out / "adversaries_best_alpha.csv", best),
        plot(out),
    ]
