"""What is compared with what. Each section yields rows; ``ours`` maps a label to a Python."""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workload
from benchmarks.measure import fastest, in_new_process, once, peak_megabytes
from clipsgd_jax.core.cores import cores

Row = dict[str, Any]
Pythons = dict[str, str]
_TASKS = ("mean", "regression")


def _peer(case: str, **arguments: Any) -> Row:
    return in_new_process(sys.executable, case, **arguments)


def _rows(work: str, unit: str, results: dict[str, Row], tolerance: float | None) -> Iterator[Row]:
    """Label the results, and check each answer against the first, which is ours."""
    reference = np.array(next(iter(results.values())).get("answer"))
    for program, result in results.items():
        row = {"work": work, "unit": unit, "program": program} | result
        answer = row.pop("answer", None)
        if tolerance is not None and answer is not None:
            scale = np.abs(reference) if unit == "sweep" else np.abs(reference).max()
            row["difference"] = float(np.max(np.abs(answer - reference) / scale))
            if not row["difference"] <= tolerance:
                raise RuntimeError(f"{work}: {program} differs from us by {row['difference']:.2g}")
        yield row


def sweeps(pythons: Pythons) -> Iterator[Row]:
    arithmetic, normal = (
        _peer(f"limits.{n}")["seconds"] for n in ("multiply_add", "normal_number")
    )
    slower = _peer("limits.numpy_normal_number")["seconds"]
    numbers = 2 * workload.SEEDS * workload.STEPS * workload.DIMENSION
    updates = numbers / 2 * len(workload.ALPHAS) * len(workload.KAPPAS)
    for task in _TASKS:
        results = {}
        for version, python in pythons.items():
            results[f"cs.sweep, {version}"] = in_new_process(python, "sweeps.ours", task=task)
        results["cs.sweep, a device per core"] = _peer("sweeps.ours", task=task, configure=True)
        results[f"plain vmaps, {next(iter(pythons))}"] = _peer("sweeps.plain", task=task)
        results["numba"] = _peer("kernels.sweep", task=task)
        results["NumPy loop"] = _peer("peers.numpy_sweep", task=task)
        # For each coordinate: the norm or the prediction, the update, and the distance.
        operations = 5 if task == "mean" else 4
        results["limit: arithmetic"] = {"seconds": operations * updates * arithmetic / cores()}
        results["limit: random numbers"] = {"seconds": numbers * normal / cores()}
        results["limit: NumPy's random numbers"] = {"seconds": numbers * slower / cores()}
        yield from _rows(f"{task} sweep", "sweep", results, tolerance=0.15)


def run(pythons: Pythons) -> Iterator[Row]:
    arithmetic = _peer("limits.multiply_add")["seconds"]
    for task in _TASKS:
        for dimension in (1, 8, 50, 256, 4096):
            size: Row = {"task": task, "dimension": dimension}
            results = {
                f"cs.run, {version}": in_new_process(python, "streams.run", **size)
                for version, python in pythons.items()
            }
            results["lax.scan, no guards"] = _peer("streams.unguarded", **size)
            results["numba"] = _peer("kernels.run", **size)
            if task == "regression":
                results["river"] = _peer("peers.river_run", **size)
                results["Vowpal Wabbit"] = _peer("peers.vowpal_wabbit_run", **size)
            results["limit: arithmetic"] = {"seconds": 3 * dimension * arithmetic}
            yield from _rows(f"{task}, d = {dimension}", "row", results, tolerance=1e-3)


def track(pythons: Pythons) -> Iterator[Row]:
    results = {
        f"cs.track, {version}": in_new_process(python, "streams.track")
        for version, python in pythons.items()
    }
    results["river"] = _peer("peers.river_track")
    results["polars"] = _peer("peers.polars_track")
    yield from _rows(f"{workload.SERIES:,} series", "value", results, tolerance=None)


def events(pythons: Pythons) -> Iterator[Row]:
    trackers = {"": {}, ", 1,000 keys": {"keys": 1000}, ", dates": {"dates": True}}
    models = {"Regressor": "regress", "Classifier": "classify"}
    for version, python in pythons.items():
        results = {"river's HalfSpaceTrees": _peer("events.half_space_trees")}
        for name, options in trackers.items():
            results[f"cs.Tracker{name}"] = in_new_process(python, "events.tracker", **options)
        yield from _rows(f"one value, {version}", "event", results, tolerance=None)
        results = {"river's HalfSpaceTrees": _peer("events.half_space_trees", features=True)}
        for name, task in models.items():
            results[f"cs.{name}"] = in_new_process(python, "events.model", task=task)
        yield from _rows(f"8 features, {version}", "event", results, tolerance=None)


def _command(arguments: list[str], cache: str) -> Row:
    """Time a second run; the first fills a cache that starts empty."""
    peaks = []

    def work() -> None:
        quiet: Any = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        process = subprocess.Popen(arguments, env=os.environ | {"XDG_CACHE_HOME": cache}, **quiet)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            raise RuntimeError(f"{' '.join(arguments)} failed")
        peaks.append(peak_megabytes(usage))

    first, steady = once(work), fastest(work)
    # A child's peak is never reported as less than its parent's.
    known = peaks[-1] > peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))
    times = {"seconds": steady, "compile_seconds": max(0.0, first - steady)}
    return times | {"peak_mb": peaks[-1] if known else ""}


def commands(pythons: Pythons) -> Iterator[Row]:
    for version, python in pythons.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "rows.csv"
            np.savetxt(path, workload.series(1)[:1000], "%.4f", header="value", comments="")
            command = [python, "-m", "clipsgd_jax"]
            results = {
                "import jax": _command([python, "-c", "import jax"], folder),
                "clipsgd --help": _command([*command, "--help"], folder),
                "clipsgd track, 1,000 rows": _command([*command, "track", str(path)], folder),
            }
        yield from _rows(f"start-up, {version}", "command", results, tolerance=None)


def scaling(pythons: Pythons) -> Iterator[Row]:
    """Vary one size at a time, from a mean sweep with T = 1,000, d = 256 and 44 settings."""
    base: Row = {"task": "mean", "steps": 1000}
    cases = [("rows T", n, {"steps": n}) for n in (300, 3000, 30_000)]
    cases += [("dimension d", n, {"dimension": n}) for n in (16, 128, 1024, 4096)]
    cases += [("settings", 4 * n, {"alphas": n}) for n in (3, 25, 250)]
    for work, size, change in cases:
        result = _peer("sweeps.ours", **base | change)
        yield from _rows(work, "call", {"cs.sweep": result | {"size": size}}, tolerance=None)
    for count in (16, 256, 4096):
        result = _peer("streams.track", count=count) | {"size": count}
        result["seconds"] *= count * workload.SERIES_ROWS
        yield from _rows("series", "call", {"cs.track": result}, tolerance=None)


SECTIONS = {each.__name__: each for each in (sweeps, run, track, events, commands, scaling)}
