"""Pictures of a sweep's result: curves with bands, and heat maps."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from clipsgd_jax.data.runs import ESTIMATOR, percentile
from clipsgd_jax.plots import style

_MOST_CURVES = len(style.COLORS)
_MOST_TICKS = 14
_SIZE = 7.5, 4.6

SweepResult = Any  # That of `simulation.results`, which draws itself with this module.
Rivals = dict[str, SweepResult]
Line = tuple[str, np.ndarray]
"""A label, and values of shape (places, seeds)."""


def _text(value: Any) -> str:
    numbers = [f"{number:.4g}" for number in np.ravel(value)[:4]]
    return (
        numbers[0]
        if np.ndim(value) == 0
        else f"[{', '.join(numbers)}{', …' if np.size(value) > 4 else ''}]"
    )


def shading(scores: np.ndarray) -> Normalize:
    """A colour scale on which a few diverging settings do not leave one colour for the rest."""
    finite = scores[np.isfinite(scores)] if np.isfinite(scores).any() else np.zeros(1)
    return Normalize(finite.min(), np.quantile(finite, 0.8), clip=True)


def heat_map(axes: Any, scores: np.ndarray, values: Sequence[Any], shade: Normalize) -> Any:
    """Draw ``scores[i, j]`` at ``values[0][i]`` across and ``values[1][j]`` up; frame the least."""
    scores = np.where(np.isnan(scores), np.inf, scores)
    shown = np.nan_to_num(scores.T, posinf=shade.vmax or 0.0)  # matplotlib leaves infinity blank.
    image = axes.imshow(shown, origin="lower", aspect="auto", cmap="viridis_r", norm=shade)
    if len(values[0]) <= _MOST_TICKS and len(values[1]) <= 20:
        for (column, row), score in np.ndenumerate(scores):
            text = f"{score:.4g}" if 1 <= score < 1e4 else f"{score:.3g}"
            color = "white" if shade(score) > 0.5 else "black"
            axes.text(column, row, text, ha="center", va="center", fontsize=8, color=color)
    if np.isfinite(scores).any():
        corner = np.subtract(np.unravel_index(np.argmin(scores), scores.shape), 0.5)
        frame = Rectangle((corner[0], corner[1]), 1, 1, fill=False, clip_on=False)
        axes.add_patch(frame).set(edgecolor=style.RED, linewidth=2.5)
    for axis, along in zip((axes.xaxis, axes.yaxis), values, strict=True):
        ticks = range(0, len(along), math.ceil(len(along) / _MOST_TICKS))
        axis.set_ticks(ticks, [_text(along[tick]) for tick in ticks])
    if sum(len(label.get_text()) for label in axes.get_xticklabels()) > 40:
        axes.tick_params(axis="x", labelrotation=45)
    axes.grid(False)
    return image


def _bands(axes: Any, places: np.ndarray, lines: list[Line], marker: str) -> None:
    drawn, order = [], np.argsort(places)
    edges = np.array([[percentile(runs, p)[order] for p in (5, 50, 95)] for _, runs in lines])
    for low, median, high in edges:
        (line,) = axes.plot(places[order], median, marker=marker)
        axes.fill_between(places[order], low, high, color=line.get_color(), alpha=0.18, linewidth=0)
        drawn.append(line)
    # Curves over time all start near zero, so their ends decide the scale.
    if _spans_decades(edges[:, 1] if marker else edges[:, 1, -1]):
        axes.set_yscale("log")
    if any(label for label, _ in lines):
        diverged = ~np.isfinite(edges[:, 1]).any(axis=1) if marker else np.isinf(edges[:, 1, -1])
        labels = [
            style.literal(label) + (" (diverged)" if lost else "")
            for (label, _), lost in zip(lines, diverged, strict=True)
        ]
        axes.legend(drawn, labels)


def _spans_decades(values: np.ndarray) -> bool:
    finite = values[np.isfinite(values)]
    return bool(finite.size and finite.min() > 0 and finite.max() >= 30 * finite.min())


def _curves(name: str, result: SweepResult, best_only: bool) -> list[Line]:
    """An estimator's curves, labelled by the axes that make a difference to it."""
    curve, axes = result.curve, list(result.axes.items())
    matters = [
        not np.array_equal(
            curve, np.broadcast_to(curve.take([0], axis), curve.shape), equal_nan=True
        )
        for axis in range(len(axes))
    ]
    cells: Any = np.ndindex(*np.where(matters, curve.shape[:-2], 1).astype(int))
    if best_only:
        cells = [np.unravel_index(np.argmin(result.median), curve.shape[:-2])]
    lines = []
    for cell in cells:
        settings = [
            f"{key} = {_text(values[at])}" for (key, values), at in zip(axes, cell, strict=True)
        ]
        label = ", ".join(filter(None, [name, *itertools.compress(settings, matters)]))
        lines.append((label, curve[cell].T))
    return lines


