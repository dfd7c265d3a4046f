"""Regret over the exponents of the rate and of the clip level."""

import argparse
from pathlib import Path

from clipsgd_jax.experiments import tables, tuning

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
out = parser.parse_args().out
print(tables.write(out / "alpha_beta.csv", tuning.alpha_beta()))
print(tuning.plot_alpha_beta(out))
