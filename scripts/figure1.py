"""Figure 1: a constant and a decaying step on a moving, corrupted mean."""

from pathlib import Path

from clipsgd_jax.experiments import moving_mean

print(*moving_mean.reproduce(Path("results")), sep="\n")
