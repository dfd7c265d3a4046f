import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import clipsgd_jax as cs
from clipsgd_jax.stats import window
from clipsgd_jax.stats.bank import Bank, BankState


def squared(params, sample):
    return jnp.sum((params - sample) ** 2)


def path(state, sample, info):
    return state.params


def follow(loss, start, samples):
    estimator = cs.SelfTuning(loss)
    return np.asarray(cs.run(estimator, estimator.init(start), samples, observe=path)[1])


@pytest.mark.parametrize("loss", [cs.losses.mean, squared])
def test_any_units_bursts_and_shifts(loss):
    values = np.random.default_rng(0).normal(size=(1500, 3))
    values[0], values[500:515], values[1000:] = 1e6, 1e300, values[1000:] + 1e4
    values[50::100] = np.nan
    with jax.enable_x64():
        plain = follow(loss, jnp.zeros(3), values)
        assert np.abs(plain[50:1000]).max() < 1
        assert np.abs(plain[1080:] - 1e4).max() < 1.5
        np.testing.assert_allclose(
            follow(loss, jnp.zeros(3), values * 1e-6), plain * 1e-6, rtol=1e-6
        )
        assert np.abs(follow(loss, jnp.zeros(3), values + 1e9)[100:1000] - 1e9).max() < 1


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_a_loss_with_a_corner_finds_its_quantile(level):
    def pinball(params, sample):
        return jnp.maximum(level * (sample - params), (level - 1) * (sample - params))

    values = 1000 * np.random.default_rng(0).exponential(size=6000)
    assert follow(pinball, 0.0, values)[3000:].mean() == pytest.approx(
        -1000 * np.log(1 - level), rel=0.1
    )


def test_a_likelihood_that_goes_negative_over_a_pytree():
    def gaussian(params, sample):
        return params["log_sd"] + ((sample - params["mean"]) * jnp.exp(-params["log_sd"])) ** 2 / 2

    estimator = cs.SelfTuning(gaussian)
    values = np.random.default_rng(0).normal(2, 0.3, 4000)
    state, _ = cs.run(estimator, estimator.init({"mean": 0.0, "log_sd": 0.0}), values)
    assert float(state.params["mean"]) == pytest.approx(2, abs=0.05)
    assert float(jnp.exp(state.params["log_sd"])) == pytest.approx(0.3, rel=0.15)


def test_linear_models_with_several_outputs():
    rng = np.random.default_rng(0)
    X, truth = 1e3 * rng.normal(size=(4000, 3)), rng.normal(size=(3, 2))
    y = X @ truth + rng.normal(size=(4000, 2))
    np.testing.assert_allclose(
        follow(cs.losses.linear_regression, jnp.zeros((3, 2)), (X, y))[-1], truth, atol=1e-3
    )
    labels = np.where(rng.logistic(size=4000) < X @ truth[:, 0] / 1e3, 1, -1)
    np.testing.assert_allclose(
        1e3 * follow(cs.losses.logistic, jnp.zeros(3), (X, labels))[-1], truth[:, 0], atol=0.2
    )


def test_the_optax_form_equals_the_estimator():
    values = jnp.asarray(np.random.default_rng(0).normal(50, 2, (300, 3)), float)
    tx = optax.chain(cs.self_tuning(), optax.identity())

    def step(carry, sample):
        params, state = carry
        gradient = jax.grad(squared)(params, sample)
        updates, state = tx.update(gradient, state, params, value_fn=squared, sample=sample)
        return (params + updates, state), params + updates

    _, found = jax.lax.scan(step, (jnp.zeros(3), tx.init(jnp.zeros(3))), values)
    np.testing.assert_allclose(found, follow(squared, jnp.zeros(3), values), atol=1e-3)
    np.testing.assert_allclose(found[-1], values.mean(axis=0), atol=0.5)
    with pytest.raises(ValueError, match="value_fn"):
        tx.update(jnp.zeros(3), tx.init(jnp.zeros(3)), jnp.zeros(3))


def first_step(tx, params, value_fn, **extra):
    return tx.update(params, tx.init(params), params, value_fn=value_fn, **extra)[0]


def test_a_loss_that_takes_kwargs_gets_the_extra_arguments():
    def loss(params, **given):
        return squared(params, given.get("sample", 0.0))

    found, named = (
        first_step(cs.self_tuning(), jnp.zeros(2), each, sample=jnp.array([3.0, 6.0]))
        for each in (loss, squared)
    )
    np.testing.assert_array_equal(found, named)
    assert (found > 0).all()


@pytest.mark.parametrize("wrapper", ["masked", "partition"])
def test_a_part_of_the_parameters_is_tuned_given_the_whole(wrapper):
    def loss(params):
        return squared(params["a"], params["b"])

    params = {"a": jnp.zeros(2), "b": jnp.array([3.0, 6.0])}
    tx = optax.masked(cs.self_tuning(), {"a": True, "b": False})
    if wrapper == "partition":
        tx = optax.partition({0: cs.self_tuning(), 1: optax.set_to_zero()}, {"a": 0, "b": 1})
    with pytest.raises(ValueError, match="whole_params=params"):
        first_step(tx, params, loss)
    alone = first_step(cs.self_tuning(), params["a"], squared, sample=params["b"])
    np.testing.assert_allclose(first_step(tx, params, loss, whole_params=params)["a"], alone)


def test_patience_can_be_swept_and_regret_is_near_the_running_mean():
    result = cs.sweep(
        cs.SelfTuning(cs.losses.mean),
        cs.streams.Mean(8),
        {"patience": [10, 40]},
        steps=2500,
        seeds=4,
    )
    running_mean = 2 * np.sqrt(8 * 2500)  # The sum of √(d/t).
    assert (result.median < 1.25 * running_mean).all()


def test_bad_patience_is_refused():
    with pytest.raises(ValueError, match="patience must be at least 1"):
        cs.SelfTuning(cs.losses.mean, patience=0)


@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30, np.inf, np.nan])
def test_no_expert_steps_further_than_its_rate_times_its_clip(size):
    gains = jnp.asarray(Bank.floors, float)
    gradients = size * np.random.default_rng(0).normal(size=(len(gains), 5))
    for expert, gain in enumerate(Bank.floors):
        # With all the weight on one expert, the blend shows that expert's step.
        only = BankState(
            jnp.zeros(5), jnp.zeros_like(gradients), gains, jnp.eye(len(gains))[expert]
        )
        after = Bank().update(only, jnp.asarray(gradients, float), 0 * gains, 0.5)
        assert np.linalg.norm(after.center) <= gain / (1 + gain) * 0.5 * (1 + 1e-5)


def test_the_window_median_agrees_with_numpy():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 6, (window.ROWS, 200)).astype(float)
    rows[1:][rng.random((window.ROWS - 1, 200)) < 0.4] = np.nan
    np.testing.assert_array_equal(window.median(jnp.asarray(rows)), np.nanmedian(rows, axis=0))
