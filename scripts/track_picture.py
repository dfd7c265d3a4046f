"""The README's picture: cs.track on a drifting, corrupted stream."""

from pathlib import Path

import numpy as np

import clipsgd_jax as cs
from clipsgd_jax.experiments import plotting

rng = np.random.default_rng(0)
t = np.arange(3000)
truth = 5000 + 8 * np.sin(t / 400) + 30 * (t >= 2000)
values = truth + 2 * rng.standard_t(4, len(t))
values[rng.random(len(t)) < 0.01] += 45
values[1200:1215] -= 60
result = cs.track(values)

path = Path("results/track.png")
options = {"size": (10, 4.8), "sharex": True, "height_ratios": (3, 1)}
with plotting.figure(path, 2, 1, **options) as (figure, (top, bottom)):
    top.plot(t, values, ".", color=plotting.GREY, markersize=2.5, label="values")
    top.plot(t, truth, color=plotting.ORANGE, linewidth=3.5, label="truth")
    top.plot(t, result.estimate, color=plotting.BLUE, linewidth=1.2, label="estimate")
    alarms = t[result.alarm], values[result.alarm]
    top.plot(*alarms, "o", color=plotting.RED, fillstyle="none", markersize=8, label="alarm")
    top.vlines(t[result.shift], values.min(), values.max(), plotting.GREEN, ":", label="new level")
    top.set(title="cs.track(values): drift, 1% outliers, a burst and a shift", ylabel="Value")
    bottom.plot(t, result.memory, linewidth=0.8)
    bottom.set(xlabel="Row", ylabel="Memory (rows)", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=5)
print(path)
