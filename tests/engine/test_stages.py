"""A monitor runs as two programs, the second of which reads the first's report from a vector."""

import jax
import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.engine import driver
from clipsgd_jax.estimators import assembly
from clipsgd_jax.estimators.settings import Settings

KINDS = {
    "series": (Settings(kind="track", columns=1), 1),
    "dated counter": (Settings(kind="track", columns=1, time="dates", counter=True), 3),
    "found cycles": (Settings(kind="track", columns=1, period="auto"), 1),
    "joint": (Settings(kind="track", columns=3, joint=True, time="numbers", period=5), 5),
    "regress": (Settings(kind="regress", columns=2), 3),
    "two classes": (Settings(kind="classify", columns=2), 3),
    "three classes": (Settings(kind="classify", columns=2, classes=("a", "b", "c")), 3),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_is_laid_out_as_the_alarms_expect(kind):
    settings, width = KINDS[kind]
    monitor = assembly.for_settings(settings)
    with jax.enable_x64():
        report = jax.eval_shape(
            lambda row: monitor.predictor.step(monitor.predictor.init(), row)[2], np.zeros(width)
        )
    made, expected = (
        jax.tree.map(lambda leaf: f"{leaf.dtype}{leaf.shape}", each)
        for each in (report, monitor.alarms.blank())
    )
    assert made == expected


@pytest.mark.parametrize("kind", KINDS)
def test_both_stages_in_one_step_keep_the_state_as_it_is_laid_out(kind):
    settings, width = KINDS[kind]
    monitor = assembly.for_settings(settings)
    with jax.enable_x64():
        before = jax.eval_shape(monitor.init)
        after, _ = jax.eval_shape(monitor.step, before, np.zeros(width))
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, before)


@pytest.mark.parametrize("keyed", [False, True])
def test_running_the_predictor_ahead_changes_no_bit(keyed, monkeypatch):
    values = np.random.default_rng(0).standard_t(3, 15_000)
    values[[4095, 9000]] = 1e3
    results = []
    for count in (1, 4):
        monkeypatch.setattr(driver, "cores", lambda count=count: count)
        results.append(cs.track(values, keys=np.zeros(len(values), int) if keyed else None))
    alone, ahead = results
    assert ahead.alarm[[4095, 9000]].all()
    np.testing.assert_array_equal(ahead.score, alone.score)
    np.testing.assert_equal(ahead.state.arrays, alone.state.arrays)
