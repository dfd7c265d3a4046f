"""Each command runs from end to end, and the dependencies' lower bounds are the ones tested."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest

from clipsgd_jax.cli.main import execute

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("line", "column", "ahead"),
    [
        ("track --columns load", "load_estimate", 0),
        ("forecast --columns load --steps 6", "load_forecast", 6),
        ("fit --target load", "load_prediction", 0),
    ],
)
def test_a_command_follows_a_daily_cycle(line, column, ahead, tmp_path, optimised_programs):
    hours = np.arange(606)
    load = 100 + 20 * np.sin(2 * np.pi * hours / 24)
    stamps = np.datetime64("2026-01-01T00:00") + hours.astype("m8[h]")
    rows = [f"{at}+00:00,{y},{y / 2},{y % 3},{y % 5}" for at, y in zip(stamps, load, strict=True)]
    (tmp_path / "in.csv").write_text("\n".join(["time,load,a,b,c", *rows[:600]]) + "\n")
    command, *options = line.split()
    files = [str(tmp_path / "in.csv"), "--out", str(tmp_path / "out.csv")]
    assert execute([command, *files, *options]) == 0
    last = pyarrow.csv.read_csv(tmp_path / "out.csv")[column][-1].as_py()
    assert last == pytest.approx(load[599 + ahead], abs=1)


def test_the_lowest_constraints_are_the_declared_bounds():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    bounds = dict(each.split(">=") for each in declared["dependencies"] if ">=" in each)
    pins = re.findall(r"(?m)^(\S+)==(\S+)$", (ROOT / "constraints-lowest.txt").read_text("utf-8"))
    assert {name: re.sub(r"(\.0)+$", "", version) for name, version in pins} == bounds
