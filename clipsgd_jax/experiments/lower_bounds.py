"""The paper's lower bounds, all of them noiseless mean estimation, computed in float64."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import clipsgd_jax as cs
from clipsgd_jax.core.projections import Projection
from clipsgd_jax.experiments import tables
from clipsgd_jax.plots import style

ROWS = 10_000
BUDGETS = (1, 10, 100, 1000)
SIZE = 2.0
"""The diameter D, or the jump R."""

METHODS: dict[str, tuple[Any, float]] = {
    "eta=1/t lambda=1": (cs.schedules.InverseTime(offset=0.0), 1.0),
    "eta=1/(t+1) lambda=1": (cs.schedules.InverseTime(), 1.0),
    "eta=1/(t+1) lambda=inf": (cs.schedules.InverseTime(), np.inf),
    "eta=1/sqrt(H) lambda=1": (cs.schedules.DoublingRate(0.5), 1.0),
    "eta=1 lambda=inf": (cs.schedules.DoublingRate(0.0), np.inf),
}


class World(NamedTuple):
    samples: np.ndarray
    truth: np.ndarray


class TwoWorlds(NamedTuple):
    """Two streams with the same samples on the ``disputed`` rows, but different truths there."""

    worlds: tuple[World, World]
    disputed: np.ndarray
    projection: Projection | None


def proposition_6_1(rows: int) -> World:
    """A mean that drifts as fast as steps of 1/t can follow it."""
    truth = 1 + np.append(0, np.cumsum(1 / np.arange(1, rows)))[:, None]
    return World(truth, truth)


def proposition_2_6(rows: int, budget: int, radius: float, dimension: int = 4) -> TwoWorlds:
    """The truth is 0 and the first rows are corrupted to u, or else it is u throughout."""
    first = np.arange(rows) < budget
    far = np.full((rows, dimension), radius / np.sqrt(dimension))
    worlds = World(far * first[:, None], 0 * far), World(far, far)
    return TwoWorlds(worlds, first, cs.projections.Ball(radius))


def proposition_16_1(rows: int, budget: int, diameter: float) -> TwoWorlds:
    """Every sample is D/2, but corruption may hide a move to −D/2 on the last rows."""
    last, edge = np.arange(rows) >= rows - budget, np.full((rows, 1), diameter / 2)
    worlds = World(edge, edge), World(edge, np.where(last[:, None], -edge, edge))
    return TwoWorlds(worlds, last, cs.projections.Box(-diameter / 2, diameter / 2))


def section_11(rows: int, budget: int, jump: float) -> TwoWorlds:
    """The last rows show R: either the mean jumped, or they are corrupted."""
    last = np.arange(rows) >= rows - budget
    samples = jump * last[:, None]
    return TwoWorlds((World(samples, samples), World(samples, 0 * samples)), last, None)


def _estimate(state: Any, sample: Any, info: Any) -> jax.Array:
    return state.params


def errors(method: str, world: World, projection: Projection | None = None) -> np.ndarray:
    """Each row's distance from the truth, for one of ``METHODS`` started at zero."""
    with jax.enable_x64():
        estimator = cs.ClippedSGD(cs.losses.mean, *METHODS[method], projection)
        state = estimator.init(np.zeros(world.truth.shape[1]))
        path = np.asarray(cs.run(estimator, state, world.samples, observe=_estimate)[1])
    return np.linalg.norm(path - world.truth, axis=1)


# Each construction, and the share of Λ·D or Λ·R that the paper says no estimator can avoid.
PAIRS: dict[Any, float] = {proposition_2_6: 1 / 4, proposition_16_1: 1 / 4, section_11: 1 / 2}


def measure(progress: tables.Report | None = None) -> list[tables.Row]:
    """``regret`` is that of the worse world, and ``disputed_regret`` its Λ disputed rows alone."""
    rows: list[tables.Row] = [
        {"construction": "proposition_6_1", "method": method, "horizon": ROWS, "corruptions": 0}
        | {"regret": errors(method, proposition_6_1(ROWS)).sum()}
        | {"claimed_bound": ROWS / 3 if "1/(t+1)" in method or "1/t" in method else None}
        for method in METHODS
    ]
    for build, share in tables.counted(list(PAIRS.items()), progress):
        for method in METHODS:
            for budget in BUDGETS:
                pair = build(ROWS, budget, SIZE)
                both = np.array([errors(method, each, pair.projection) for each in pair.worlds])
                first, second = both.sum(axis=1)
                rows.append(
                    {"construction": build.__name__, "method": method, "horizon": ROWS}
                    | {"corruptions": budget, "regret": max(first, second), "size": SIZE}
                    | {"claimed_bound": share * budget * SIZE}
                    | {"regret_world_a": first, "regret_world_b": second}
                    | {"disputed_regret": both[:, pair.disputed].sum(axis=1).max()}
                )
    return rows


def plot(out: Path) -> Path:
    table, path = tables.read(out / "lower_bounds.csv"), out / "lower_bounds.png"
    times, drifting = np.arange(1, ROWS + 1), proposition_6_1(ROWS)
    kinds = "baseline", "baseline", "baseline", "clipped_sgd", "plain_sgd"
    styles = [
        (
            method,
            {
                "color": style.METHOD_COLORS[kind],
                "marker": marker,
                "fillstyle": "none",
                "markersize": 6,
            },
        )
        for method, kind, marker in zip(METHODS, kinds, "os^vx", strict=True)
    ]
    bound = {"color": style.BLACK, "linestyle": "--", "label": "the paper's lower bound"}
    with style.figure(path, 1, 4, size=(13, 4)) as (canvas, (first, *others)):
        for index, (method, look) in enumerate(styles):
            label = method.replace("eta=", "η = ").replace(" lambda=", ", λ = ")
            label = label.replace("inf", "∞").replace("sqrt(H)", "√H")
            regret, spacing = errors(method, drifting).cumsum(), (500 * index, 2000)
            first.plot(times, regret, markevery=spacing, label=label, **look)
        first.plot(times, times / 3, **bound)
        first.set(xlabel="T", ylabel="regret", title="Proposition 6.1")
        titles = "Proposition 2.6", "Proposition 16.1", "Section 11: drift or corruption?"
        for axes, build, title in zip(others, PAIRS, titles, strict=True):
            for method, look in styles:
                rows = table.where(construction=build.__name__, method=method)
                share = rows["disputed_regret"] / (rows["corruptions"] * rows["size"])
                axes.semilogx(rows["corruptions"], share, **look)
            axes.axhline(PAIRS[build], **bound)
            unit = "R" if build is section_11 else "D"
            axes.set(xlabel="Λ", title=title, ylim=(0, 1.05))
            axes.set_ylabel(f"regret on the Λ rows in the worse world / Λ{unit}", fontsize=9)
        canvas.legend(*first.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return path


def reproduce(
    out: Path, data_dir: Path | None = None, progress: tables.Report | None = None
) -> list[Path]:
    return [tables.write(out / "lower_bounds.csv", measure(progress)), plot(out)]
