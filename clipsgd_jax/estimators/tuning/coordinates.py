"""A step of its own for each coordinate."""

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import PyTree, Scalar, component
from clipsgd_jax.core.sums import total
from clipsgd_jax.estimators.tuning.vectors import entries
from clipsgd_jax.stats.running import ema


@component
class Coordinates:
    """RMSProp's scaling (Tieleman and Hinton, 2012), as a change of variables.

    With v a coordinate's mean squared gradient over the mean of all, both its gradient and its move
    are multiplied by v^(−1/4). Its step is then proportional to 1/√v, as a Kalman filter's gain is
    when all coordinates wander alike.

    Attributes:
        rate: per row. At zero all coordinates keep one step.
        young, prior: in rows. For about the first so many rows v is a plain mean, in which its
            first value of one counts as ``prior`` rows.
        damping: added to v, so that a rare coordinate's step is at most 4.6 times a usual one's.
    """

    rate: Scalar = 0.005
    young: Scalar = 200.0
    prior: Scalar = 10.0
    damping: Scalar = 0.05

    def init(self, params: PyTree) -> PyTree:
        return jax.tree.map(jnp.ones_like, params)

    def factors(self, squares: PyTree) -> PyTree:
        def factor(leaf: jax.Array) -> jax.Array:
            return jax.lax.rsqrt(jnp.sqrt((leaf + self.damping) / (1 + self.damping)))

        return jax.tree.map(factor, squares)

    def update(self, squares: PyTree, gradient: PyTree, rows: jax.Array) -> PyTree:
        """``gradient`` is in scales."""
        rate, count = self.rate * jnp.maximum(self.young / (rows + self.prior), 1), entries(squares)
        squares = jax.tree.map(lambda v, g: ema(v, count * g * g, rate), squares, gradient)
        inverse = count / sum(map(total, jax.tree.leaves(squares)), jnp.zeros_like(rate))
        return jax.tree.map(lambda leaf: leaf * inverse, squares)
