import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from clipsgd_jax import schedules

STEPS = sorted({min(max(2**k + shift, 1), 2**31) for k in range(32) for shift in (-1, 0, 1)})
COUNTS = jnp.array([t - 1 for t in STEPS], jnp.int32)
HORIZONS = np.array([float(next(2**k for k in range(32) if 2**k >= t)) for t in STEPS])


def test_doubling_changes_just_after_each_power_of_two():
    rate = jax.vmap(schedules.DoublingRate(0.7, strong_convexity=2.0))(COUNTS)
    level = jax.vmap(schedules.DoublingClip(0.25, scale=3.0))(COUNTS)
    assert_allclose(rate, 1 / (2 * HORIZONS**0.7), rtol=1e-5)
    assert_allclose(level, 3 * HORIZONS**0.25, rtol=1e-5)


@pytest.mark.parametrize("offset", [0, 1])
def test_inverse_time_stays_positive_at_the_saturated_count(offset):
    rate = jax.vmap(schedules.InverseTime(4, offset))(COUNTS)
    assert_allclose(rate, 1 / (4 * (np.array(STEPS, float) + offset)), rtol=1e-6)


@pytest.mark.parametrize("count", [0, 9999, 2**31 - 1])
def test_fixed_horizon_is_constant(count):
    assert_allclose(schedules.FixedHorizonRate(0.5, 10_000, 2.0)(count), 0.005, rtol=1e-6)
    assert_allclose(schedules.FixedHorizonRate(1, 10_000)(count), 1e-4, rtol=1e-6)
    assert_allclose(schedules.FixedHorizonClip(0.25, 10_000)(count), 20, rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: schedules.DoublingRate(-0.5), "alpha"),
        (lambda: schedules.DoublingRate(0.5, 0.0), "strong_convexity"),
        (lambda: schedules.DoublingClip(np.nan), "beta"),
        (lambda: schedules.FixedHorizonRate(0.5, 0), "horizon"),
        (lambda: schedules.FixedHorizonClip(0.5, 10, 0.0), "scale"),
        (lambda: schedules.InverseTime(offset=-1), "offset"),
    ],
)
def test_bad_settings_are_named(build, name):
    with pytest.raises(ValueError, match=name):
        build()
