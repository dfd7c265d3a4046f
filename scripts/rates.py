"""Regret against the horizon. Takes the options of ``clipsgd reproduce``."""

import sys

from clipsgd_jax.cli.main import execute

sys.exit(execute(["reproduce", "rates", *sys.argv[1:]]))
