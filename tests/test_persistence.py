import collections
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import clipsgd_jax as cs
from clipsgd_jax.io import checkpoint

VALUES = np.random.default_rng(0).normal(1e9, 1, 40)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state"


def test_a_saved_track_continues_exactly(path):
    cs.save(str(path), cs.track(VALUES[:20], patience=5).state)
    resumed, whole = cs.track(VALUES[20:], state=cs.load(path)), cs.track(VALUES, patience=5)
    np.testing.assert_array_equal(resumed.estimate, whole.estimate[20:])
    np.testing.assert_array_equal(resumed.score, whole.score[20:])
    assert [each.name for each in path.parent.iterdir()] == ["state"]


@pytest.mark.parametrize(
    "estimator",
    [cs.ClippedSGD(cs.losses.mean, 0.1, 1.0), cs.from_optax(cs.losses.mean, optax.adam(0.1))],
)
def test_an_estimators_state_needs_no_template(path, estimator):
    samples = {"w": jnp.arange(12.0).reshape(6, 2)}
    state, _ = cs.run(estimator, estimator.init({"w": jnp.zeros(2)}), samples)
    cs.save(path, state)
    loaded = cs.load(path)
    assert jax.tree.structure(loaded) == jax.tree.structure(state)
    continued, expected = (cs.run(estimator, each, samples) for each in (loaded, state))
    jax.tree.map(np.testing.assert_array_equal, continued, expected)


def test_every_kind_of_leaf_keeps_its_type(path):
    leaves = [np.array(1e9 + 0.1), jnp.full(2, 1.5, jnp.bfloat16), 3, 2.5, "text", True]
    cs.save(path, {"leaves": leaves, "rest": (None, {1: jax.random.key(7)})})
    loaded = cs.load(path)
    assert [repr(np.asarray(leaf)) for leaf in loaded["leaves"]] == [
        repr(np.asarray(leaf)) for leaf in leaves
    ]
    assert loaded["rest"] == (None, {1: jax.random.key(7)})


def test_another_container_is_loaded_with_a_template(path):
    cs.save(path, collections.OrderedDict(a=np.ones(2)))
    with pytest.raises(ValueError, match="like="):
        cs.load(path)
    assert cs.load(path, like=collections.OrderedDict(a=np.zeros(2)))["a"].tolist() == [1, 1]
    with pytest.raises(ValueError, match="does not fit"):
        cs.load(path, like=collections.OrderedDict(a=np.zeros(3)))


def test_no_flipped_bit_or_cut_changes_a_state_unnoticed(path):
    cs.save(path, {"w": np.arange(3.0)})
    whole = path.read_bytes()
    for place in range(len(whole)):
        flipped = whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        for changed in (flipped, whole[:place]):
            path.write_bytes(changed)
            try:
                assert cs.load(path)["w"].tolist() == [0, 1, 2]  # A bit of the archive's dates.
            except ValueError as error:
                assert "damaged" in str(error)


def test_pickles_are_not_loaded(path):
    path.write_bytes(pickle.dumps({"w": 1}))
    with pytest.raises(ValueError, match="not a clipsgd state"):
        cs.load(path)


def test_a_file_cannot_name_code_to_run(path):
    outline = {"class": ["os", "getcwd"], "fields": {}}
    checkpoint.write(path, {"tree": {"paths": [], "leaves": [], "outline": outline}}, [])
    with pytest.raises(ValueError, match="cannot be rebuilt"):
        cs.load(path)


def test_a_failed_save_keeps_the_earlier_file(path):
    cs.save(path, [1])
    for unsavable in (object(), cs.track(VALUES)):
        with pytest.raises(TypeError):
            cs.save(path, unsavable)
    assert cs.load(path) == [1]


@pytest.mark.parametrize(
    ("name", "params"), [("joint", [3, 7]), ("regress", [2, -1, 5]), ("classify", None)]
)
def test_version_1_states_of_each_kind_still_fit(name, params):
    """``cli/fixtures/make_state_v1.py`` has the data behind these."""
    state = cs.load(Path(__file__).parent / "cli" / "fixtures" / f"state-v1-{name}.npz")
    if params is None:
        assert state.params[0] > 1 and state.settings.positive == "up"
    else:
        np.testing.assert_allclose(state.params, params, atol=1e-3)
