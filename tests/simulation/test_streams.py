import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import clipsgd_jax as cs
from clipsgd_jax.simulation import draws

s = cs.streams
SILENT = s.Gaussian(0.0)


def noise_rows(noise, dimension=5, steps=40_000, seed=0):
    return np.asarray(s.record(s.Mean(dimension, noise=noise), steps=steps, seed=seed).samples)


@pytest.mark.parametrize(
    ("noise", "law"),
    [
        (s.Gaussian(2.0), stats.norm()),
        (s.StudentT(2.5, 2.0), stats.t(2.5)),
        (s.Pareto(2.5, 2.0), stats.pareto(2.5)),
    ],
)
def test_noise_follows_its_law_with_mean_zero_and_the_stated_deviation(noise, law):
    values = law.mean() + law.std() / 2 * noise_rows(noise).ravel().astype(float)
    assert stats.kstest(values, law.cdf).pvalue > 1e-3
    assert stats.binomtest(int((values > law.isf(1e-3)).sum()), values.size, 1e-3).pvalue > 1e-3


def test_normal_numbers_are_independent_across_coordinates_rows_and_seeds():
    rows, other = (noise_rows(s.Gaussian(), seed=seed) for seed in (0, 1))
    columns = np.hstack([rows[1:], rows[:-1], other[1:], other[:-1]])
    for values in (columns, columns**2):
        correlations = np.corrcoef(values.T)[np.triu_indices(20, 1)]
        assert stats.kstest(correlations * len(values) ** 0.5, "norm").pvalue > 1e-3
        assert np.abs(correlations).max() * len(values) ** 0.5 < 4.5


def test_every_bit_of_a_seed_or_a_row_number_flips_every_bit_of_a_key_half_the_time():
    @jax.jit
    @jax.vmap
    def words(pair):
        return jax.random.key_data(draws.fold_in(draws.key_from(pair[0]), pair[1]))

    pairs = np.indices((64, 64), np.uint32).reshape(2, -1).T
    assert len(np.unique(words(pairs), axis=0)) == len(pairs)
    for flip in (np.eye(2, dtype=np.uint32)[side] << bit for side in (0, 1) for bit in range(32)):
        changed = np.unpackbits(np.asarray(words(pairs) ^ words(pairs ^ flip)).view(np.uint8), 1)
        assert np.abs(changed.mean(axis=0) - 0.5).max() < 0.06


def test_radial_noise_has_the_scalar_law_along_a_uniform_direction():
    rows = noise_rows(s.Radial(s.Gaussian(3.0)), dimension=3).astype(float)
    lengths = np.linalg.norm(rows, axis=1)
    assert stats.kstest(lengths, stats.halfnorm(scale=3).cdf).pvalue > 1e-3
    # Archimedes: each coordinate of a point on the sphere is uniform.
    assert stats.kstest(rows[:, 2] / lengths, stats.uniform(-1, 2).cdf).pvalue > 1e-3


def truth(drift, dimension=4, steps=1000, **options):
    return np.asarray(s.record(s.Mean(dimension, drift, **options), steps=steps).truth)


def test_a_walk_takes_steps_of_the_stated_length():
    moves = np.diff(truth(s.RandomWalk(0.1)), axis=0)
    assert np.sqrt(np.mean(np.sum(moves**2, axis=1))) == pytest.approx(0.1, rel=0.05)
    assert truth(s.PowerWalk(0.5, 100)) == pytest.approx(truth(s.RandomWalk(0.1)), abs=1e-4)


def test_jumps_have_their_length_and_times():
    moves = np.linalg.norm(np.diff(truth(s.Jumps(3.0, 300)), axis=0), axis=1)
    assert (np.flatnonzero(moves) + 2).tolist() == [301, 601, 901]
    assert moves[moves > 0] == pytest.approx(3.0, rel=1e-5)


def test_a_sine_swings_about_the_start():
    expected = 0.5 + np.sin(2 * np.pi * np.arange(1, 1001) / 250)
    assert truth(s.Sine(2.0, 250), start=0.5)[:, 3] == pytest.approx(expected, abs=1e-5)


def test_a_path_seed_fixes_the_path_but_not_the_noise():
    stream = s.Mean(2, s.RandomWalk(0.1), path_seed=7)
    first, second = (s.record(stream, steps=50, seed=seed) for seed in (0, 1))
    assert np.array_equal(first.truth, second.truth)
    assert np.all(first.samples != second.samples)


def test_a_regression_stream_is_linear_in_its_truth():
    rows = s.record(s.Regression(40, s.RandomWalk(0.1), SILENT, start=1.0), steps=100)
    features, targets = rows.samples
    assert targets == pytest.approx(np.einsum("td,td->t", features, rows.truth), abs=1e-4)


def test_a_user_supplies_a_drift_and_a_noise_that_calls_jax_random():
    stream = s.Mean(
        1, lambda offset, key, t: offset + t, lambda key, shape: jax.random.rademacher(key, shape)
    )
    rows = s.record(stream, steps=50)
    assert rows.truth[:4, 0].tolist() == [1, 3, 6, 10]
    assert set(np.ravel(rows.samples - rows.truth)) == {-1, 1}


def test_corruption_replaces_only_its_rows_and_leaves_the_noise_alone():
    stream = s.Regression(3, start=1.0)
    clean = s.record(stream, steps=20)
    rows = s.record(stream, steps=20, adversary=s.Corruption(s.Every(10, 2), s.Leverage(10.0)))
    hit = np.isin(np.arange(1, 21), [9, 10, 19, 20])
    assert rows.corrupted.tolist() == hit.tolist()
    assert rows.samples[0] == pytest.approx(
        np.asarray(clean.samples[0]) + 10 * hit[:, None], abs=1e-5
    )
    assert rows.samples[1] == pytest.approx(np.where(hit, 0, clean.samples[1]), abs=1e-5)


def test_random_corruption_has_its_rate():
    adversary = s.Corruption(s.AtRandom(0.01), s.Displaced(100.0))
    rows = s.record(s.Mean(2, start=1.0), steps=50_000, adversary=adversary)
    assert stats.binomtest(int(rows.corrupted.sum()), 50_000, 0.01).pvalue > 1e-3
    assert np.all(rows.samples[rows.corrupted] == 101)


@pytest.mark.parametrize(("value", "count"), [(2.0, 0), (3.0, 5), (jnp.nan, 5)])
def test_only_rows_that_changed_count_as_corrupted(value, count):
    adversary = s.Corruption(s.Every(2), s.Constant(value))
    rows = s.record(s.Mean(40, noise=SILENT, start=2.0), steps=10, adversary=adversary)
    assert rows.corrupted.sum() == count


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: s.Mean(0), "dimension must be from 1"),
        (lambda: s.Mean(2.5), "dimension must be an integer"),
        (lambda: s.Mean(2, start=np.ones(3)), r"start must be a number or have shape \(2,\)"),
        (lambda: s.Mean(2, s.Gaussian()), "drift must be a function of .offset, key, t."),
        (lambda: s.Mean(2, noise=1.0), "noise must be a function of .key, shape."),
        (lambda: s.Mean(2, noise=s.Gaussian), "noise must be a function of .key, shape."),
        (lambda: s.Mean(2, path_seed=0.5), "path_seed must be a whole number"),
        (lambda: s.Corruption(s.Constant(1.0), 3), "replacement must be a function"),
        (lambda: s.Pareto(2.0), "tail must be above 2"),
        (lambda: s.Gaussian(-1.0), "scale must be"),
        (lambda: s.Every(0), "period must be a whole number from 1"),
        (lambda: s.AtRandom(5), "probability must be from 0 to 1"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
