from math import inf, log, sqrt

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import clipsgd_jax as cs
from clipsgd_jax import theory

KNOWN = {"horizon": 10**6, "gradient_bound": 3.0, "strong_convexity": 2.0}
NOISE = {"total_variance": 4.0, "largest_variance": 0.25}
LEVEL = 3 + 2 + 80 * 0.5 * sqrt(log(2e6 / 0.05))


@pytest.mark.parametrize(
    ("tuned", "rate", "level"),
    [
        (theory.theorem_4_3(alpha=0.5, **KNOWN, **NOISE), 0.5e-3, LEVEL),
        (theory.corollary_4_6(horizon=100, strong_convexity=2.0, printed=True), 0.005, inf),
        (theory.corollary_4_7(smoothness=8.0, strong_convexity=2.0), 0.125, inf),
        (theory.corollary_4_7(smoothness=8.0, strong_convexity=2.0, printed=True), 0.5, inf),
        (theory.corollary_4_8(**KNOWN, **NOISE), 0.5e-4, LEVEL),
        (theory.theorem_5_1(alpha=1, **KNOWN), 0.5e-6, 600),
        (theory.corollary_5_3(**KNOWN), 0.5e-3, 60),
        (theory.corollary_20_2(alpha=0.5, beta=0.5, **KNOWN), 0.5e-3, 6000),
        (theory.corollary_20_2(alpha=0.5, beta=0.5, printed=True, **KNOWN), 0.5e-3, sqrt(6e6)),
        (theory.corollary_20_4(**KNOWN), 0.5e-3, 10**1.2),
        (theory.corollary_20_4(horizon=100, gradient_bound=3.0), 0.1, 6),
    ],
)
def test_constant_rules(tuned, rate, level):
    assert_allclose([tuned.learning_rate, tuned.clip_norm], [rate, level], rtol=1e-5)


def test_scheduled_rules():
    assert_allclose(theory.corollary_4_6(strong_convexity=2.0).learning_rate(3), 0.1, rtol=1e-6)
    tuned = theory.algorithm_2(alpha=0.5, beta=0.25, gradient_bound=3.0, strong_convexity=2.0)
    assert_allclose([tuned.learning_rate(0), tuned.clip_norm(0)], [0.5, 16], rtol=1e-6)
    assert_allclose([tuned.learning_rate(8), tuned.clip_norm(8)], [0.125, 32], rtol=1e-6)


def test_a_rule_is_also_an_optax_transformation():
    transformation = theory.corollary_5_3(**KNOWN, projection=cs.projections.Box(-0.02)).as_optax()
    params = jnp.zeros(2)
    updates, _ = transformation.update(jnp.array([3e9, 4e9]), transformation.init(params), params)
    assert_allclose(updates, [-0.018, -0.02], rtol=1e-5)


def test_sweeping_alpha_moves_the_rate_and_the_clip_level():
    far = cs.streams.Mean(1, noise=cs.streams.Gaussian(0.0), start=100.0)
    tuned = theory.theorem_5_1(alpha=0.5, horizon=64, gradient_bound=1.0)
    result = cs.sweep(tuned, far, {"alpha": [0.0, 0.5, 1.0]}, steps=1, seeds=1)
    assert_allclose(100 - result.median, [2, 4 / 8, 8 / 64], rtol=1e-4)


def test_printed_corollary_4_6_never_forgets_its_start():
    tuned = theory.corollary_4_6(horizon=10_000, printed=True)
    _, info = cs.run(tuned, tuned.init(1.0), np.zeros(10_000))
    assert_allclose(info.gradient_norm.sum(), 10_000 * (1 - np.exp(-1)), rtol=1e-3)


def test_bounds_match_their_check_values():
    problem = {"horizon": 1e4, "learning_rate": 0.01, "clip_norm": 20, "path_length": 100}
    problem["total_variance"] = 5
    first = theory.sub_gaussian_bound(**problem, largest_variance=5 / 256, printed=True)
    assert_allclose(first, 212535, rtol=1e-5)
    assert_allclose(theory.heavy_tailed_bound(**problem, printed=True), 8.2248e6, rtol=1e-4)
    assert_allclose(theory.heavy_tailed_bound(**problem), 1.1059e7, rtol=1e-4)


