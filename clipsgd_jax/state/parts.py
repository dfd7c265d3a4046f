"""The parts of a stream's state: each one's revision, its summary, and its start from that.

A stored part resumes exactly if its arrays fit today's, and otherwise starts from its summary. So a
summary's names and meanings never change; it may only gain entries that a start can do without.
A revision needs raising only if arrays keep their shapes and change their meaning. A part with no
entry in ``PARTS`` has no summary, and starts afresh.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core.protocol import Monitor
from clipsgd_jax.core.pytree import named
from clipsgd_jax.engine import context, driver
from clipsgd_jax.engine.paged import Paged
from clipsgd_jax.engine.tiles import Arrays, first_state, named_arrays
from clipsgd_jax.estimators import assembly
from clipsgd_jax.estimators.alarms.movement import LEVEL
from clipsgd_jax.estimators.predictors import Predictor
from clipsgd_jax.estimators.series import knots
from clipsgd_jax.estimators.series.counter import Counter
from clipsgd_jax.estimators.series.frame import ADDITIVE, Frame
from clipsgd_jax.estimators.settings import Settings
from clipsgd_jax.state import former_series
from clipsgd_jax.stats.arithmetic import Limits, bounded

Summary = dict[str, jax.Array]

_PEAK_OF_RECORD = 0.75  # The usual peak of a hundred Gaussian rows, over that of thousands.
_GAUSSIAN_PEAK = 3.5  # The usual peak of Gaussian errors, in their mean size.
# A model's summary has these for each feature, and then so many more entries: the intercept.
_BY_FEATURE = {"feature_center": 0, "feature_spread": 0, "params": 1}


class Part(NamedTuple):
    """
    Attributes:
        summarise: takes the part's arrays, by their names within it, and "params".
        start: takes the settings and one stream's summary: the part's own entries by their names
            within it, and those of other parts that it ``also`` needs by their full names.
        per_column: a joint stream has one for each column.
        additions: the revisions that added arrays, and left the meaning of the others alone.
    """

    revision: int
    summarise: Callable[[Arrays], Arrays]
    start: Callable[[Settings, Summary], Any]
    per_column: bool = False
    also: tuple[str, ...] = ()
    additions: tuple[int, ...] = ()

    def keeps(self, stored: int | None) -> bool:
        """Whether the arrays of a stored revision all mean today what they meant then."""
        stored = stored or 0  # The part did not yet exist.
        since = range(stored + 1, self.revision + 1)
        return stored <= self.revision and all(later in self.additions for later in since)


def _level(held: Arrays) -> Arrays:
    return {
        "level": held["estimate"],
        "scale": held["gate.scale"],
        "rows": held["gate.age"] + held["gate.seen"],
        "gain": np.sum(held["bank.weights"] * held["bank.gains"], axis=-1),
    }


def _as_held(held: Arrays) -> Arrays:
    return {name: array for name, array in held.items() if name != "params"}


def _clock(held: Arrays) -> Arrays:
    passing = ("intervals", "review")  # They are of the last few rows only.
    return {name: each for name, each in _as_held(held).items() if owner(name) not in passing}


def _start_clock(settings: Settings, summary: Summary) -> Any:
    return assembly.series_for(settings).clock.start(summary)


def _counter(held: Arrays) -> Arrays:
    return {name: held[name] for name in ("total", "instant", "unit")}


def _cycles(held: Arrays) -> Arrays:
    """Cycle k adds ``offset[k] + gain[k] · shape``, and is learned around ``level[k]``."""
    table = Paged.of(held["table.array"])
    gain, anchor, mean, size, rows = (
        held[f"shrinkage.{name}"][..., knots.SLOW]
        for name in ("gain", "anchor", "shape", "size", "rows")
    )
    return {
        "shape": table.every(knots.COLUMNS, knots.SLOW),
        "visits": table.every(knots.COLUMNS, knots.VISITS),
        "level": held["level"][..., knots.SLOW],
        "scale": held["scale"][..., knots.SLOW],
        "gain": gain,
        "offset": anchor - gain * mean,
        "size": size,
        "rows": rows,
    }


def _start_within_series(part: str) -> Callable[[Settings, Summary], Any]:
    return lambda settings, summary: getattr(assembly.series_for(settings).series, part).start(
        summary
    )


def _start_cycles(settings: Settings, summary: Summary) -> Any:
    cycles = assembly.series_for(settings).series.cycles
    return cycles and cycles.start(summary)


def _forecaster(held: Arrays) -> Arrays:
    """The trend is that of the values less the slow shape that adds, if there is one."""
    trend, slope = (
        held[f"experts.smoothers.{name}"][..., :2][..., -1] for name in ("trend", "slope")
    )
    return {"estimate": held["params"], "trend": trend, "slope": slope}


def _start_forecaster(settings: Settings, summary: Summary) -> Any:
    """The level is that of the values less the shape that adds."""
    series, level = assembly.series_for(settings).series, within("level", summary)
    value, rest, level["scale"] = (
        bounded(jnp.nan_to_num(each))
        for each in (summary["estimate"], level["level"], level["scale"])
    )
    shapes = jnp.zeros(series.forecaster.shapes).at[1:ADDITIVE].set(value - rest)
    floor, limits = series.floor * summary["envelope.size"], Limits(value, value)
    frame = Frame(shapes, floor, summary["envelope.positive"], limits, limits)
    lead = jnp.clip(summary["trend"] - rest, -level["scale"], level["scale"])
    trend = {"lead": lead, "slope": summary["slope"]}
    return series.forecaster.start(frame.reduce(value), level | trend)


def _detector(held: Arrays) -> Arrays:
    """The usual peaks of jumps, and where the series is."""
    rise, fall = np.moveaxis(held["sudden.jumps.closed.unit"], -1, 0)
    return {
        "rows": held["sudden.jumps.rows"],
        "rise": rise,
        "fall": fall,
        "center": held["movement.means"][..., LEVEL],
        "low": held["sudden.extent.low"],
        "high": held["sudden.extent.high"],
    }


def _start_detector(settings: Settings, summary: Summary) -> Any:
    if "rise" not in summary:  # Revision 1 gave the most that had been seen twice.
        multiple = jnp.maximum(_PEAK_OF_RECORD * summary["usual_surprise"], _GAUSSIAN_PEAK)
        center, reach = summary["center"], summary["usual_distance"]
        summary = summary | {"low": center - reach, "high": center + reach}
        summary["rise"] = summary["fall"] = multiple * summary["error"]
    # Earlier revisions' centre was a long-run one, which a wandering series has left.
    center = jnp.nan_to_num(summary.get("level.level", summary["center"]))
    first: Any = assembly.detectors_for(settings)["detector"]
    return first.start(summary | {"center": center})


def _joint(held: Arrays) -> Arrays:
    """The columns' own ratios serve while their subspace is learned again."""
    return {"rows": held["subspace.rows"]}


