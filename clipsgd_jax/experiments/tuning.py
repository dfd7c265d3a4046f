"""Regret over both exponents of Algorithm 2, and what its doubling costs (Proposition 14.1)."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np

import clipsgd_jax as cs
from clipsgd_jax.experiments import tables
from clipsgd_jax.experiments.regret import ALPHAS, KAPPAS, Setup
from clipsgd_jax.plots import style

SETUP = Setup(seeds=10)
BETAS = np.arange(-5, 6) / 10
CASES = {
    ("mean", "paper"): "Mean, 100 samples set to zero",
    ("mean", "along_error"): "Mean, 100 pushes along the error",
    ("regression", "paper"): "Regression, 100 far features",
}
SPACING = 64
HORIZONS = sorted(factor * SPACING * 2**power for factor in (2, 3) for power in range(10))[:-1]
DOUBLING_ALPHAS = (0.3, 0.6, 0.9)
FIRST_ERRORS = (0.0, 4.0)


def alpha_beta(progress: tables.Report | None = None) -> list[tables.Row]:
    """η = 1/H^α and λ = 2H^β on the paper's streams at κ = 0.5."""
    rows = []
    for task, attack in tables.counted(list(CASES), progress):
        loss = cs.losses.mean if task == "mean" else cs.losses.linear_regression
        pusher = cs.adversaries.AlongError(100, start=100, period=100)
        result = cs.sweep(
            cs.ClippedSGD(loss, cs.schedules.DoublingRate(0.5), cs.schedules.DoublingClip()),
            SETUP.stream(task, kappa=0.5),
            {"beta": BETAS, "alpha": ALPHAS},
            steps=SETUP.steps,
            seeds=SETUP.seeds,
            adversary=SETUP.corruption(task) if attack == "paper" else pusher,
        )
        rows += [{"task": task, "adversary": attack} | row for row in result.rows()]
    return rows


def regression_best_alpha() -> list[tables.Row]:
    """The best α, seed by seed, under each reading of the drift in Figure 3."""
    cases = list(itertools.product(("recommended", "large-drift", "printed-drift"), KAPPAS))
    lengths = [dataclasses.replace(SETUP, reading=name).step_length(k) for name, k in cases]
    settings = cs.schedules.DoublingRate(0.5), cs.schedules.DoublingClip()
    result = cs.sweep(
        cs.ClippedSGD(cs.losses.linear_regression, *settings),
        SETUP.stream("regression"),
        {"step_length": lengths, "alpha": ALPHAS},
        steps=SETUP.steps,
        seeds=SETUP.seeds,
    )
    return [
        {"reading": name, "kappa": kappa, "path_length": path[0, 0]}
        | tables.spread(np.take(ALPHAS, regret.argmin(axis=0)))
        for (name, kappa), path, regret in zip(
            cases, result.path_length, result.regret, strict=True
        )
    ]


