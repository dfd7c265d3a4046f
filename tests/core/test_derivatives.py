import jax
import jax.numpy as jnp
import numpy as np
import pytest

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.derivatives import with_finite_derivatives

ROWS = jnp.array([2.0, jnp.nan, 0.0, jnp.inf, 4.0])


def known(values):
    return jnp.sum(jnp.where(jnp.isfinite(values), values, 0))


CASES = {
    "product": (lambda w: known(w * ROWS), 6.0),
    "quotient": (lambda w: known(w / ROWS), 1 / 2 + 1 / 4),
    "root": (lambda w: known(jnp.sqrt(w * ROWS)), (2**0.5 + 2) / (2 * 3**0.5)),
    "logarithm": (lambda w: known(jnp.log(w * ROWS)), 2 / 3),
    "maximum": (lambda w: w + known(jnp.max(w * ROWS)), 1.0),
    "dot product": (lambda w: w + known(jnp.full(5, w) @ ROWS), 1.0),
    "branch": (lambda w: rarely(w > 0, lambda: known(w * ROWS), w), 6.0),
}


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
@pytest.mark.parametrize("name", CASES)
def test_what_is_masked_out_adds_nothing_to_a_derivative(name, derivative):
    function, slope = CASES[name]
    guarded, point = with_finite_derivatives(function), jnp.array(3.0)
    assert guarded(point) == function(point)
    np.testing.assert_allclose(derivative(guarded)(point), slope, rtol=1e-6)
