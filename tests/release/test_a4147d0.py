"""The states and the jobs of a4147d0 open, and carry on as that release would have."""

import gzip
import pickle
import runpy
import shutil
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import clipsgd_jax as cs
from clipsgd_jax.cli.main import execute
from clipsgd_jax.io import checkpoint
from clipsgd_jax.state.former_names import RETIRED, renamed

pytestmark = pytest.mark.slow

RELEASE = Path(__file__).parent / "a4147d0"
pin = types.SimpleNamespace(**runpy.run_path(str(RELEASE.parent / "pin.py")))
STREAMS = ["track", "keyed", "period", "joint", "dated", "dated_keys", "dated_joint", "counter"]
STREAMS += ["regress", "keyed_regress", "classify", "text", "classes"]


def case(name):
    with np.load(RELEASE / f"{name}.npz") as rows:
        return {key: rows[key] for key in rows if key != "params"}  # With keys, that is a pickle.


@pytest.mark.parametrize("name", STREAMS)
def test_a_state_opens_whole_and_predicts_as_well(name):
    rows, state = case(name), cs.load(RELEASE / f"{name}.state")
    document, stored = checkpoint.read(RELEASE / f"{name}.state")
    for array_name, array in zip(document["stream"]["names"], stored, strict=False):
        if array_name == "counter" or array_name.startswith(("detector.", "joint.")):
            continue  # Those parts have changed since, and start from their summaries.
        held = 1 if array_name in RETIRED else state.arrays[renamed(array_name)]
        if array_name.startswith(("cycles.", "bias.")):  # The month's entries come after these.
            held = np.asarray(held)[tuple(map(slice, array.shape))]
        np.testing.assert_array_equal(held, array, err_msg=array_name)
    result = pin.call(rows, state=state)
    ours = result.expected if "values" in rows else result.prediction
    if name == "classes":
        assert np.mean(ours == rows["predicted"]) > 0.97
    else:
        error, before = (np.abs(each - rows["truth"]).mean(0) for each in (ours, rows["predicted"]))
        assert (error < 1.1 * before).all()
    assert not (result.alarm & ~rows["alarm"]).any()


def test_pickles_open():
    held = pickle.loads(gzip.decompress((RELEASE / "dated_keys.pickle.gz").read_bytes()))
    expected = cs.forecast(cs.load(RELEASE / "dated_keys.state"), 24)
    assert held["tracker"].keys == ["web", "db"]
    for state in held["state"], held["tracker"].state:
        np.testing.assert_array_equal(cs.forecast(state, 24).median, expected.median)


@pytest.mark.parametrize("name", pin.DATED_COMMANDS)
def test_a_dated_job_learns_an_overlapping_export_once(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(RELEASE / f"command_{name}.zip")
    arguments = pin.dated_arguments(name, 1)
    assert execute(arguments) == 0
    ours = (pd.read_parquet if "parquet" in name else pd.read_csv)(arguments[-1])
    theirs = pd.read_parquet("whole")
    exact = [each for each in ("ts", "host", "load") if each in theirs]
    pd.testing.assert_frame_equal(ours[exact], theirs[exact])
    if "load_alarm" in theirs:  # Two spikes a day apart were then one incident.
        assert (ours["load_alarm"] >= theirs["load_alarm"]).all()
        assert ours["load_alarm"].sum() <= theirs["load_alarm"].sum() + 1
    [answer] = theirs.filter(regex="_estimate$|_prediction$|_forecast$")
    assert (ours[answer] - theirs[answer]).abs().max() < 0.5  # Half the noise.


def test_a_sweeps_checkpoint_resumes(tmp_path):
    shutil.copytree(RELEASE / "sweep", tmp_path / "sweep")
    with np.load(next((tmp_path / "sweep").iterdir())) as stored:
        np.testing.assert_array_equal(
            pin.sweep(tmp_path / "sweep").regret.ravel(), stored["curve"][:, 0]
        )
