import jax.numpy as jnp
import numpy as np
import pytest

from clipsgd_jax.stats import window
from clipsgd_jax.stats.bank import Bank, BankState


@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30, np.inf, np.nan])
def test_no_expert_steps_further_than_its_rate_times_its_clip(size):
    gains = jnp.asarray(Bank.floors, float)
    gradients = size * np.random.default_rng(0).normal(size=len(gains))
    for expert, gain in enumerate(Bank.floors):
        # With all the weight on one expert, the blend shows that expert's step.
        only = BankState(
            jnp.zeros(()), jnp.zeros_like(gradients), gains, jnp.eye(len(gains))[expert]
        )
        after = Bank().update(only, jnp.asarray(gradients, float), 0 * gains, 0.5)
        assert abs(after.center) <= gain / (1 + gain) * 0.5 * (1 + 1e-5)


def test_the_window_median_agrees_with_numpy():
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 6, (window.ROWS, 200)).astype(float)
    rows[1:][rng.random((window.ROWS - 1, 200)) < 0.4] = np.nan
    np.testing.assert_array_equal(window.median(jnp.asarray(rows)), np.nanmedian(rows, axis=0))
