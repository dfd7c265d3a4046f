"""A pure estimator's stored arrays from before its alarms had several time scales."""

import numpy as np

from clipsgd_jax.engine.tiles import Arrays, first_state
from clipsgd_jax.estimators import assembly
from clipsgd_jax.estimators.settings import Settings

_REPLACED = "detector.", "joint."
_OF_ALARMS = *_REPLACED, "bulk.", "incident."
_JUMPS = slice(2)  # The first two of the former five sizes.


def _settings(stored: Arrays) -> Settings:
    """Any that give the same arrays of alarms."""
    if "mistakes" in stored:
        return Settings(kind="classify", columns=1)
    joint, period = "joint.breaks.rows" in stored, 2 if "cycles.level" in stored else 0
    columns = stored["params"].shape[-1] if joint else 1
    return Settings(kind="track", columns=columns, time="dates", period=period, joint=joint)


def _carried(stored: Arrays) -> Arrays:
    """The usual jumps, the range and the level, under today's names."""
    if "detector.seen" not in stored:
        return {}
    center = stored["level.bank.center" if "level.window" in stored else "detector.offset.center"]
    found = {
        "seen": stored["detector.seen"],
        "sudden.extent.low": stored["detector.extent.low"],
        "sudden.extent.high": stored["detector.extent.high"],
        "movement.last": center[..., None],
        "movement.means": center[..., None],
        "stillness.value": stored["detector.steps.value"],
    }
    for name, array in stored.items():
        if (field := name.removeprefix("detector.maxima.")) != name:
            found[f"sudden.jumps.{field}"] = (
                array[..., _JUMPS] if array.ndim > center.ndim else array
            )
    return {f"detector.{name}": array for name, array in found.items()}


def of_pure_state(stored: Arrays) -> Arrays:
    """Today's arrays. The other measures' usual peaks are learned again."""
    if "incident.rows" not in stored or "incident.watch.origin" in stored:
        return stored
    rows, first = stored["incident.rows"], first_state(assembly.for_settings(_settings(stored)))
    known = {name: each for name, each in stored.items() if not name.startswith(_REPLACED)}
    known |= _carried(stored) | {"incident.watch.origin": stored["incident.watch.before"]}
    for name, one in first.items():
        if name.startswith(_OF_ALARMS):
            array = np.broadcast_to(np.asarray(known.get(name, one)), (*rows.shape, *one.shape))
            known[name] = array.astype(bool if one.dtype == bool else rows.dtype)
    return known