def _incident(held: Arrays) -> Arrays:
    """The record is all that is reported of an incident, so it is kept whole."""
    kept = {name: each for name, each in held.items() if name.startswith(("record.", "causes"))}
    is_open = (held["watch.left"] > 0) & held["watch.reported"]
    sizes = {"rows": held["rows"], "age": held["watch.age"], "highest": held["record.score"]}
    return {"open": is_open, **sizes, **kept}


def _start_incident(settings: Settings, summary: Summary) -> Any:
    """Revision 1 did not count rows, so those that were judged stand in."""
    judged = summary.get("detector.rows", summary.get("mistakes.rows", 0))
    return assembly.incidents_for(settings).start({"rows": jnp.max(judged)} | summary)


def _linear_model(held: Arrays) -> Arrays:
    """Any features beyond the settings' are spare."""
    features = {"feature_center": held["ranges.center"], "feature_spread": held["ranges.spread"]}
    return {"params": held["params"], **features}


def with_spares(array: np.ndarray, settings: Settings, after: int = 0) -> np.ndarray:
    """Give (streams, features + ``after``, ...) numbers today's count of spare features."""
    spare = np.zeros((len(array), settings.spare, *array.shape[2:]))
    pieces = array[:, : len(settings.numeric)], spare, array[:, array.shape[1] - after :]
    return np.concatenate(pieces, axis=1)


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
    "clock": Part(2, _clock, _start_clock, True, additions=(2,)),
    "counter": Part(2, _counter, lambda _, summary: Counter().start(summary), True, ("clock",)),
    "cycles": Part(1, _cycles, _start_cycles, True),
    "level": Part(1, _level, _start_within_series("level"), True),
    "drift": Part(1, _as_held, _start_within_series("drift"), True),
    "envelope": Part(2, _as_held, _start_within_series("envelope"), True, additions=(2,)),
    "forecaster": Part(
        2, _forecaster, _start_forecaster, True, ("level", "envelope"), additions=(2,)
    ),
    "detector": Part(3, _detector, _start_detector, True, ("level",)),
    "joint": Part(3, _joint, lambda settings, _: assembly.joint_for(settings).init()),
    "mistakes": Part(
        2, lambda held: {"score": held[""]}, lambda _, s: s.get("score", jnp.zeros(()))
    ),
    "incident": Part(
        4, _incident, _start_incident, also=("detector", "mistakes"), additions=(3, 4)
    ),
    "band": Part(1, lambda held: {"multiples": held[""]}, lambda _, summary: summary["multiples"]),
    "regression": Part(
        2, _regression, lambda settings, s: assembly.regression_for(settings).start(s)
    ),
    "classification": Part(
        3,
        lambda held: _linear_model(held) | {"rows": held["learned.rows"]},
        lambda settings, summary: assembly.classification_for(settings).start(summary),
        additions=(3,),
    ),
}


