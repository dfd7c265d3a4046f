"""Figure 5c: rotating MNIST. Takes the options of ``clipsgd reproduce``."""

import sys

from clipsgd_jax.cli.main import execute

sys.exit(execute(["reproduce", "mnist", *sys.argv[1:]]))
