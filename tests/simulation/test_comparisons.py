"""Several estimators in one sweep, and a result's frame and pictures."""

import dataclasses

import numpy as np
import optax
import pytest

import clipsgd_jax as cs
from clipsgd_jax.simulation.results import SweepResult

STREAM = cs.streams.Mean(1, start=3.0)
RIVALS = {
    "ours": cs.ClippedSGD(cs.losses.mean, 0.5, 1.0),
    "$sgd$": cs.from_optax(cs.losses.mean, optax.sgd, learning_rate=0.5),
}
GRID = {"learning_rate": [0.01, 0.1, 0.5], "clip_norm": [0.5, np.inf]}
OPTIONS = {"steps": 30, "seeds": 3, "points": 3}


@pytest.fixture(scope="module")
def result():
    return cs.sweep(RIVALS, STREAM, GRID, **OPTIONS)


def test_estimators_are_an_axis_and_see_the_same_noise(result):
    assert result.axes["estimator"].tolist() == list(RIVALS)
    for seed in range(3):
        samples = np.asarray(cs.streams.record(STREAM, steps=30, seed=seed).samples)[:, 0]
        levels = np.array([[[0.5, np.inf]], [[np.inf, np.inf]]])
        estimate = regret = np.zeros((2, 3, 2))
        for sample in samples:
            step = np.c_[GRID["learning_rate"]] * np.clip(estimate - sample, -levels, levels)
            estimate = estimate - step
            regret = regret + np.abs(estimate - 3)
        assert result.regret[..., seed] == pytest.approx(regret, rel=1e-4)
    assert np.array_equal(result.select(estimator="$sgd$").regret, result.regret[1])
    with pytest.raises(ValueError, match="estimator was never adam"):
        result.select(estimator="adam")


def test_a_prefix_names_one_estimator_and_each_resumes_its_checkpoint(result, tmp_path):
    grid = {"ours.learning_rate": GRID["learning_rate"], "clip_norm": GRID["clip_norm"]}
    for first in (0, 21):
        seen = []
        options = OPTIONS | {"checkpoint": tmp_path, "progress": lambda *n, to=seen: to.append(n)}
        own = cs.sweep(RIVALS, STREAM, grid, **options)
        assert (seen[0], seen[-1]) == ((first, 21), (21, 21))
        assert own.regret[0] == pytest.approx(result.regret[0])
        assert own.regret[1, 0] == pytest.approx(result.regret[1, 2])


@pytest.mark.parametrize(
    ("estimators", "grid", "message"),
    [
        ({}, {}, "given by name"),
        ({1: RIVALS["ours"]}, {}, "given by name"),
        ({"adam": optax.adam(0.1)}, {}, "from_optax"),
        (RIVALS, {"clip_nrom": [1]}, "did you mean 'clip_norm'"),
        (RIVALS, {"$sgd$.clip_norm": [1]}, "not a number that can be swept"),
        (RIVALS, {"learning_rate": [1], "ours.learning_rate": [1]}, "twice"),
    ],
)
def test_mistakes_are_named(estimators, grid, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cs.sweep(estimators, STREAM, grid, steps=5)


def test_the_frame_has_a_row_for_each_setting(result):
    pytest.importorskip("pandas")
    frame = result.to_frame()
    assert list(frame) == ["estimator", "learning_rate", "clip_norm", "median", "p05", "p95"]
    row = frame.set_index(list(frame)[:3]).loc["ours", 0.1, 0.5]
    assert row["median"] == pytest.approx(np.median(result.regret[0, 1, 0]))


def final(result):
    return dataclasses.replace(result, times=result.times[-1:], curve=result.curve[..., -1:])


def test_curves_show_each_estimator_at_its_best_with_its_name_as_text(result, tmp_path):
    (axes,) = result.plot(tmp_path / "curves.svg").axes
    assert "$sgd$, learning_rate" in (tmp_path / "curves.svg").read_text().replace("\\", "")
    assert axes.get_legend().get_texts()[1].get_text().startswith(r"\$sgd\$, learning_rate = ")
    assert "clip_norm" not in axes.get_legend().get_texts()[1].get_text()
    ends = [line.get_ydata()[-1] for line in axes.lines]
    assert ends == pytest.approx(result.median.min(axis=(1, 2)))
    assert len(axes.collections) == 2
    assert len(result.select(clip_norm=0.5).plot().axes[0].lines) == 6


def test_final_scores_are_lines_or_heat_maps(result):
    (axes,) = final(result).select(clip_norm=0.5).plot().axes
    assert axes.get_xscale() == "log"
    assert axes.lines[0].get_ydata() == pytest.approx(result.median[0, :, 0])
    for axes, median in zip(final(result).plot().axes, result.median, strict=False):
        assert [float(text.get_text()) for text in axes.texts] == pytest.approx(
            median.ravel(), 1e-3
        )
    (axes,) = final(result).select(clip_norm=0.5, learning_rate=0.1).plot().axes
    assert [line.get_ydata()[0] for line in axes.lines[::2]] == list(result.median[:, 1, 0])


@pytest.mark.parametrize(("shape", "points"), [((2,), 1), ((2,), 3), ((2, 2), 1), ((2, 2, 2), 1)])
def test_runs_that_diverged_can_be_drawn_and_a_third_axis_is_named(shape, points, tmp_path):
    curve = np.ones((*shape, 2, points))
    curve[0] = np.nan
    labels = [{name: np.array([1.0, 2.0])} for name in "abc"[: len(shape)]]
    lost = SweepResult(labels, np.arange(2), np.arange(points), curve, curve[..., 0], curve[..., 0])
    if len(shape) == 3:
        with pytest.raises(ValueError, match=r"fix some of \['a', 'b', 'c'\]"):
            lost.plot()
    else:
        lost.plot(tmp_path / "lost.png")
        assert (tmp_path / "lost.png").read_bytes().startswith(b"\x89PNG")
