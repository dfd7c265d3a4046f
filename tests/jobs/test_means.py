"""Estimates and forecasts are means, also of sparse and skewed series, with no false shape."""

import numpy as np
import pytest

import clipsgd_jax as cs

SEEDS = range(4)


def times(rows, seconds):
    return np.datetime64("2026-03-02T00:00:00") + np.arange(rows) * np.timedelta64(seconds, "s")


def forecasts(draw, steps, seconds=86_400):
    """A forecast for each seed, from ``draw(random)``."""
    drawn = [draw(np.random.default_rng(seed)) for seed in SEEDS]
    found = [
        cs.forecast(cs.track(each, time=times(len(each), seconds)).state, steps) for each in drawn
    ]
    return (np.array([getattr(each, name) for each in found]) for name in ("mean", "median"))


def demand(random, rows=730, share=0.25):
    return (random.random(rows) < share) * random.normal(8, 1, rows)


@pytest.mark.parametrize("corrupt", [0, 0.02])
def test_forecasts_of_intermittent_demand_add_up(corrupt):
    mean, median = forecasts(lambda r: demand(r) + 1e4 * (r.random(730) < corrupt), 28)
    np.testing.assert_allclose(mean.sum(axis=1), 56, rtol=0.2)  # Three standard errors.
    assert median.mean() < 0.15


def test_a_short_history_of_demand_is_enough():
    mean, _ = forecasts(lambda random: demand(random, 80), 28)
    np.testing.assert_allclose(mean.sum(axis=1), 56, rtol=0.6)  # Likewise.


def test_the_mean_of_demand_follows_the_week():
    weekday = np.arange(1456) % 7 < 5
    mean, _ = forecasts(lambda random: weekday * demand(random, 1456, 0.4), 28)
    assert mean[:, weekday[:28]].mean() == pytest.approx(3.2, rel=0.15)
    assert mean[:, ~weekday[:28]].mean() < 0.8


def test_the_mean_follows_a_rate_that_changes():
    share = np.where(np.arange(900) < 600, 0.1, 0.4)
    mean, _ = forecasts(lambda random: demand(random, 900, share), 28)
    assert mean.mean() == pytest.approx(3.2, rel=0.25)


@pytest.mark.parametrize("rate", [0.1, 0.7, 3])
def test_forecasts_of_counts_give_their_rate(rate):
    mean, _ = forecasts(lambda random: random.poisson(rate, 2000), 48, 3600)
    np.testing.assert_allclose(mean.mean(axis=1), rate, atol=4 * np.sqrt(rate / 2000))


def test_a_lognormals_mean_and_median():
    mean, median = forecasts(lambda random: random.lognormal(0, 1, 2000), 48, 3600)
    assert mean.mean() == pytest.approx(np.exp(0.5), rel=0.07)
    assert median.mean() == pytest.approx(1, rel=0.15)


def test_a_log_scale_series_mean_is_a_multiple_of_its_median():
    hour = np.arange(2048)
    typical = np.exp(hour / 1000 + np.sin(2 * np.pi * hour / 24))
    mean, _ = forecasts(lambda random: typical[:2000] * random.lognormal(0, 0.7, 2000), 48, 3600)
    assert np.mean(mean / typical[None, 2000:]) == pytest.approx(np.exp(0.7**2 / 2), rel=0.12)


def test_outliers_do_not_drag_the_mean():
    mean, _ = forecasts(lambda r: r.normal(100, 1, 730) + 50 * (r.random(730) < 0.03), 28)
    np.testing.assert_allclose(mean.mean(axis=1), 100, atol=0.3)  # They would add 1.5.


@pytest.mark.parametrize("seconds", [60, 3600, 86_400])
@pytest.mark.parametrize("rate", [0.02, 0.1])
def test_sparse_counts_with_dates_give_their_mean(rate, seconds):
    for seed in SEEDS:
        values = np.random.default_rng(seed).poisson(rate, 3000)
        estimate = cs.track(values, time=times(3000, seconds)).estimate
        assert estimate[2000:].mean() == pytest.approx(rate, abs=4 * np.sqrt(rate / 2000))


@pytest.mark.parametrize("seconds", [60, 180, 3600, 86_400])
def test_noise_gives_the_estimate_no_shape(seconds):
    for seed in SEEDS:
        values = np.random.default_rng(seed).normal(7e5, 30, 800)
        dated, plain = (
            cs.track(values, time=each).estimate for each in (times(800, seconds), None)
        )
        assert np.abs(dated - 7e5)[50:].max() < 2 * np.abs(plain - 7e5)[50:].max()


def test_a_ramp_leaves_no_kink_where_a_day_ends():
    ramp = 40 + np.arange(3000) / 100
    for seed in SEEDS:
        values = ramp + np.random.default_rng(seed).normal(0, 0.1, 3000)
        assert np.abs(cs.track(values, time=times(3000, 60)).estimate - ramp)[200:].max() < 0.3
