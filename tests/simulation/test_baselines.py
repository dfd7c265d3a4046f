import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clipsgd_jax as cs
from clipsgd_jax import baselines

RANDOM = np.random.default_rng(0)
ROWS = (2 + RANDOM.standard_t(3, size=(40, 3))).astype(np.float32)
X = RANDOM.normal(size=(40, 3)).astype(np.float32)
Y = (X @ [1.0, -2.0, 0.5] + RANDOM.normal(size=40)).astype(np.float32)
START = np.zeros(3, np.float32)
MEAN, REGRESSION = cs.losses.mean, cs.losses.linear_regression
BUILT = {
    "Ader": baselines.Ader(MEAN, 4.0, 4.0, 40),
    "Catoni": baselines.Catoni(MEAN, 0.3, 2.0),
    "MedianOfMeans": baselines.MedianOfMeans(10, 3),
    "NormalizedSGD": baselines.NormalizedSGD(MEAN, 0.3),
    "RobustKalman": baselines.RobustKalman(MEAN, 1.0, 0.0),
    "RollingMedian": baselines.RollingMedian(6),
    "SignSGD": baselines.SignSGD(MEAN, 0.3),
}


def _params(state, sample, info):
    return state.params, info.skipped


def observed(estimator, samples, start=START):
    return cs.run(estimator, estimator.init(start), samples, observe=_params)[1]


def path(estimator, samples):
    return observed(estimator, samples)[0]


def catoni(gradient, scale=2.0):
    x = np.linalg.norm(gradient) / scale
    return gradient * np.log(1 + x + x**2 / 2) / x


@pytest.mark.parametrize(
    ("name", "influence"),
    [("NormalizedSGD", lambda g: g / np.linalg.norm(g)), ("SignSGD", np.sign), ("Catoni", catoni)],
)
@pytest.mark.parametrize("size", [1e-3, 1.0, 1e30])
def test_a_descent_follows_its_equation_at_any_size_of_sample(name, influence, size):
    rows, expected = ROWS * np.float32(size), [np.zeros(3)]
    for row in rows:
        expected.append(expected[-1] - 0.3 * influence(expected[-1] - row))
    assert_allclose(path(BUILT[name], rows)[:12], expected[1:13], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["NormalizedSGD", "SignSGD", "Catoni"])
def test_a_zero_gradient_takes_no_step(name):
    assert_array_equal(path(BUILT[name], 0 * ROWS), 0)


def test_a_descent_takes_a_schedule_and_a_projection():
    estimator = baselines.SignSGD(MEAN, cs.schedules.InverseTime(), cs.projections.Box(upper=1.0))
    assert_allclose(path(estimator, ROWS + 100)[:3, 0], [1 / 2, 1 / 2 + 1 / 3, 1], rtol=1e-6)


@pytest.mark.parametrize("window", [1, 4, 5, 6])
def test_the_rolling_median_is_numpys(window):
    expected = [np.median(ROWS[:t][-window:], axis=0) for t in range(1, 41)]
    assert_allclose(path(baselines.RollingMedian(window, capacity=6), ROWS), expected, rtol=1e-6)


@pytest.mark.parametrize(("window", "blocks"), [(9, 3), (8, 4), (10, 1), (10, 3)])
def test_the_median_of_means_is_numpys(window, blocks):
    expected = []
    for t in range(1, 41):
        newest_first = ROWS[:t][-window:][::-1]
        parts = np.array_split(newest_first, min(blocks, len(newest_first)))
        expected.append(np.median([part.mean(axis=0) for part in parts], axis=0))
    found = path(baselines.MedianOfMeans(window, blocks, capacity=10), ROWS)
    # While the window fills, NumPy may put the larger blocks elsewhere.
    same = np.r_[:blocks, window - 1 : 40]
    assert_allclose(found[same], np.array(expected)[same], rtol=1e-5)


def textbook_kalman(designs, targets, noise, drift, prior):
    mean, covariance, means = np.zeros(3), np.diag(prior), []
    for design, target in zip(designs, targets, strict=True):
        covariance = covariance + np.diag(drift)
        if np.isfinite(target).all():
            gain = covariance @ design.T @ np.linalg.inv(design @ covariance @ design.T + noise)
            mean = mean + gain @ (target - design @ mean)
            covariance = covariance - gain @ design @ covariance
        means.append(mean)
    return means


def test_without_a_threshold_the_kalman_filter_is_the_textbooks():
    noise, drift, prior = np.array([[0.5, 1.0, 4.0], [0.1, 0.0, 0.01], [1.0, 2.0, 3.0]])
    rows, y = ROWS.copy(), Y.copy()
    rows[5, 1] = y[5] = np.nan
    found = path(baselines.RobustKalman(MEAN, noise, drift, math.inf, prior), rows)
    expected = textbook_kalman([np.eye(3)] * 40, rows, np.diag(noise), drift, prior)
    assert_allclose(found, expected, atol=1e-5)
    found = path(baselines.RobustKalman(REGRESSION, 2.0, drift, math.inf, prior), (X, y))
    assert_allclose(found, textbook_kalman(X[:, None], y[:, None], 2.0, drift, prior), atol=1e-5)


