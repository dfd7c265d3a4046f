"""Figures 5c and 6: an autoencoder finds stray digits in a stream of rotating MNIST digits."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.patches import Rectangle
from scipy import ndimage

import clipsgd_jax as cs
from clipsgd_jax.core.cores import cores
from clipsgd_jax.experiments import blocked_autoencoder, datasets, tables
from clipsgd_jax.plots import style

ROWS = 11_811
ANOMALY_RATE = 0.05
ALPHAS = np.arange(11) / 10
CONVEXITIES = (1.0, 0.1, 0.01)  # The paper does not state m.
SEEDS = 5
HIDDEN = 512
NARROW = 48  # A second network, on which every method does better.


class DigitStream(NamedTuple):
    images: np.ndarray
    anomalous: np.ndarray
    angles: np.ndarray


def make_stream(data: datasets.Labelled, rows: int, seed: int) -> DigitStream:
    """Ten equal segments of the digits 0 to 9, drawn without replacement, with pixels in [0, 1].

    Inliers are turned clockwise by q_t degrees, where q_1 = 0 and q_{t+1} = q_t + 1/√t. An
    anomaly is an upright image of another digit.
    """
    generator = np.random.default_rng(seed)
    anomalous = generator.random(rows) < ANOMALY_RATE
    digits = (np.arange(rows) * 10 // rows + anomalous * generator.integers(1, 10, rows)) % 10
    chosen = np.zeros(rows, int)
    for digit in range(10):
        pool, wanted = np.flatnonzero(data.labels == digit), digits == digit
        if len(pool) < wanted.sum():
            raise ValueError(f"the stream needs {wanted.sum()} images of {digit}, got {len(pool)}")
        chosen[wanted] = generator.choice(pool, wanted.sum(), replace=False)
    angles = np.append(0, np.cumsum(np.arange(1, rows) ** -0.5))
    images = data.features[chosen].astype(np.float32) / 255
    for t in np.flatnonzero(~anomalous):
        # Cubic, since a linear interpolation blurs inliers and so gives the anomalies away.
        images[t] = ndimage.rotate(images[t], -angles[t], reshape=False, order=3).clip(0, 1)
    return DigitStream(images.reshape(rows, -1), anomalous, angles)


def average_precision(anomalous: np.ndarray, scores: Any) -> float:
    """The precision among the rows that score at least as high as an anomaly, on average."""
    lowest_last = -np.nan_to_num(np.asarray(scores, float), nan=np.inf)
    found = np.sort(lowest_last[anomalous])
    flagged = np.searchsorted(np.sort(lowest_last), found, side="right")
    return float(np.mean(np.searchsorted(found, found, side="right") / flagged))


def _precisions(
    stream: DigitStream, seed: int, hidden: int, convexity: float | None, alpha: float | None
) -> list[float]:
    params = cs.models.init_autoencoder(jax.random.key(seed), stream.images.shape[1], hidden)
    if alpha is None or convexity is None:
        tuner = cs.SelfTuning(cs.models.autoencoder)
        _, scores = cs.models.score(tuner, tuner.init(params), stream.images)
    else:
        rate = cs.schedules.DoublingRate(alpha, convexity)
        estimator = cs.ClippedSGD(cs.models.autoencoder, rate, 5.0)
        scores = blocked_autoencoder.score(estimator, params, stream.images)
    precisions = [
        average_precision(stream.anomalous, each) for each in (scores.before, scores.after)
    ]
    return [*precisions, float(np.mean(np.asarray(scores.before)[~stream.anomalous]))]


def measure(streams: list[DigitStream], progress: tables.Report | None = None) -> list[tables.Row]:
    """Each setting's average precision, and its mean loss on an inlier before learning it.

    A seed draws both the stream and the first weights.
    """
    seeds = range(len(streams))
    # Self-tuning's steps do not factor into blocks, so the wide network gets one seed.
    jobs: list[tuple[Any, ...]] = [(0, HIDDEN, None, None)]
    jobs += itertools.product(seeds, [NARROW], [None], [None])
    jobs += itertools.product(seeds, [HIDDEN], CONVEXITIES, ALPHAS)
    jobs += itertools.product(seeds, [NARROW], CONVEXITIES[:1], ALPHAS)
    found: dict[tuple[Any, ...], list[list[float]]] = {}
    with ThreadPoolExecutor(min(cores(), 4)) as pool:
        results = pool.map(lambda job: _precisions(streams[job[0]], *job), jobs)
        for job, result in zip(tables.counted(jobs, progress), results, strict=True):
            found.setdefault(job[1:], []).append(result)
    rows = [
        {"method": "self_tuning" if alpha is None else "clipped_sgd", "hidden": hidden}
        | {"alpha": alpha, "scored": scored, "seeds": len(values)}
        | tables.spread(values)
        | {"m": convexity, "inlier_loss": np.median(results, axis=0)[-1]}
        for (hidden, convexity, alpha), results in found.items()
        for scored, values in zip(("before", "after"), np.transpose(results)[:2], strict=True)
    ]
    shares = [stream.anomalous.mean() for stream in streams]
    return [*rows, {"method": "share_of_anomalies", "seeds": len(shares)} | tables.spread(shares)]


def plot(out: Path) -> Path:
    table, path = tables.read(out / "mnist.csv"), out / "figure5c_mnist.png"
    share, colors = table.where(method="share_of_anomalies")["median"][0], style.METHOD_COLORS
    cases = [*((HIDDEN, convexity) for convexity in CONVEXITIES), (NARROW, CONVEXITIES[0])]
    with style.figure(path, 1, len(cases), size=(14, 4.5), sharey=True) as (canvas, panels):
        for axes, (hidden, convexity) in zip(panels, cases, strict=True):
            for scored, dashes in (("after", "-"), ("before", ":")):
                rows = table.where(hidden=hidden, scored=scored)
                label = f"scored {scored} the update" + (
                    " (as in the paper)" if scored == "after" else ""
                )
                look = {"color": colors["clipped_sgd"], "linestyle": dashes, "label": label}
                tables.band(axes, rows.where(m=convexity), "alpha", **look)
                for value in rows.where(method="self_tuning")["median"]:
                    label = f"self-tuning, scored {scored} (one seed on the wide network)"
                    axes.axhline(value, color=colors["self_tuning"], linestyle=dashes, label=label)
            axes.axhline(share, color=colors["trivial"], linestyle="--", label="share of anomalies")
            network = "The paper's network" if hidden == HIDDEN else "A narrower one"
            axes.set(xlabel="α", title=f"{network}, 784–{hidden}–784\nm = {convexity:g}")
        panels[0].set(ylabel="average precision (higher is better)", ylim=(0, None))
        canvas.legend(*panels[-1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        seeds = table["seeds"].max()
        canvas.suptitle(
            f"Rotating MNIST, $η = 1/(mH^α)$, λ = 5: median and 5–95% of {seeds:g} seeds"
        )
    return path


def plot_stream(out: Path, stream: DigitStream, columns: int = 28) -> Path:
    """Show consecutive rows from the middle of each segment."""
    starts = (np.arange(10) * 2 + 1) * len(stream.images) // 20 - columns // 2
    shown = starts[:, None] + np.arange(columns)
    sheet = stream.images[shown].reshape(10, columns, 28, 28).swapaxes(1, 2).reshape(280, -1)
    path = out / "figure6_mnist_stream.png"
    with style.figure(path, size=(11, 3.9)) as (canvas, axes):
        axes.imshow(sheet, cmap="gray_r", extent=(0, columns, 10, 0))
        for row, column in np.argwhere(stream.anomalous[shown]).tolist():
            axes.add_patch(Rectangle((column, row), 1, 1, fill=False, color="red", clip_on=False))
        labels = [f"t = {t + 1:,}, {stream.angles[t]:.0f}°" for t in starts]
        axes.set_yticks(np.arange(10) + 0.5, labels)
        axes.set_xticks([])
        axes.grid(False)
        axes.spines[:].set_visible(False)
        canvas.suptitle(
            f"The MNIST stream: {columns} consecutive rows of each segment. "
            f"Boxes mark anomalies ({stream.anomalous.sum()} of {len(stream.images):,})"
        )
    return path


def reproduce(
    out: Path,
    data_dir: Path | None = None,
    progress: tables.Report | None = None,
    *,
    only: str | None = None,
) -> list[Path]:
    """``only`` is "figure5c" or "figure6". The second needs no training."""
    data, written = datasets.mnist(data_dir), []
    if only != "figure6":
        streams = [make_stream(data, ROWS, seed) for seed in range(SEEDS)]
        written += [tables.write(out / "mnist.csv", measure(streams, progress)), plot(out)]
    if only != "figure5c":
        written.append(plot_stream(out, make_stream(data, ROWS, seed=0)))
    return written
