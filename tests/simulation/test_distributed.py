"""Two real processes on loopback, through the script that the docs launch."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.experiments import tables

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2] / "scripts" / "distributed_sweep.py"
STEPS, SEEDS = 300, 21


@contextlib.contextmanager
def pair(folder, seeds=(SEEDS, SEEDS)):
    """Start two unequal hosts, of 1 and 2 devices. Each has its own output and checkpoint paths."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    environment = {k: v for k, v in environment.items() if not k.lower().endswith("_proxy")}
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in range(2):
            options = {"coordinator": address, "processes": 2, "rank": rank, "seeds": seeds[rank]}
            options |= {"steps": STEPS, "dimension": 2, "batch-size": 2}
            options |= {"out": folder / f"{rank}.csv", "checkpoint": folder / f"saved{rank}"}
            command = [sys.executable, SCRIPT, *(f"--{k}={v}" for k, v in options.items())]
            process = subprocess.Popen(
                command,
                env=environment | {"JAX_NUM_CPU_DEVICES": str(1 + rank)},
                text=True,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes


def test_a_killed_process_stops_the_other_and_a_restart_matches_one_process(tmp_path):
    with pair(tmp_path) as (first, second):
        assert any(line[0] in "123456789" and " runs" in line for line in first.stderr)
        second.kill()
        message = first.communicate(timeout=120)[1]
    assert first.returncode == 1
    assert "lost contact with another process" in message
    assert not (tmp_path / "0.csv").exists()

    with pair(tmp_path) as processes:
        messages = [process.communicate(timeout=300)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], messages
    resumed = next(int(line.split()[0]) for line in messages[0].splitlines() if " runs" in line)
    assert 0 < resumed < 44 * SEEDS
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.csv", "saved0"]

    table = tables.read(tmp_path / "0.csv")
    alone = cs.sweep(
        cs.ClippedSGD(cs.losses.mean, cs.schedules.DoublingRate(0.5), cs.schedules.DoublingClip()),
        cs.streams.Mean(
            2, cs.streams.PowerWalk(0.5, STEPS), cs.streams.Radial(cs.streams.Pareto(3.0, 5**0.5))
        ),
        {"kappa": table.distinct("kappa"), "alpha": table.distinct("alpha")},
        steps=STEPS,
        seeds=SEEDS,
    )
    for name in ("median", "p05", "p95"):
        assert table[name] == pytest.approx(np.ravel(getattr(alone, name)), rel=1e-4)


def test_processes_that_disagree_about_the_sweep_both_say_so(tmp_path):
    with pair(tmp_path, seeds=(3, 4)) as processes:
        messages = [process.communicate(timeout=300)[1] for process in processes]
    assert all("must call sweep with the same arguments" in message for message in messages)
    assert not list(tmp_path.iterdir())
