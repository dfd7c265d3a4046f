"""The lower bounds. Takes the options of ``clipsgd reproduce``."""

import sys

from clipsgd_jax.cli.main import execute

sys.exit(execute(["reproduce", "lower-bounds", *sys.argv[1:]]))
