"""No sample, whatever it holds, moves the estimate by more than η·λ."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.core.clipping import clip

ROWS = 3000
RATE = 0.25


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with jax.enable_x64(request.param is np.float64):
        yield request.param


def any_floats(generator, shape, dtype):
    """Rows of every size from the denormals to the largest float, some of mixed sizes."""
    limits = np.finfo(dtype)
    per_row = (shape[0],) + (1,) * (len(shape) - 1)
    exponent = generator.integers(limits.minexp - limits.nmant, limits.maxexp + 1, per_row)
    spread = generator.choice([1, 4, 200], per_row)
    exponent = exponent - (generator.random(shape) * spread).astype(int)
    values = np.ldexp(generator.uniform(-0.999, 0.999, shape), exponent).astype(dtype)
    for row, edge in enumerate([0, limits.smallest_subnormal, limits.tiny, -limits.max]):
        values[row] = edge
    return generator.permutation(values)


def polar(rows):
    """Each row's log₂ length and direction, by exact scaling with powers of two."""
    rows = np.asarray(rows, float).reshape(len(rows), -1)
    _, exponent = np.frexp(np.abs(rows).max(axis=1, keepdims=True))
    scaled = np.ldexp(rows, -exponent)
    size = np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1e-300)
    return np.log2(size) + exponent, scaled / size


def assert_clipped(moves, log_size, direction, level, dtype):
    """The moves are −η·min(‖g‖, λ) along g, and never longer than η·λ."""
    limits = np.finfo(dtype)
    moves = np.asarray(moves, float).reshape(len(moves), -1) / (RATE * level)
    assert np.linalg.norm(moves, axis=1).max() <= 1 + 8 * limits.eps
    expected = np.exp2(np.minimum(log_size - np.log2(level), 0))
    error = np.linalg.norm(moves + expected * direction, axis=1, keepdims=True)
    flushed = 64 * float(limits.tiny) / (RATE * level)
    assert (error <= 2000 * limits.eps * expected + flushed + 1e-150).all()


@jax.jit
def one_step_each(estimator, params, samples):
    state = estimator.init(params)
    return jax.vmap(lambda sample: estimator.step(state, sample))(samples)


@pytest.mark.parametrize("shape", [(), (3, 5)])
def test_every_finite_gradient_is_clipped_along_itself(dtype, shape):
    samples = any_floats(np.random.default_rng(0), (ROWS, *shape), dtype)
    for level in (1e-12, 5.0, 1e25):
        estimator = cs.ClippedSGD(cs.losses.mean, RATE, level)
        state, info = one_step_each(estimator, np.zeros(shape, dtype), samples)
        assert state.params.dtype == dtype
        assert not info.skipped.any()
        assert_clipped(state.params, *polar(-samples), level, dtype)


def test_one_norm_covers_all_leaves_of_a_pytree(dtype):
    rows = any_floats(np.random.default_rng(1), (ROWS, 6), dtype)
    gradients = {"a": rows[:, 0], "b": (rows[:, 1:3], rows[:, 3:]), "empty": rows[:, :0]}
    transformation = cs.clipped_sgd(RATE, 5.0)
    state = transformation.init(None)
    updates, _ = jax.jit(jax.vmap(lambda g: transformation.update(g, state)))(gradients)
    assert_clipped(np.column_stack(jax.tree.leaves(updates)), *polar(rows), 5.0, dtype)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, ()), (5, ()), (4, (3,))])
def test_regression_is_clipped_even_where_its_gradient_overflows(dtype, inputs, outputs):
    generator = np.random.default_rng(2)
    features = any_floats(generator, (ROWS, inputs), dtype)
    targets = any_floats(generator, (ROWS, *outputs), dtype)
    # The processor reads a denormal as zero, which a huge second factor would bring to light.
    (x_size, x), (y_size, y) = polar(features), polar(-targets)
    normal = np.minimum(x_size, y_size)[:, 0] > np.finfo(dtype).minexp + np.finfo(dtype).nmant
    direction = (x[:, :, None] * y[:, None, :]).reshape(ROWS, -1)
    for level in (1e-12, 5.0, 1e25):
        estimator = cs.ClippedSGD(cs.losses.linear_regression, RATE, level)
        start = np.zeros((inputs, *outputs), dtype)
        state, info = one_step_each(estimator, start, (features, targets))
        moves = np.asarray(state.params, float).reshape(ROWS, -1)
        assert not info.skipped.any()
        assert np.linalg.norm(moves, axis=1).max() <= RATE * level * (1 + 1e-6)
        assert_clipped(moves[normal], (x_size + y_size)[normal], direction[normal], level, dtype)


