import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.engine.reductions import without_reductions


def test_reductions_are_rewritten_inside_branches_too():
    def function(x):
        rare = jax.lax.cond(jnp.any(x > 30), jnp.max, jnp.min, x)
        return jnp.sum(x, axis=(0, 2)), jnp.all(x > 0, axis=2), rare

    x = np.arange(42.0, dtype=np.float32).reshape(2, 3, 7)
    sums, positive, rare = jax.jit(without_reductions(function))(x)
    np.testing.assert_array_equal(sums, x.sum(axis=(0, 2)))
    np.testing.assert_array_equal(positive, (x > 0).all(axis=2))
    assert rare == 41
    assert "reduce_" not in str(jax.make_jaxpr(without_reductions(function))(x))