def _over_time(axes: Any, rivals: Rivals, times: np.ndarray) -> None:
    lines = [line for each in rivals.items() for line in _curves(*each, best_only=False)]
    if len(lines) > _MOST_CURVES:
        lines = [line for each in rivals.items() for line in _curves(*each, best_only=True)]
        axes.set_title("Each estimator at its best setting")
    _bands(axes, times, lines, marker="")
    axes.set_xlabel("row")


def _against(axes: Any, rivals: Rivals, name: str, values: np.ndarray) -> None:
    places = values
    if values.ndim > 1 or not np.isfinite(values).all() or len(set(values)) < len(values):
        places = np.arange(len(values))
        axes.set_xticks(places, list(map(_text, values)))
    elif _spans_decades(values):
        axes.set_xscale("log")
    _bands(axes, places, [(label, each.regret) for label, each in rivals.items()], marker="o")
    axes.set_xlabel(style.literal(name))


def _side_by_side(axes: Any, rivals: Rivals) -> None:
    for place, each in enumerate(rivals.values()):
        (point,) = axes.plot(place, each.median, "o", markersize=7)
        axes.plot([place, place], [each.p05, each.p95], color=point.get_color())
    labels = [
        style.literal(n) + ("\n(diverged)" if np.isinf(r.median) else "") for n, r in rivals.items()
    ]
    axes.set_xticks(range(len(rivals)), labels)
    axes.set_xlim(-0.5, len(rivals) - 0.5)


def _heat_maps(
    rivals: Rivals, grid: dict[str, np.ndarray], score: str, path: Path | None
) -> Figure:
    across, up = map(style.literal, grid)
    shade = shading(np.array([each.median for each in rivals.values()]))
    size = 1.5 + 6 * len(rivals), _SIZE[1]
    with style.figure(path, 1, len(rivals), size=size, squeeze=False) as (figure, panels):
        for axes, (name, each) in zip(panels[0], rivals.items(), strict=True):
            image = heat_map(axes, each.median, list(grid.values()), shade)
            axes.set(xlabel=across, ylabel=up, title=style.literal(name))
        figure.colorbar(image, ax=panels, label=f"{score} (lower is better)", extend="max")
    return figure


def draw(result: SweepResult, score: str, path: Path | None) -> Figure:
    """The picture that ``SweepResult.plot`` describes. ``score`` names what was added up."""
    rivals = {"": result}
    if ESTIMATOR in result.axes:
        rivals = {name: result.select(estimator=name) for name in result.axes[ESTIMATOR].tolist()}
    if len(result.times) > 1 and (ESTIMATOR in result.axes or result.median.size <= _MOST_CURVES):
        with style.figure(path, size=_SIZE) as (figure, axes):
            _over_time(axes, rivals, result.times)
            axes.set_ylabel(_caption(f"{score} so far", result, band=True))
        return figure

    whole = next(iter(rivals.values())).axes
    single = {name: values[0] for name, values in whole.items() if len(values) == 1}
    rivals = {name: each.select(**single) for name, each in rivals.items()}
    grid = {name: values for name, values in whole.items() if name not in single}
    score = score if score == "regret" else f"total {score}"
    if len(grid) > 2:
        raise ValueError(f"a plot shows two axes at most; fix some of {list(grid)} with select()")
    if len(grid) == 2:
        return _heat_maps(rivals, grid, _caption(score, result, band=False), path)
    with style.figure(path, size=_SIZE) as (figure, axes):
        if grid:
            _against(axes, rivals, *grid.popitem())
        else:
            _side_by_side(axes, rivals)
        axes.set_ylabel(_caption(score, result, band=True))
    return figure


def _caption(score: str, result: SweepResult, *, band: bool) -> str:
    if len(result.seeds) == 1:
        return score
    return f"{score}: median{' and 5–95%' if band else ''} of {len(result.seeds)} seeds"