def test_bounds_match_the_formulas_with_every_term_present():
    t, eta, lam, m, sigma, nu, phi, count, d, first = 1e3, 0.02, 30, 2.5, 1.5, 0.3, 7, 11, 6, 0.4
    problem = {"horizon": t, "learning_rate": eta, "clip_norm": lam, "strong_convexity": m}
    problem |= {"total_variance": sigma**2, "path_length": phi, "corruptions": count}
    problem |= {"diameter": d, "first_error": first, "failure_probability": 0.1}
    b2, b6 = (sigma + 80 * sqrt(nu * log(k * t / 0.1)) for k in (2, 6))
    a, ell = 2 * (first + phi) / (eta * m), log(2 * t / 0.1)
    base = a + t * b6 * sqrt(2 * eta / m)
    printed = base + 2 * sqrt(t * phi * b2 / (eta * m**2))
    printed += count * (2 * lam / m + sqrt(4 * lam * d / eta))
    repaired = base + 2 * sqrt(2 * t * phi * b6 / (eta * m**2))
    repaired = sqrt(2) * (repaired + 4 * count * (lam + sqrt(lam * d / eta)) / m)
    bound = theory.sub_gaussian_bound
    assert_allclose(bound(**problem, largest_variance=nu, printed=True), printed)
    assert_allclose(bound(**problem, largest_variance=nu), repaired)

    s = a + 4 * sigma * t * sqrt(eta / (lam * m)) + 6 * eta * lam * t * sqrt(ell)
    v = 3 * t * eta**0.75 * sqrt(lam * sigma * sqrt(ell)) / m**0.25
    w, k = sqrt(t * phi / eta), 4 * count * sqrt(lam * d / eta) / m
    printed = 91 * sigma / (lam * sqrt(m * eta)) + 2 * lam * sqrt(m) / sigma + 2
    printed *= s + 7 * sigma * t * eta / m
    printed += v + (3 * sigma / (m * sqrt(lam)) + 2 * sqrt(lam)) * w
    printed += 4 * lam * count / (eta * m) + k
    repaired = s + 7 * sigma * t * sqrt(eta / m) + v + 4 * lam * count / m + k
    repaired += (6 * sigma / sqrt(lam) + 4 * sqrt(lam)) * w / m
    repaired *= 15 * sigma / (lam * sqrt(m * eta)) + 2 * lam / sigma + 2
    assert_allclose(theory.heavy_tailed_bound(**problem, printed=True), printed)
    assert_allclose(theory.heavy_tailed_bound(**problem), repaired)


@pytest.mark.parametrize(
    ("bound", "noise", "least"),
    [
        (theory.sub_gaussian_bound, NOISE, LEVEL),
        (theory.heavy_tailed_bound, {"total_variance": 4.0}, 6),
    ],
)
def test_bounds_check_their_range(bound, noise, least):
    problem = KNOWN | noise | {"learning_rate": 0.1, "clip_norm": least}
    assert bound(**problem, smoothness=8.0) == bound(**problem)
    with pytest.raises(ValueError, match=r"must be at most 1 for the bound, got 1\.01"):
        bound(**problem, smoothness=[8.0, 8.1])
    with pytest.raises(ValueError, match="needs a clip_norm of at least"):
        bound(**problem | {"clip_norm": 0.99 * least})
    with pytest.warns(RuntimeWarning, match="no smoothness allows"):
        bound(**problem | {"learning_rate": 0.26})


def test_an_unbounded_set_matters_only_with_corruption():
    problem = {"horizon": 100, "learning_rate": 0.1, "total_variance": 1, "corruptions": [0, 1]}
    first = theory.sub_gaussian_bound(**problem, clip_norm=inf, largest_variance=1)
    second = theory.heavy_tailed_bound(**problem, clip_norm=5)
    assert np.isfinite([first, second]).tolist() == [[True, False]] * 2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: theory.theorem_5_1(alpha=1.5, **KNOWN), "alpha must be from 0 to 1"),
        (lambda: theory.corollary_20_4(horizon=0, gradient_bound=1), "horizon"),
        (lambda: theory.corollary_5_3(horizon=9, gradient_bound=inf), "gradient_bound"),
        (lambda: theory.corollary_4_7(smoothness=0.5), "smoothness"),
        (lambda: theory.corollary_4_6(printed=True), "horizon must be a number"),
        (lambda: theory.algorithm_2(alpha=1, beta=0.6, gradient_bound=1), "beta"),
    ],
)
def test_bad_constants_are_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
