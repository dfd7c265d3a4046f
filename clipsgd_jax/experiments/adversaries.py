"""Regret against the budget Λ of each adversary, and the α that is best under it."""

from pathlib import Path
from typing import Any

import numpy as np

import clipsgd_jax as cs
from clipsgd_jax.experiments import tables
from clipsgd_jax.plots import style

ROWS, SEEDS, DIMENSION, SIGMA = 10_000, 10, 16, 5**0.5
BUDGETS = (0, 1, 3, 10, 30, 100, 300, 1000, 3000)
ALPHAS = np.arange(21) / 20
ALPHA = 0.6
"""The α that the figure shows, which is the best one without corruption."""
SIZES = {"huge": 1000.0, "moderate": 6 * SIGMA}
"""How far away a corrupted sample is."""
RADIUS = 3.0
"""Of the guarded estimator's ball. The truth stays within half of it."""
GRADIENT_BOUND = 1.5 * RADIUS
GUARD_LEVEL = 2 * GRADIENT_BOUND

RATE, LEVEL = cs.schedules.DoublingRate(ALPHA), cs.schedules.DoublingClip()
_OUTLIER = cs.streams.Constant(1.0)
ADVERSARIES: dict[str, tuple[str, Any]] = {
    "periodic": ("Periodic", cs.adversaries.Periodic(0, ROWS, _OUTLIER)),
    "random": ("Random", cs.adversaries.Random(0, ROWS, _OUTLIER)),
    "burst": ("One burst, from T/2", cs.adversaries.Burst(0, ROWS // 2, _OUTLIER)),
    "along_error": ("Along the error, every third row", cs.adversaries.AlongError(0, 1000, 3)),
    "largest_steps": ("On the largest steps", cs.adversaries.LargestSteps(0, ROWS, RATE, LEVEL)),
}
_COLORS = style.METHOD_COLORS
METHODS: dict[str, dict[str, Any]] = {
    "plain_sgd": {"label": f"plain SGD, $η = 1/H^{{{ALPHA}}}$", "color": _COLORS["plain_sgd"]},
    "clipped_sgd": {
        "label": "clipped, the paper's $λ = 2H^{0.25}$",
        "color": _COLORS["clipped_sgd"],
    },
    "tightly_clipped": {"label": "clipped, λ = σ", "color": style.SKY},
    "self_tuning": {"label": "self-tuning", "color": _COLORS["self_tuning"]},
    "guarded": {
        "label": f"self-tuning, in a ball of radius {RADIUS:g}, λ = {GUARD_LEVEL:g}",
        "color": style.ORANGE,
    },
}
RULES: dict[str, dict[str, Any]] = {
    "fixed_beta": {"color": _COLORS["clipped_sgd"]},
    "theorem_5_1": {
        "label": "clipped, Theorem 5.1's $λ = 2GT^{α/3}$, G = 3",
        "color": style.shades(2)[1],
        "marker": "s",
        "linestyle": "--",
    },
}


def _sweep(estimators: Any, adversary: Any, sizes: list[float], grid: dict[Any, Any]) -> Any:
    """The results by estimator, size, budget, the grid's axes and seed."""
    noise = cs.streams.Radial(cs.streams.Pareto(3.0, SIGMA))
    stream = cs.streams.Mean(DIMENSION, cs.streams.PowerWalk(0.5, ROWS), noise)
    sized: dict[str, Any] = {"value": np.divide(sizes, DIMENSION**0.5)}
    grid = ({"size": sizes} if hasattr(adversary, "size") else sized) | {"budget": BUDGETS} | grid
    return cs.sweep(estimators, stream, grid, steps=ROWS, seeds=SEEDS, adversary=adversary)


def _bound(path_length: float, budget: int) -> np.ndarray:
    return cs.theory.self_tuning_bound(
        horizon=ROWS,
        clip_norm=GUARD_LEVEL,
        diameter=2 * RADIUS,
        gradient_bound=GRADIENT_BOUND,
        total_variance=SIGMA**2,
        path_length=path_length,
        corruptions=budget,
    )


def measure(progress: tables.Report | None = None) -> tuple[list[tables.Row], list[tables.Row]]:
    """Return each method's regret, and each rule's best α against huge outliers, seed by seed."""
    fixed = [cs.ClippedSGD(cs.losses.mean, RATE, level) for level in (np.inf, LEVEL, SIGMA)]
    guarded = cs.SelfTuning(cs.losses.mean, cs.projections.Ball(RADIUS), GUARD_LEVEL)
    methods = dict(zip(METHODS, [*fixed, cs.SelfTuning(cs.losses.mean), guarded], strict=True))
    tied = cs.theory.theorem_5_1(alpha=ALPHA, horizon=ROWS, gradient_bound=3.0)
    rules = dict(zip(RULES, [methods["clipped_sgd"], tied], strict=True))
    names = "fixed_beta.estimator.learning_rate.alpha", "theorem_5_1.constants.alpha"
    alphas = {names: np.column_stack([ALPHAS, ALPHAS])}
    regrets, best = [], []
    for name, (_, adversary) in tables.counted(list(ADVERSARIES.items()), progress):
        result = _sweep(methods, adversary, list(SIZES.values()), {})
        found, path_length = result.regret, result.path_length.max()
        regrets += [
            {"adversary": name, "corruptions": budget, "method": method}
            | tables.spread(regret)
            | {"outliers": size, "largest": regret.max()}
            | ({"bound": _bound(path_length, budget)} if method == "guarded" else {})
            for method, by_size in zip(METHODS, found, strict=True)
            for size, by_budget in zip(SIZES, by_size, strict=True)
            for budget, regret in zip(BUDGETS, by_budget, strict=True)
        ]
        found = _sweep(rules, adversary, [SIZES["huge"]], alphas).regret[:, 0]
        best += [
            {"adversary": name, "corruptions": budget}
            | tables.spread(ALPHAS[regret.argmin(axis=0)])
            | {"rule": rule, "regret": np.median(regret.min(axis=0))}
            for rule, by_budget in zip(RULES, found, strict=True)
            for budget, regret in zip(BUDGETS, by_budget, strict=True)
        ]
    return regrets, best


def plot(out: Path) -> Path:
    regrets = tables.read(out / "adversaries.csv")
    best, path = tables.read(out / "adversaries_best_alpha.csv"), out / "adversaries.png"
    options: dict[str, Any] = {"sharex": True, "sharey": "row", "squeeze": False}
    options["height_ratios"] = 1.6, 1.6, 1
    with style.figure(path, 3, len(ADVERSARIES), size=(14, 8.6), **options) as (canvas, panels):
        for (*upper, lower), (name, (title, _)) in zip(panels.T, ADVERSARIES.items(), strict=True):
            for axes, size in zip(upper, SIZES, strict=True):
                for method, look in METHODS.items():
                    rows = regrets.where(adversary=name, method=method, outliers=size)
                    tables.band(axes, rows, "corruptions", **look)
                rows = regrets.where(adversary=name, method="guarded", outliers=size)
                axes.plot(
                    rows["corruptions"], rows["bound"], ":", color=style.ORANGE, label="its bound"
                )
                most = GRADIENT_BOUND * ROWS
                axes.axhline(most, color=style.GREY, lw=1, label="the most in that ball")
                axes.set_yscale("log")
            for rule, look in RULES.items():
                tables.band(lower, best.where(adversary=name, rule=rule), "corruptions", **look)
            upper[0].set_title(title)
            lower.set_xscale("symlog", linthresh=1, linscale=0.5)
            lower.set(xlabel="budget Λ", xlim=(-0.3, 1.5 * BUDGETS[-1]))
        for axes, distance in zip(panels[:, 0], SIZES.values(), strict=False):
            axes.set_ylabel(f"regret, with outliers at {distance / SIGMA:.0f}σ")
        panels[-1, 0].set_ylabel(f"best α, with\noutliers at {SIZES['huge'] / SIGMA:.0f}σ")
        lines = upper[0].get_legend_handles_labels()[0] + lower.get_legend_handles_labels()[0]
        canvas.legend(handles=lines, loc="outside lower center", ncols=5)
        canvas.suptitle(
            f"The paper's mean stream with σ² = 5, κ = 0.5, d = {DIMENSION}, T = {ROWS:,}; "
            f"median and 5–95% of {SEEDS} seeds"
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
