import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import clipsgd_jax as cs

_generator = np.random.default_rng(0)
X = _generator.standard_t(3, (300, 3)).astype(np.float32)
Y = (X @ [1.0, -2.0, 0.5] + _generator.standard_t(2, 300)).astype(np.float32)
START = np.zeros(3, np.float32)


def log_cosh(params, sample):
    return jnp.sum(jnp.logaddexp(params - sample, sample - params))


TASKS = {
    "mean": (cs.losses.mean, (X,), lambda at, x: at - x),
    "regression": (cs.losses.linear_regression, (X, Y), lambda at, x, y: (at @ x - y) * x),
    "logistic": (
        cs.losses.logistic,
        (X, Y > 0),
        lambda at, x, y: (1 / (1 + np.exp(-at @ x)) - y) * x,
    ),
    "own": (log_cosh, (X,), lambda at, x: np.tanh(at - x)),
}


def algorithm_2(loss, projection=None):
    return cs.ClippedSGD(
        loss, cs.schedules.DoublingRate(0.6), cs.schedules.DoublingClip(0.1, 0.5), projection
    )


@pytest.mark.parametrize("task", TASKS)
def test_matches_a_numpy_loop_of_algorithm_2(task):
    loss, columns, gradient_of = TASKS[task]
    expected, horizon, norms = np.zeros(3), 1, []
    for t, sample in enumerate(zip(*columns, strict=True), start=1):
        horizon *= 2 if t > horizon else 1
        gradient = gradient_of(expected, *sample)
        norms.append(np.linalg.norm(gradient))
        expected = expected - horizon**-0.6 * gradient * min(1, 0.5 * horizon**0.1 / norms[-1])
        expected *= min(1, 0.8 / np.linalg.norm(expected))
    estimator = algorithm_2(loss, cs.projections.Ball(0.8))
    samples = columns if len(columns) == 2 else columns[0]
    state, info = cs.run(estimator, estimator.init(START), samples)
    assert_allclose(state.params, expected, atol=1e-5)
    assert_allclose(info.gradient_norm, norms, rtol=1e-3, atol=1e-5)


def test_steps_of_one_over_t_give_the_running_mean():
    estimator = cs.ClippedSGD(cs.losses.mean, cs.schedules.InverseTime(offset=0), np.inf)
    assert_allclose(cs.run(estimator, estimator.init(START), X)[0].params, X.mean(0), atol=1e-6)


@pytest.mark.parametrize(
    "estimator",
    [
        algorithm_2(cs.losses.linear_regression),
        cs.from_optax(cs.losses.linear_regression, optax.adam(0.05)),
    ],
)
def test_chunks_equal_one_run(estimator):
    whole, info = cs.run(estimator, estimator.init(START), (X, Y))
    state, pieces = estimator.init(START), []
    for rows in np.split(np.arange(300), [100, 100, 200]):
        state, piece = cs.run(estimator, state, (X[rows], Y[rows]))
        pieces.append(piece.loss)
    chex.assert_trees_all_close(state, whole, rtol=1e-6)
    assert_allclose(np.concatenate(pieces), info.loss, rtol=1e-6)


def test_the_estimator_equals_the_optax_form():
    estimator = algorithm_2(cs.losses.linear_regression, cs.projections.Box(-1.5, 1.5))
    transformation = cs.clipped_sgd(
        estimator.learning_rate, estimator.clip_norm, estimator.projection
    )
    wrapped = cs.from_optax(estimator.loss, transformation)
    first, second = (cs.run(each, each.init(START), (X, Y))[0] for each in (estimator, wrapped))
    assert_allclose(first.params, second.params, atol=1e-5)


def test_new_values_compile_nothing(compilations):
    for rate in (0.1, 0.2):
        compilations.clear()
        estimator = cs.ClippedSGD(cs.losses.mean, cs.schedules.DoublingRate(rate), 10 * rate)
        cs.run(estimator, estimator.init(START), X)
    assert compilations == []


def final_sum(rate, samples, start=START):
    estimator = cs.ClippedSGD(cs.losses.mean, rate, 100.0)
    return jnp.sum(cs.run(estimator, estimator.init(start), samples)[0].params)


