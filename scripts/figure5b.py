"""Figure 5b: MiniBooNE, or its stand-in. Takes the options of ``clipsgd reproduce``."""

import sys

from clipsgd_jax.cli.main import execute

sys.exit(execute(["reproduce", "miniboone", *sys.argv[1:]]))
