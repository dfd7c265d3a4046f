"""Figure 3: final regret against α, for a regression."""

from pathlib import Path

from clipsgd_jax.cli.progress import progress
from clipsgd_jax.experiments.synthetic import Setup, regret_figures

with progress("Figure 3") as report:
    written = regret_figures(Path("results"), Setup(reading="recommended"), (3,), report)
print(*written, sep="\n")
