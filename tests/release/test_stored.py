"""Every kind of state that a release stored still opens, and its job carries on."""

import gzip
import io
import runpy
import shutil
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import clipsgd_jax as cs
from clipsgd_jax.cli.main import execute
from clipsgd_jax.io import checkpoint
from clipsgd_jax.state import parts
from clipsgd_jax.state.former_names import RETIRED, renamed

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
RELEASE, FORMAT_2 = HERE / "e15db01", HERE / "format2"
pin = types.SimpleNamespace(**runpy.run_path(str(HERE / "pin.py")))
SERIES, MODELS = ["track", "keyed", "period", "joint"], ["regress", "keyed_regress", "classify"]


def case(name, folder=RELEASE):
    with np.load(folder / f"{name}.npz") as rows:
        return dict(rows)


def predicted(result):
    return result.expected if hasattr(result, "expected") else result.prediction


def check_that_it_carries_on(state, rows):
    """The next predictions are as good as the release's, and the alarms neither blind nor false."""
    np.testing.assert_array_equal(state.params, rows["params"])
    result = pin.call(rows, state=state)
    ours, theirs = (np.abs(each - rows["truth"]) for each in (predicted(result), rows["predicted"]))
    noise = np.abs(rows.get("values", rows["truth"]) - rows["truth"]).mean(axis=0)
    if "y" in rows:
        noise = 0.3 if rows["y"].dtype.kind == "U" else np.abs(rows["y"] - rows["truth"]).mean()
    for first in (20, 200):
        assert (ours[:first].mean(axis=0) < theirs[:first].mean(axis=0) + 0.15 * noise).all()
    assert not (result.alarm & ~rows["alarm"]).any()

    spiked = {name: each.copy() for name, each in rows.items()}
    if "X" in rows and rows["y"].dtype.kind == "U":
        spiked["X"][:2], spiked["y"][:2] = [3, 0.997, 1e4], "ham"
    else:
        spiked["values" if "values" in rows else "y"][0] += 20 * noise
    assert pin.call(spiked, state=state).score[:2].max() > 3
    return result


@pytest.mark.parametrize("name", SERIES + MODELS)
def test_a_released_state_carries_on(name, tmp_path, caplog):
    rows, state = case(name), cs.load(RELEASE / f"{name}.state")
    result = check_that_it_carries_on(state, rows)
    if name == "classify":
        assert result.positive == "spam"
    elif name in MODELS:
        assert np.mean((result.lower < rows["y"]) & (rows["y"] < result.upper)) > 0.9
    assert len(caplog.records) <= 1
    caplog.clear()
    cs.save(tmp_path / "again", state)
    again = pin.call(rows, state=cs.load(tmp_path / "again"))
    np.testing.assert_array_equal(predicted(again), predicted(result))
    np.testing.assert_array_equal(again.score, result.score)
    assert not caplog.records


@pytest.mark.parametrize("name", ["track", "keyed", "joint"])
def test_a_part_that_is_unchanged_is_taken_whole(name):
    document, stored = checkpoint.read(RELEASE / f"{name}.state")
    stored = dict(zip(document["stream"]["names"], stored, strict=True))
    level = {name: each for name, each in stored.items() if name.startswith("level.")}
    arrays = cs.load(RELEASE / f"{name}.state").arrays
    assert len(level) > 10
    for name, each in level.items():
        held = 1 if name in RETIRED else arrays[renamed(name)]
        np.testing.assert_array_equal(held, each, err_msg=name)


@pytest.mark.parametrize("name", SERIES + MODELS)
def test_a_state_of_format_2_carries_on(name):
    """A part whose arrays changed their meaning without a new revision fails here."""
    check_that_it_carries_on(cs.load(FORMAT_2 / f"{name}.state"), case(name, FORMAT_2))


@pytest.mark.parametrize("name", SERIES + MODELS)
def test_after_any_change_of_method_the_summary_is_enough(name, monkeypatch, caplog):
    for part, known in parts.PARTS.items():
        monkeypatch.setitem(parts.PARTS, part, known._replace(revision=known.revision + 1))
    state = cs.load(FORMAT_2 / f"{name}.state")
    assert ["from the stored summary" in each.message for each in caplog.records] == [True]
    check_that_it_carries_on(state, case(name, FORMAT_2))


