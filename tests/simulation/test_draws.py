import numpy as np

from clipsgd_jax.simulation import draws


def test_the_logarithm_of_a_uniform_number_is_numpys():
    key, shape = draws.key_from(0), (100_000,)
    expected = np.log(np.asarray(draws.uniform(key, shape), np.float64))
    np.testing.assert_allclose(draws.log_uniform(key, shape), expected, rtol=4e-7)
