"""Time the library and its peers on the same work. Needs the `bench` extra and a quiet machine.

Sections that are not run keep their earlier rows. Without --out, the tables in
docs/performance.md are rewritten too.
"""

import argparse
import csv
import platform
import re
import shutil
import subprocess
import sys
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks import processes, sections
from benchmarks.measure import ROOT, write_bytecode
from benchmarks.setup import Setup
from clipsgd_jax.core.cores import cores
from clipsgd_jax.data.wording import counted
from clipsgd_jax.experiments import tables

# Each section, and the packages whose versions its table names.
SECTIONS = {
    "versions": (sections.versions, []),
    "first": (processes.first, []),
    "track": (sections.track, ["river", "polars"]),
    "forecasts": (sections.forecasts, ["jax", "statsforecast", "prophet"]),
    "options": (sections.options, ["jax"]),
    "tables": (sections.tables, ["jax", "river", "vowpalwabbit"]),
    "files": (processes.files, ["jax", "river"]),
    "events": (sections.events, ["river"]),
    "watch": (processes.watch, ["jax", "prometheus-client"]),
    "commands": (processes.commands, []),
    "sweeps": (sections.sweeps, ["numba", "numpy"]),
    "gpu": (sections.gpu, ["jax", "numba"]),
    "run": (sections.run, ["numba", "river", "vowpalwabbit"]),
    "memory": (sections.memory, ["jax"]),
    "growth": (sections.growth, ["jax"]),
    "scaling": (sections.scaling, ["jax"]),
}


def _asked_of_jax(python: str, expression: str) -> str:
    program = f"import jax; print({expression})"
    return subprocess.check_output([python, "-c", program], text=True).strip()


def machine(section: str) -> str:
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    parts = [named[1] if named else platform.machine(), counted(cores(), "core")]
    if section == "gpu":
        parts.insert(0, _asked_of_jax(sys.executable, "jax.devices('gpu')[0].device_kind"))
    parts += [f"Python {platform.python_version()}"]
    return ", ".join(parts + [f"{name} {version(name)}" for name in SECTIONS[section][1]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="*",
        choices=list(SECTIONS),
        default=[section for section in SECTIONS if section != "gpu"],
        metavar="SECTION",
        help=f"any of {', '.join(SECTIONS)}; by default all but gpu. "
        "With none, the stored rows are only shown again",
    )
    parser.add_argument(
        "--also", nargs="+", default=[], metavar="PYTHON", help="environments with another JAX"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: results/benchmark")
    parser.add_argument("--trial", action="store_true", help="check the programs on less data")
    parser.add_argument(
        "--rounds", type=int, default=1, help="run each section so often, and keep each least time"
    )
    options = parser.parse_args()
    if options.trial and options.out is None:
        parser.error("--trial needs --out, since its times mean nothing")
    # Not resolved: an environment's interpreter is a link to one that lacks its packages.
    pythons = [
        str(Path(shutil.which(each) or each).absolute()) for each in (sys.executable, *options.also)
    ]
    versions = {f"jax {_asked_of_jax(python, 'jax.__version__')}": python for python in pythons}
    setup = Setup(versions, options.trial)
    try:
        machines = {section: machine(section) for section in options.only}
    except PackageNotFoundError as error:
        parser.error(f"{error.name} is missing; install the bench extra")
    except subprocess.CalledProcessError:
        parser.error("the section gpu needs an NVIDIA GPU, and the cuda extra")
    path = (options.out or ROOT / "results/benchmark") / "benchmark.csv"
    rows = list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []
    write_bytecode()
    for section in options.only:
        rows, start = [row for row in rows if row["section"] != section], time.perf_counter()
        rounds = [list(SECTIONS[section][0](setup)) for _ in range(options.rounds)]
        taken = machines[section] + f"; least of {options.rounds} rounds" * (options.rounds > 1)
        for tries in zip(*rounds, strict=True):
            row = min(tries, key=lambda each: each["seconds"])
            print(f"{row['work']}, {row['program']}: {row['seconds']:.3g} s", file=sys.stderr)
            rows.append({"section": section} | row | {"machine": taken})
        tables.write(path, sorted(rows, key=lambda row: list(SECTIONS).index(row["section"])))
        print(f"{section} took {time.perf_counter() - start:.0f} s\n", file=sys.stderr)
    # Imported late, since each case's peak memory is at least this process's.
    from benchmarks import report

    table = tables.read(path)
    if "scaling" in options.only:
        report.plot(path.with_name("scaling.png"), table.where(section="scaling"))
    print(*(text := report.markdown(table)).values(), sep="\n\n")
    if options.out is None:
        report.update_page(ROOT / "docs" / "performance.md", text)


if __name__ == "__main__":
    main()
