import jax
import numpy as np
import pytest

from clipsgd_jax.core.sums import total


@pytest.mark.parametrize(
    "shape", [(), (0,), (33,), (50,), (255,), (16, 16), (300,), (4099,), (20_000,)]
)
def test_every_entry_is_counted_once(shape):
    values = np.random.default_rng(0).integers(1, 100, shape).astype(np.float32)
    value, gradient = jax.jit(jax.value_and_grad(total))(values)
    assert value == values.sum()
    assert np.all(gradient == 1)