def owner(name: str) -> str:
    return name.partition(".")[0]


def parts_in(arrays: Arrays) -> list[str]:
    """The parts of a state that have a summary."""
    owners = {owner(name) for name in arrays}
    return [part for part in PARTS if part in owners]


def within(part: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """A part's arrays, by their names within it."""
    return {name.partition(".")[2]: array for name, array in arrays.items() if owner(name) == part}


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
    others = {name: one for name, one in summary.items() if owner(name) in PARTS[part].also}
    own = {name: np.asarray(each) for name, each in within(part, summary).items()}
    for name in own.keys() & _BY_FEATURE:
        own[name] = with_spares(own[name], settings, _BY_FEATURE[name])
    with context.own_settings():
        started = named_arrays({part: jax.jit(jax.vmap(each))(own | others)})
    return {name: array.copy() for name, array in started.items()}


def _owned(part: str, arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if owner(name) == part}


def _fit(arrays: Arrays, first: Arrays) -> bool:
    """Whether each of some streams' arrays has its like in one stream's first state."""
    return all(
        name in first and (array.shape[1:], array.dtype) == (first[name].shape, first[name].dtype)
        for name, array in arrays.items()
    )


def resumed(
    settings: Settings, stored: Arrays, revisions: dict[str, int], summary: Arrays
) -> tuple[Arrays, list[str]]:
    """Today's arrays from stored ones, and the parts that could not resume exactly."""
    first, streams = first_state(assembly.for_settings(settings)), len(stored["params"])
    stored = former_series.with_later_cycles(stored, first)
    arrays, started = {"params": stored["params"]}, []
    for part in sorted({owner(name) for name in first} - {"params"}):
        held, wanted, known = _owned(part, stored), _owned(part, first), PARTS.get(part)
        complete, revision = held.keys() == wanted.keys(), revisions.get(part)
        usable = _fit(held, first) and (known is None or known.keeps(revision))
        # Arrays may be lacking only where a later revision is known to have just added them.
        usable &= complete or (known is not None and revision != known.revision)
        has_summary = known is not None and bool(_owned(part, summary))
        if not (usable and complete) and has_summary:
            arrays |= start(part, settings, summary)
        elif not (usable and complete):
            arrays |= {name: np.repeat(one[None], streams, axis=0) for name, one in wanted.items()}
        if usable:
            arrays |= held
        elif held or has_summary:
            started.append(part)
    if not _fit(arrays, first):
        raise ValueError("some have other shapes or types")
    return arrays, started


@functools.lru_cache(maxsize=64)
def layout(monitor: Monitor | Predictor) -> dict[str, Any]:
    """The shape of each array of one stream's state."""
    with context.own_settings():
        return named(jax.eval_shape(monitor.init))


def refitted(kept: Arrays, settings: Settings, *, new_cycles: bool) -> Arrays:
    """A series' arrays for settings with holidays, or with the cycles that its first dates give."""
    fresh = driver.reserve(assembly.for_settings(settings), {}, len(kept["params"]))
    if not new_cycles:
        return fresh | kept
    summary = summarise(kept)
    shape = np.nan_to_num(kept["params"] - summary["level.level"])
    summary["level.level"] = kept["params"]
    summary["forecaster.trend"] = summary["forecaster.trend"] + shape
    dropped = "bias", "bulk", "cycles", "finder", "effects", *assembly.detectors_for(settings)
    kept = {name: each for name, each in kept.items() if owner(name) not in dropped}
    arrays = fresh | kept
    arrays |= start("forecaster", settings, summary) | start("detector", settings, summary)
    if shape.any():  # The level left out the old shapes, and must now include them.
        arrays |= start("level", settings, summary)
    return arrays
