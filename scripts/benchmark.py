"""Time the library and its peers on the same work. Needs the `bench` extra and a quiet machine.

Sections that are not run keep their earlier rows. Without --out, the tables in
docs/performance.md are rewritten too.
"""

import argparse
import csv
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.sections import SECTIONS

from clipsgd_jax.core.cores import cores
from clipsgd_jax.experiments import tables

ROOT = Path(__file__).resolve().parents[1]
PEERS = {
    "sweeps": ["numba", "numpy"],
    "run": ["numba", "river", "vowpalwabbit"],
    "track": ["river", "polars"],
    "events": ["river"],
}


def jax_in(python: str) -> str:
    """The version of JAX, and its platform if that is not the CPU."""
    program = "import jax; print('jax', jax.__version__, jax.devices()[0].device_kind)"
    return subprocess.check_output([python, "-c", program], text=True).strip().removesuffix(" cpu")


def machine(section: str) -> str:
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    parts = [named[1] if named else platform.machine(), f"{cores()} cores"]
    parts += [f"Python {platform.python_version()}"]
    return ", ".join(parts + [f"{peer} {version(peer)}" for peer in PEERS.get(section, [])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    parser.add_argument("--also", metavar="PYTHON", help="a second environment, with another JAX")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: results/benchmark")
    options = parser.parse_args()
    pythons = {jax_in(python): python for python in filter(None, [sys.executable, options.also])}
    path = (options.out or ROOT / "results/benchmark") / "benchmark.csv"
    rows = list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []
    for section in options.only:
        rows = [row for row in rows if row["section"] != section]
        for row in SECTIONS[section](pythons):
            print(f"{row['work']}, {row['program']}: {row['seconds']:.3g} s", file=sys.stderr)
            rows.append({"section": section} | row | {"machine": machine(section)})
        tables.write(path, rows)
    # Imported late, since each case's peak memory is at least this process's.
    from benchmarks import report

    table = tables.read(path)
    if "scaling" in options.only:
        report.plot(path.with_name("scaling.png"), table.where(section="scaling"))
    print(text := report.markdown(table))
    if options.out is None:
        report.update_page(ROOT / "docs" / "performance.md", text)


if __name__ == "__main__":
    main()
