"""Rows that lie apart from the bulk, however often they come."""

import jax
import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.experiments import datasets, mnist

ROWS = 3000


def marks_just(corrupt, outlier, first=12):
    corrupt, outlier = corrupt[first:], np.asarray(outlier)[first:]
    return outlier[corrupt].mean() >= 0.99 and outlier[~corrupt].mean() < 0.005


@pytest.mark.parametrize(("share", "size"), [(0.02, 1e3), (0.05, 1e3), (0.2, 1e3), (0.2, 20)])
def test_recurring_outliers_are_all_marked(share, size):
    random = np.random.default_rng(0)
    corrupt, first = random.random((ROWS, 64)) < share, 100 if share > 0.1 else 12
    assert marks_just(
        corrupt, cs.track(random.normal(size=(ROWS, 64)) + size * corrupt).outlier, first
    )


def test_a_wider_spread_and_a_new_level_become_the_bulk():
    values = np.random.default_rng(0).normal(size=(ROWS, 64))
    values[1000:] *= 1000
    values[2000:] += 1e6
    outlier = cs.track(values).outlier
    assert outlier[[1000, 2000]].mean() > 0.95
    assert outlier[1100:2000].mean() < 0.005 and outlier[2100:].mean() < 0.005


def test_the_events_of_a_sparse_count_are_no_outliers():
    counts = np.random.default_rng(0).poisson(0.1, (ROWS, 64)).astype(float)
    counts[2000] = 100
    outlier = cs.track(counts).outlier
    assert outlier[2000].all() and outlier[500:][counts[500:] == 1].mean() < 0.05


def test_each_hour_has_its_own_bulk():
    hours = np.arange(ROWS)
    values = np.random.default_rng(0).normal(size=ROWS) * np.where(hours % 24 < 8, 100, 1)
    values[24 * 100 + 12] = 20
    outlier = cs.track(values, time=np.datetime64("2024-01-01T00") + hours).outlier
    assert outlier[24 * 100 + 12] and outlier[500:].mean() < 0.01


@pytest.mark.parametrize("share", [0.02, 0.2])
def test_regress_marks_corrupt_targets(share):
    random = np.random.default_rng(0)
    X, corrupt = random.normal(size=(ROWS, 3)), random.random(ROWS) < share
    y = X @ [3, -2, 1] + random.normal(size=ROWS) + 1000 * corrupt
    assert marks_just(corrupt, cs.regress(X, y).outlier, first=100)


@pytest.mark.parametrize("dimension", [1, 256])
def test_a_users_own_model_marks_corrupt_rows(dimension):
    random = np.random.default_rng(0)
    corrupt = random.random(ROWS) < 0.1
    rows = random.normal(size=(ROWS, dimension)) + 15 / dimension**0.5 * corrupt[:, None] * 2
    estimator = cs.ClippedSGD(cs.losses.mean, learning_rate=0.002, clip_norm=1.0)
    _, scores = jax.jit(cs.models.score)(estimator, estimator.init(np.zeros(dimension)), rows)
    assert marks_just(corrupt, scores.outlier)


@pytest.mark.slow
def test_rows_that_leave_a_turning_subspace_are_found():
    random = np.random.default_rng(0)
    axes, angles = (
        np.linalg.qr(random.normal(size=(256, 10)))[0].T,
        np.linspace(0, 1, 5000)[:, None],
    )
    factors, corrupt = random.standard_t(2.5, (5000, 5)), random.random(5000) < 0.02
    rows = np.cos(angles) * (factors @ axes[:5]) + np.sin(angles) * (factors @ axes[5:])
    rows += np.where(corrupt, 0.05, 0.03)[:, None] * random.normal(size=rows.shape)
    result = cs.track(rows * np.geomspace(1e-6, 1e6, 256)[None], joint=True)
    assert mnist.average_precision(corrupt, result.score) >= 0.9
    assert result.outlier[corrupt].mean() >= 0.9 and result.outlier[~corrupt].mean() < 0.005


@pytest.mark.slow
def test_stray_digits_rank_as_high_as_under_the_papers_autoencoder(data_dir):
    stream = mnist.make_stream(datasets.mnist(data_dir), mnist.ROWS, seed=0)
    score = cs.track(stream.images, joint=True).score
    assert mnist.average_precision(stream.anomalous, score) >= 0.34
