"""Check the commands at full size: kills, memory and latency.

    python scripts/stress_files.py [kills] [memory] [latency] [--rows N]

The data is generated in a temporary folder (about 400 MB). The exit status is 1 if a check misses
its target.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

CLIPSGD = [sys.executable, "-m", "clipsgd_jax"]
KEYS = 5000


def generate(folder: Path, rows: int) -> Path:
    """Write ``timestamp,host,value`` with hosts in random order, each at a level of its own."""
    path = folder / f"{rows}.csv"
    if path.exists():
        return path
    generator = np.random.default_rng(0)
    hosts = pa.array([f"host-{key}" for key in range(KEYS)])
    levels = generator.uniform(10, 1000, KEYS)
    with path.open("wb") as file:
        file.write(b"timestamp,host,value\n")
        for start in range(0, rows, 100_000):
            seconds = np.arange(start, min(start + 100_000, rows)) // 100
            keys = generator.integers(KEYS, size=len(seconds))
            values = (levels[keys] + generator.standard_t(3, len(keys))).round(3)
            table = pa.table(
                [np.datetime64("2026-01-01") + seconds.astype("m8[s]"), hosts.take(keys), values],
                list("tkv"),
            )
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(table, file, options)
    return path


def track(*arguments: object) -> list[str]:
    return [*CLIPSGD, "track", *map(str, arguments)]


def measure(command: list[str]) -> tuple[float, float]:
    """Run a command; return its seconds and peak megabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {' '.join(command)}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - started, megabytes


def contents(path: Path) -> list[bytes]:
    return [file.read_bytes() for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


def eventful(rows: int) -> list[bytes]:
    """The lines of a log with a daily cycle and outliers, whose hosts pause, stop and appear."""
    generator, hosts = np.random.default_rng(0), 200
    hours, keys = np.divmod(np.arange(rows), hosts)
    values = keys + 10 * np.sin(2 * np.pi * hours / 24) + generator.standard_t(2, rows)
    starts = generator.integers(hours[-1], size=hosts)[keys]
    away = (hours >= starts) & (hours < starts + generator.integers(100, size=hosts)[keys])
    keys += hosts * (keys % 2) * (hours // 100)  # Every other host is replaced again and again.
    times = np.datetime64("2026-01-01T00:00") + np.timedelta64(1, "h") * hours
    table = zip(times[~away], keys[~away], values[~away], strict=True)
    return [f"{time},host-{key},{value:.3f}\n".encode() for time, key, value in table]


def kills(folder: Path, options: argparse.Namespace) -> bool:
    """Kill runs at random moments, often twice in a row, and compare what they finally write."""
    lines = eventful(options.rows // 5)
    third = len(lines) // 3
    earlier, later = lines[: 2 * third], lines[third:]
    earlier[-1] = earlier[-1].replace(b".", b"1.")  # The later export revises it.
    parts = {
        "earlier": earlier,
        "later": later,
        "shuffled": random.Random(0).sample(later, len(later)),
    }
    for name, part in parts.items():
        (folder / f"{name}.in").write_bytes(b"".join([b"timestamp,host,value\n", *part]).rstrip())
    settings = "--by", "host", "--bands", "--expire", "3d"
    chance, killed, finished, same = random.Random(0), 0, 0, 0
    incidents = {".csv": ".incidents.csv", ".parquet": ".incidents.jsonl", ".tsv": ".incidents.tsv"}

    def outputs(name: str, suffix: str) -> list[Path]:
        return [folder / f"{name}{ending}" for ending in (suffix, incidents[suffix])]

    def command(name: str, suffix: str) -> list[str]:
        out, listed = outputs(name, suffix)
        files = "--state", f"{out}.state", "--out", out, "--incidents", listed
        names = ["shuffled", "earlier"] if suffix == ".tsv" else ["earlier", "later"]
        return track(*(folder / f"{each}.in" for each in names), *settings, *files)

    suffixes = list(incidents)
    measure(command("first", ".csv"))  # Fills the compilation cache, so that kills fall among rows.
    seconds = {suffix: measure(command("whole", suffix))[0] for suffix in suffixes}
    while killed < options.kills:
        suffix = suffixes[finished % len(suffixes)]
        with tempfile.TemporaryDirectory(dir=folder) as trial:
            again = command(f"{trial}/out", suffix)
            for _ in range(min(5, options.kills - killed)):
                with subprocess.Popen(again, stderr=subprocess.DEVNULL) as process:
                    try:
                        process.wait(chance.uniform(0.1, 0.8) * seconds[suffix])
                        break
                    except subprocess.TimeoutExpired:
                        process.kill()
                        killed += 1
            measure(again)
            finished += 1
            pairs = zip(outputs(f"{trial}/out", suffix), outputs("whole", suffix), strict=True)
            same += all(contents(ours) == contents(whole) for ours, whole in pairs)
    told = outputs("whole", ".csv")[1].read_text()
    print(
        f"kills: {killed} kills in {finished} jobs, of which {same} match byte for byte, with "
        f"{told.count('opened'):,} incidents and silences"
    )
    return same == finished and "closed" in told and "silence" in told


def memory(folder: Path, options: argparse.Namespace) -> bool:
    out = ["--by", "host", "--out", folder / "memory.parquet"]
    measure(track(generate(folder, options.rows // 100), *out))  # Fills the compilation cache.
    small, large = (
        measure(track(generate(folder, rows), *out))[1]
        for rows in (options.rows // 10, options.rows)
    )
    print(
        f"memory: {small:.0f} MB on {options.rows // 10:,} rows, {large:.0f} MB on "
        f"{options.rows:,}; ratio {large / small:.2f} (target: at most 1.2)"
    )
    return large <= 1.2 * small


def latency(folder: Path, options: argparse.Namespace) -> bool:
    """Send rows one at a time, each with a new key, while the state is being saved."""
    command = track("-", "--by", "host", "--state", folder / "live.state")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    delays = []
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        process.stdin.write(b"timestamp,host,value\n0,first,1\n")
        process.stdout.readline(), process.stdout.readline()
        for row in range(1, 500):
            started = time.perf_counter()
            process.stdin.write(f"{row},host-{row},{row % 7}\n".encode())
            process.stdout.readline()
            delays.append(1000 * (time.perf_counter() - started))
            time.sleep(0.01)
    print(
        f"latency: median {statistics.median(delays):.1f} ms, worst {max(delays):.1f} (target: 50)"
    )
    return max(delays) <= 50


def main() -> int:
    checks = {check.__name__: check for check in (latency, memory, kills)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"any of {', '.join(checks)}")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--kills", type=int, default=50)
    options = parser.parse_args()
    if unknown := set(options.checks) - set(checks):
        parser.error(f"unknown checks: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        passed = [checks[name](Path(folder), options) for name in options.checks or checks]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