def doubling() -> list[tables.Row]:
    """Regret with doubling over regret with a known horizon, both on the same samples."""
    noise = cs.streams.Radial(cs.streams.Pareto(3.0, 5**0.5))
    stream = cs.streams.Mean(16, cs.streams.RandomWalk(0.01), noise)
    starts = np.divide(FIRST_ERRORS, stream.dimension**0.5)
    grid: dict[Any, Any] = {"start": starts, "alpha": DOUBLING_ALPHAS}
    options: dict[str, Any] = {"steps": HORIZONS[-1], "seeds": SETUP.seeds}
    options["points"] = HORIZONS[-1] // SPACING

    settings: Any = cs.schedules.DoublingRate(0.5), cs.schedules.DoublingClip()
    unknown = cs.sweep(cs.ClippedSGD(cs.losses.mean, *settings), stream, grid, **options).curve
    rule = cs.theory.corollary_20_2(alpha=0.5, beta=0.25, horizon=1, gradient_bound=1.0)
    known = cs.sweep(rule, stream, {"horizon": HORIZONS} | grid, **options).curve
    return [
        {"first_error": FIRST_ERRORS[start], "alpha": DOUBLING_ALPHAS[alpha], "horizon": horizon}
        | {"allowed": np.log2(horizon) ** 2}
        | tables.spread((unknown[start, alpha] / curves[start, alpha])[:, horizon // SPACING - 1])
        for start, alpha in np.ndindex(unknown.shape[:2])
        for horizon, curves in zip(HORIZONS, known, strict=True)
    ]


def plot_alpha_beta(out: Path) -> Path:
    table, path = tables.read(out / "alpha_beta.csv"), out / "alpha_beta.png"
    shades = mpl.colors.LogNorm(1, 10)
    with style.figure(path, 1, len(CASES), size=(14, 4.7), sharey=True) as (canvas, _):
        panels = canvas.axes
        for axes, ((task, attack), title) in zip(panels, CASES.items(), strict=True):
            rows = table.where(task=task, adversary=attack)
            least = rows["median"].min()
            ratio = rows["median"] / least
            cells = ratio.reshape(len(BETAS), len(ALPHAS))
            mesh = axes.pcolormesh(ALPHAS, BETAS, cells, norm=shades, cmap="viridis_r")
            for alpha, beta, value in zip(rows["alpha"], rows["beta"], ratio, strict=True):
                text = f"{value:.1f}" if value < 9.95 else f"{value:.0f}"
                look: Any = {"color": "white" if value > 3 else "black", "fontsize": 7.5}
                axes.text(alpha, beta, text, ha="center", va="center", **look)
            best = rows["alpha"][ratio.argmin()], rows["beta"][ratio.argmin()]
            axes.plot(*best, "s", markersize=21, fillstyle="none", color=style.RED, mew=1.8)
            axes.set(xlabel="α", title=f"{title}; least regret {least:,.0f}")
            axes.grid(False)
        panels[0].set_ylabel("β")
        scale = canvas.colorbar(mesh, ax=panels, extend="max", label="regret over the least")
        scale.set_ticks([1, 2, 5, 10], labels=["1", "2", "5", "10"])
        scale.minorticks_off()
        canvas.suptitle(
            f"$η = 1/H^α$ and $λ = 2H^β$ at κ = 0.5, d = {SETUP.dimension}, T = {SETUP.steps:,}: "
            f"median of {SETUP.seeds} seeds"
        )
    return path


def plot_doubling(out: Path) -> Path:
    table, path = tables.read(out / "doubling.csv"), out / "doubling.png"
    with style.figure(path, 1, 2, size=(10, 4.2), sharey=True) as (canvas, panels):
        for axes, error in zip(panels, FIRST_ERRORS, strict=True):
            colors = style.shades(len(DOUBLING_ALPHAS))
            for alpha, color in zip(DOUBLING_ALPHAS, colors, strict=True):
                rows = table.where(first_error=error, alpha=alpha)
                tables.band(axes, rows, "horizon", color=color, label=f"α = {alpha}")
            limit = "(log₂ T)², which Proposition 14.1 allows"
            axes.plot(rows["horizon"], rows["allowed"], "--", color=style.BLACK, label=limit)
            axes.axhline(1, color=style.GREY, linewidth=1)
            title = f"Started {error:g} units from the truth" if error else "Started at the truth"
            axes.set(xscale="log", yscale="log", xlabel="T", title=title)
        panels[0].set_ylabel("regret with doubling / with T known")
        canvas.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
        canvas.suptitle(f"The cost of not knowing T: median and 5–95% of {SETUP.seeds} seeds")
    return path


def reproduce(
    out: Path,
    data_dir: Path | None = None,
    progress: tables.Report | None = None,
    *,
    only: str | None = None,
) -> list[Path]:
    """``only`` is "alpha-beta" or "doubling"."""
    written = []
    if only in (None, "alpha-beta"):
        written += [
            tables.write(out / "alpha_beta.csv", alpha_beta(progress)),
            plot_alpha_beta(out),
        ]
    if only in (None, "doubling"):
        written += [tables.write(out / "doubling.csv", doubling()), plot_doubling(out)]
    if only is None:
        written.append(tables.write(out / "regression_best_alpha.csv", regression_best_alpha()))
    return written
