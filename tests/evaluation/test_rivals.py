import numpy as np
import pandas as pd
import pytest
from scipy import signal

import clipsgd_jax as cs
from evaluation import corpus as reader
from evaluation.cache import Cache
from evaluation.rivals import baselines, holt_winters, river_models, tracking, windows
from evaluation.rivals.holt_winters import HoltWinters, Setting
from evaluation.scoreboards import forecasts, models

NOISE = np.random.default_rng(0).normal(size=600)


def test_the_average_is_a_plain_mean_and_then_a_first_order_filter():
    found = baselines.exponential_average(NOISE, 0.1)
    assert found[1:11] == pytest.approx(np.cumsum(NOISE[:10]) / np.arange(1, 11))
    filtered, _ = signal.lfilter([0.1], [1, -0.9], NOISE[10:-1], zi=[0.9 * found[10]])
    assert found[11:] == pytest.approx(filtered)


@pytest.mark.parametrize(("steps", "lag"), [(1, 7), (7, 7), (8, 14)])
def test_naive_forecasts_look_back_at_least_as_far_as_they_look_ahead(steps, lag):
    rows = np.arange(50.0)
    assert (baselines.seasonal_naive(rows, 7, steps)[20:] == rows[20:] - lag).all()
    assert (baselines.last_value(rows, steps)[20:] == rows[20:] - steps).all()


def test_the_plain_z_score_follows_its_definition():
    values = NOISE.reshape(-1, 2) * [[1, 1e6]]
    changes = np.diff(values, axis=0)
    ratios = [changes[t] ** 2 / np.mean(changes[:t] ** 2, axis=0) for t in range(30, 299)]
    expected = np.concatenate([np.zeros(31), np.sqrt(np.mean(ratios, axis=1))])
    assert baselines.plain_z_score(values) == pytest.approx(expected)


def test_the_plain_z_score_is_finite_on_gaps_and_flat_stretches():
    found = baselines.plain_z_score(np.array([np.nan, *[5] * 40, np.nan, 6]))
    assert found.tolist() == [0] * 42 + [baselines.Z_LIMIT]


def test_holt_winters_equals_the_textbook_recursion():
    alpha, beta, delta, rho, gamma, period = 0.3, 0.2, 0.9, 0.5, 0.4, 4
    values = (NOISE[:60] + np.arange(60) % period).tolist()
    model = HoltWinters(np.array(values[:4]), [4], [Setting(alpha, beta, delta, rho, (gamma,))])
    level, trend = np.mean(values[:4]), 0.0
    season = [value - level for value in values[:4]]
    for value in values:
        model.update(value)
        before, slot = level, season[-period]
        error = value - (before + delta * trend + slot)
        level = alpha * (value - slot) + (1 - alpha) * (before + delta * trend)
        trend = beta * (level - before) + (1 - beta) * delta * trend
        season.append(gamma * (value - level) + (1 - gamma) * slot)
        for steps in (1, 3):
            reach = delta * (1 - delta**steps) / (1 - delta)
            expected = level + reach * trend + season[steps - 1 - period] + rho**steps * error
            assert model.predict(steps) == pytest.approx([expected])


def test_holt_winters_learns_two_seasons_and_keeps_their_phase_through_gaps():
    rows = np.arange(2000)
    clean = NOISE[rows % 4] + NOISE[100 + rows % 12]
    model = HoltWinters(clean[:4], [4, 12], [Setting(0.1, gammas=(0.1, 0.3))])
    for value in np.where(rows % 17 == 16, np.nan, clean)[:1995]:
        model.update(value)
    assert model.predict(5) == pytest.approx(clean[-1:], abs=1e-6)


def test_hindsight_comes_near_the_least_error_on_a_random_walk():
    walk = np.cumsum(NOISE)
    best = holt_winters.best_errors(walk, [], horizon=10)
    assert best["next"] == pytest.approx(np.abs(NOISE[200:]).mean(), rel=0.02)
    assert best["ahead"] == pytest.approx(np.abs(walk[210:] - walk[200:-10]).mean(), rel=0.1)


def test_hindsight_finds_that_a_season_multiplies():
    rows = np.arange(600)
    values = np.exp(0.01 * rows + NOISE[rows % 12])
    multiplied = holt_winters.best_errors(values, [12], horizon=12)
    added = holt_winters.best_errors(values - 1000, [12], horizon=12)
    assert multiplied["next"] < 0.1 * added["next"]


def test_with_no_clipping_the_fastest_constant_rate_has_the_noise_as_its_regret():
    truth = np.cumsum(100 * NOISE[300:], dtype=np.float32)[:, None] / 1000
    samples = truth + NOISE[:300, None].astype(np.float32)
    regrets = tracking.regrets("best_constant", tracking.Problem(samples, truth, 1.0))
    rate_one_widest_clip = len(tracking.CLIPS) - 1
    assert regrets[rate_one_widest_clip] == pytest.approx(np.abs(NOISE[:300]).sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("estimator", "quick", "setting"),
    [
        (cs.baselines.RollingMedian, windows.rolling_median, (16,)),
        (cs.baselines.MedianOfMeans, windows.median_of_means, (15, 9)),
        (cs.baselines.MedianOfMeans, windows.median_of_means, (31, 3)),
    ],
)
def test_the_quick_windows_equal_the_librarys(estimator, quick, setting):
    samples, estimator = NOISE.reshape(-1, 3).astype(np.float32), estimator(*setting)
    _, path = cs.run(estimator, estimator.init(samples[0]), samples, observe=lambda s, *_: s.params)
    np.testing.assert_allclose(quick(samples, *setting), path, atol=1e-6)


def test_the_river_rival_equals_rivers_own_pipeline():
    pytest.importorskip("river")
    from river import linear_model, optim, preprocessing

    X = pd.DataFrame({"a": 50 * NOISE[:300], "b": 7 + NOISE[300:]})
    y = (X["a"] > 0).astype(int)
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression(optim.SGD(0.1))
    expected = []
    for row, label in zip(X.to_dict("records"), y.tolist(), strict=True):
        expected.append(model.predict_proba_one(row)[True])
        model.learn_one(row, label)
    assert river_models.predictions(X, y, "binary", [0.001, 0.1])[1] == pytest.approx(expected)


def test_the_river_rival_reads_text_and_orders_its_classes():
    pytest.importorskip("river")
    y = pd.Series(["c", "a", "b"] * 100)
    X = pd.DataFrame({"text": y.str.upper(), "empty": np.nan})
    (found,) = river_models.predictions(X, y, "multiclass", [1.0])
    assert found[-3:] == pytest.approx(np.eye(3)[[2, 0, 1]], abs=0.05)


def test_the_model_rivals_agree_with_the_corpus_index(corpus):
    pytest.importorskip("river")
    index = pd.read_csv(corpus / "models/index.csv", index_col="name")
    tables = reader.tables(corpus, only=["water_flow", "phishing", "football_result"])
    assert len(tables) == 3
    for table in tables:
        found = models.rivals(table, Cache())
        for rival in ("average", "river"):
            assert found[rival] == pytest.approx(index[rival][table.name], rel=0.01)


def test_holt_winters_agrees_with_the_corpus_index(corpus):
    index = pd.read_csv(corpus / "forecasts/index.csv", index_col="name")
    chosen = reader.series(corpus, only=["exchange_rates-0", "m4_hourly-0", "sales-2", "nab-2"])
    assert len(chosen) == 4
    for series in chosen:
        expected = index.loc[series.name, ["next", "ahead"]].to_dict()
        assert forecasts.rival(series, Cache()) == pytest.approx(expected, rel=0.03)
