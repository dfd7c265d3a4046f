"""Figures 5a and 5b: online logistic regression that predicts each row, then learns from it."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import matplotlib as mpl
import numpy as np

import clipsgd_jax as cs
from clipsgd_jax.experiments import tables
from clipsgd_jax.experiments.datasets import Labelled
from clipsgd_jax.plots import style

ALPHAS = np.arange(11) / 10
# The paper states neither m nor any scaling of the features. The first reading is the main one.
SCALINGS, CONVEXITIES = ("raw", "standardised"), (1.0, 0.1, 0.01, 0.001, 0.0001)
READINGS = list(itertools.product(SCALINGS, CONVEXITIES))
# Each has its label, its key in the style's colours, and its dashes.
RIVALS = {
    "self_tuning": ("self-tuning, on the same features", "self_tuning", "-."),
    "classify": ("cs.classify: another model, which also reads past labels", "classify", "-"),
    "previous_label": ("previous label", "trivial", "--"),
}


def standardised(features: np.ndarray) -> np.ndarray:
    """Scale each row by the mean and the deviation of the rows up to it."""
    moved, count = features - features[0], np.arange(1, len(features) + 1)[:, None]
    mean = np.cumsum(moved, axis=0) / count
    deviation = np.sqrt(np.maximum(np.cumsum(moved**2, axis=0) / count - mean**2, 0))
    return (moved - mean) / np.where(deviation > 0, deviation, 1)


@jax.jit
def _losses(data: Labelled, alphas: jax.Array, strong_convexity: float) -> jax.Array:
    def one(alpha: jax.Array) -> jax.Array:
        rate = cs.schedules.DoublingRate(alpha, strong_convexity)
        estimator = cs.ClippedSGD(cs.losses.logistic, rate, clip_norm=1.0)
        return cs.run(estimator, estimator.init(np.zeros(data.features.shape[1])), data)[1].loss

    return jax.vmap(one)(alphas)


def _self_tuning_losses(data: Labelled) -> jax.Array:
    estimator = cs.SelfTuning(cs.losses.logistic)
    return cs.run(estimator, estimator.init(np.zeros(data.features.shape[1])), data)[1].loss


def _wrong(losses_of: Callable[..., jax.Array], data: Labelled, *settings: Any) -> np.ndarray:
    """Which rows a model with an intercept gets wrong. A probability of ½ counts as wrong."""
    features = np.column_stack([data.features, np.ones(len(data.labels))])
    with jax.enable_x64():
        losses = np.asarray(losses_of(Labelled(features, data.labels), *settings))
    return ~(losses < np.log(2) - 1e-15)


def mistakes(data: Labelled, alphas: np.ndarray, strong_convexity: float = 1.0) -> np.ndarray:
    """Which rows each α gets wrong."""
    return _wrong(_losses, data, alphas, strong_convexity)


def measure(
    data: Labelled, progress: tables.Report | None = None
) -> tuple[list[tables.Row], list[tables.Row]]:
    """Return each setting's total, and the mistakes so far of the main reading and its rivals."""
    rows, labels = len(data.labels), data.labels
    runs: list[tuple[tables.Row, np.ndarray]] = []
    scaled = {"raw": data, "standardised": Labelled(standardised(data.features), labels)}
    for scaling, convexity in tables.counted(READINGS, progress):
        wrong = mistakes(scaled[scaling], ALPHAS, convexity)
        reading = {"method": "clipped_sgd", "features": scaling, "m": convexity}
        runs += [(reading | {"alpha": a}, each) for a, each in zip(ALPHAS, wrong, strict=True)]
    for scaling in SCALINGS:
        wrong = _wrong(_self_tuning_losses, scaled[scaling])
        runs.append(({"method": "self_tuning", "features": scaling}, wrong))
    probability = cs.classify(data.features, labels.astype(float), history=False).prediction
    runs.append(({"method": "classify"}, ~(np.where(labels, probability, 1 - probability) > 0.5)))
    runs.append(({"method": "previous_label"}, np.append(True, labels[1:] != labels[:-1])))

    totals = [
        setting | {"rows": rows, "mistakes": wrong.sum(), "accuracy": 1 - wrong.mean()}
        for setting, wrong in runs
    ]
    # A sorted data set has one change of label, which an even grid would blur.
    grid = np.ceil(np.linspace(0, rows, 101)[1:]).astype(int)
    times = np.union1d(grid, max(np.argmax(labels != labels[0]), grid[0]))
    curves = [
        {"method": setting["method"], "alpha": setting.get("alpha")}
        | {"row": t, "mistakes": wrong[:t].sum()}
        for setting, wrong in runs
        if (setting.get("features", "raw"), setting.get("m", 1.0)) == READINGS[0]
        for t in times
    ]
    return totals, curves


def plot(out: Path, name: str, figure: str, title: str) -> Path:
    totals, curves = (tables.read(out / f"{name}{end}.csv") for end in ("", "_curves"))
    shades = mpl.cm.ScalarMappable(mpl.colors.Normalize(0, 1), style.SHADES)
    path = out / f"{figure}_{name}.png"
    with style.figure(path, 1, 3, size=(14, 4.9)) as (canvas, (left, *others)):
        for alpha in totals.where(method="clipped_sgd").distinct("alpha"):
            curve = curves.where(alpha=alpha)
            left.plot(curve["row"], curve["mistakes"], color=shades.to_rgba(alpha), linewidth=1.2)
        canvas.colorbar(shades, ax=left).ax.set_title("α")
        left.set(yscale="log", xlabel="rows", ylabel="mistakes so far", title="Raw features, m = 1")
        colors = style.shades(len(CONVEXITIES))
        for axes, scaling in zip(others, SCALINGS, strict=True):
            for convexity, color, marker in zip(CONVEXITIES, colors, "os^vD", strict=True):
                line = totals.where(features=scaling, m=convexity)
                look = {"color": color, "marker": marker, "label": f"m = {convexity:g}"}
                axes.plot(line["alpha"], line["mistakes"], **look)
                best = line["mistakes"].argmin()
                at = line["alpha"][best], line["mistakes"][best]
                (ring,) = axes.plot(*at, "o", color=style.ORANGE, ms=10, mew=1.5, fillstyle="none")
            axes.set(yscale="log", xlabel="α", ylabel="mistakes in all")
            axes.set_title(f"{scaling.capitalize()} features")
        left.locator_params(axis="x", nbins=5)
        ring.set_label("best α for that m")
        for method, (label, kind, dashes) in RIVALS.items():
            curve, color = curves.where(method=method), style.METHOD_COLORS[kind]
            left.plot(curve["row"], curve["mistakes"], dashes, color=color)
            for axes, scaling in zip(others, SCALINGS, strict=True):
                same = {"features": scaling} if method == "self_tuning" else {}
                (count,) = totals.where(method=method, **same)["mistakes"]
                axes.axhline(count, linestyle=dashes, color=color, label=label)
        canvas.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
        canvas.suptitle(f"{title}: logistic regression with $η = 1/(mH^α)$, λ = 1")
    return path


def reproduce(
    out: Path, data: Labelled, progress: tables.Report | None, *, name: str, figure: str, title: str
) -> list[Path]:
    totals, curves = measure(data, progress)
    return [
        tables.write(out / f"{name}.csv", totals),
        tables.write(out / f"{name}_curves.csv", curves),
        plot(out, name, figure, title),
    ]
