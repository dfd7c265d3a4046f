"""Figure 6: a picture of the MNIST stream."""

import argparse
from pathlib import Path

from clipsgd_jax.experiments import datasets, mnist

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
parser.add_argument("--data-dir", type=Path, metavar="DIR")
options = parser.parse_args()
try:
    stream = mnist.make_stream(datasets.mnist(options.data_dir), mnist.ROWS, seed=0)
except (OSError, ValueError) as error:
    parser.exit(1, f"error: {error}\n")
print(mnist.plot_stream(options.out, stream))
