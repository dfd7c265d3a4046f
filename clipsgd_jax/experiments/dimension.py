"""What regret depends on: the dimension, the diameter and, without noise, the path and η."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import clipsgd_jax as cs
from clipsgd_jax.experiments import tables
from clipsgd_jax.plots import style

ROWS, SEEDS = 10_000, 10
DIMENSIONS = (1, 4, 16, 64, 256, 1024)
DIAMETERS = (4.0, 40.0, 400.0, 4000.0, np.inf)


def dimension(progress: tables.Report | None = None) -> list[tables.Row]:
    """The paper's mean stream at κ = 0.5, under Corollary 5.3, with a variance of 5 or of 5·d."""
    rows = []
    noise = cs.streams.Radial(cs.streams.Pareto(3.0))
    for size in tables.counted(DIMENSIONS, progress):
        result = cs.sweep(
            cs.theory.corollary_5_3(horizon=ROWS, gradient_bound=3.0),
            cs.streams.Mean(size, cs.streams.PowerWalk(0.5, ROWS), noise),
            {"scale": np.sqrt([5, 5 * size]), "budget": [0, 100]},
            steps=ROWS,
            seeds=SEEDS,
            adversary=cs.adversaries.AlongError(0, period=100),
        )
        rows += [
            {"variance": variance, "corruptions": budget, "dimension": size} | tables.spread(regret)
            for variance, regrets in zip(("fixed", "growing"), result.regret, strict=True)
            for budget, regret in zip((0, 100), regrets, strict=True)
        ]
    return rows


def diameter() -> list[tables.Row]:
    """Corollaries 4.5 and 5.4: each rule keeps its λ for G = 3 while the ball grows."""
    known: dict[str, Any] = {"alpha": 0.5, "horizon": ROWS, "gradient_bound": 3.0}
    known["projection"] = cs.projections.Ball(1.0)
    gaussian = cs.theory.theorem_4_3(**known, total_variance=1.0, largest_variance=0.25)
    rows = []
    for name, rule, noise in (
        ("Theorem 4.3", gaussian, cs.streams.Gaussian(0.5)),
        ("Theorem 5.1", cs.theory.theorem_5_1(**known), cs.streams.Pareto(2.5, 0.5)),
    ):
        result = cs.sweep(
            rule,
            cs.streams.Mean(4, cs.streams.Sine(1.0, ROWS / 4), noise),
            {"budget": [0, 100], "radius": np.divide(DIAMETERS, 2)},
            steps=ROWS,
            seeds=SEEDS,
            adversary=cs.adversaries.AlongError(0, start=ROWS // 2),
        )
        rows += [
            {"rule": name, "corruptions": budget, "diameter": size} | tables.spread(regret)
            for budget, regrets in zip((0, 100), result.regret, strict=True)
            for size, regret in zip(DIAMETERS, regrets, strict=True)
        ]
    return rows


def _quadratic(params: jax.Array, sample: jax.Array) -> jax.Array:
    """A loss with m = 1 and M = 4."""
    return jnp.sum(jnp.array([1.0, 4.0]) * (params - sample) ** 2) / 2


def noiseless() -> list[tables.Row]:
    """Corollary 4.7 as the path grows: the same sine, with ever more turns."""
    periods = ROWS / np.array([1, 10, 100])
    stream = cs.streams.Mean(2, cs.streams.Sine(1.0, ROWS), cs.streams.Gaussian(0.0))
    rows = []
    for form in ("printed", "repaired"):
        rule = cs.theory.corollary_4_7(_quadratic, smoothness=4.0, printed=form == "printed")
        result = cs.sweep(rule, stream, {"period": periods}, steps=ROWS, seeds=1)
        rows += [
            {"form": form, "path_length": path, "regret": regret, "regret_per_path": regret / path}
            for path, regret in zip(result.path_length[:, 0], result.median, strict=True)
        ]
    return rows


def step_range() -> list[tables.Row]:
    """Equation 8 inside and outside η ≤ 1/(M + m), on a still truth without noise.

    In the unit ball G = 4, which is also the λ that the theorem asks for.
    """
    rates = np.array([0.2, 0.4, 0.6, 1.0])
    rule = cs.ClippedSGD(_quadratic, 1.0, 4.0, cs.projections.Ball(1.0))
    stream = cs.streams.Mean(2, noise=cs.streams.Gaussian(0.0))
    rows = []
    for rate in rates:
        estimator = dataclasses.replace(rule, learning_rate=float(rate))
        run = cs.simulate(estimator, stream, steps=ROWS, points=ROWS, params=np.array([0.6, 0.8]))
        known: dict[str, Any] = {"horizon": ROWS, "learning_rate": rate, "clip_norm": 4.0}
        known |= {"total_variance": 0, "largest_variance": 0, "first_error": float(run.curve[0])}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the bound needs learning_rate")
            bound = cs.theory.sub_gaussian_bound(**known, printed=True)
        rows.append({"learning_rate": rate, "regret": float(run.regret), "bound_printed": bound})
    return rows


def plot(out: Path) -> Path:
    by_dimension, by_diameter = (
        tables.read(out / f"{name}.csv") for name in ("dimension", "diameter")
    )
    by_diameter["position"] = np.searchsorted(DIAMETERS, by_diameter["diameter"])
    path, (light, dark, _) = out / "dimension.png", style.shades(3)
    with style.figure(path, 1, 2, size=(11, 4.2)) as (canvas, (left, right)):
        for budget, dashes in ((0, "-"), (100, "--")):
            for variance, trace, color in (
                ("fixed", "5", dark),
                ("growing", "5d", light),
            ):
                rows = by_dimension.where(variance=variance, corruptions=budget)
                label = f"total variance {trace}, Λ = {budget}"
                tables.band(left, rows, "dimension", color=color, linestyle=dashes, label=label)
            for rule, color in (("Theorem 4.3", light), ("Theorem 5.1", dark)):
                rows, label = (
                    by_diameter.where(rule=rule, corruptions=budget),
                    f"{rule}, Λ = {budget}",
                )
                tables.band(right, rows, "position", color=color, linestyle=dashes, label=label)
        left.set(xscale="log", yscale="log", xlabel="dimension d", ylabel="regret")
        left.set_title("Dimension: Corollary 5.3 on the paper's mean stream")
        right.set(yscale="log", xlabel="diameter D", title="Diameter: α = 1/2, one burst of pushes")
        right.set_xticks(range(len(DIAMETERS)), [*(f"{size:g}" for size in DIAMETERS[:-1]), "∞"])
        left.legend()
        right.legend()
        canvas.suptitle(f"Regret at T = {ROWS:,}: median and 5–95% of {SEEDS} seeds")
    return path


def reproduce(
    out: Path, data_dir: Path | None = None, progress: tables.Report | None = None
) -> list[Path]:
    return [
        tables.write(out / "dimension.csv", dimension(progress)),
        tables.write(out / "diameter.csv", diameter()),
        tables.write(out / "noiseless.csv", noiseless()),
        tables.write(out / "step_range.csv", step_range()),
        plot(out),
    ]
