"""A program written against a release still works: its names, arguments, flags and examples."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from clipsgd_jax.cli.main import execute

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
RELEASES = ["e15db01", "a4147d0"]
SURFACES, MANUALS = (
    {each: json.loads((HERE / each / f"{name}.json").read_text()) for each in RELEASES}
    for name in ("surface", "examples")
)
EXAMPLES = MANUALS["e15db01"]


@pytest.fixture(scope="module")
def today():
    return json.loads(json.dumps(runpy.run_path(str(HERE / "pin.py"))["surface"]()))


def by_position(parameters):
    return [name for name, kind, *_ in parameters if kind != "KEYWORD_ONLY"]


@pytest.mark.parametrize("release", RELEASES)
def test_every_name_keeps_its_parameters_and_their_defaults(today, release):
    for name, released in SURFACES[release]["names"].items():
        now = today["names"][name]
        assert by_position(now)[: len(by_position(released))] == by_position(released), name
        defaults = {parameter: default for parameter, _, *default in now}
        for parameter, _, *default in released:
            assert parameter in defaults, (name, parameter)
            # None stands for a default that depends on the other arguments.
            assert not default or defaults[parameter] in (default, [None]), (name, parameter)


@pytest.mark.parametrize("kind", ["attributes", "flags"])
@pytest.mark.parametrize("release", RELEASES)
def test_results_keep_their_attributes_and_commands_their_flags(today, kind, release):
    for name, released in SURFACES[release][kind].items():
        assert set(released) <= set(today[kind][name]), name


def run_python(page, release="e15db01"):
    exec(compile("\n".join(MANUALS[release][page]), page, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize(
    ("release", "page"),
    [(each, page) for each in RELEASES for page in MANUALS[each] if "walkthrough" not in page],
)
def test_the_manuals_examples_run_unchanged(release, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(page, release)


def test_the_walkthrough_runs_unchanged_and_writes_the_same_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python("walkthrough.python")
    for line in filter(None, EXAMPLES["walkthrough.sh"]):
        shell, _, command = line.partition("clipsgd ")
        Path("piped").write_bytes(subprocess.check_output(shell.rstrip("| "), shell=True))
        with Path("piped").open() as piped:
            monkeypatch.setattr(sys, "stdin", piped)
            assert not command or execute(command.split()) == 0, line
    headers = {name: Path(f"{name}.csv").read_text().split()[0] for name in ("fitted", "grid")}
    assert headers == {
        "fitted": "time,host,latency_ms,latency_ms_prediction,latency_ms_score,latency_ms_alarm",
        "grid": "alpha,clip_norm,loss,rms_error",
    }
