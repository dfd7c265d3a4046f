"""What each mechanism of the alarms is worth: the scoreboard's `tune` half, without it."""

import argparse
import functools
from pathlib import Path
from typing import Any
from unittest import mock

import jax

from clipsgd_jax.engine import template
from clipsgd_jax.estimators import assembly
from clipsgd_jax.experiments import tables
from evaluation.scoreboards import alarms
from evaluation.scoreboards.board import OURS, Request

# The ends of constants' paths in a monitor, and the values that switch each mechanism off.
OF_ONE_SERIES: dict[str, dict[str, float]] = {
    "nothing": {},
    "the echo": {".echo": 0},
    "the clip": {"jumps.clip": 1e9, "errors.clip": 1e9, "movement.maxima.clip": 1e9},
    "repeats": {"jumps.most": 0, "movement.maxima.most": 0},
    "a wider unit when young": {"jumps.youth": 0, "errors.youth": 0},
    "novelty": {".novelty": 0},
    "a unit for each side": {".other_side": 1},
    "the error": {"errors.youth": 1e15, ".borne_out": 1e30},
    "movement": {"movement.noise_peak": 1e30},
    "stillness": {"stillness.least_peak": 1e9},
    "the limits on a jump": {".ordinary": 1e9},
    "the lull": {"incidents.lull": 1, "incidents.least_lull": 1},
}
OF_SEVERAL = {
    "nothing": {},
    "the knee": {"joint.knee": 1e9},
    "the gain": {"joint.gain": 1},
    "the subspace": {"joint.least_weight": 0, "joint.most_weight": 0},
}
_AS_BUILT = assembly.for_settings


def _altered(changes: dict[str, float], *settings: Any) -> Any:
    def constant(path: Any, value: float) -> float:
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        return next((float(new) for end, new in changes.items() if name.endswith(end)), value)

    return jax.tree.map_with_path(constant, _AS_BUILT(*settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--out", type=Path, default=Path("results/scoreboards/ablations.csv"))
    options = parser.parse_args()
    # As settings, these compile nothing when they change.
    every = [*OF_ONE_SERIES.values(), *OF_SEVERAL.values()]
    template.SETTABLE |= {end.rpartition(".")[2] for each in every for end in each}
    rows = []
    for section, ablations in {"alarms": OF_ONE_SERIES, "joint": OF_SEVERAL}.items():
        for name, changes in ablations.items():
            with mock.patch.object(assembly, "for_settings", functools.partial(_altered, changes)):
                request = Request(corpus=options.corpus, half="tune")
                found = alarms.score(request, joint=section == "joint").summary["tune"]
            figures = {each: found["overall", each, OURS] for each in ("incident AP", "F1")}
            rows.append({"section": section, "without": name} | figures)
            print(section, name, *(f"{each:.3f}" for each in figures.values()), flush=True)
    tables.write(options.out, rows)


if __name__ == "__main__":
    main()
