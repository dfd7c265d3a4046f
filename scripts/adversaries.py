"""Regret against an adversary's budget. Takes the options of ``clipsgd reproduce``."""

import sys

from clipsgd_jax.cli.main import execute

sys.exit(execute(["reproduce", "adversaries", *sys.argv[1:]]))
