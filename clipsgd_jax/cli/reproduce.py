"""``clipsgd reproduce``: regenerate the paper's figures."""

import sys
from importlib import import_module
from pathlib import Path

from clipsgd_jax.cli import runtime
from clipsgd_jax.cli.progress import progress

# Each is a module in ``experiments`` with ``reproduce(out, data_dir, progress) -> paths written``.
EXPERIMENTS = [
    "synthetic",
]


def reproduce(
    experiment: str = "all", *, out: Path = Path("results"), data_dir: Path | None = None
) -> None:
    """Regenerate the paper's figures, and the tables behind them.

    Args:
        experiment: synthetic, lower-bounds, electricity, miniboone, mnist or all.
        out: The folder to write to.
        data_dir: The folder that holds the real data sets.
    """
    if experiment not in [*EXPERIMENTS, "all"]:
        sys.exit(f"clipsgd: no experiment {experiment!r}; choose {', '.join(EXPERIMENTS)} or all")
    out.mkdir(parents=True, exist_ok=True)
    runtime.configure(all_cores=True)
    failed = []
    for name in EXPERIMENTS if experiment == "all" else [experiment]:
        module = import_module(f"clipsgd_jax.experiments.{name.replace('-', '_')}")
        try:
            with progress(name) as report:
                written = module.reproduce(out, data_dir, report)
        except (OSError, ValueError) as error:
            print(f"clipsgd: {name}: {error}", file=sys.stderr)
            failed.append(name)
        else:
            print(*written, sep="\n")
    if failed:
        sys.exit(f"clipsgd: not reproduced: {', '.join(failed)}" if experiment == "all" else 1)
