"""Figure 1: a constant step follows a moving, corrupted mean, and a decaying step does not."""

import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.core import losses
from clipsgd_jax.core.estimators import ClippedSGD
from clipsgd_jax.core.schedules import InverseTime
from clipsgd_jax.experiments import tables
from clipsgd_jax.plots import style
from clipsgd_jax.simulation import streams
from clipsgd_jax.simulation.simulate import Simulation, simulate

STEPS = 10_000
SEEDS = 30
LEVELS = (0.0, 2.0, -2.0, 1.0)
OUTLIERS = streams.Corruption(streams.Every(100), streams.Constant(50.0))
NOISES: dict[str, streams.Noise] = {"gaussian": streams.Gaussian(), "pareto": streams.Pareto(2.001)}
METHODS = {
    "constant": ClippedSGD(losses.mean, STEPS**-0.5, 5.0),
    "decaying": ClippedSGD(losses.mean, InverseTime(), 5.0),
    "unclipped": ClippedSGD(losses.mean, STEPS**-0.5, math.inf),
}

_TITLES = {"gaussian": "Gaussian noise", "pareto": "Pareto(2.001) noise"}
_LINES = {
    "unclipped": ("η = 1/√T, not clipped", style.METHOD_COLORS["plain_sgd"], 0.7),
    "decaying": ("η = 1/(t+1), λ = 5", style.METHOD_COLORS["baseline"], 1.8),
    "constant": ("η = 1/√T, λ = 5", style.METHOD_COLORS["clipped_sgd"], 1.4),
}


def _quarters(offset: jax.Array, key: jax.Array, t: jax.Array) -> jax.Array:
    return jnp.full_like(offset, jnp.array(LEVELS)[(t - 1) * len(LEVELS) // STEPS])


def _stream(noise: str) -> streams.Mean:
    return streams.Mean(1, _quarters, NOISES[noise])


def measure(noise: str, method: str) -> Simulation:
    """Every row of every seed."""

    def one(seed: jax.Array) -> Simulation:
        options: dict[str, Any] = {"steps": STEPS, "points": STEPS}
        return simulate(METHODS[method], _stream(noise), seed=seed, adversary=OUTLIERS, **options)

    return jax.device_get(jax.vmap(one)(jnp.arange(SEEDS)))


def _draw_regret(axes: Any, runs: Simulation, **look: Any) -> None:
    shown = slice(49, None, 50)
    low, median, high = np.percentile(runs.curve[:, shown], [5, 50, 95], axis=0)
    axes.plot(runs.times[0, shown], median, **look)
    axes.fill_between(runs.times[0, shown], low, high, color=look["color"], alpha=0.18, lw=0)


def reproduce(out: Path) -> list[Path]:
    path, rows, t = out / "figure1_moving_mean.png", [], np.arange(1, STEPS + 1)
    trivial = style.METHOD_COLORS["trivial"]
    with style.figure(path, 1, 3, size=(14, 4.4), sharex=True) as (figure, (*panels, last)):
        for noise, axes, dashes in zip(NOISES, panels, ("-", ":"), strict=True):
            seen = streams.record(_stream(noise), steps=STEPS, adversary=OUTLIERS)
            axes.plot(t, seen.samples, ".", color="#C8C8C8", markersize=1, label="samples")
            for method, (label, color, width) in _LINES.items():
                runs = measure(noise, method)
                rows.append({"noise": noise, "method": method} | tables.spread(runs.regret))
                axes.plot(t, runs.estimate[0], color=color, linewidth=width, label=label)
                _draw_regret(last, runs, color=color, linestyle=dashes)
            axes.plot(t, seen.truth, color=style.BLACK, linewidth=0.8, label="true mean")
            axes.set(title=_TITLES[noise], xlabel="row t", xlim=(0, STEPS), ylim=(-4, 5))
            last.plot([], [], dashes, color=style.GREY, label=_TITLES[noise])
        last.plot(t, np.abs(seen.truth).cumsum(), "--", color=trivial, label="staying at 0")
        last.set(title=f"Median and 5–95% of {SEEDS} seeds", xlabel="row t", ylabel="regret so far")
        last.legend()
        panels[0].set_ylabel("estimate")
        figure.suptitle(
            "Figure 1. A moving mean, with every 100th sample set to 50 (off the scale)"
        )
        legend = panels[0].get_legend_handles_labels()
        figure.legend(*legend, loc="outside lower center", ncols=5, markerscale=8)
    return [path, tables.write(out / "moving_mean.csv", rows)]
