import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clipsgd_jax as cs
from clipsgd_jax.experiments import blocked_autoencoder, classification, datasets, mnist, tables

pytestmark = pytest.mark.slow


def test_mistakes_match_a_numpy_loop_that_predicts_first():
    generator = np.random.default_rng(0)
    features = 3 * generator.normal(size=(200, 3))
    labels = features[:, 0] + generator.normal(size=200) > 1
    weights, expected = np.zeros(4), []
    for t, (row, label) in enumerate(zip(features, labels, strict=True), start=1):
        row = np.append(row, 1)
        expected.append((2 * label - 1) * (weights @ row) <= 0)
        gradient = (1 / (1 + np.exp(-weights @ row)) - label) * row
        weights -= gradient / max(1, np.linalg.norm(gradient)) / 2 ** (np.ceil(np.log2(t)) / 2)
    found = classification.mistakes(datasets.Labelled(features, labels), np.array([0.5]))
    assert_array_equal(found[0], expected)


def test_self_tuning_is_the_same_model_as_the_alpha_lines(tmp_path):
    """Alternating labels and no features: only a model that reads past labels can beat chance."""
    data = datasets.Labelled(np.zeros((400, 1)), np.arange(400) % 2 == 0)
    totals, *_ = classification.reproduce(tmp_path, data, None, name="a", figure="b", title="c")
    totals = tables.read(totals)
    assert totals.where(method="self_tuning").distinct("features") == ["raw", "standardised"]
    assert totals.where(method="self_tuning")["accuracy"].max() <= 0.55
    assert totals.where(method="classify")["accuracy"] > 0.9


def test_standardising_uses_only_the_past():
    rows = np.random.default_rng(0).normal(1e6, 2, size=(20, 2))
    expected = [(rows[t] - rows[: t + 1].mean(0)) / rows[: t + 1].std(0) for t in range(1, 20)]
    assert_allclose(classification.standardised(rows), [[0, 0], *expected], atol=1e-7)


def test_electricity_matches_the_reference_accuracies(data_dir):
    wrong = classification.mistakes(datasets.electricity(data_dir), np.array([0, 0.25, 0.5]))
    assert_allclose(1 - wrong.mean(axis=1), [0.840, 0.766, 0.682], atol=1e-3)


def test_blocked_autoencoder_equals_the_plain_one():
    images = np.random.default_rng(0).random((75, 12), np.float32) ** 4
    params = cs.models.init_autoencoder(jax.random.key(0), 12, 7)
    estimator = cs.ClippedSGD(cs.models.autoencoder, cs.schedules.DoublingRate(0.5), 1.3)
    _, expected = cs.models.score(estimator, estimator.init(params), images)
    found = blocked_autoencoder.score(estimator, params, images)
    chex.assert_trees_all_close(
        (found.before, found.after), (expected.before, expected.after), rtol=1e-4
    )


def test_average_precision_worked_out_by_hand():
    anomalous = np.array([True, False, True, False, False])
    assert mnist.average_precision(anomalous, [5, 4, 3, 2, 1]) == pytest.approx((1 + 2 / 3) / 2)
    assert mnist.average_precision(anomalous, [1, 1, 1, 1, 1]) == pytest.approx(2 / 5)


def test_the_stream_is_segments_with_upright_strays():
    """Image i is a horizontal bar right of the centre, whose brightness tells its digit."""
    digits = np.arange(2600) % 10
    images = np.zeros((2600, 28, 28), np.uint8)
    images[:, 12:16, 18:26] = 20 * (digits[:, None, None] + 1)
    stream = mnist.make_stream(datasets.Labelled(images, digits), rows=2070, seed=0)
    shown = np.round(stream.images.sum(axis=1) * 255 / (20 * 32) / 1.02) - 1
    assert_array_equal(shown != np.arange(2070) // 207, stream.anomalous)
    assert 0.035 < stream.anomalous.mean() < 0.065

    pictures, offsets = stream.images.reshape(-1, 28, 28), np.arange(28) - 13.5
    clockwise = np.degrees(np.arctan2(pictures.sum(2) @ offsets, pictures.sum(1) @ offsets))
    expected = np.append(0, np.cumsum(1 / np.sqrt(np.arange(1, 2070))))
    assert_allclose(clockwise, np.where(stream.anomalous, 0, expected), atol=0.5)


def test_the_mnist_experiment_at_a_small_size(data_dir, tmp_path, monkeypatch):
    for name, value in {"ROWS": 400, "SEEDS": 1, "HIDDEN": 6, "NARROW": 4}.items():
        monkeypatch.setattr(mnist, name, value)
    table, *figures = mnist.reproduce(tmp_path, data_dir)
    assert len(table.read_text().splitlines()) == 1 + 2 * (4 * 11 + 2) + 1
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in figures)
