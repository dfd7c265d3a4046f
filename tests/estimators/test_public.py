"""The pure estimators are the algorithms of the batch calls, and refuse what they cannot do."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import clipsgd_jax as cs

Series, Regression, Classification = (
    cs.estimators.Series,
    cs.estimators.Regression,
    cs.estimators.Classification,
)
RANDOM = np.random.default_rng(0)
HOUR = np.arange(600)
SECONDS = 1_767_225_600 + 3600 * HOUR
VALUES = 50 + 10 * np.sin(2 * np.pi * HOUR / 24) + RANDOM.standard_t(4, 600)
VALUES[[0, 77]], VALUES[400:405] = np.nan, 0
X = RANDOM.normal(size=(600, 3))
Y = X @ [1.0, 2.0, 0.0] + RANDOM.normal(size=600)
quick = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def run(estimator, start, samples):
    return jax.device_get(quick(cs.run)(estimator, estimator.init(start), samples))


def assert_same(info, result, names):
    for name in names.split():
        found, expected = getattr(info, name), getattr(result, name)
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("dated", [False, True])
def test_series_is_track(dated):
    options = {"patience": 10, "false_alarm_rate": 0.01, "coverage": 0.8, "direction": "Down"}
    result = cs.track(VALUES, time=SECONDS.astype("M8[s]") if dated else None, **options)
    with jax.enable_x64():
        state, info = run(Series(**options), 0.0, (VALUES, SECONDS) if dated else VALUES)
    assert_same(info, result, "estimate expected lower upper score alarm firing shift memory")
    assert info.firing[400] and state.params == info.estimate[-1]


@pytest.mark.slow
def test_in_float32_minutes_of_today_keep_their_cycle():
    """As float32, these times would lie 128 seconds apart."""
    minute = np.arange(1500)
    truth = 50 + 10 * (minute % 60 < 5)
    values = truth + np.random.default_rng(0).normal(size=1500) / 2
    _, info = run(Series("1h"), 0.0, (values, SECONDS[0] + 60 * minute))
    assert np.abs(info.expected - truth)[-300:].max() < 3


@pytest.mark.slow
def test_regression_is_regress():
    result = cs.regress(X, Y)
    with jax.enable_x64():
        state, info = run(Regression(), np.zeros(3), (X, Y))
    assert_same(info, result, "prediction lower upper score alarm")
    np.testing.assert_allclose(np.append(state.params, state.intercept), result.state.params)


@pytest.mark.slow
def test_classification_is_classify_and_an_unknown_label_is_missing():
    labels = np.digitize(Y, [-1, 1]).astype(float)
    labels[50] = np.nan
    result = cs.classify(X, labels, classes=[0, 1, 2])
    with jax.enable_x64():
        state, info = run(Classification(3), np.zeros(3), (X, np.nan_to_num(labels, nan=7)))
    np.testing.assert_allclose(info.prediction, result.probabilities, atol=1e-7)
    assert state.params.shape == (3, 3) and np.flatnonzero(info.skipped).tolist() == [50]


@pytest.mark.parametrize(
    ("estimator", "start", "sample"),
    [
        (Series(24, counter=True), 0.0, (1.0, 60)),
        (Series(joint=True), np.zeros(2), np.ones(2)),
        (Regression(), np.zeros(3), (np.ones(3), 1.0)),
        (Classification(), np.zeros(3), (np.ones(3), 1.0)),
    ],
)
@pytest.mark.slow
def test_every_constant_may_be_traced(estimator, start, sample):
    assert len(jax.tree.leaves(estimator)) > len(estimator.constants) > 40
    state, _ = jax.eval_shape(lambda each: each.step(each.init(start), sample), estimator)
    assert state.params.shape == np.shape(start)


@pytest.mark.slow
def test_a_setting_that_diverges_does_not_win_a_sweep():
    result = cs.sweep(Series(0), cs.streams.Recorded(VALUES), {"smoothers.damping": [0.98, 10]})
    assert result.median[1] == np.inf and result.best == {"smoothers.damping": 0.98}


def test_a_constant_is_named_by_the_end_of_its_path():
    usual, changed = Series().constants, Series(constants={"smoothers.damping": 1}).constants
    [name] = [name for name in usual if usual[name] != changed[name]]
    assert name.endswith(".smoothers.damping") and repr(changed[name]) == "1.0"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Series(constants={"dampng": 1}), "did you mean 'damping'"),
        (lambda: Series(constants={"clip": 1}), "ambiguous"),
        (lambda: Series(constants={"damping": np.nan}), "must be one number"),
        (lambda: Series(constants={"damping": [1, 2]}), "must be one number"),
        (lambda: Series(patience=0), "patience must be at least 1"),
        (lambda: Series(period=1.5), "period must be a whole number"),
        (lambda: Regression(coverage=1), "coverage must be between"),
        (lambda: Classification(1), "classes must be a whole number"),
        (lambda: Series(joint=True).init(0.0), "follows a vector"),
        (lambda: Regression().init(0.0), "a weight for each feature"),
        (lambda: cs.sweep(Series(), cs.streams.Mean(1), {"patience": [5, 0]}, steps=9), "at least"),
    ],
)
def test_bad_options_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("made_by", "estimator", "start", "samples", "message"),
    [
        (None, Series("1d"), 0.0, VALUES, "needs times that are dates"),
        (None, Series(0), 0.0, X, r"shape \(3,\), but the estimate has \(\)"),
        (None, Series(0), 0.0, (VALUES, 1.7e9 + 60.0 * HOUR), "as float32, these times"),
        (None, Series(0), 0.0, (VALUES, 1000 * SECONDS), "as int32, these times"),
        (Series(0), Series(24), 0.0, VALUES, "other options"),
        (None, Regression(), np.zeros(3), (X, 1e20 * Y), "takes numbers up to 1e"),
        (None, Regression(), np.zeros(2), (X, Y), "expected 2 features"),
    ],
)
def test_bad_samples_are_refused(made_by, estimator, start, samples, message):
    layout = jax.eval_shape((made_by or estimator).init, start)
    with pytest.raises(ValueError, match=message):
        cs.run(estimator, jax.tree.map(lambda one: np.zeros(one.shape, one.dtype), layout), samples)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (cs.track, "Series"),
        (lambda x: cs.track([x[0], 1.0]), "Series"),
        (lambda x: cs.track([1.0], patience=x[0]), "Series"),
        (lambda x: cs.regress(np.ones((2, 1)), x), "Regression"),
        (lambda x: cs.classify({"a": x}, [0, 1]), "Classification"),
    ],
)
def test_a_batch_call_under_jit_names_the_estimator_to_use(call, name):
    with pytest.raises(TypeError, match=rf"cs\.estimators\.{name}"):
        jax.jit(call)(jnp.ones(2))
