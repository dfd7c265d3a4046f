"""Figure 2: final regret against α, for a mean."""

from pathlib import Path

from clipsgd_jax.cli.progress import progress
from clipsgd_jax.experiments.synthetic import Setup, regret_figures

with progress("Figure 2") as report:
    written = regret_figures(Path("results"), Setup(reading="recommended"), (2,), report)
print(*written, sep="\n")
