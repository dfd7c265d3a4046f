import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.estimators.settings import Settings

WEIGHTS = np.array([1.0, -2.0, 0.5, 0.0])


def linear(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4))
    return X, X @ WEIGHTS + 3 + rng.normal(size=rows)


def error(result, X, weights=WEIGHTS, intercept=3):
    """How far each prediction is from the noiseless target."""
    return np.abs(result.prediction - X @ weights - intercept)


def test_weights_are_as_good_as_least_squares():
    X, y = linear(4000)
    result = cs.regress(X, y)
    best = np.linalg.lstsq(np.c_[X, np.ones(len(X))], y)[0]
    np.testing.assert_allclose(result.state.params, best, atol=0.06)
    rebuilt = (result.weights[:-1] * X[1:]).sum(axis=1) + result.intercept[:-1]
    assert np.abs(rebuilt - X[1:] @ WEIGHTS - 3)[1000:].mean() < 0.1
    assert error(result, X)[1000:].mean() < 0.12


@pytest.mark.parametrize("model", [cs.regress, cs.classify])
def test_units_do_not_matter_feature_by_feature(model):
    X, y = linear()
    X[:, 3] = X[:, 3] > 1
    factors, offsets = np.array([1e-6, 1e6, -1, 7]), np.array([0, 1e9, 1e9, 0.1])
    stretch, lift = (1e-4, 50) if model is cs.regress else (1, 0)
    y = y if model is cs.regress else y > 3
    plain, moved = model(X, y), model(X * factors + offsets, y * stretch + lift)
    np.testing.assert_allclose(
        (moved.prediction[1:] - lift) / stretch, plain.prediction[1:], atol=1e-4
    )
    np.testing.assert_allclose(moved.weights * factors / stretch, plain.weights, atol=1e-4)


@pytest.mark.parametrize("where", ["features", "target", "both"])
@pytest.mark.parametrize("value", [1e3, 1e300, np.nan, 0.0])
@pytest.mark.parametrize("rows", [1, 5, 15])
def test_a_bad_start_soon_stops_showing(where, value, rows):
    errors = []
    for seed in range(5):
        X, y = linear(200, seed)
        spoiled = value * np.random.default_rng(seed).normal(size=(rows, 5))
        if where != "target":
            X[:rows] = spoiled[:, :4]
        if where != "features":
            y[:rows] = spoiled[:, 4]
        errors.append(error(cs.regress(X, y), np.nan_to_num(X))[50 + rows :].mean())
    assert np.mean(errors) < 0.5  # Half the noise. A clean start gives about 0.3.


@pytest.mark.parametrize("where", ["features", "one feature", "target"])
@pytest.mark.parametrize("size", [10, 1e3, 1e300])
def test_a_short_burst_leaves_the_weights_alone(where, size):
    X, y = linear()
    {"features": X, "one feature": X[:, 3], "target": y}[where][1000:1018] += size
    result = cs.regress(X, y)
    assert np.isfinite(result.prediction).all()
    assert np.abs(result.weights[1000:] - WEIGHTS).max() < 0.3
    assert np.abs(result.intercept[1000:] - 3).max() < 0.6


@pytest.mark.parametrize("factor", [100, 0.01, -1])
def test_recovery_from_a_change_of_the_weights(factor):
    X, y = linear()
    y[800:] += X[800:] @ WEIGHTS * (factor - 1)
    assert error(cs.regress(X, y), X, WEIGHTS * factor)[1000:].mean() < 0.35


@pytest.mark.parametrize("size", [4, 1e3, 1e12])
def test_a_shift_of_the_target_keeps_the_weights(size):
    X, y = linear()
    y[800:] += size
    assert error(cs.regress(X, y), X, intercept=3 + size)[860:900].mean() < 0.7


@pytest.mark.parametrize("model", [cs.regress, cs.classify])
@pytest.mark.parametrize(("factor", "offset"), [(1, 1e6), (1e4, 0), (1e-6, 0)])
def test_a_feature_that_changes_its_units(model, factor, offset):
    X, y = linear(2500)
    changed = X.copy()
    changed[1000:, 1] = factor * X[1000:, 1] + offset
    if model is cs.regress:
        assert error(model(changed, y), X)[1600:].mean() < 0.3
    else:
        assert np.mean((model(changed, y > 3).prediction > 0.5)[1600:] == (y > 3)[1600:]) > 0.83


