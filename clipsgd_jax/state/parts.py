"""The parts of a stream's state: each one's revision, its summary, and its start from that.

Whoever adds, removes or reinterprets one of a part's arrays raises its revision. Stored states then
start that part from the summary. So a summary's names and meanings never change; it may only gain
entries that a start can do without.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from clipsgd_jax.adaptive import monitors
from clipsgd_jax.adaptive.alarms import detector, incidents, joint, mistakes
from clipsgd_jax.adaptive.engine.tiles import Arrays, named_arrays
from clipsgd_jax.adaptive.series import season
from clipsgd_jax.adaptive.settings import Settings

Summary = dict[str, jax.Array]


class Part(NamedTuple):
    """
    Attributes:
        summarise: takes the part's arrays, by their names within it, and "params".
        start: takes the settings and one stream's summary.
        per_column: a joint stream has one for each column.
    """

    revision: int
    summarise: Callable[[Arrays], Arrays]
    start: Callable[[Settings, Summary], Any]
    per_column: bool = False


def _level(held: Arrays) -> Arrays:
    return {
        "level": held["estimate"],
        "scale": held["gate.scale"],
        "rows": held["gate.age"] + held["gate.seen"],
        "gain": np.sum(held["bank.weights"] * held["bank.gains"], axis=-1),
    }


def _season(held: Arrays) -> Arrays:
    shape = {"shape": held["slots"][..., 0], "visits": held["slots"][..., 1]}
    return shape | {"position": held["rows"], "baseline": held["baseline"], "scale": held["scale"]}


def _detector(held: Arrays) -> Arrays:
    usual = held["rarity.records"][..., 1, :]
    return {
        "rows": held["rarity.rows"],
        "center": held["center"],
        "distance": held["distance"],
        "error": held["residual"],
        "usual_distance": usual[..., detector.RANGE],
        "usual_surprise": usual[..., detector.SURPRISE],
    }


def _joint(held: Arrays) -> Arrays:
    return {"center": held["center"], "spread": held["spread"]}


def _mistakes(held: Arrays) -> Arrays:
    return {"rows": held["rarity.rows"], "usual_loss": held["rarity.records"][:, 1, 0]}


def _incident(held: Arrays) -> Arrays:
    return {"open": held["left"] > 0, "age": held["age"], "highest": held["highest"]}


def _linear_model(held: Arrays) -> Arrays:
    features = {"feature_center": held["ranges.center"], "feature_spread": held["ranges.spread"]}
    return {"params": held["params"], **features}


def _regression(held: Arrays) -> Arrays:
    return _linear_model(held) | {
        "rows": held["past.ranges.age"][:, 0],
        "scale": held["learned.relation.scale.size"],
        "target_center": held["past.ranges.center"][:, 0],
        "target_spread": held["past.ranges.spread"][:, 0],
        "recent_targets": held["past.ranges.window"][..., 0],  # The newest first.
        "target_low": held["past.low"],
        "target_high": held["past.high"],
    }


PARTS = {
    "level": Part(1, _level, lambda settings, s: monitors.level_for(settings).start(s), True),
    "season": Part(1, _season, lambda _, summary: season.start(summary), True),
    "detector": Part(1, _detector, lambda _, summary: detector.start(summary), True),
    "joint": Part(1, _joint, lambda _, summary: joint.start(summary)),
    "mistakes": Part(1, _mistakes, lambda _, summary: mistakes.start(summary)),
    "incident": Part(1, _incident, lambda _, summary: incidents.start(summary)),
    "band": Part(1, lambda held: {"multiples": held[""]}, lambda _, summary: summary["multiples"]),
    "regression": Part(
        1, _regression, lambda settings, s: monitors.regression_for(settings).start(s)
    ),
    "classification": Part(
        1,
        lambda held: _linear_model(held) | {"rows": held["learned.rows"]},
        lambda settings, summary: monitors.classification_for(settings).start(summary),
    ),
}


def parts_in(arrays: Arrays) -> list[str]:
    owners = {name.partition(".")[0] for name in arrays}
    return [part for part in PARTS if part in owners]


def within(part: str, arrays: Arrays) -> Arrays:
    """A part's arrays, by their names within it."""
    named = ((name.partition("."), array) for name, array in arrays.items())
    return {rest: array for (owner, _, rest), array in named if owner == part}


def summarise(arrays: Arrays) -> Arrays:
    """The summaries of all the parts present, under names such as "level.scale"."""
    return {
        f"{part}.{name}": value
        for part in parts_in(arrays)
        for name, value in PARTS[part]
        .summarise(within(part, arrays) | {"params": arrays["params"]})
        .items()
    }


def start(part: str, settings: Settings, summary: Arrays) -> Arrays:
    """A part's arrays for every stream, from the summary."""

    def one(summary: Summary) -> Any:
        return PARTS[part].start(settings, summary)

    each = jax.vmap(one) if settings.joint and PARTS[part].per_column else one
    with jax.enable_x64():
        started = named_arrays({part: jax.jit(jax.vmap(each))(within(part, summary))})
    return {name: array.copy() for name, array in started.items()}