@pytest.mark.parametrize(
    ("feature", "target", "expected"),
    [
        (1.0, 12.0, 12 / (1 + 8)),  # z² = 144/2, which is 8 times c².
        (4.0, 4.0, 4 * 4 / (16 + 2**6)),  # The feature is twice the limit.
        (1.0, 1e30, 0),
        (1e30, 1.0, 0),
    ],
)
def test_the_kalman_filter_discounts_far_targets_and_far_features(feature, target, expected):
    estimator = baselines.RobustKalman(REGRESSION, 1.0, 0.0, threshold=3.0, feature_norm=2.0)
    rows = np.float32([[feature]]), np.float32([target])
    state, _ = cs.run(estimator, estimator.init(np.zeros(1)), rows)
    assert_allclose(state.params, [expected], atol=1e-6)
    assert 0 < state.covariance[0, 0] <= 1


def test_ader_follows_its_equations():
    rates = 2.0 ** np.arange(4) * math.sqrt(7 / 80)  # D = G = 4, and T = 40 asks for four.
    weights, copies, expected = (
        np.array([1 / 2, 1 / 6, 1 / 12, 1 / 20]) * 5 / 4,
        np.zeros((4, 3)),
        [],
    )

    def clipped(g):
        return g * np.minimum(1, 4 / np.linalg.norm(g, axis=-1, keepdims=True))

    for row in ROWS:
        weights = weights * np.exp(
            -math.sqrt(2 / 40) / 16 * copies @ clipped(weights @ copies - row)
        )
        weights /= weights.sum()
        copies = copies - rates[:, None] * clipped(copies - row)
        expected.append(weights @ copies)
    assert_allclose(path(BUILT["Ader"], ROWS)[:15], expected[:15], atol=1e-3)


@pytest.mark.parametrize("period", [40_000, 10_000])
def test_ader_keeps_its_bound_where_standing_still_does_not(period):
    """On |θ − x| in [−1, 1], against the samples themselves: D = 2 and G = 1."""
    steps = 40_000
    targets = np.float32(1 - 2 * (np.arange(steps) // period % 2))
    estimator = baselines.Ader(absolute_error, 2.0, 1.0, steps, cs.projections.Ball(1.0))
    regret = cs.run(estimator, estimator.init(0.0), targets)[1].loss.sum()
    travel = np.abs(np.diff(targets)).sum()
    expert = math.floor(math.log2(1 + 4 * travel / 14) / 2) + 1
    bound = 0.75 * math.sqrt(2 * steps * (28 + 8 * travel))
    bound += math.sqrt(2 * steps) * (1 + 2 * math.log(expert + 1))
    assert regret <= bound < steps / 10


def absolute_error(params, sample):
    return jnp.abs(params - sample)


@pytest.mark.parametrize("name", baselines.__all__)
def test_a_row_that_is_not_finite_is_skipped(name):
    rows = ROWS.copy()
    rows[[0, 7, 8], [0, 1, 2]] = np.nan, np.inf, -np.inf
    kept = np.isfinite(rows).all(axis=1)
    found, skipped = observed(BUILT[name], rows)
    assert_array_equal(skipped, ~kept)
    without = path(BUILT[name], np.concatenate([rows[kept], ROWS[:3]]))
    assert_allclose(found[kept], without[:-3], rtol=1e-6)


@pytest.mark.parametrize("name", baselines.__all__)
def test_a_pytree_is_treated_as_one_vector_and_its_state_is_saved(name, tmp_path):
    estimator, rows = BUILT[name], {"a": ROWS[:, 0], "b": ROWS[:, 1:]}
    state, _ = cs.run(estimator, estimator.init({"a": 0.0, "b": START[1:]}), rows)
    assert_allclose(np.hstack(list(state.params.values())), path(estimator, ROWS)[-1], rtol=1e-3)
    cs.save(tmp_path / "state", state)
    jax.tree.map(assert_array_equal, cs.load(tmp_path / "state"), state)


def test_a_window_sweeps_up_to_its_capacity():
    rows = cs.streams.Recorded(ROWS)
    result = cs.sweep(baselines.RollingMedian(6), rows, {"window": [2, 5]})
    for window, found in zip([2, 5], result.median, strict=True):
        before = [START] + [np.median(ROWS[:t][-window:], axis=0) for t in range(1, 40)]
        assert found == pytest.approx(np.sum((ROWS - before) ** 2) / 2, rel=1e-5)
    with pytest.raises(ValueError, match="window must be at most capacity, which is 6"):
        cs.sweep(baselines.RollingMedian(6), rows, {"window": [2, 7]})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: baselines.NormalizedSGD(MEAN, -1.0), "learning_rate"),
        (lambda: baselines.SignSGD(MEAN, math.nan), "learning_rate"),
        (lambda: baselines.Catoni(MEAN, 0.1, math.inf), "scale"),
        (lambda: baselines.RollingMedian(2.5), "window"),
        (lambda: baselines.RollingMedian(10**6), "capacity"),
        (lambda: baselines.MedianOfMeans(9, 0), "blocks"),
        (lambda: baselines.RobustKalman(cs.losses.logistic, 1.0, 1.0), "loss"),
        (lambda: baselines.RobustKalman(MEAN, 0.0, 1.0), "noise_variance"),
        (lambda: baselines.RobustKalman(MEAN, 1.0, -1.0), "drift_variance"),
        (lambda: baselines.RobustKalman(MEAN, 1.0, 1.0, 3.0, np.ones(2)).init(START), "shape"),
        (lambda: baselines.RobustKalman(REGRESSION, 1.0, 1.0).init(X), "one vector"),
        (lambda: baselines.Ader(MEAN, math.inf, 1.0, 10), "diameter"),
        (lambda: baselines.Ader(MEAN, 1.0, 1.0, 0), "horizon"),
    ],
)
def test_a_bad_setting_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
