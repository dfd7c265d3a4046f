"""Continuing, keys, labels and refusals: what ``track``, ``regress`` and ``classify`` share."""

import itertools

import numpy as np
import pandas as pd
import pytest

import clipsgd_jax as cs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4))
Y = X.sum(axis=1) + RNG.standard_t(2.5, 600) + 50 * (np.arange(600) > 400)
CALLS = {
    "track": lambda rows, **options: cs.track(Y[rows], **options),
    "regress": lambda rows, **options: cs.regress(X[rows], Y[rows], **options),
    "classify": lambda rows, **options: cs.classify(X[rows], X[rows, 0] > 0, **options),
}


def columns(result):
    main = result.estimate if hasattr(result, "estimate") else result.prediction
    return np.c_[main, result.score, result.alarm, result.memory]


@pytest.mark.parametrize("name", CALLS)
def test_chunks_equal_one_run_and_compile_nothing(name, compilations):
    whole = CALLS[name](slice(None))
    compilations.clear()
    state, parts = None, []
    for start, stop in itertools.pairwise([0, 0, 1, 7, 20, 20, 411, 600]):
        parts.append(CALLS[name](slice(start, stop), state=state))
        state = parts[-1].state
    # A chunk has not seen the rows after it, so this also shows that only the past is used.
    np.testing.assert_array_equal(np.concatenate([columns(part) for part in parts]), columns(whole))
    np.testing.assert_array_equal(state.params, whole.state.params)
    assert not compilations


def test_a_state_can_be_continued_twice():
    state = cs.track(Y[:300]).state
    once, again = (cs.track(Y[300:], state=state) for _ in range(2))
    np.testing.assert_array_equal(columns(once), columns(again))


@pytest.mark.parametrize(("name", "count"), [("track", 20), ("regress", 3)])
def test_keys_are_separate_streams_however_they_are_cut(name, count):
    keys = np.minimum(np.random.default_rng(1).geometric(0.15, 600), count) - 1
    whole = CALLS[name](slice(None), keys=keys)
    for key in (0, count - 1):
        alone = CALLS[name](keys == key)
        np.testing.assert_allclose(columns(whole)[keys == key], columns(alone), atol=1e-6)
        np.testing.assert_allclose(whole.state.params[key], alone.state.params, atol=1e-6)
    first = CALLS[name](slice(9), keys=keys[:9])
    rest = CALLS[name](slice(9, None), keys=keys[9:], state=first.state, in_place=True)
    np.testing.assert_array_equal(columns(rest), columns(whole)[9:])


def test_more_series_than_one_tile_holds():
    levels = np.arange(700.0)
    result = cs.track(np.tile(levels, (3, 1)))
    np.testing.assert_array_equal(result.estimate[-1], levels)
    np.testing.assert_array_equal(result.state.params, levels)


def test_data_frames_and_their_missing_values():
    frame = pd.DataFrame({"a": pd.array([4, None, 4], dtype="Int64"), "b": [1, 1, 1]})
    result = cs.track(frame)
    assert result.estimate.tolist() == [[4, 1]] * 3
    assert cs.track(frame["b"]).estimate.tolist() == [1] * 3
    with pytest.raises(ValueError, match="names"):
        cs.track(frame[["b", "a"]], state=result.state)


@pytest.mark.parametrize(
    ("no", "yes"),
    [(-1, 1), ("0", "1"), ("DOWN", "UP"), ("False", "true"), (" no", "Yes "), (0.0, 1.0)],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_label_spelling(no, yes, sign):
    truth = sign * X[:, 0] > 0
    result = cs.classify(X, [yes if each else no for each in truth])
    np.testing.assert_array_equal(result.prediction, cs.classify(X, truth).prediction)
    assert result.positive == (yes.strip() if isinstance(yes, str) else yes)


def test_the_positive_class_is_the_first_label_unless_chosen():
    labels = np.where(X[:, 0] * X[0, 0] > 0, "cat", "dog")
    first, chosen = cs.classify(X, labels), cs.classify(X, labels, positive="Dog")
    assert (first.positive, chosen.positive) == ("cat", "Dog")
    np.testing.assert_allclose(first.prediction, 1 - chosen.prediction, atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cs.classify(X[:4], ["a", None, "b", "c"]), "row 3 has a third label, 'c'"),
        (lambda: cs.classify(X[:2], ["a", "b"], positive="z"), "'z'"),
        (lambda: cs.track(["a", "b"]), "only numbers"),
        (lambda: cs.track(np.zeros((2, 2, 2))), "shape"),
        (lambda: cs.track(Y, patience=0), "patience"),
        (lambda: cs.track(Y, false_alarm_rate=2), "false_alarm_rate"),
        (lambda: cs.track(Y, keys=[1]), "keys"),
        (lambda: cs.regress(X, Y[:5]), "600 rows"),
        (lambda: cs.track(X, state=cs.track(Y).state), "columns=1"),
        (lambda: cs.track(Y, patience=5, state=cs.track(Y).state), "patience=20"),
        (lambda: cs.regress(X, Y, state=cs.track(Y).state), "kind='track'"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
