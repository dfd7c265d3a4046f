"""Inputs that break ordinary online models. Tables are padded to one width, to compile once."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clipsgd_jax as cs


def padded(*columns):
    table = np.full((len(columns[0]), 4), np.nan)
    table[:, : len(columns)] = np.column_stack(columns)
    return table


def mean_error(predicted, y, start=50):
    return np.abs(predicted - y)[start:].mean()


def last_target_error(y, start=50):
    return mean_error(np.roll(y, 1), y, start)


@pytest.mark.parametrize("usual", [0, 1])
def test_a_label_that_has_never_repeated_is_not_expected_to(usual):
    rare = np.isin(np.arange(3000), [2000, 2600])
    X = padded(*np.random.default_rng(0).normal(size=(2, 3000)))
    chances = np.abs(usual - cs.classify(X, np.where(rare, 1 - usual, usual)).prediction)
    assert chances[2001:].max() < 0.05


def test_a_new_label_that_stays_is_followed_from_its_third_row():
    X = padded(np.random.default_rng(0).normal(size=2100))
    assert cs.classify(X, np.arange(2100) >= 2000).prediction[2002:].min() > 0.5


@pytest.fixture(params=range(3))
def random(request):
    return np.random.default_rng(request.param)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 1000),
    faults=st.lists(
        st.tuples(st.integers(0, 299), st.integers(1, 40), st.integers(0, 3), st.floats()),
        min_size=1,
        max_size=6,
    ),
)
def test_no_feature_takes_a_prediction_far_outside_the_targets_seen(seed, faults):
    random = np.random.default_rng(seed)
    X = random.standard_t(3, (300, 4))
    y = X @ random.normal(0, 100, 4) + random.normal(size=300).cumsum()
    for row, length, column, value in [*faults, (seed % 300, 1, 0, 1e300)]:
        X[row : row + length, column] = value
    result = cs.regress(X, y)
    low, high = np.minimum.accumulate(y)[:-1], np.maximum.accumulate(y)[:-1]
    beyond = np.maximum(low - result.prediction[1:], result.prediction[1:] - high)
    assert (beyond <= 0.2 * (high - low) + 1e-9).all()
    assert np.isfinite([*result.weights.T, result.intercept, result.score]).all()
    chances = cs.classify(X, y > np.median(y)).prediction
    assert ((chances > 0) & (chances < 1)).all()


@pytest.mark.parametrize("growth", [1.0, 1.01, 1.05])
def test_a_steady_trend_is_followed(growth, random):
    trend = np.cumsum(growth ** np.arange(1000.0))
    y, steps = trend + random.normal(0, 0.05, 1000), np.diff(trend, prepend=0)
    lag = (y - cs.regress(padded(random.normal(size=1000)), y).prediction) / steps
    assert np.abs(lag[200:]).mean() < 0.25  # Repeating the last target lags by 1.


def test_a_fault_code_in_a_feature(random):
    x, other = 1 + random.normal(0, 0.01, 2000), random.normal(size=2000)
    y = 100 * x + random.normal(0, 0.45, 2000)
    x[1000:1010] = -200
    result = cs.regress(padded(x, other), y)
    assert np.abs(result.prediction[1000:1010] - 100).max() < 2
    assert np.abs(result.weights[1000:, 0] - 100).max() < 12
    assert mean_error(result.prediction[:1100], y[:1100], 1010) < 0.45


def test_a_feature_that_wakes(random):
    day = 2 * np.pi * np.arange(144 * 20) / 144
    sun = np.maximum(-800 * np.sin(day), 0) + random.normal(0.05, 0.003, len(day))
    y = 30_000 + 5000 * np.sin(day) + random.normal(0, 100, len(day))
    assert mean_error(cs.regress(padded(sun), y).prediction, y) < last_target_error(y)


def test_a_real_new_value_is_believed_once_a_target_confirms_it(random):
    x = np.append(random.integers(1, 4, 1000), np.full(200, 12))
    y = 10 * x + 5 + random.normal(size=1200)
    assert cs.regress(padded(x), y).prediction[1002:] == pytest.approx(125, rel=0.05)


def test_a_smooth_target(random):
    y = np.convolve(random.normal(size=3019), np.ones(20), "valid").cumsum()
    X = random.normal(size=(3000, 4))
    y = y + 0.1 * X[:, 0]
    assert mean_error(cs.regress(X, y).prediction, y) < 0.5 * last_target_error(y)


@pytest.mark.parametrize("size", [30, 1e4, 1e300])
def test_a_corrupt_target_does_not_spoil_the_next_prediction(size, random):
    y, X = random.normal(size=3000).cumsum(), random.normal(size=(3000, 4))
    corrupt = np.arange(3000) % 50 == 49
    predicted = cs.regress(X, y + size * corrupt * random.choice([-1, 1], 3000)).prediction
    # Without the last row, a walk's best prediction is √2 times the usual 0.8 off.
    assert np.abs(predicted - y)[np.roll(corrupt, 1)][2:].mean() < 1.6


def test_jumps_that_last_are_followed_at_once(random):
    y = np.repeat(random.uniform(0, 1000, 60), 50) + random.normal(size=3000)
    predicted = cs.regress(padded(random.normal(size=3000)), y).prediction
    assert mean_error(predicted, y, 500) < 1.1 * last_target_error(y, 500)


def test_a_feature_that_keeps_leaping_is_learned(random):
    setting = np.repeat(random.uniform(0, 1000, 60), 50) + random.normal(0, 0.1, 3000)
    y = setting / 10 + random.normal(size=3000)
    assert (
        mean_error(cs.regress(padded(setting), y).prediction, y, 1500) < 1.2
    )  # The last target: 1.8.


def test_a_feature_is_used_again_after_its_sensor_was_out(random):
    X = random.normal(size=(2000, 4))
    line, labels = 5 * X[:, 0], X[:, 0] > 0
    X[:, 0] = np.where(np.arange(2000) // 50 == 20, 0, 1000 + X[:, 0])
    assert np.mean((cs.classify(X, labels).prediction > 0.5)[1300:] == labels[1300:]) > 0.9
    assert mean_error(cs.regress(X, line + random.normal(size=2000)).prediction, line, 1300) < 0.3


def test_a_curve_is_learned(random):
    x = random.uniform(-2, 2, 4000)
    y = 3 * x**2 + random.normal(size=4000)
    assert mean_error(cs.regress(padded(x), y).prediction, 3 * x**2, 2000) < 0.4  # A line: 3.1.


def test_a_long_stretch_without_targets(random):
    """The slow part of the noise makes looking back pay, and is worthless after a while."""
    X, slow = random.normal(size=(3000, 4)), np.convolve(random.normal(size=3009), np.ones(10))
    line = X @ [5, -3, 2, 0] + 50
    y = line + slow[9:3009] / 3
    y[1999] += 3
    result = cs.regress(X, np.where((np.arange(3000) // 500) == 4, np.nan, y))
    gap = slice(2100, 2500)
    assert np.abs(result.prediction - line)[gap].mean() < 1.2
    assert np.mean((result.lower <= y)[gap] & (y <= result.upper)[gap]) > 0.8
    assert mean_error(result.prediction, y, 2510) < 0.5  # The line alone is 0.84 off.


def test_targets_on_every_tenth_row(random):
    X, y = random.normal(size=(8000, 4)), random.normal(size=8000).cumsum()
    predicted = cs.regress(X, np.where(np.arange(8000) % 10, np.nan, y)).prediction
    assert mean_error(predicted[::10], y[::10]) < 1.1 * last_target_error(y[::10])


def test_a_long_stretch_without_a_feature(random):
    X = random.normal(size=(3000, 4))
    line = X @ [5, -3, 2, 0]
    y, rest = line + random.normal(size=3000), line - 2 * X[:, 2]
    X[1000:2000, 2] = np.nan
    predicted = cs.regress(X, y).prediction
    assert mean_error(predicted[:2000], rest[:2000], 1000) < 0.45
    assert mean_error(predicted, line, 2050) < 0.3


def test_a_rare_class(random):
    X = random.normal(size=(20_000, 4))
    labels = random.random(20_000) < 0.002 * np.exp(X[:, 0])
    surplus = cs.classify(X, labels).prediction.sum() - labels.sum()
    assert abs(surplus) < 2 * np.sqrt(labels.sum())


@pytest.mark.parametrize(
    "labels",
    [
        np.ma.masked_array(np.r_[np.ones(50), np.zeros(150)], np.arange(200) >= 50),
        np.ma.masked_array(["yes"] * 50 + ["no"] * 150, np.arange(200) >= 50),
        np.r_[np.ones(50), np.full(150, np.inf)],
        [1] * 50 + [-np.inf, None] * 75,
    ],
    ids=["masked", "masked text", "infinite", "a list"],
)
def test_masked_and_infinite_labels_are_missing(labels):
    X = np.zeros((200, 4))
    found = cs.classify(X, labels).prediction
    with_nan = cs.classify(X, np.r_[np.ones(50), np.full(150, np.nan)]).prediction
    np.testing.assert_array_equal(found, with_nan)
    assert found[-1] > 0.95


NOISES = {
    "gaussian": lambda random: random.normal(size=6000),
    "heavy and skewed": lambda random: random.pareto(1.5, 6000),
    "growing": lambda random: random.normal(size=6000) * 1.002 ** np.arange(6000),
    "quiet nights": lambda random: random.normal(size=6000) * np.tile(np.repeat([1, 1e4], 50), 60),
    "switching": lambda random: random.normal(size=6000) * np.tile(np.repeat([1, 1e4], 1000), 3),
}


@pytest.mark.parametrize("noise", NOISES)
def test_the_band_covers(noise, random):
    X = random.normal(size=(6000, 4))
    y = X[:, 0] + NOISES[noise](random)
    result = cs.regress(X, y)
    assert np.mean((result.lower <= y) & (y <= result.upper)) == pytest.approx(0.95, abs=0.012)
    assert (result.lower <= result.prediction).all() and (result.prediction <= result.upper).all()
    if noise == "gaussian":
        assert np.median(result.upper - result.lower) == pytest.approx(2 * 1.96, rel=0.06)


def test_a_wide_table_has_a_state_linear_in_its_width_and_learns():
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 1000)) * random.lognormal(0, 3, (1, 1000))
    signal = (X / X.std(axis=0)[None]) @ random.normal(size=1000) / np.sqrt(1000)
    fit = cs.regress(X, signal + random.normal(0, 0.1, 6000), history=False)
    assert mean_error(fit.prediction, signal, 5000) < 0.25  # A constant is 0.8 off.
    classes = cs.classify(X, signal > 0, history=False)
    assert np.mean((classes.prediction > 0.5)[5000:] == (signal > 0)[5000:]) > 0.8
    for state in (fit.state, classes.state):
        assert sum(array.size for array in state.arrays.values()) < 300 * 1000
