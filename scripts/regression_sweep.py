"""The paper's sweep for moving regression weights (its Figure 3): regret against α, in one call.

Copy this file to start an experiment of your own. Any number in the estimator, the stream or the
adversary can be an axis of the grid.
"""

import math
import sys

import jax
import numpy as np
from matplotlib.figure import Figure

import clipsgd_jax as cs

STEPS, DIMENSION, SEEDS = 10_000, 256, 30
KAPPAS = [0.5, 0.25, 0.15, 0.0]  # The truth's path is about STEPS**κ long.


def far_features(key: jax.Array, draw: cs.streams.Draw) -> tuple[jax.Array, float]:
    """What a corrupted row (x, y) becomes. Any function like this one will do."""
    return 100 + jax.random.normal(key, draw.truth.shape), 0.0


# θ ← θ − η·clip(∇L, λ), with η = H^−α and λ = 2·H^¼, where H is the next power of two.
estimator = cs.ClippedSGD(
    cs.losses.linear_regression, cs.schedules.DoublingRate(alpha=0.5), cs.schedules.DoublingClip()
)
stream = cs.streams.Regression(
    DIMENSION,
    drift=cs.streams.RandomWalk(step_length=0.0),
    noise=cs.streams.Pareto(2.5, math.sqrt(3)),
    start=DIMENSION**-0.5,
    features=cs.streams.Pareto(4.1),
    path_seed=0,  # All seeds share one path of the truth, as in the paper.
)
adversary = cs.streams.Corruption(cs.streams.Every(math.isqrt(STEPS)), far_features)
grid = {"step_length": [STEPS ** (kappa - 1) for kappa in KAPPAS], "alpha": np.arange(11) / 10}

result = cs.sweep(estimator, stream, grid, steps=STEPS, seeds=SEEDS, adversary=adversary)

figure = Figure(layout="constrained")
axes, alphas = figure.subplots(), result.axes["alpha"]
for kappa, low, median, high in zip(KAPPAS, result.p05, result.median, result.p95, strict=True):
    best = median.argmin()
    print(f"κ = {kappa:g}: the least median regret is {median[best]:,.0f}, at α = {alphas[best]:g}")
    axes.plot(alphas, median, marker="o", label=f"κ = {kappa:g}")
    axes.fill_between(alphas, low, high, alpha=0.2)
axes.set(xlabel="α", ylabel=f"regret: median and 5–95% of {SEEDS} seeds", yscale="log")
axes.set_title("Linear regression, with drift $T^κ$ and corrupted rows")
axes.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "regression_sweep.png")
