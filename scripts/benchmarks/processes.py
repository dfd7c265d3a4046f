"""The sections that time whole processes, from their start to their exit."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import workload
from benchmarks.measure import (
    environment,
    fastest,
    in_new_process,
    once,
    peak_megabytes,
)
from benchmarks.setup import Row, Setup

_COMMAND = ["-m", "clipsgd_jax"]
_FIRST_CALL = """
import numpy as np
import clipsgd_jax as cs
X = np.random.default_rng(0).standard_normal((1000, {width} + 1))
X, y = X[:, 1:], X.sum(axis=1)
{call}
"""
_CALLS = {
    "cs.track": "cs.track(y)",
    "cs.track with dates": "cs.track(y, time=np.arange(490_896, 491_896).astype('M8[h]'))",
    "cs.regress": "cs.regress(X, y)",
    "cs.classify": "cs.classify(X, y > 0)",
}


class _Process:
    """A Python command line, run in a folder that also holds its cache of compiled programs."""

    def __init__(self, line: list[str], folder: Path) -> None:
        self._line, self._folder, self._cache = line, folder, folder / "cache" / "clipsgd"
        self._variables = environment() | {"XDG_CACHE_HOME": str(self._cache.parent)}
        self._peak = 0.0

    def run(self) -> None:
        with tempfile.TemporaryFile("w+") as errors:
            process = subprocess.Popen(
                self._line,
                cwd=self._folder,
                env=self._variables,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
            _, process.returncode, usage = os.wait4(process.pid, 0)
            if process.returncode:
                errors.seek(0)
                raise RuntimeError(f"{' '.join(self._line)} failed:\n{errors.read()}")
        self._peak = peak_megabytes(usage)

    def _row(self, seconds: float) -> Row:
        # A child's peak is never reported as less than its parent's.
        known = self._peak > peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))
        return {"seconds": seconds, "peak_mb": self._peak if known else ""}

    def once(self) -> Row:
        return self._row(once(self.run))

    def repeated(self) -> Row:
        return self._row(fastest(self.run))

    def with_empty_cache(self) -> Row:
        def work() -> None:
            shutil.rmtree(self._cache, ignore_errors=True)
            self.run()

        return self._row(fastest(work))


def _rows(work: str, unit: str, results: dict[str, Row]) -> Iterator[Row]:
    for program, result in results.items():
        yield {"work": work, "unit": unit, "program": program} | result


def _first_call(python: str, program: str, folder: Path, width: int = 10) -> _Process:
    text = _FIRST_CALL.format(width=width, call=_CALLS[program])
    return _Process([python, "-c", text], folder)


def first(setup: Setup) -> Iterator[Row]:
    for version, python in setup.pythons.items():
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            results = {"import jax": _Process([python, "-c", "import jax"], folder).repeated()}
            for program in _CALLS:
                process = _first_call(python, program, folder)
                results[f"{program}, empty cache"] = process.with_empty_cache()
                results[f"{program}, cached"] = process.repeated()
                if program == "cs.regress":
                    wider = _first_call(python, program, folder, width=11)
                    results[f"{program}, one feature more"] = wider.once()
        yield from _rows(f"first call, {version}", "process", results)


def commands(setup: Setup) -> Iterator[Row]:
    for version, python in setup.pythons.items():
        with tempfile.TemporaryDirectory() as name:
            folder, values = Path(name), workload.series(1, 1000)
            np.savetxt(folder / "rows.csv", values, "%.4f", header="value", comments="")
            results = {
                "import jax": _Process([python, "-c", "import jax"], folder).repeated(),
                "clipsgd --help": _Process([python, *_COMMAND, "--help"], folder).repeated(),
            }
            track = _Process([python, *_COMMAND, "track", "rows.csv"], folder)
            filling, row = once(track.run), track.repeated()
            row["compile_seconds"] = max(0.0, filling - row["seconds"])
            results["clipsgd track, 1,000 rows"] = row
            figures = ["reproduce", "lower-bounds" if setup.trial else "synthetic"]
            process = _Process([python, *_COMMAND, *figures], folder)
            results[f"clipsgd {' '.join(figures)}"] = process.with_empty_cache()
        yield from _rows(version, "command", results)


def _export(folder: Path, rows: int) -> str:
    """Written by another process, so that this one's memory stays small."""
    call = f"print(stress_files.generate(pathlib.Path({str(folder)!r}), {rows}))"
    line = [sys.executable, "-c", f"import pathlib, stress_files; {call}"]
    return subprocess.check_output(line, env=environment(), text=True).strip()


def files(setup: Setup) -> Iterator[Row]:
    rows = setup.rows(10_000_000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        whole, small = _export(folder, rows), _export(folder, rows // 100)
        peer = in_new_process(
            sys.executable, "adaptive_peers.rolling_by_key", path=whole, rows=rows // 5
        )
        for work, options in [("--period 0", ["--period", "0"]), ("with cycles", [])]:
            line = [sys.executable, *_COMMAND, "track", "--by", "host", *options]
            _Process([*line, small, "--out", "small.parquet"], folder).run()  # Fills the cache.
            ours = _Process([*line, whole, "--out", "whole.parquet"], folder).once()
            ours["seconds"] /= rows
            river = {key: peer[key] for key in ("seconds", "peak_mb")}
            yield from _rows(work, "row", {"clipsgd track --by": ours, "river": river})


def watch(setup: Setup) -> Iterator[Row]:
    """The exporter with all its defaults. Each row is a fifth of the polls."""
    count, polls, history = (100, 20, "1h") if setup.trial else (10_000, 1000, "2w")
    line = [sys.executable, "-P", "-m", "benchmarks.exporter", str(count), str(polls), history]
    readings = np.array(json.loads(subprocess.check_output(line, env=environment())))
    for first in range(0, polls, share := polls // 5):
        seconds, memory = readings[first : first + share + 1].T
        yield {
            "work": f"{count:,} series",
            "unit": "poll",
            "program": f"{first + 1:,} to {first + share:,}",
            "seconds": (seconds[-1] - seconds[0]) / share,
            "peak_mb": memory[1:].max(),
        }
