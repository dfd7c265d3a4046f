"""An expert joins a model by one entry, and the models work in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clipsgd_jax.core.pytree import Scalar, component, named
from clipsgd_jax.estimators.models.classification import ClassificationModel
from clipsgd_jax.estimators.models.experts import Expert, Opinion
from clipsgd_jax.estimators.models.regression import RegressionModel

pytestmark = pytest.mark.slow

ROWS = 2000
LATE = slice(ROWS // 2, None)


@component
class Product(Expert):
    """Learns w in y = w·x₀·x₁ by least squares. No other expert has interactions."""

    prior: Scalar = 1.0

    def init(self):
        return {"cross": jnp.zeros(()), "squares": jnp.zeros(())}

    def predict(self, state, row):
        product = row.filled[0] * row.filled[1]
        return Opinion((product * state["cross"] / (state["squares"] + self.prior))[None], product)

    def update(self, state, row, opinion, target):
        product = opinion.details
        cross = state["cross"] + product * target.value
        return {"cross": cross, "squares": state["squares"] + product**2}


@component
class SameSign(Expert):
    """Knows that the label is mostly 1 where two features have the same sign."""

    def predict(self, state, row):
        return Opinion(jnp.where(row.clipped[0] * row.clipped[1] > 0, 0.95, 0.05)[None, None])


@jax.jit
def run(model, X, y):
    """The last state, and each row's prediction, weights in the blend, and linear slopes."""

    def step(state, row):
        made = model.predict(state, row[0])
        state, linear = model.update(state, made, row[1])
        return state, (made.mean, made.blend.everyone.weights, linear.slopes)

    return jax.lax.scan(step, model.init(), (X, y))


@pytest.fixture(scope="module")
def regression():
    return RegressionModel.default(2, 0, 20.0, extra={"product": Product(looks_back=False)})


@pytest.fixture(scope="module")
def classification():
    return ClassificationModel.default(2, 0, 1, 20.0, extra={"same_sign": SameSign()})


@pytest.fixture
def normal():
    """Two features and a noise."""
    return np.random.default_rng(0).normal(size=(3, ROWS))


def test_a_regression_expert_that_knows_the_relation_takes_over(regression, normal):
    a, b, noise = normal
    y = 3 * a * b + 0.1 * noise
    state, (predictions, weights, _) = run(regression, np.c_[a, b], y)
    # The noise alone leaves 0.1·√(2/π) = 0.08. Any additive model leaves about 3·2/π = 1.9.
    assert np.mean(np.abs(y - predictions)[LATE]) < 0.1
    assert weights.shape == (ROWS, 8) and np.mean(weights[LATE, 2]) > 0.9
    arrays = named(state)
    assert arrays["learned.blend.memoryless.total"].shape == (3,)
    slope = arrays["learned.product.cross"] / arrays["learned.product.squares"]
    assert slope == pytest.approx(3, abs=0.02)


def test_a_classification_expert_that_knows_the_relation_takes_over(classification, normal):
    a, b, noise = normal
    y = ((a * b > 0) ^ (noise > 1.645)).astype(float)  # One label in twenty is flipped.
    state, (predictions, weights, _) = run(classification, np.c_[a, b], y)
    # The flips alone leave a Brier score of 0.05·0.95, and any additive model about 0.25.
    assert np.mean((y - predictions[:, 0])[LATE] ** 2) < 0.08
    assert weights.shape == (ROWS, 6) and np.mean(weights[LATE, -1]) > 0.8
    assert named(state)["learned.blend.memoryless.total"].shape == (2,)


def test_a_new_experts_constants_are_leaves_and_the_model_keys_a_cache(regression):
    assert named(regression)["experts.product.prior"] == 1.0
    rebuilt = jax.tree.map(lambda leaf: leaf, regression)
    assert {regression: "found"}[rebuilt] == "found"
    assert list(rebuilt.experts) == list(regression.experts)


def test_a_taken_name_and_a_wrong_count_are_refused():
    with pytest.raises(ValueError, match="cannot be named 'blend'"):
        jax.eval_shape(RegressionModel.default(2, 0, 20.0, extra={"blend": Product()}).init)
    model = RegressionModel.default(2, 0, 20.0, extra={"product": Product(count=2)})
    with pytest.raises(ValueError, match="'product' has count=2"):
        jax.eval_shape(lambda: model.predict(model.init(), jnp.zeros(2)))


@pytest.mark.parametrize("of_targets", [1e-25, 1.0, 1e30])
@pytest.mark.parametrize("of_features", [1e-30, 1e-19, 1.0, 1e30])
def test_float32_regression_is_finite_in_any_units(normal, of_features, of_targets):
    a, b, noise = normal
    X, y = np.c_[a, b] * of_features, (2 * a - b + noise) * of_targets
    _, (predictions, _, slopes) = run(RegressionModel.default(2, 0, 20.0), X, y)
    assert predictions.dtype == jnp.float32
    assert np.isfinite(predictions).all() and np.isfinite(slopes).all()


@pytest.mark.parametrize(("copy", "expected"), [(0, [2, 0]), (1, [1, 1]), (4, [1, 0.25])])
def test_float32_regression_shares_a_weight_among_copies(normal, copy, expected):
    a, _, noise = normal
    X, y = np.c_[a, 7.3 + copy * a], 2 * a + 0.1 * noise
    _, (_, _, slopes) = run(RegressionModel.default(2, 0, 20.0), X, y)
    np.testing.assert_allclose(slopes[-1], expected, atol=0.05)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_float32_classification_ignores_the_units(classification, normal, unit):
    a, b, noise = normal
    X, y = np.c_[a, b], (2 * a - b + noise > 0).astype(float)
    plain, scaled = (run(classification, each, y)[1][0] for each in (X, X * unit))
    np.testing.assert_allclose(scaled, plain, atol=0.01)
