"""Regret against dimension and diameter. Takes the options of ``clipsgd reproduce``."""

import sys

from clipsgd_jax.cli.main import execute

sys.exit(execute(["reproduce", "dimension", *sys.argv[1:]]))
