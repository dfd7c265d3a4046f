import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import clipsgd_jax as cs
from clipsgd_jax.simulation.simulate import compiled_run

s = cs.streams
ESTIMATOR = cs.ClippedSGD(cs.losses.mean, learning_rate=0.1, clip_norm=2.0)
STILL = s.Mean(1, noise=s.Gaussian(0.0), start=1.0)


@pytest.mark.parametrize("dimension", [3, 300])
def test_simulate_agrees_with_a_numpy_loop_over_the_recorded_rows(dimension):
    stream = s.Mean(dimension, s.RandomWalk(0.05), s.StudentT(3.0))
    options = {"steps": 101, "seed": 4, "adversary": s.Corruption(s.Every(10), s.Constant(50.0))}
    rows = jax.device_get(s.record(stream, **options))
    estimate, errors = np.zeros(dimension), []
    for sample, truth in zip(rows.samples, rows.truth, strict=True):
        gradient = estimate - sample
        estimate = estimate - 0.1 * gradient * min(1, 2 / np.linalg.norm(gradient))
        errors.append(np.linalg.norm(estimate - truth))

    result = cs.simulate(ESTIMATOR, stream, points=3, **options)
    assert result.times.tolist() == [33, 67, 101]
    assert result.curve == pytest.approx(np.cumsum(errors)[[32, 66, 100]], rel=1e-5)
    assert result.regret == result.curve[-1]
    assert result.estimate[-1] == pytest.approx(estimate, abs=1e-5)
    path = np.linalg.norm(np.diff(rows.truth, axis=0), axis=1).sum()
    assert result.path_length == pytest.approx(path, rel=1e-5)
    assert result.corruptions == 10


def test_an_adversary_sees_the_estimate_from_before_the_row_and_keeps_a_state():
    @cs.component
    class Echo:
        budget: int

        def init(self, params):
            return jnp.int32(0)

        def step(self, used, key, t, draw, previous_params):
            return used + 1, jnp.where(used < self.budget, previous_params, draw.sample)

    result = cs.simulate(ESTIMATOR, STILL, steps=5, adversary=Echo(3), params=jnp.array([2.0]))
    assert result.corruptions == 3
    assert result.regret == pytest.approx(3 + 0.9 + 0.81)


def test_regret_has_the_derivative_of_its_closed_form():
    def regret(rate):
        return cs.simulate(cs.ClippedSGD(cs.losses.mean, rate, 2.0), STILL, steps=3).regret

    # The regret is Σ(1 − η)^t.
    assert jax.grad(regret)(0.5) == pytest.approx(-1 - 2 * 0.5 - 3 * 0.25)


def test_float32_regret_keeps_its_digits_over_a_long_run():
    idle = cs.ClippedSGD(cs.losses.mean, 0.0, 1.0)
    stream = s.Mean(1, noise=s.Gaussian(0.0), start=0.1)
    assert cs.simulate(idle, stream, steps=10**6).regret == pytest.approx(1e5, rel=1e-6)


def test_memory_does_not_grow_with_the_horizon():
    def memory(steps):
        program = compiled_run.lower(ESTIMATOR, s.Mean(16), None, None, 0, steps, 10).compile()
        usage = program.memory_analysis()
        return usage.temp_size_in_bytes + usage.output_size_in_bytes

    assert memory(10**9) == memory(1000) < 20_000


def test_float64_gives_the_same_run():
    stream = s.Mean(2, s.Jumps(1.0, 10), s.Pareto(3.0))
    options = {"steps": 50, "adversary": s.Corruption(s.AtRandom(0.1), s.Constant(9.0))}
    narrow = cs.simulate(ESTIMATOR, stream, **options)
    with jax.enable_x64():
        wide = jax.device_get(cs.simulate(ESTIMATOR, stream, **options))
    assert wide.regret.dtype == np.float64
    assert wide.regret == pytest.approx(float(narrow.regret), rel=1e-5)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((STILL, ESTIMATOR), {}, "the estimator first"),
        ((optax.sgd(0.1), STILL), {}, "from_optax"),
        ((ESTIMATOR, STILL), {"steps": 1e4}, "steps must be an integer"),
        ((ESTIMATOR, STILL), {"steps": 2**31}, "steps must be from 1"),
        ((ESTIMATOR, STILL), {"seed": -1}, "seed must be from 0"),
        ((ESTIMATOR, STILL), {"seed": jax.random.key(0)}, "seed must be given as integers"),
        ((ESTIMATOR, STILL), {"params": jnp.zeros(2)}, "truth has shape"),
    ],
)
def test_mistakes_are_named(arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cs.simulate(*arguments, **{"steps": 5} | options)


@functools.partial(jax.jit, static_argnums=2)
@jax.grad
def regret_derivative(rate, level, loss, stream):
    return cs.simulate(cs.ClippedSGD(loss, rate, level), stream, steps=10).regret


@pytest.mark.parametrize("level", [np.inf, 1e30])
@pytest.mark.parametrize(("task", "dimension"), [("mean", 3), ("regression", 1)])
def test_regret_has_a_derivative_where_nothing_is_clipped(task, dimension, level):
    loss, stream = cs.losses.mean, s.Mean(dimension, noise=s.Gaussian(0.1), start=1.0)
    if task == "regression":
        loss, stream = cs.losses.linear_regression, s.Regression(dimension, start=0.1)
    derivative = regret_derivative(0.125, level, loss, stream)

    weights, tangent, expected = np.zeros(dimension), np.zeros(dimension), 0.0
    rows = jax.device_get(s.record(stream, steps=10))
    for t, truth in enumerate(rows.truth):
        if task == "mean":
            gradient, curvature = weights - rows.samples[t], np.eye(dimension)
        else:
            x, y = (part[t] for part in rows.samples)
            gradient, curvature = (x @ weights - y) * x, np.outer(x, x)
        weights, tangent = weights - gradient / 8, tangent - gradient - curvature @ tangent / 8
        expected += (weights - truth) @ tangent / np.linalg.norm(weights - truth)
    assert derivative == pytest.approx(expected, rel=1e-4)


def test_regret_and_path_have_derivatives_without_noise():
    def totals(rate, start):
        stream = s.Mean(2, noise=s.Gaussian(0.0), start=start)
        run = cs.simulate(cs.ClippedSGD(cs.losses.mean, rate, 9.0), stream, steps=200)
        return run.regret + run.path_length

    # The error reaches exactly 0, and the regret is √2·start·(1 − η)/η.
    slopes = jax.grad(totals, (0, 1))(0.75, 1.0)
    assert slopes == pytest.approx((-(2**0.5) / 0.75**2, 2**0.5 / 3), rel=1e-4)
