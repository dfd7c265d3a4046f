"""Checkpoints outlive the code that wrote them."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.simulation import sweep as sweep_module

RELEASE = runpy.run_path(str(Path(__file__).parent / "fixtures" / "make_checkpoint_v1.py"))


@pytest.fixture
def computed(monkeypatch):
    """A list that gains the flat position of each run that a sweep computes."""
    cells, run_batches = [], sweep_module.run_batches

    def watched(*arguments):
        for batch in run_batches(*arguments):
            cells.extend(batch[0].tolist())
            yield batch

    monkeypatch.setattr(sweep_module, "run_batches", watched)
    return cells


@pytest.fixture
def released(tmp_path):
    if not RELEASE["FOLDER"].is_dir():
        pytest.skip("format 1 is tied to a version of JAX, and there is no fixture for this one")
    return shutil.copytree(RELEASE["FOLDER"], tmp_path / "saved")


@pytest.mark.parametrize("task", ["mean", "regression"])
def test_a_checkpoint_of_the_first_release_resumes(released, computed, task):
    """Format 1 holds only a digest of a program that has changed, so its runs are checked."""
    expected = np.array(json.loads((released / f"{task}.json").read_text()), np.float32)
    result = RELEASE["sweep"](task, checkpoint=released / task)
    assert sorted(computed) == list(range(12))
    np.testing.assert_array_equal(result.curve[:, :2], expected[:, :2])
    np.testing.assert_allclose(result.curve, expected, rtol=1e-4)
    np.testing.assert_array_equal(
        RELEASE["sweep"](task, checkpoint=released / task).curve, result.curve
    )
    assert len(computed) == 12 + 6  # The runs that were added have a digest of today.


@pytest.mark.parametrize("change", [{"clip_norm": 3.1}, {"seeds": 1}, {"seeds": [0, 5, 2, 3]}])
def test_it_is_refused_by_another_sweep(released, change):
    with pytest.raises(ValueError, match="holds another sweep"):
        RELEASE["sweep"]("mean", checkpoint=released / "mean", **change)


def test_other_code_resumes_only_if_it_gives_the_same_results(tmp_path, computed):
    def sweep(loss):
        stream = cs.streams.Mean(1, cs.streams.RandomWalk(0.1))
        grid = {"learning_rate": np.linspace(0.1, 1, 10)}
        estimator = cs.ClippedSGD(loss, 0.5, 10.0)
        return cs.sweep(estimator, stream, grid, steps=20, seeds=4, checkpoint=tmp_path)

    first = sweep(lambda at, x: ((at - x) ** 2).sum() / 2)
    computed.clear()
    assert np.array_equal(sweep(lambda at, x: 0.5 * (x - at) @ (x - at)).curve, first.curve)
    assert len(computed) == 8
    with pytest.raises(ValueError, match="holds another sweep"):
        sweep(lambda at, x: 0.51 * (x - at) @ (x - at))