def test_a_migrated_model_keeps_its_columns():
    frame = pd.DataFrame({"a": [0.0], "b": [1.0], "c": ["text"]})
    with pytest.raises(ValueError, match="column 'c' must hold only numbers"):
        cs.regress(frame, [1.0], state=cs.load(RELEASE / "regress.state"))


@pytest.mark.parametrize("name", pin.COMMANDS)
def test_a_commands_job_carries_on(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    whole = gzip.decompress((RELEASE / f"command_{name}.csv.gz").read_bytes()).decode()
    done = "".join(whole.splitlines(keepends=True)[:701])
    Path("out.csv").write_text(done)
    shutil.copy(RELEASE / "log.csv", "log.csv")
    shutil.copy(RELEASE / f"command_{name}.state", "job.state")
    line = f"{pin.COMMANDS[name]} --state job.state --out out.csv".split()
    assert execute(line) == 0
    notes = capsys.readouterr().err
    assert "100 new rows" in notes and "region (text), cached (text)" in notes.split("not used")[1]
    assert Path("out.csv").read_text().startswith(done)
    assert checkpoint.read(Path("job.state"))[0]["version"] == checkpoint.VERSION

    ours, theirs = pd.read_csv("out.csv")[700:], pd.read_csv(io.StringIO(whole))[700:]
    assert (list(ours), ours["ts"].tolist()) == (list(theirs), theirs["ts"].tolist())
    for column in ours.filter(regex="_estimate$|_prediction$"):
        value = ours[column.rpartition("_")[0]]
        value = value == "yes" if name == "classify" else value
        if column.endswith("_estimate"):  # It has seen the value, so it is held to the truth.
            load = 50 + 5 * np.sin(ours["ts"] / 60)
            value = load if "load" in column else np.where(ours["host"] == "web", 20, 45) + load / 2
        assert (ours[column] - value).abs().mean() < 1.15 * (theirs[column] - value).abs().mean()
    assert (ours.filter(like="_alarm") <= theirs.filter(like="_alarm")).all(axis=None)

    # A rotated log is read by name, and its text is still no feature.
    pd.read_csv("log.csv")[-4:].iloc[:, ::-1].assign(ts=400).to_csv("log.csv", index=False)
    assert execute(line) == 0
    notes = capsys.readouterr().err
    assert "summary" not in notes and "(text)" not in notes.split("not used")[0]
    assert len(pd.read_csv("out.csv")) == 804


@pytest.mark.parametrize("release", ["e15db01", "a4147d0"])
@pytest.mark.parametrize("name", [*pin.ESTIMATORS, *pin.TRANSFORMATIONS])
def test_an_estimators_state_resumes(name, release, tmp_path):
    rows, path = case("estimators", HERE / release), HERE / release / f"{name}.state"
    zeros = jnp.zeros(3)
    if name in pin.ESTIMATORS:
        estimator = pin.ESTIMATORS[name]()
        like, state = estimator.init(zeros), cs.load(path)
        end = cs.run(estimator, state, pin.samples(name, rows))[0].params
    else:
        tx = pin.TRANSFORMATIONS[name]()
        like, state = (zeros, tx.init(zeros)), cs.load(path)
        end = pin.transformed(tx, state, rows["x"] + 20)[0]
    # Those releases' self-tuning was another method, so it is matched only to the noise.
    share = 1e-5 if "tuning" not in name else 0.2 if "logistic" in name else 0.05
    assert np.linalg.norm(end - rows[name]) < share * min(np.linalg.norm(rows[name]), 10)
    jax.tree.map(np.testing.assert_array_equal, cs.load(path, like=like), state)
    cs.save(tmp_path / "again", state)
    assert "adaptive" not in str(checkpoint.read(tmp_path / "again")[0])
    jax.tree.map(np.testing.assert_array_equal, cs.load(tmp_path / "again"), state)
