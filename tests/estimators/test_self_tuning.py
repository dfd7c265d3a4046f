import jax
import jax.numpy as jnp
import numpy as np
import pytest

import clipsgd_jax as cs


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
        plain = follow(loss, jnp.ones(3), values)
        assert np.abs(plain[150:1000]).max() < 1
        assert np.abs(plain[1350:] - 1e4).max() < 1.5
        scaled = follow(loss, jnp.ones(3) / 2**20, values / 2**20)
        np.testing.assert_allclose(scaled * 2**20, plain, atol=1e-6)
        assert np.abs(follow(loss, jnp.zeros(3), values[1:] * 1e-9)[300:990]).mean() < 0.5e-9
        assert np.abs(follow(loss, jnp.zeros(3), values + 1e9)[300:1000] - 1e9).max() < 1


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


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"patience": 0}, ValueError, "patience must be at least 1"),
        ({"clip_norm": 0.0}, ValueError, "clip_norm must be positive"),
        ({"projection": 40}, TypeError, "give `patience` by name"),
        ({"constants": {"raech": 1.0}}, ValueError, "raech"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        cs.SelfTuning(cs.losses.mean, **options)


@pytest.mark.parametrize("share", [0.1, 0.03, 0.01])
def test_rare_events_are_not_taken_for_outliers(share):
    events = (np.random.default_rng(0).random(20_000) < share).astype(float)
    assert follow(cs.losses.mean, 0.0, events)[10_000:].mean() == pytest.approx(share, rel=0.25)


def test_an_outliers_size_does_not_change_what_it_costs():
    """Scattered, in a short burst, and in one past the patience."""
    values = np.random.default_rng(0).normal(size=(1500, 3))
    bad = np.zeros((1500, 1), bool)
    bad[12::37], bad[500:515], bad[900:925] = True, True, True
    with jax.enable_x64():
        paths = [follow(cs.losses.mean, jnp.zeros(3), values + size * bad) for size in (1e9, 1e200)]
    np.testing.assert_allclose(*paths, atol=1e-5)


def test_a_clip_level_keeps_the_rare_class_of_a_loss_of_ones_own():
    rng, truth = np.random.default_rng(0), np.array([-5.0, 1.0])
    X = np.column_stack([np.ones(20_000), rng.normal(size=20_000)])
    labels = np.where(rng.logistic(size=len(X)) < X @ truth, 1.0, -1.0)
    estimator = cs.SelfTuning(lambda w, row: jax.nn.softplus(-row[1] * row[0] @ w), clip_norm=5.0)
    state, _ = cs.run(estimator, estimator.init(jnp.zeros(2)), (X, labels))
    np.testing.assert_allclose(state.params, truth, atol=0.5)


@pytest.mark.parametrize("clip_norm", [None, 20.0])
def test_a_truth_outside_the_set_is_estimated_at_its_edge(clip_norm):
    estimator = cs.SelfTuning(cs.losses.mean, cs.projections.Ball(5.0), clip_norm)
    values = np.random.default_rng(0).normal([6, 8], size=(3000, 2))
    found = np.asarray(cs.run(estimator, estimator.init(jnp.zeros(2)), values, observe=path)[1])
    assert np.linalg.norm(found, axis=1).max() < 5.0001
    assert np.abs(found[1000:] - [3, 4]).mean() < 0.05


def test_an_adversary_that_keeps_pushing_gains_no_more_than_its_pushes():
    """Every third row is ignored. Every row is followed, but never by much more than its length."""
    stream, estimator = cs.streams.Mean(16), cs.SelfTuning(cs.losses.mean)
    grid = {"period": [3, 1]}
    push = cs.adversaries.AlongError(300, start=100, size=1000.0)
    result = cs.sweep(estimator, stream, grid, steps=1200, seeds=2, adversary=push)
    assert result.median[0] < 2 * np.sqrt(16 * 1200) * 2  # Twice the running mean's.
    assert result.median[1] < 2 * 1000 * 300 * 1200


@pytest.mark.slow
def test_regret_on_a_still_stream_grows_little_faster_than_the_root():
    stream = cs.streams.Mean(4, noise=cs.streams.StudentT(3.0), start=1.0)
    curve = cs.sweep(cs.SelfTuning(cs.losses.mean), stream, steps=10**6, seeds=4, points=10).curve
    assert np.log10(curve[:, -1].mean() / curve[:, 0].mean()) < 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("adversary", "sizes", "most"),
    [
        (cs.adversaries.AlongError(1000, 4.0, 10), {"size": [4.0]}, 1.3),
        (cs.adversaries.Burst(25, 5000, cs.streams.Constant(1.0)), {"value": [62.5, 1e12]}, 3),
    ],
)
def test_a_push_or_a_long_burst_costs_little_more_than_the_best_constant(adversary, sizes, most):
    stream = cs.streams.Mean(256, cs.streams.RandomWalk(0.003), cs.streams.Gaussian(1 / 16))
    options = {"steps": 10_000, "seeds": 1, "adversary": adversary}
    grid = sizes | {"learning_rate": 2.0 ** -np.arange(5, 11), "clip_norm": [0.5, 1, 2]}
    best = cs.sweep(cs.ClippedSGD(cs.losses.mean, 0.1, 1.0), stream, grid, **options).median
    ours = cs.sweep(cs.SelfTuning(cs.losses.mean), stream, sizes, **options).median
    assert np.all(ours < most * best.min(axis=(1, 2)))
