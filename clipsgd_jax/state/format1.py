"""Format 1 held a stream's arrays alone. This gives them the revisions and summary of format 2.

Its series and scores are revision 1 of today's parts. Its linear model is gone, and is summarised.
"""

import numpy as np

from clipsgd_jax.adaptive.engine.tiles import Arrays
from clipsgd_jax.state import parts

_GAUSSIAN_MULTIPLE = 2.4565  # Of the mean absolute error, for a 95% band.
_SEEN_SPREADS = 3.0  # No extremes were kept; a few hundred Gaussian rows reach about this far.


def _regression(old: Arrays) -> Arrays:
    """The targets' range is inferred from the model."""
    weights, intercept = old["params"][:, :-1], old["params"][:, -1]
    effects, correlation = weights * old["model.features.spread"], old["model.features.correlation"]
    mixed = np.einsum("sij,sj->si", correlation, effects) if correlation.size else effects
    scale, recent = old["model.fit.gate.scale"], old["model.fit.targets"]
    center = intercept + np.sum(weights * old["model.features.center"], axis=1)
    spread = np.sqrt(np.abs(np.sum(effects * mixed, axis=1)) + np.pi / 2 * scale**2)
    return {
        "rows": np.where(np.isnan(recent[:, 0]), 0, old["model.features.seen"]),
        "scale": scale,
        "target_center": center,
        "target_spread": spread,
        "recent_targets": recent,
        "target_low": center - _SEEN_SPREADS * spread,
        "target_high": center + _SEEN_SPREADS * spread,
    }


def migrate(kind: str, old: Arrays) -> tuple[Arrays, dict[str, int], Arrays]:
    """Return the arrays that still hold, their parts' revisions, and the summary."""
    scores = "mistakes." if kind == "classify" else "detector."
    arrays = {
        name.replace("detector.", scores): array
        for name, array in old.items()
        if not name.startswith("model.")
    }
    summary = parts.summarise(arrays)
    if kind != "track":
        model = {
            "params": old["params"],
            "feature_center": old["model.features.center"],
            "feature_spread": old["model.features.spread"],
        }
        if kind == "regress":
            part, model = "regression", model | _regression(old)
            summary["band.multiples"] = np.full((len(old["params"]), 2), _GAUSSIAN_MULTIPLE)
        else:
            part, model = "classification", model | {"rows": old["model.fit.seen"]}
        summary |= {f"{part}.{name}": value for name, value in model.items()}
    return arrays, dict.fromkeys(parts.parts_in(arrays), 1), summary