def test_logistic_regression_is_clipped(dtype):
    generator = np.random.default_rng(3)
    features = any_floats(generator, (ROWS, 5), dtype)
    labels = generator.integers(0, 2, ROWS)
    estimator = cs.ClippedSGD(cs.losses.logistic, RATE, 5.0)
    state, _ = one_step_each(estimator, np.zeros(5, dtype), (features, labels))
    size, direction = polar(features)
    assert_clipped(state.params, size - 1, direction * (1 - 2 * labels)[:, None], 5.0, dtype)


def keep_params(state, sample, info):
    return state.params


def user_loss(params, sample):
    return jnp.sum(jnp.cosh(params - sample))


@pytest.mark.parametrize(
    ("loss", "projection"),
    [
        (cs.losses.mean, cs.projections.Ball(2.0)),
        (cs.losses.linear_regression, None),
        (cs.losses.logistic, cs.projections.Box(-1, 1)),
        (user_loss, None),
    ],
)
def test_no_step_of_a_hostile_stream_exceeds_the_limit(dtype, loss, projection):
    generator = np.random.default_rng(4)
    rows = any_floats(generator, (ROWS, 5), dtype)
    rows[::3] = generator.normal(size=rows[::3].shape)
    for value in (np.nan, np.inf, -np.inf):
        rows[generator.random(rows.shape) < 0.01] = value
    linear = loss in (cs.losses.linear_regression, cs.losses.logistic)
    samples = (rows[:, :4], rows[:, 4]) if linear else rows[:, :4]
    estimator = cs.ClippedSGD(loss, RATE, 3.0, projection)
    _, path = cs.run(estimator, estimator.init(np.zeros(4, dtype)), samples, observe=keep_params)
    moves = np.linalg.norm(np.diff(np.asarray(path, float), axis=0), axis=1)
    rounding = 8 * np.finfo(dtype).eps * (1 + np.abs(path).max())
    assert 0.99 * RATE * 3.0 < moves.max() <= RATE * 3.0 + rounding


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("level", [1.0, np.inf])
def test_one_bad_entry_among_4096_skips_the_row(dtype, value, level):
    positions = [0, 1, 1000, 2047, 4095]
    samples = np.ones((5, 4096), dtype)
    samples[range(5), positions] = value
    estimator = cs.ClippedSGD(cs.losses.mean, RATE, level)
    state, info = cs.run(estimator, estimator.init(np.zeros(4096, dtype)), samples)
    assert info.skipped.all()
    assert state.counts.skipped == 5
    assert not state.params.any()


def test_a_missing_value_does_not_stick():
    estimator = cs.ClippedSGD(cs.losses.mean, 0.5, 1.0)
    state, info = cs.run(estimator, estimator.init(4.0), np.array([4, np.nan, 4, 4]))
    assert state.params == 4
    assert info.skipped.tolist() == [False, True, False, False]


def test_known_values():
    np.testing.assert_allclose(clip(jnp.array([3e20, 4e20]), 5.0).gradient, [3, 4], rtol=1e-6)
    np.testing.assert_allclose(clip(jnp.array([3e20, 4e20]), 5.0).norm, 5e20, rtol=1e-6)
    np.testing.assert_allclose(clip(jnp.array([3e-30, 4e-30]), 5.0).norm, 5e-30, rtol=1e-6)
    assert clip(jnp.zeros(2), 1e-30).gradient.tolist() == [0, 0]
    assert clip(jnp.array([3.0, 4.0]), np.inf).gradient.tolist() == [3, 4]


@pytest.mark.parametrize("half", [jnp.float16, jnp.bfloat16])
def test_half_precision_keeps_its_type_and_does_not_overflow(half):
    result = clip(jnp.array([30000, 40000], half), 5.0).gradient
    assert result.dtype == half
    np.testing.assert_allclose(result.astype(float), [3, 4], rtol=1e-2)
