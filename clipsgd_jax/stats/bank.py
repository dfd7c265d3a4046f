"""Clipped-SGD estimates of one number, at several rates, blended by how well each has predicted."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.clipping import clipped_step
from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component


def _total(values: jax.Array) -> jax.Array:
    """Sum over the experts."""
    return computed_once(sum((values[k] for k in range(1, len(values))), values[0]))


class BankState(NamedTuple):
    """Expert k is at ``center + offsets[k]``, and the blend is at ``center``."""

    center: jax.Array
    offsets: jax.Array
    gains: jax.Array
    weights: jax.Array

    @property
    def gain(self) -> jax.Array:
        return _total(self.weights * self.gains)

    @property
    def rate(self) -> jax.Array:
        """The share of a residual that the blend takes in."""
        gain = self.gain
        return gain / (1 + gain)


@component
class Bank:
    """Exponential weights with fixed share (Herbster and Warmuth, 1998) over clipped SGD.

    Each expert's rate η is the gain of a scalar Kalman filter for a random walk. G, which is
    called the *gain* here, is that filter's variance in units of the noise's. It falls like 1/t
    to the expert's floor F::

        η = G / (1 + G)      θ ← θ − η · clip(gradient)      G ← G + F²/(1 + F) − ηG
        w ∝ w · exp(−loss)   w ← (1 − Σ shares) · w + share

    Our own addition is that the shared weight carries the blend's parameters and gain with it. So
    after a jump the slow experts start again from the fast one that found it.

    Attributes:
        floors: each expert's least gain. They give memories from about 1 to 8,000 rows.
        share, share_ratio: the weight that the slowest expert is given on each row, and what each
            faster one is given over the one before.
        most_gain: no gain grows past this.
        information: multiplies the change in G. A clipped residual says less than a whole one, so
            gains fall more slowly than 1/t.
        most_loss: in nats, over the best expert's. It keeps the weights from underflowing.
    """

    floors: tuple[Scalar, ...] = (4.0, 0.7, 0.19, 0.052, 0.013, 0.003, 6.5e-4, 1.3e-4)
    share: Scalar = 1e-4
    share_ratio: Scalar = 0.5
    most_gain: Scalar = 4.0
    information: Scalar = 0.8
    most_loss: Scalar = 30.0

    def _shares(self) -> list[Scalar]:
        return [self.share * self.share_ratio**k for k in reversed(range(len(self.floors)))]

    def init(self, center: jax.Array, gain: Scalar) -> BankState:
        """Put all experts at one point, with most of the weight on the slow ones."""
        shares, dtype = self._shares(), center.dtype
        whole = sum(shares)
        weights = jnp.array([share / whole for share in shares], dtype)
        offsets = jnp.zeros(len(shares), dtype)
        return BankState(center, offsets, gain * jnp.ones(len(shares), dtype), weights)

    def update(
        self, state: BankState, gradients: jax.Array, losses: jax.Array, clip_norm: Scalar
    ) -> BankState:
        """Reweigh the experts by their losses, in nats, give each its step, and blend them."""
        weights = state.weights * jnp.exp(-jnp.minimum(losses - jnp.min(losses), self.most_loss))
        weights = weights * (1 / _total(weights))

        rates = state.gains / (1 + state.gains)
        step = jax.vmap(clipped_step, in_axes=(0, 0, 0, None))
        offsets, _ = step(state.offsets, gradients, rates, clip_norm)
        forgotten = jnp.array([floor**2 / (1 + floor) for floor in self.floors], state.center.dtype)
        gains = state.gains + self.information * (forgotten - state.gains * rates)
        offsets, gains = computed_once((offsets, jnp.minimum(gains, self.most_gain)))
        return self._mixed(BankState(state.center, offsets, gains, weights))

    def _mixed(self, state: BankState) -> BankState:
        """Move the centre to the blend, and give each expert its share of the blend."""
        _, offsets, gains, weights = state
        center = state.center + _total(weights * offsets)
        offsets = offsets - (center - state.center)  # What rounding lost stays in these.
        shares = jnp.array(self._shares(), center.dtype)
        kept = weights * (1 - sum(self._shares()))
        own = kept / (kept + shares)
        gains = own * gains + (1 - own) * state.gain
        return BankState(center, own * offsets, gains, kept + shares)
