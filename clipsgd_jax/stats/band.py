"""A band around any prediction, which keeps its coverage on any sequence."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

from clipsgd_jax.core.pytree import Scalar, component


class Edges(NamedTuple):
    lower: jax.Array
    upper: jax.Array


@component
class Band:
    """Quantile tracking (Angelopoulos, Candès and Tibshirani, 2023), in units of a scale.

    Each edge lies q scales from the prediction, and takes a gradient step on the quantile loss::

        u ← max(u + rate · (missed − α), 0),    u = ln(1 + q),    α = (1 − coverage) / 2

    Summing the steps shows that each edge is missed on at most αT + (u_T − u_0)/rate of T rows.

    Attributes:
        rate: a miss widens its edge by about this share, so a heavy tail is soon reached.

    >>> band = Band()
    >>> [round(float(edge), 2) for edge in band.predict(band.init(), (10.0, 0.7979))]
    [8.04, 11.96]
    """

    coverage: Scalar = 0.95
    rate: Scalar = 0.04

    def init(self) -> jax.Array:
        """Both multiples start where Gaussian errors would put them."""
        return jnp.full(2, ndtri((1 + self.coverage) / 2) * jnp.sqrt(jnp.pi / 2))

    def predict(self, state: jax.Array, around: tuple[Scalar, Scalar]) -> Edges:
        """``around`` is the prediction, and the mean size of its errors."""
        mean, scale = around
        return Edges(mean - state[0] * scale, mean + state[1] * scale)

    def update(self, state: jax.Array, edges: Edges, value: jax.Array) -> tuple[jax.Array, None]:
        """A missing value changes nothing."""
        missed = jnp.stack([value < edges.lower, value > edges.upper])
        step = self.rate * (missed - (1 - self.coverage) / 2)
        moved = jnp.maximum((1 + state) * jnp.exp(step) - 1, 0)
        return jnp.where(jnp.isfinite(value), moved, state), None
