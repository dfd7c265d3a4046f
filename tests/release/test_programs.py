"""The examples in the last release's manual still run, unchanged."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from clipsgd_jax.cli.main import execute

# The examples add plain integers to a date, of which NumPy 2.6 warns.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The 'generic' unit for NumPy")]

EXAMPLES = json.loads((Path(__file__).parent / "a4147d0" / "examples.json").read_text())


def run_python(page):
    exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", [page for page in EXAMPLES if "walkthrough" not in page])
def test_the_manuals_examples_run_unchanged(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(page)


def test_the_walkthrough_runs_unchanged_and_writes_the_same_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python("walkthrough.python")
    # The page's first two commands read a file that it has the reader download.
    for line in (line for line in EXAMPLES["walkthrough.sh"] if line and "cpu.csv" not in line):
        shell, _, command = line.partition("clipsgd ")
        Path("piped").write_bytes(subprocess.check_output(shell.rstrip("| "), shell=True))
        with Path("piped").open() as piped:
            monkeypatch.setattr(sys, "stdin", piped)
            assert not command or execute(command.split()) == 0, line
    headers = {name: Path(f"{name}.csv").read_text().split()[0] for name in ("fitted", "grid")}
    assert headers == {
        "fitted": "time,host,latency_ms,latency_ms_prediction,latency_ms_score,latency_ms_alarm",
        "grid": "host,alpha,clip_norm,loss,rms_error",
    }