def test_vmap_and_grad_through_the_scan():
    rates, ones = np.array([0.1, 0.3], np.float32), np.ones((5, 3), np.float32)
    values, slopes = jax.vmap(jax.value_and_grad(final_sum), (0, None))(rates, ones)
    assert_allclose(values, 3 * (1 - (1 - rates) ** 5), rtol=1e-5)
    assert_allclose(slopes, 15 * (1 - rates) ** 4, rtol=1e-5)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_derivatives_are_right_at_a_zero_gradient(shape):
    slopes = jax.grad(final_sum, argnums=1)(0.5, jnp.zeros((3, *shape)), jnp.zeros(shape))
    assert_allclose(slopes.reshape(3, -1)[:, 0], [0.125, 0.25, 0.5])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_skipped_row_adds_nothing_to_a_derivative(bad):
    samples = np.ones((3, 3), np.float32)
    samples[1, 0] = bad
    assert_allclose(jax.grad(final_sum)(0.25, samples), 3 * 2 * 0.75, rtol=1e-6)


@pytest.mark.parametrize("loss", [cs.losses.linear_regression, cs.losses.logistic])
def test_a_skipped_row_adds_nothing_to_a_linear_model_derivative(loss):
    @jax.grad
    def slope(settings, features, targets):
        estimator = cs.ClippedSGD(loss, *settings)
        return cs.run(estimator, estimator.init(START), (features, targets))[0].params[0]

    gap = np.insert(X[:4], 2, np.nan, axis=0), np.insert(Y[:4] > 0, 2, True)
    assert_allclose(slope((0.1, 0.5), *gap), slope((0.1, 0.5), X[:4], Y[:4] > 0), rtol=1e-5)


def test_from_optax_matches_a_numpy_loop_with_momentum():
    expected, velocity = np.zeros(3), np.zeros(3)
    for x in X:
        velocity = 0.5 * velocity + expected - x
        expected = np.clip(expected - 0.1 * velocity, -0.3, 0.3)
    estimator = cs.from_optax(
        cs.losses.mean,
        optax.sgd,
        projection=cs.projections.Box(-0.3, 0.3),
        learning_rate=0.1,
        momentum=0.5,
        nesterov=False,
    )
    assert_allclose(cs.run(estimator, estimator.init(START), X)[0].params, expected, atol=1e-6)


def test_from_optax_keeps_its_state_across_a_missing_row():
    estimator = cs.from_optax(cs.losses.mean, optax.adam(0.1))
    before, _ = estimator.step(estimator.init(START), X[0])
    after, info = estimator.step(before, X[1] * np.nan)
    assert info.skipped
    chex.assert_trees_all_equal(after, before)


def test_from_optax_reports_the_readout():
    estimator = cs.from_optax(cs.losses.mean, optax.sgd(0.5), readout=lambda _, at: 10 * at)
    assert cs.run(estimator, estimator.init(0.0), np.array([4.0, 4.0]))[0].params == 30


def test_misuse_is_named():
    estimator = algorithm_2(cs.losses.linear_regression)
    with pytest.raises(ValueError, match="same number of rows"):
        cs.run(estimator, estimator.init(START), (X, Y[:-1]))
    with pytest.raises(ValueError, match="do not fit"):
        cs.run(estimator, estimator.init(START[:2]), (X, Y))
    with pytest.raises(TypeError, match="loss function, then an optax optimiser"):
        cs.from_optax(optax.sgd(0.1), cs.losses.mean)
    with pytest.raises(TypeError, match="function that builds"):
        cs.from_optax(cs.losses.mean, optax.sgd(0.1), learning_rate=0.1)


def test_a_step_below_the_grain_of_float32_is_refused_and_taken_in_64_bits():
    estimator, rows = cs.ClippedSGD(cs.losses.mean, 0.05, 5.0), np.full(4, 1e7 + 100)
    stream, grid = cs.streams.Recorded(rows), {"clip_norm": [1.0, 5.0]}
    for call in (
        lambda: cs.run(estimator, estimator.init(1e7), rows),
        lambda: estimator.step(estimator.init(1e7), rows[0]),
        lambda: cs.simulate(estimator, stream, params=1e7),
        lambda: cs.sweep(estimator, stream, grid, params=1e7),
    ):
        with pytest.raises(ValueError, match="64-bit mode"):
            call()
    with jax.enable_x64():
        assert cs.run(estimator, estimator.init(1e7), rows)[0].params == 1e7 + 1


def test_an_optax_estimators_sample_may_hold_a_random_key():
    def loss(params, sample):
        key, value = sample
        return (params - value - jax.random.uniform(key, maxval=1e-6)) ** 2 / 2

    estimator = cs.from_optax(loss, optax.sgd, learning_rate=0.5)
    keys, values = jax.random.split(jax.random.key(0), 3), jnp.array([8.0, jnp.nan, 8.0])
    state, info = cs.run(estimator, estimator.init(0.0), (keys, values))
    assert round(float(state.params), 3) == 6 and info.skipped.tolist() == [False, True, False]
