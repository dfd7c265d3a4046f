"""The paper's sweep for a moving mean (its Figure 2): regret against α, over 30 seeds, in one call.

Copy this file to start an experiment of your own. Any number in the estimator, the stream or the
adversary can be an axis of the grid.
"""

import math
import sys

import numpy as np
from matplotlib.figure import Figure

import clipsgd_jax as cs

STEPS, DIMENSION, SEEDS = 10_000, 256, 30
KAPPAS = [0.5, 0.25, 0.15, 0.0]  # The truth's path is about STEPS**κ long.

# θ ← θ − η·clip(θ − x, λ), with η = H^−α and λ = 2·H^¼, where H is the next power of two.
estimator = cs.ClippedSGD(
    cs.losses.mean, cs.schedules.DoublingRate(alpha=0.5), cs.schedules.DoublingClip()
)
stream = cs.streams.Mean(
    DIMENSION,
    drift=cs.streams.RandomWalk(step_length=0.0),
    noise=cs.streams.Radial(cs.streams.Pareto(3.0, math.sqrt(5))),
    path_seed=0,  # All seeds share one path of the truth, as in the paper.
)
adversary = cs.streams.Corruption(cs.streams.Every(math.isqrt(STEPS)), cs.streams.Constant(0.0))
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
axes.set_title("Mean estimation, with drift $T^κ$ and corrupted rows")
axes.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "mean_sweep.png")
