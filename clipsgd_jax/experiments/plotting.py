"""What the experiments' figures draw with: the shared style, and one colour for each method."""

import matplotlib as mpl
import numpy as np

from clipsgd_jax.simulation.style import (
    BLACK,
    BLUE,
    COLORS,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    SKY,
    figure,
    literal,
)

__all__ = [
    "BLACK",
    "BLUE",
    "COLORS",
    "GREEN",
    "GREY",
    "METHOD_COLORS",
    "ORANGE",
    "PURPLE",
    "RED",
    "SHADES",
    "SKY",
    "figure",
    "literal",
    "shades",
]

METHOD_COLORS = {
    "clipped_sgd": BLUE,
    "plain_sgd": PURPLE,
    "baseline": RED,  # Steps that decay as 1/t.
    "self_tuning": GREEN,
    "trivial": BLACK,  # What needs no learning, such as the previous label.
}
SHADES = mpl.colors.LinearSegmentedColormap.from_list("clipped_sgd", ["#8FCDF0", BLUE, "#06203F"])
"""For several settings of clipped SGD in one panel."""


def shades(count: int) -> list[str]:
    """Colours for that many settings of clipped SGD, from light to dark."""
    return [mpl.colors.to_hex(SHADES(share)) for share in np.linspace(0, 1, count)]
