"""Figure 4: regret over time, for both tasks."""

from pathlib import Path

from clipsgd_jax.cli.progress import progress
from clipsgd_jax.experiments.synthetic import Setup, regret_figures

with progress("Figure 4") as report:
    written = regret_figures(Path("results"), Setup(reading="recommended"), (4,), report)
print(*written, sep="\n")
