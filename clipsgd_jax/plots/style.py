"""The style that all figures share. Nothing here changes matplotlib's global settings."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, GREY, BLACK = "#CC79A7", "#56B4E9", "#8C8C8C", "#1A1A1A"
COLORS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY, BLACK)
METHOD_COLORS = {
    "clipped_sgd": BLUE,
    "best_beta": ORANGE,  # Clipped SGD with its clip level tuned too.
    "plain_sgd": PURPLE,
    "baseline": RED,  # Steps that decay as 1/t.
    "self_tuning": GREEN,
    "classify": GREY,  # A richer model than the lines beside it.
    "trivial": BLACK,  # What needs no learning, such as the previous label.
}
SHADES = mpl.colors.LinearSegmentedColormap.from_list("clipped_sgd", ["#8FCDF0", BLUE, "#06203F"])
"""For several settings of clipped SGD in one panel."""

_STYLE: dict[Any, Any] = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10.5,
    "figure.titlesize": 12,
    "font.size": 10,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.6,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    "savefig.dpi": 150,
}
_DRAWING = threading.RLock()  # Threads share matplotlib's settings.


@contextlib.contextmanager
def figure(
    path: Path | None, rows: int = 1, columns: int = 1, *, size: tuple[float, float], **options: Any
) -> Iterator[tuple[Figure, Any]]:
    """Yield a figure and its axes in the shared style, then save it if there is a path.

    ``size`` is in inches, and ``options`` go to ``Figure.subplots``.
    """
    with _DRAWING, mpl.rc_context(_STYLE):
        canvas = Figure(figsize=size, layout="constrained")
        yield canvas, canvas.subplots(rows, columns, **options)
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            canvas.savefig(path)


def literal(text: str) -> str:
    """Protect a user's text, so that dollar signs in it are not typeset as mathematics."""
    return text.replace("$", r"\$")


def shades(count: int) -> list[str]:
    """Colours for that many settings of clipped SGD, from light to dark."""
    return [mpl.colors.to_hex(SHADES(share)) for share in np.linspace(0, 1, count)]
