import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import clipsgd_jax as cs
from clipsgd_jax import models

KEY = jax.random.key(0)
BASIS = jnp.array([[1.0], [0.0], [0.0]])


def test_autoencoder_loss_worked_out_by_hand():
    params = {
        "encoder": {"weights": jnp.array([[1.0, -1.0], [1.0, 0.0]]), "bias": jnp.array([1.0, 0.0])},
        "decoder": {"weights": jnp.array([[1.0, 0.0], [9.0, 9.0]]), "bias": jnp.array([0.0, -2.0])},
    }
    assert models.autoencoder(params, jnp.array([1.0, 2.0])) == (3**2 + 4**2) / 2


@pytest.mark.parametrize("size", [1e-30, 1.0, 3e37])
def test_subspace_distance_at_any_size(size):
    assert_allclose(models.subspace(BASIS, size * jnp.array([9.0, 3.0, 4.0])), 5 * size, rtol=1e-6)


def test_subspace_gradient_is_zero_inside_and_a_missing_entry_is_skipped():
    estimator = cs.ClippedSGD(models.subspace, 0.1, 1.0)
    rows = np.array([[2.0, 0, 0], [0, 0, 0], [1, np.nan, 0]])
    state, info = cs.run(estimator, estimator.init(BASIS), rows)
    assert info.skipped.tolist() == [False, False, True]
    assert_allclose(state.params, BASIS)


@pytest.mark.parametrize(
    ("loss", "init"),
    [(models.subspace, models.init_subspace), (models.autoencoder, models.init_autoencoder)],
)
def test_rows_off_the_learned_plane_score_highest(loss, init):
    generator = np.random.default_rng(0)
    plane = np.linalg.qr(generator.normal(size=(8, 2)))[0]
    rows = generator.normal(size=(3000, 2)) @ plane.T + 0.01 * generator.normal(size=(3000, 8))
    rows[::100] = generator.normal(size=(30, 8))
    estimator = cs.ClippedSGD(loss, 0.02, 1.0)
    _, scores = models.score(estimator, estimator.init(init(KEY, 8, 4)), rows)
    assert sorted(np.argsort(scores.before[2000:])[-10:]) == list(range(0, 1000, 100))
    assert (scores.after[::100] < scores.before[::100]).all()


def test_misuse_is_named():
    with pytest.raises(ValueError, match="rank must be from 1 to 2"):
        models.init_subspace(KEY, 3, 3)
    with pytest.raises(ValueError, match=r"samples of shape \(3,\), got \(2,\)"):
        models.subspace(BASIS, jnp.zeros(2))
