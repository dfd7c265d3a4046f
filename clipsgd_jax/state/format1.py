"""Format 1 held a stream's arrays alone. This gives them the revisions and summary of format 2.

Its levels are revision 1 of today's part. Its scores, repeating shapes and linear models are gone,
and are summarised; so are the parts that it lacked.
"""

import numpy as np

from clipsgd_jax.engine.tiles import Arrays
from clipsgd_jax.state import parts

_GAUSSIAN_MULTIPLE = 2.4565  # Of the mean absolute error, for a 95% band.
_SEEN_SPREADS = 3.0  # No extremes were kept; a few hundred Gaussian rows reach about this far.
_RANGE, _SURPRISE = 0, 4  # Among the detector's records.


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


def _alarms(kind: str, old: Arrays) -> Arrays:
    rows = old["detector.rarity.rows"]
    found = {
        "incident.open": old["incident.left"] > 0,
        "incident.age": old["incident.age"],
        "incident.highest": old["incident.highest"],
    }
    if kind == "classify":
        return found | {"mistakes.rows": rows}
    if "joint.center" in old:
        found["joint.center"] = old["joint.center"]
    usual = old["detector.rarity.records"][..., 1, :]
    return found | {
        "detector.rows": rows,
        "detector.center": old["detector.center"],
        "detector.error": old["detector.residual"],
        "detector.usual_distance": usual[..., _RANGE],
        "detector.usual_surprise": usual[..., _SURPRISE],
    }


def _series(old: Arrays, summary: Arrays) -> Arrays:
    """The range is inferred from the recent rows, and from how far rows usually stray."""
    level, scale, rows = (
        np.nan_to_num(summary[f"level.{name}"]) for name in ("level", "scale", "rows")
    )
    zero, estimate, reach = (
        np.zeros_like(level),
        np.nan_to_num(old["params"]),
        _SEEN_SPREADS * scale,
    )
    reach = np.maximum(reach, summary["detector.usual_distance"])
    count, low, high, found = zero, np.minimum(level, estimate), np.maximum(level, estimate), {}
    if "season.slots" in old:
        shape, visits = old["season.slots"][..., 0], old["season.slots"][..., 1]
        count, low, high = old["season.rows"] - 1.0, level + shape.min(-1), level + shape.max(-1)
        # During the first pass the level was of the values themselves, and the shape is too.
        tested = np.maximum(count + 1 - shape.shape[-1], 0)
        each = {"level": level * (tested > 0), "scale": scale, "gain": zero + 1, "offset": zero}
        each |= {"size": shape.std(-1), "rows": tested}
        found = {f"cycles.{name}": value[..., None] for name, value in each.items()}
        found |= {"cycles.shape": shape, "cycles.visits": visits}
    return found | {
        "clock.position": count,
        "clock.last_position": count,
        **{f"drift.{name}": zero for name in ("mean", "size", "rows")},
        "envelope.low": low - reach,
        "envelope.high": high + reach,
        "envelope.size": np.abs(estimate) + scale,
        "envelope.rows": rows,
        "envelope.positive": ~(np.minimum(low, np.fmin.reduce(old["level.window"], -1)) < 0),
        "forecaster.estimate": old["params"],
        "forecaster.trend": level,
        "forecaster.slope": zero,
    }


def migrate(kind: str, old: Arrays) -> tuple[Arrays, dict[str, int], Arrays]:
    """Return the arrays that still hold, their parts' revisions, and the summary."""
    arrays = {name: each for name, each in old.items() if parts.owner(name) in ("level", "params")}
    summary = parts.summarise(arrays) | _alarms(kind, old)
    if kind == "track":
        summary |= _series(old, summary)
    else:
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
