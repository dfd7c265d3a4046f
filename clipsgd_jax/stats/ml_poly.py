"""The blend: weights for any experts, with a regret bound and no learning rate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, static
from clipsgd_jax.stats.arithmetic import bounded, per


class Regrets(NamedTuple):
    """Each expert's discounted sum of regrets R, and of their squares V."""

    total: jax.Array
    squares: jax.Array


class Blended(NamedTuple):
    mean: jax.Array
    weights: jax.Array
    experts: jax.Array


@component
class MLPoly:
    """ML-Poly (Gaillard, Stoltz and van Erven, 2014), with discounting.

    With the experts' predictions p_k, the blend p = Σ w_k p_k, and the loss's gradient g at p::

        r_k = g · (p − p_k)     R_k ← γR_k + r_k     V_k ← γ²V_k + r_k²
        w_k ∝ max(R_k − slack, 0) / (prior + V_k)

    docs/models.md has the bound.

    Attributes:
        discount: γ. The weights remember about 1/(1 − γ) rows.
        prior: a squared regret that is small beside a typical row's, which should be about 1.
        slack: keeps rounding from choosing among experts that have agreed so far.
        limit: a row with a larger regret is scaled down to it, so no row can settle the weights.

    >>> blend, experts = MLPoly(2), jnp.array([0.0, 1.0])
    >>> prediction = blend.predict(blend.init(), experts)
    >>> state, _ = blend.update(blend.init(), prediction, jnp.sign(prediction.mean - 1))
    >>> blend.predict(state, experts).weights.tolist()
    [0.0, 1.0]
    """

    experts: int = static()
    discount: Scalar = 0.999
    prior: Scalar = 0.01
    slack: Scalar = 1e-3
    limit: Scalar = 100.0

    def init(self) -> Regrets:
        return Regrets(jnp.zeros(self.experts), jnp.zeros(self.experts))

    def favouring(self, expert: int | jax.Array, rows: jax.Array, sizes: Scalar = 1.0) -> Regrets:
        """A state as if one expert had led, over some rows with regrets of these sizes."""
        rows = jnp.minimum(rows, 1 / (1 - self.discount**2))
        leader = jnp.zeros(self.experts).at[expert].set(1)
        sizes = jnp.broadcast_to(jnp.clip(sizes, 1, self.limit), self.experts)
        return Regrets((2 * leader - 1) * jnp.sqrt(rows) * sizes, rows * sizes**2)

    def weights(self, state: Regrets) -> jax.Array:
        shares = jnp.maximum(state.total - self.slack, 0) / (self.prior + state.squares)
        return jnp.where(jnp.sum(shares) > 0, per(shares, jnp.sum(shares)), 1 / self.experts)

    def predict(self, state: Regrets, experts: jax.Array) -> Blended:
        """Blend (experts, ...) predictions. Where they all agree, the result is exact."""
        weights = self.weights(state)
        return Blended(experts[0] + weighted(weights, experts - experts[:1]), weights, experts)

    def update(
        self, state: Regrets, prediction: Blended, gradient: jax.Array
    ) -> tuple[Regrets, None]:
        """``gradient`` is the loss's, at the blend, in units that make a typical loss about 1."""
        terms = gradient[None] * (prediction.mean[None] - prediction.experts)
        regrets = bounded(jnp.sum(terms.reshape(self.experts, -1), axis=1))
        regrets = regrets / jnp.maximum(jnp.max(jnp.abs(regrets)) / self.limit, 1)
        total = self.discount * state.total + regrets
        return Regrets(total, self.discount**2 * state.squares + regrets**2), None


def weighted(weights: jax.Array, values: jax.Array) -> jax.Array:
    """The weighted sum along the first axis."""
    return jnp.sum(jnp.expand_dims(weights, range(1, values.ndim)) * values, axis=0)
