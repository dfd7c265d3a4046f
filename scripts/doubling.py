"""What the doubling trick costs against a known horizon."""

import argparse
from pathlib import Path

from clipsgd_jax.experiments import tables, tuning

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
out = parser.parse_args().out
print(tables.write(out / "doubling.csv", tuning.doubling()))
print(tuning.plot_doubling(out))
