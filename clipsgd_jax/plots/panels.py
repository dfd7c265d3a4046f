"""What the commands' plots share: a panel for each series, its scales, and the legend."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib.dates
import numpy as np

from clipsgd_jax.data.durations import DAY
from clipsgd_jax.data.wording import printable
from clipsgd_jax.plots import style
from clipsgd_jax.plots.style import GREY, literal
from clipsgd_jax.plots.trace import LARGEST

_DRAWN_DATES = 2.5e11  # Seconds after 1970; matplotlib stops at the year 9999.


def label(text: str, most: int = 70) -> str:
    """A user's text, short and not typeset as mathematics."""
    return literal(printable(text if len(text) <= most else text[: most - 1] + "…"))


@contextlib.contextmanager
def any_script() -> Iterator[None]:
    """Draw a box, without a warning, for each character that the font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@contextlib.contextmanager
def panels(path: Path, heights: list[float], title: str) -> Iterator[list[Any]]:
    """Yield axes, one above the other, and then give them one legend and save them."""
    size = (11, 1.6 + 1.9 * sum(heights))
    layout: dict[str, Any] = {"size": size, "squeeze": False, "height_ratios": heights}
    with any_script(), style.figure(path, len(heights), **layout) as (figure, grid):
        for axes in grid[:, 0]:
            axes.ticklabel_format(useOffset=False, scilimits=(-5, 13))
        yield list(grid[:, 0])
        entries: dict[str, Any] = {}
        for axes in grid[:, 0]:
            handles, names = axes.get_legend_handles_labels()
            entries |= dict(zip(names, handles, strict=True))
        figure.suptitle(title)
        place: Any = "outside lower center"
        figure.legend(entries.values(), entries, loc=place, ncols=7)


def time_axis(axes: Any, times: np.ndarray, *, calendar: bool) -> np.ndarray | None:
    """Make the x axis one of time and return the places on it, unless the times are unfit.

    Unknown times are filled in, and small steps back, as when clocks change, are held.
    """
    known = np.flatnonzero(np.abs(times) < (_DRAWN_DATES if calendar else LARGEST))
    if len(known) < max(2, 0.9 * len(times)) or known[-1] < len(times) - 2:
        return None
    times = np.interp(np.arange(len(times)), known, times[known])
    places = np.maximum.accumulate(times)
    if not np.max(places - times) < 0.05 * (places[-1] - places[0]):
        return None
    if not calendar:
        return places
    locator = matplotlib.dates.AutoDateLocator(minticks=4, maxticks=11)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator))
    axes.margins(x=0.01)
    return places / DAY + matplotlib.dates.date2num(np.datetime64(0, "s"))


def parted(places: np.ndarray, *curves: np.ndarray) -> list[np.ndarray]:
    """Places and curves with NaN in each gap that is wide enough to see, so no line spans it."""
    steps = np.diff(places)
    wide = max(3 * np.median(steps[steps > 0]), 0.01 * np.ptp(places)) if steps.any() else 0
    gaps = np.flatnonzero(steps > wide) + 1
    return [np.insert(each.astype(float), gaps, np.nan) for each in (places, *curves)]


def draw_values(axes: Any, places: np.ndarray, values: np.ndarray) -> None:
    size = 3.5 if len(values) < 300 else 2
    axes.plot(places, values, ".", color=GREY, markersize=size, label="value")


def draw_band(axes: Any, places: np.ndarray, edges: Any, color: str, name: str) -> None:
    """Shade between two edges, within the limits that the axes already have."""
    lower, upper = (np.clip(each, *axes.get_ylim()) for each in edges)
    if not np.isnan(lower).all():
        look = {"color": color, "alpha": 0.33, "linewidth": 0, "zorder": 1.5}
        axes.fill_between(*parted(places, lower, upper), label=name, **look)


def shade(axes: Any, places: np.ndarray, marked: np.ndarray, color: str, name: str) -> None:
    """Shade the whole height over each run of marked places. An edge keeps one row visible."""
    edges = np.flatnonzero(np.diff(marked[: len(places)], prepend=False, append=False))
    if len(edges):
        starts, ends = places[edges[::2]], places[edges[1::2] - 1]
        look = {"color": color, "alpha": 0.2, "linewidth": 2, "zorder": 1, "label": name}
        spans, limits = np.column_stack([starts, ends - starts]), axes.get_ylim()
        axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), **look)
        axes.set_ylim(limits)


def band_name(coverage: float) -> str:
    return f"{100 * coverage:.6g}% band"


def limits(
    low: np.ndarray, high: np.ndarray, estimate: np.ndarray, *wanted: np.ndarray
) -> tuple[float, float]:
    """Show every value, except those so far out that the rest would be a flat line.

    The ``wanted`` points are shown likewise.
    """
    curve = estimate if not np.isnan(estimate).all() else low
    if np.isnan(curve).all():
        return 0, 1
    spreads = (np.append(each[~np.isnan(each)], 0) for each in (high - low, np.abs(high - curve)))
    noise = sum(map(np.median, spreads))
    bottom, top = np.nanquantile(curve, 0.01) - noise, np.nanquantile(curve, 0.99) + noise
    reach = 3 * (top - bottom) or np.inf
    points = np.concatenate([low, high, curve, *wanted])
    near = points[(points >= bottom - reach) & (points <= top + reach)]
    bottom, top = near.min(), near.max()
    margin = max(0.06 * (top - bottom), 1e-12 * abs(top)) if top > bottom else 0.01 * abs(top) or 1
    return bottom - margin, top + margin


def mark_off_scale(axes: Any, places: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """A triangle at the edge for each value beyond it, with the furthest one's size."""
    bottom, top = axes.get_ylim()
    for excess, edge, marker in ((high - top, top, "^"), (bottom - low, bottom, "v")):
        if (beyond := excess > 0).any():
            look = {"color": GREY, "clip_on": False, "label": "off the scale"}
            axes.plot(places[beyond], np.full(beyond.sum(), edge), marker, **look)
            furthest = int(np.nanargmax(excess))
            value, side = (high[furthest], -1) if marker == "^" else (low[furthest], 1)
            text = {"textcoords": "offset points", "va": "center", "fontsize": 8}
            axes.annotate(f"{value:.6g}", (places[furthest], edge), (7, 6 * side), **text)
