import numpy as np

import clipsgd_jax as cs

ROWS, ONSET = 12_000, 10_000


def sample():
    random = np.random.default_rng(0)
    return random.normal(size=(ROWS, 3)), random.normal(size=ROWS), random.logistic(size=ROWS)


def test_a_target_alarms_when_it_is_unusual_for_its_features():
    X, noise, _ = sample()
    y = X @ [100, -50, 3] + noise
    y[2000] += 10
    y[3000] = np.nan
    y[ONSET:] += 20 * X[ONSET:, 0]
    result = cs.regress(X, y)
    assert result.alarm[2000]
    assert result.score[3000] == 0
    assert result.alarm[ONSET : ONSET + 100].sum() == 1
    assert result.alarm[:ONSET].mean() < 2e-3
    converted = cs.regress(X * 1e3, y * 1e-6 + 1)
    np.testing.assert_array_equal(converted.alarm, result.alarm)


def test_a_model_that_starts_again_has_a_band_and_no_second_alarm():
    X, noise, _ = sample()
    result = cs.regress(X, X[:, 0] + noise + 100 * (np.arange(ROWS) >= ONSET))
    assert np.flatnonzero(result.alarm[ONSET : ONSET + 200]).tolist() == [0]
    assert (result.upper > result.lower).all()


def test_a_confident_mistake_and_a_changed_rule_alarm():
    X, _, noise = sample()
    labels = 2 * X.sum(axis=1) > noise
    X[5000], labels[5000] = 3, False
    labels[ONSET:] ^= True
    result = cs.classify(X, labels)
    assert result.alarm[5000]
    assert result.alarm[ONSET : ONSET + 30].sum() == 1
    assert result.alarm[:ONSET].mean() < 2e-3
