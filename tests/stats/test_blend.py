"""The guarantees that docs/models.md states for the blend and the band, on any sequence."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clipsgd_jax.estimators.models.least_squares import FitTarget, HuberRidge
from clipsgd_jax.stats.arithmetic import modulo, power
from clipsgd_jax.stats.band import Band
from clipsgd_jax.stats.ml_poly import MLPoly
from clipsgd_jax.stats.scale import Scale

ROWS, EXPERTS = 2000, 4


@jax.jit
def blended(blend, experts, targets):
    """A target of NaN is chosen by an adversary: 0 or 1, whichever is further from the blend."""

    def step(state, row):
        made = blend.predict(state, row[0])
        target = jnp.where(jnp.isnan(row[1]), made.mean < 0.5, row[1])
        return blend.update(state, made, jnp.sign(made.mean - target))[0], (made.mean, target)

    return jax.lax.scan(step, blend.init(), (experts, targets))[1]


def sequence(seed, stretch, hostile):
    """Experts in [0, 1], whose errors change in size every ``stretch`` rows."""
    random = np.random.default_rng(seed)
    targets = random.random(ROWS)
    sizes = np.repeat(random.random((ROWS, EXPERTS)) ** 3, stretch, axis=0)[:ROWS]
    experts = np.clip(targets[:, None] + sizes * random.normal(size=sizes.shape), 0, 1)
    return experts, np.where(random.random(ROWS) < hostile, np.nan, targets)


@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 30, 500, ROWS]),
    st.sampled_from([0, 0.3, 1]),
    st.sampled_from([1.0, 0.9999, 0.999]),
)
def test_the_blend_is_close_to_its_best_expert(seed, stretch, hostile, discount):
    blend, (experts, targets) = MLPoly(EXPERTS, discount), sequence(seed, stretch, hostile)
    mean, targets = map(np.asarray, blended(blend, experts, targets))
    ages = discount ** np.arange(ROWS)[::-1]
    excess = np.abs(mean - targets)[:, None] - np.abs(experts - targets[:, None])
    regrets = np.sign(mean - targets)[:, None] * (mean[:, None] - experts)
    squares, largest, prior = ages**2 @ regrets**2, np.abs(regrets).max(), blend.prior
    growth = np.log(1 + squares.max() / prior) - 2 * ROWS * np.log(discount)
    potential = EXPERTS * (1 + largest**2 / (discount**2 * prior)) * growth
    assert (ages @ excess <= blend.slack + np.sqrt((prior + squares) * potential)).all()
    # The bound is loose. What is seen, without any discount on the losses, is far better.
    assert excess.sum(axis=0).max() < 2 * np.sqrt(ROWS)


@jax.jit
def banded(values, scales):
    def step(state, row):
        edges = Band().predict(state, (0.0, row[1]))
        return Band().update(state, edges, row[0])[0], edges

    return jax.lax.scan(step, Band().init(), (values, scales))[1]


@given(st.integers(0, 10**6), st.floats(0.3, 30), st.floats(-5, 5), st.floats(0, 3))
def test_each_edge_of_the_band_is_seldom_missed(seed, freedom, bias, wander):
    random = np.random.default_rng(seed)
    scales = np.exp(wander * np.repeat(random.normal(size=20), ROWS // 20))
    values = np.clip(random.standard_t(freedom, ROWS) + bias, -1e9, 1e9)
    lower, upper = banded(values, scales)
    allowed = 0.025 * ROWS + np.log1p(np.abs(values / scales).max()) / Band().rate + 1
    assert max(np.sum(values < lower), np.sum(values > upper)) <= allowed


def test_an_expert_without_clip_or_ridge_is_weighted_least_squares():
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 3)) * [[1e-3, 1, 1e3]] + 5
    y = X @ [1e3, -2, 1e-3] + random.normal(size=400)
    expert = HuberRidge(3, (50.0,), Scale(20.0), steps=30, clip=1e9, ridge=0.0, least_ridge=0.0)

    def step(state, row):
        target = FitTarget(row[1], jnp.array(True), jnp.array(True))
        return expert.update(state, expert.predict(state, row[0]), target), None

    with jax.enable_x64():
        state = jax.lax.scan(step, expert.init(), (X, y))[0]
        found = np.append(state.slopes, state.intercepts)
    roots = 0.98 ** (np.arange(400)[::-1] / 2)
    right = np.linalg.lstsq(np.c_[X, np.ones(400)] * roots[:, None], y * roots)[0]
    assert found == pytest.approx(right, rel=1e-6)


@pytest.mark.parametrize("divisor", [7, 12, 49, 20_000])
def test_quick_remainders_and_powers_agree_with_numpy(divisor):
    multiples = divisor * np.random.default_rng(0).integers(-(2**33), 2**33, 5000)
    wholes = np.concatenate([multiples - 1, multiples, np.arange(-99, 99)]).astype(float)
    with jax.enable_x64():
        remainder = jax.jit(lambda whole: modulo(whole, divisor))
        np.testing.assert_array_equal(remainder(wholes), wholes % divisor)
        assert all(0 <= each < divisor for each in remainder(np.array([-1e300, 1e17, 1e300])))
        exponents = np.array([0, 0.02, 1, 30])
        np.testing.assert_allclose(power(divisor, exponents), divisor**exponents, rtol=1e-13)