@pytest.mark.parametrize("seed", range(5))
def test_an_exact_relation_stays_exact(seed):
    X, _ = linear(seed=seed)
    assert error(cs.regress(X, X @ WEIGHTS + 3), X)[200:].max() < 1e-2


def test_useless_and_missing_features():
    X, y = linear()
    X[::50, 1], y[::31] = np.nan, np.nan
    for last, share in ((X[:, 0], 0.5), (7.0, 0), (np.nan, 0)):
        X[:, 3] = last
        result = cs.regress(X, y)
        assert np.isfinite(result.prediction).all()
        np.testing.assert_allclose(result.weights[-1], [1 - share, -2, 0.5, share], atol=0.12)


def test_a_timestamp_as_a_feature():
    result = cs.regress(1.7e9 + np.arange(300.0), np.full(300, 3.0), history=False)
    assert result.prediction[1:] == pytest.approx(3)
    assert result.weights.shape == (1, 1)


def test_nearly_collinear_features():
    X, y = linear(3000)
    mixed = np.c_[X[:, 0], X[:, 0] + 0.05 * X[:, 1], X[:, 2:]]
    assert error(cs.regress(mixed, y), X)[1500:].mean() < 0.2


@pytest.mark.parametrize("share", [0.02, 0.2, 0.45])
def test_a_flag_with_a_large_effect_is_not_taken_for_outliers(share):
    X, y = linear(3000)
    X[:, 3] = np.random.default_rng(5).random(len(X)) < share
    assert cs.regress(X, y + 200 * X[:, 3]).weights[-1] == pytest.approx([1, -2, 0.5, 200], abs=1)


def test_skewed_noise_gives_the_mean_in_the_intercept():
    X, _ = linear(6000)
    y = X @ WEIGHTS + np.random.default_rng(1).exponential(size=len(X))  # The median is 0.69.
    assert cs.regress(X, y).intercept[3000:].mean() == pytest.approx(1, abs=0.05)


def test_classify_finds_the_logistic_weights():
    X, _ = linear(8000)
    probability = 1 / (1 + np.exp(-(X @ WEIGHTS - 1)))
    result = cs.classify(X, np.random.default_rng(1).random(len(X)) < probability)
    np.testing.assert_allclose(result.state.params, [*WEIGHTS, -1], atol=0.2)
    assert np.abs(result.prediction - probability)[2000:].mean() < 0.03


@pytest.mark.parametrize("size", [100, 1e300])
@pytest.mark.parametrize("model", [cs.regress, cs.classify])
def test_scattered_corrupt_features(model, size):
    X, y = linear(3000)
    y = y if model is cs.regress else y > 3
    corrupted = X.copy()
    corrupted[::20] *= size
    np.testing.assert_allclose(model(corrupted, y).weights[-1], model(X, y).weights[-1], atol=0.4)


@pytest.mark.parametrize("model", [cs.regress, cs.classify])
def test_nearby_widths_share_a_program_and_answer_as_their_own(model, compilations, monkeypatch):
    X, y = linear(300)
    y = y if model is cs.regress else y > 3
    model(X, y)
    compilations.clear()
    shared = model(X[:, :3], y)
    assert not compilations
    monkeypatch.setattr(Settings, "spare", 0)
    own = model(X[:, :3], y)
    for name in ("prediction", "weights", "intercept", "score"):
        np.testing.assert_allclose(getattr(shared, name), getattr(own, name), atol=1e-8)


def test_widths_are_rounded_up_a_little():
    rounded = {n: n + Settings(kind="regress", columns=n).spare for n in range(1, 3000)}
    assert [rounded[n] for n in (1, 2, 3, 9, 12, 33, 64, 65)] == [1, 2, 4, 12, 12, 40, 64, 80]
    assert all(n <= width <= max(n + 3, 1.25 * n) for n, width in rounded.items())
