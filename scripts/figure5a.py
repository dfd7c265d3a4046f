"""Figure 5a: Electricity. Takes the options of ``clipsgd reproduce``."""

import sys

from clipsgd_jax.cli.main import execute

sys.exit(execute(["reproduce", "electricity", *sys.argv[1:]]))
