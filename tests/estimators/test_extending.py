"""An expert or a detector joins ``track`` by one entry, and stored states still open."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.estimators import assembly
from clipsgd_jax.estimators.alarms.detection import Detection
from clipsgd_jax.estimators.alarms.evidence import Reason
from clipsgd_jax.io import checkpoint

pytestmark = pytest.mark.slow

ROWS = np.arange(600)
# A cycle of seven rows, which nothing finds without times or a period.
VALUES = np.array([0, 9, 2, 7, 8, 1, 4.0])[ROWS % 7] + np.random.default_rng(0).normal(0, 0.1, 600)


@component
class SevenAgo:
    members: ClassVar[int] = 1

    def init(self, rests):
        return jnp.tile(rests, (7, 1))

    def moved(self, state, rests):
        return self.init(rests)

    def predict(self, state, steps):
        return state[:1]

    def update(self, state, predicted, rests, steps):
        return jnp.concatenate([state[1:], rests[None]])


@component
class Countdown:
    """Alarms on one row, which it finds by counting."""

    row: Scalar = 100.0

    def init(self):
        return jnp.zeros(())

    def step(self, state, reading, learns):
        after = state + (learns & jnp.isfinite(reading.rest))
        return after, Detection.of(reading, jnp.where(state == self.row, 100.0, 0), Reason.JUMP)


@pytest.fixture
def extend(monkeypatch):
    def extend(name="countdown"):
        usual = assembly.detectors_for
        monkeypatch.setattr(assembly, "EXPERTS", assembly.EXPERTS | {"seven_ago": SevenAgo()})
        monkeypatch.setattr(assembly, "detectors_for", lambda s: usual(s) | {name: Countdown()})

    return extend


def error(result):
    return np.abs(result.expected - VALUES[-len(result.expected) :])[-100:].mean()


def test_the_blend_finds_a_new_expert_and_the_strongest_detector_counts(extend):
    before = cs.track(VALUES)
    extend()
    after = cs.track(VALUES)
    assert error(after) < 0.2 < 1 < error(before)
    assert after.alarm[100] and not before.alarm[100]
    spiked = cs.track([1e3], state=after.state)
    assert spiked.alarm[0]
    assert cs.estimators.Series().constants["detectors.countdown.row"] == 100


def test_a_state_from_before_them_carries_on(extend, tmp_path, caplog):
    old = cs.track(VALUES[:300]).state
    cs.save(tmp_path / "old", old)
    extend()
    state = cs.load(tmp_path / "old")
    [message] = caplog.messages
    assert message.endswith("from the stored summary of its forecaster")
    for name, array in old.arrays.items():
        if not name.startswith("forecaster."):
            np.testing.assert_array_equal(state.arrays[name], array, err_msg=name)
    result = cs.track(VALUES[300:], state=state)
    assert error(result) < 0.5 and result.alarm[100]

    caplog.clear()
    cs.save(tmp_path / "new", result.state)
    np.testing.assert_equal(cs.load(tmp_path / "new").arrays, result.state.arrays)
    assert not caplog.messages


def test_a_state_opens_after_they_are_taken_out(extend, tmp_path, caplog):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("EXPERTS", "detectors_for"):
            patch.setattr(assembly, name, getattr(assembly, name))
        extend()
        cs.save(tmp_path / "state", cs.track(VALUES).state)
    state = cs.load(tmp_path / "state")
    assert "countdown" not in state.arrays and len(caplog.messages) == 1
    assert np.isfinite(cs.track(VALUES, state=state).expected).all()


@pytest.mark.parametrize("part", ["regression", "classification"])
def test_a_model_whose_arrays_have_changed_starts_from_its_summary(part, tmp_path, caplog):
    X = VALUES[:, None]
    fit, y = (cs.regress, 2 * VALUES) if part == "regression" else (cs.classify, VALUES > 5)
    old = fit(X, y).state
    cs.save(tmp_path / "state", old)
    document, arrays = checkpoint.read(tmp_path / "state")
    at = [name.startswith(f"{part}.") for name in document["stream"]["names"]].index(True)
    document["stream"]["names"][at] = f"{part}.retired"
    checkpoint.write(tmp_path / "state", document, arrays)
    state = cs.load(tmp_path / "state")
    assert [message.rpartition(" ")[2] for message in caplog.messages] == [part]
    assert state.arrays.keys() == old.arrays.keys()
    np.testing.assert_array_equal(state.params, old.params)


def test_a_detector_cannot_take_the_name_of_another_part(extend):
    extend("drift")
    with pytest.raises(ValueError, match="cannot be named 'drift'"):
        cs.track(VALUES)
