"""What ``track`` promises of its estimate. Each column of a table is another seed."""

import itertools

import numpy as np
import pytest

import clipsgd_jax as cs

SEEDS = 32


def noise(rows, kind="gaussian", seed=0):
    """Noise with mean 0 and variance 1."""
    rng, shape = np.random.default_rng(seed), (rows, SEEDS)
    if kind == "pareto":
        return (rng.pareto(2.5, shape) - 2 / 3) / np.sqrt(20 / 9)
    return rng.standard_t(2.5, shape) / np.sqrt(5) if kind == "student" else rng.normal(size=shape)


def eventful(rows=1500):
    values = noise(rows, "student") + np.where(np.arange(rows) < 700, 0, 30)[:, None]
    values[300:310], values[::97], values[5::53] = 500, -80, np.nan
    return values


@pytest.mark.parametrize(("factor", "offset"), [(1e-6, 0), (1e6, 0), (-3, 0), (1, 1e9), (1e200, 0)])
@pytest.mark.parametrize("quantised", [False, True])
def test_units_do_not_matter(factor, offset, quantised):
    values = np.round(eventful()) if quantised else eventful()
    plain, moved = cs.track(values), cs.track(values * factor + offset)
    tolerance = 1e-4 if offset else 1e-9
    np.testing.assert_allclose((moved.estimate - offset) / factor, plain.estimate, atol=tolerance)
    np.testing.assert_array_equal(moved.shift, plain.shift)


STARTS = {
    "one outlier": [1e300],
    "five outliers": [1e6] * 5,
    "wild": [1e9, -1e12, 3e5, -1e300, 7e7, 1e30, -4e4, 2e9, -1e8, 1e200, 5e6, -3e10],
    "wide": [60, -45, 80, -30, -70, 55, 90, -65, 40, -85],
    "missing": [np.nan] * 25,
    "constant": [0.3] * 25,
    "far constant": [-500] * 25,
}


@pytest.mark.parametrize("start", STARTS)
def test_a_bad_start_no_longer_shows_after_fifty_rows(start):
    values = noise(200)
    values[: len(STARTS[start])] = np.array(STARTS[start])[:, None]
    errors = np.abs(cs.track(values).estimate[50:])
    assert errors.max() < 2
    assert errors.mean() < 0.2


@pytest.mark.parametrize("kind", ["gaussian", "student", "pareto"])
@pytest.mark.parametrize("size", [2, 4, 5, 6, 8, 15, 1e3, 1e300, -1e300])
def test_a_short_burst_moves_the_estimate_a_few_noise_units_at_most(kind, size):
    values = noise(1200, kind)
    values[1000:1018] += size
    moved = np.abs(cs.track(values).estimate[1000:])
    assert moved.max() < (6 if 0 < size < 6 else 1)  # A small one may be followed.
    assert moved[100:].mean() < 0.15


@pytest.mark.parametrize(
    ("size", "patience"), [(3, 20), (5, 20), *itertools.product([8, 1e3, -1e9], [5, 20, 100])]
)
def test_a_lasting_shift_is_followed_within_three_times_the_patience(size, patience):
    values = noise(1500)
    values[1000:] += size
    result = cs.track(values, patience=patience)
    assert np.abs(result.estimate[1000 + 3 * patience :] - size).max() < 2
    if abs(size) >= 8:
        assert (np.nonzero(result.shift)[0] == 1000 + patience).all()
        assert result.shift.sum() == SEEDS


def test_a_shift_to_the_largest_floats_and_back():
    values = noise(900)
    values[300:600] = 1e300
    estimate = cs.track(values).estimate
    assert (estimate[360:600] == 1e300).all()
    assert np.abs(estimate[660:]).max() < 2
    assert np.isfinite(cs.track(np.sign(values) * 1.7e308).estimate).all()


@pytest.mark.parametrize("factor", [1e-6, 0.03, 10, 1e6])
def test_a_change_in_the_size_of_the_noise(factor):
    values = noise(1500)
    values[1000:] *= factor
    assert np.abs(cs.track(values).estimate[1300:] / factor).mean() < 0.15


@pytest.mark.parametrize("rate", [0.02, 0.1, 1.0, 30.0])
def test_counts_give_their_mean(rate):
    values = np.random.default_rng(1).poisson(rate, (5000, SEEDS))
    result = cs.track(values)
    assert np.abs(result.estimate[2000:] - rate).mean() < 0.05 * np.sqrt(rate)
    assert not result.shift.any()


@pytest.mark.parametrize("outlier", [None, 100.0])
def test_skewed_noise_gives_the_mean_and_no_shifts(outlier):
    values = noise(5000, "pareto")  # Its median is -0.233.
    if outlier:
        values[np.random.default_rng(2).random(values.shape) < 0.01] = outlier
    result = cs.track(values)
    assert np.abs(result.estimate[2000:]).mean() < 0.05
    assert not result.shift.any()


@pytest.mark.parametrize(("share", "size"), [(0.01, 12), (0.05, 20), (0.2, 1e3)])
def test_one_sided_outliers_leave_no_bias(share, size):
    values = noise(3000)
    values[np.random.default_rng(3).random(values.shape) < share] += size
    assert np.median(np.abs(cs.track(values).estimate[1000:])) < 0.05


def test_a_cluster_of_outliers_inside_a_heavy_tail_is_left_out():
    values = noise(5000, "pareto")
    values[np.random.default_rng(3).random(values.shape) < 0.05] = 10  # Their pull would be 0.5.
    assert np.abs(cs.track(values).estimate[2000:]).mean() < 0.15


def test_constants_are_exact():
    assert (cs.track(np.full(1000, 5000.0)).estimate == 5000).all()
    assert (cs.track([7.0] * 201 + [900.0, 7.0]).estimate == 7).all()
    assert cs.track([4, np.nan, np.inf, None, 4]).estimate.tolist() == [4] * 5


def test_repeated_bursts_leave_a_constant_alone():
    values = np.where(np.arange(1000) % 100 >= 90, 1e6, 7.0)
    assert (cs.track(values).estimate == 7).all()


def test_a_walk_without_noise_is_followed_closely():
    walk = noise(2000).cumsum(axis=0)
    result = cs.track(walk)
    assert np.abs(result.estimate - walk)[500:].mean() < 0.25
    assert not result.shift[500:].any()


def test_a_series_that_goes_flat_is_matched_exactly():
    values = noise(600, "pareto")
    values[500:] = 0.25
    assert (cs.track(values).estimate[560:] == 0.25).all()


def test_a_ramp_is_followed_within_a_few_steps():
    values = 1e9 + np.arange(2000.0)
    assert np.abs(cs.track(values).estimate - values)[100:].max() < 2


def test_missing_rows_hold_the_estimate_and_change_nothing():
    values = noise(300)[:, 0]
    gappy = np.insert(values, [0, 0, 100, 100, 100], np.nan)
    estimate = cs.track(gappy).estimate
    assert np.isnan(estimate[:2]).all()
    assert (estimate[102:105] == estimate[101]).all()
    np.testing.assert_array_equal(estimate[~np.isnan(gappy)], cs.track(values).estimate)


def test_memory_matches_the_kalman_filter_of_a_random_walk():
    # With steps of deviation q and unit noise, the best gain is about q.
    walk = 0.05 * noise(4000, seed=1).cumsum(axis=0)
    assert 10 < np.median(cs.track(walk + noise(4000)).memory[1000:]) < 30
    assert np.median(cs.track(noise(4000)).memory[3000:]) > 500
