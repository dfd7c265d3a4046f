import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from clipsgd_jax import losses

WEIGHTS = jnp.array([1.0, -2.0])
FEATURES = jnp.array([3.0, 1.0])


def test_values_worked_out_by_hand():
    assert losses.mean(WEIGHTS, FEATURES) == (4 + 9) / 2
    assert losses.mean({"a": 1, "b": 2}, {"a": 4, "b": 6}) == 12.5
    assert losses.linear_regression(WEIGHTS, (FEATURES, 4.0)) == 4.5
    two_outputs = jnp.array([[1.0, 0.0], [-2.0, 1.0]])
    assert losses.linear_regression(two_outputs, (FEATURES, jnp.array([4.0, 3.0]))) == 6.5


@pytest.mark.parametrize(("label", "sign"), [(1, 1), (True, 1), (0, -1), (-1, -1)])
def test_logistic_takes_either_coding_of_labels(label, sign):
    assert_allclose(losses.logistic(WEIGHTS, (FEATURES, label)), np.log1p(np.exp(-sign)), rtol=1e-6)


def test_logistic_is_finite_at_large_logits():
    value, gradient = jax.value_and_grad(losses.logistic)(100 * WEIGHTS, (FEATURES, 0))
    assert_allclose(value, 100)
    assert_allclose(gradient, FEATURES)
    assert_allclose(losses.logistic(100 * WEIGHTS, (FEATURES, 1)), 0, atol=1e-30)


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match=r"sample has shape \(\).*shape \(2,\)"):
        losses.mean(WEIGHTS, 1.0)
    with pytest.raises(ValueError, match="do not fit"):
        losses.linear_regression(WEIGHTS, (FEATURES, jnp.ones(1)))
    with pytest.raises(ValueError, match="pair"):
        losses.logistic(WEIGHTS, FEATURES)
