"""Sweeps of recorded rows, against plain NumPy loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import clipsgd_jax as cs

s = cs.streams
X = np.random.default_rng(0).normal(size=(60, 2))
Y = X @ [2.0, -1.0] + 0.1 * np.random.default_rng(1).standard_t(2, 60)
LINEAR = cs.ClippedSGD(cs.losses.linear_regression, 0.1, 1.5)
MEAN = cs.ClippedSGD(cs.losses.mean, 0.5, 2.0)
RATES = [0.01, 0.2, 1.0]


def errors_before(rate, seen=Y):
    """Each row's error on the true target, before learning from the one that was seen."""
    weights, errors = np.zeros(2), []
    for x, y, shown in zip(X, Y, seen, strict=True):
        errors.append(x @ weights - y)
        if np.isfinite(shown):
            gradient = (x @ weights - shown) * x
            weights = weights - rate * gradient * min(1, 1.5 / np.linalg.norm(gradient))
    return np.array(errors)


def test_a_setting_is_scored_by_the_loss_before_each_step_and_gaps_are_left_out():
    seen = np.where(np.arange(60) % 7 == 3, np.nan, Y)
    result = cs.sweep(LINEAR, s.Recorded((X, seen)), {"learning_rate": RATES}, points=3)
    losses = [np.where(np.isnan(seen), 0, errors_before(rate, seen) ** 2 / 2) for rate in RATES]
    assert result.curve.shape == (3, 1, 3)
    assert result.curve[:, 0] == pytest.approx(np.cumsum(losses, axis=1)[:, 19::20], rel=1e-4)
    assert result.best == {"learning_rate": 0.2}
    assert np.isnan(result.path_length).all()


def test_a_measure_replaces_the_loss_and_an_adversary_does_not_spoil_the_score():
    def absolute(params, sample):
        return jnp.abs(sample[0] @ params - sample[1])

    burst = cs.adversaries.Burst(0, start=31, replacement=s.Leverage(0.0, target=1e6))
    result = cs.sweep(
        LINEAR, s.Recorded((X, Y)), {"budget": [0, 5]}, steps=50, adversary=burst, measure=absolute
    )
    attacked = np.where((np.arange(60) >= 30) & (np.arange(60) < 35), 1e6, Y)
    expected = [np.abs(errors_before(0.1, seen))[:50].sum() for seen in (Y, attacked)]
    assert result.median == pytest.approx(expected, rel=1e-4)
    assert result.corruptions.tolist() == [[0] * 30, [5] * 30]


def test_without_a_truth_an_adversary_pushes_away_from_the_clean_estimate():
    rows, pusher = np.arange(40) % 5, cs.adversaries.AlongError(6, start=10, period=3, size=0.75)
    run = cs.simulate(MEAN, s.Recorded(rows), adversary=pusher)
    attacked = cs.adversaries.attack(MEAN, MEAN.init(0.0), rows, adversary=pusher)
    assert run.corruptions == 6
    assert run.state.params == pytest.approx(float(attacked.state.params))


def test_a_recording_with_its_truth_has_the_regret_of_its_stream():
    stream = s.Mean(2, s.RandomWalk(0.1))
    rows = s.record(stream, steps=30)
    replayed = cs.simulate(MEAN, s.Recorded(rows.samples, rows.truth))
    original = cs.simulate(MEAN, stream, steps=30)
    assert replayed.regret == pytest.approx(float(original.regret), rel=1e-6)
    assert replayed.path_length == pytest.approx(float(original.path_length), rel=1e-6)


def test_a_gap_hides_neither_a_divergence_nor_a_derivative():
    rows = s.Recorded(np.array([[1.0, np.nan]] * 40))
    aware = cs.ClippedSGD(lambda at, x: (at[0] - x[0]) ** 2 / 2, 0.5, np.inf)
    result = cs.sweep(aware, rows, {"learning_rate": [0.5, 1e6]})
    assert result.median == pytest.approx([0.5 / (1 - 0.25), np.inf])

    def loss(rate):
        estimator = cs.ClippedSGD(cs.losses.mean, rate, 9.0)
        return cs.simulate(estimator, s.Recorded([1.0, np.nan, 1.0])).regret

    assert jax.grad(loss)(0.25) == pytest.approx(-0.75)  # Of ½ + ½(1 − η)².


def test_frames_and_large_integers_keep_their_values():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": [1.5, 2.5], "b": [True, False]})
    features, target = s.Recorded((frame, pandas.Series([2**40, 1]))).samples
    assert features.tolist() == [[1.5, 1], [2.5, 0]]
    assert jnp.asarray(target).tolist() == [2**40, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: s.Recorded((X, Y[1:])), "same number of rows"),
        (lambda: s.Recorded([]), "at least one"),
        (lambda: s.Recorded(None), "at least one"),
        (lambda: s.Recorded(["a", "b"]), "must be numbers"),
        (lambda: s.Recorded([X, Y]), "as a tuple"),
        (lambda: cs.sweep(MEAN, s.Recorded(Y), steps=61), "only 60 rows"),
        (lambda: cs.sweep(MEAN, s.Mean(1)), "pass steps="),
        (lambda: cs.sweep(LINEAR, s.Recorded(X)), "pass them as params="),
        (lambda: cs.sweep(MEAN, s.Recorded(X), measure="mae"), "measure must be a function"),
        (lambda: cs.sweep(MEAN, s.Recorded(X), measure=lambda at, x: at - x), "one number"),
        (lambda: s.record(s.Recorded(X), steps=5), "needs a stream with a truth"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
