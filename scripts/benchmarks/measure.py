"""Time one case in a process of its own, so that its compilation and its memory are its own.

A case is a function that prepares some work, and returns it with the number of units in it. The
work returns its answer.
"""

import compileall
import json
import os
import resource
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from clipsgd_jax.cli import runtime

Case = tuple[Callable[[], Any], float]
ROOT = Path(__file__).resolve().parents[2]


def once(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def fastest(work: Callable[[], Any], budget: float = 0.3) -> float:
    """The least of three or more times. Work that takes seconds is timed less often."""
    times = [once(work)]
    while sum(times) < budget or (len(times) < 3 and sum(times) < 4):
        times.append(once(work))
    return min(times)


def peak_megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def allocated_megabytes(work: Callable[[], Any]) -> float:
    """The most that Python and NumPy hold at once for the work. XLA's buffers are not seen."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def write_bytecode() -> None:
    """As pip does on installing, so that no timed process parses the library's source."""
    compileall.compile_dir(ROOT / "clipsgd_jax", quiet=1)


def environment() -> dict[str, str]:
    """A child imports the library from this checkout, uses the CPU, and has no setting of JAX's."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_", "PJRT_"))}
    folders = os.pathsep.join([str(ROOT), str(ROOT / "scripts")])
    return kept | {"PYTHONPATH": folders, "JAX_PLATFORMS": "cpu"}


def in_new_process(python: str, case: str, gpu: bool = False, **arguments: Any) -> dict[str, Any]:
    """Return the seconds per unit, the compile time, the peak memory and the answer.

    The arguments are the case's, but for ``configure``, which sets JAX up as the command does, and
    ``allocations``, which adds a call to count them.
    """
    command = [python, "-P", "-m", "benchmarks.measure", case, json.dumps(arguments)]
    variables = environment() | {"JAX_ENABLE_COMPILATION_CACHE": "false"}  # To time compiling.
    if gpu:
        variables["JAX_PLATFORMS"] = "cuda,cpu"
    if case.startswith("limits."):
        variables |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    printed = subprocess.check_output(command, env=variables, text=True)
    return json.loads(printed.splitlines()[-1])


def _main(case: str, arguments: dict[str, Any]) -> None:
    if arguments.pop("configure", False):
        runtime.configure(all_cores=True, cache=False)
    allocations = arguments.pop("allocations", False)
    module, name = case.split(".")
    work, units = getattr(import_module(f"benchmarks.{module}"), name)(**arguments)
    start = time.perf_counter()
    answer = work()
    first, steady = time.perf_counter() - start, fastest(work)
    peak = peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))
    times = {"seconds": steady / units, "compile_seconds": max(0.0, first - steady)}
    memory = {"peak_mb": peak} | (
        {"allocated_mb": allocated_megabytes(work)} if allocations else {}
    )
    print(json.dumps(times | memory | {"answer": np.asarray(answer).tolist()}))


if __name__ == "__main__":
    _main(sys.argv[1], json.loads(sys.argv[2]))
