"""Copies of the parameters that learn at different rates from one gradient, and their blend."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import PyTree, Scalar, component
from clipsgd_jax.estimators.tuning.vectors import combination, dot, zeros

_TRENDS = (False, False, False, True, True)
_MOST_NATS = 30.0  # Over the best copy's loss, on one row. It keeps the weights from underflowing.
_MOST_SCALES = 1e6  # For an entry of an offset, so that its square stays finite in float32.


class CopiesState(NamedTuple):
    """Lengths are in strides: a move of one would cancel a gradient as large as the scale."""

    offsets: tuple[PyTree, ...]  # Each copy less the blend.
    trace: PyTree  # A discounted sum of the blend's moves.
    gains: jax.Array
    weights: jax.Array

    @property
    def rates(self) -> jax.Array:
        return self.gains / (1 + self.gains)

    @property
    def rate(self) -> jax.Array:
        """The share of a gradient that the blend takes in: one over its memory."""
        return jnp.sum(self.weights * self.rates)


@component
class Copies:
    """Five copies that descend a quadratic surrogate, as in MetaGrad (van Erven and Koolen, 2016).

    The gradient g is taken at the blend. For a copy at an offset z from there, the surrogate's
    gradient is g + z, so no copy needs a gradient of its own::

        w ← w · exp(−evidence · (⟨g, z⟩ + caution · ‖z‖²/2) / ν)      ν: g's variance along a line
        z ← z − η · (g + z)        η = G / (1 + G)        G ← G + F²/(1 + F) − ηG

    η is the gain of a Kalman filter for a random walk: it falls like 1/t to about the floor F.
    Three floors are a constant, 1/√t and zero, which are the paper's α = 0, 1/2 and 1. Two more
    copies also move with the blend's velocity, as in Holt's damped trend.

    The weights are those of fixed share (Herbster and Warmuth, 1998), with a share that falls like
    1/t. The shared weight carries the blend's place and gain with it, as in an interacting multiple
    model filter (Blom and Bar-Shalom, 1988), so slow copies start again from the fast one that has
    found a jump.

    Attributes:
        fast_floor, middle_floor, trend_floors: F. The second is divided by √t.
        first_gain: G at the start.
        evidence: below one, since neither the noise nor the surrogate is exact.
        caution: at one it would be the surrogate's own loss. It is lower because that holds the
            weight on whichever copy has it, while the stride is still too short.
        shares: each copy's share, times t. Most goes to the slowest.
        least_rows: t counts as at least this in the shares.
        trace_rate: the trace forgets this many times as fast as the blend.
        damping: the share of the velocity that a trend keeps.
        most_speed: a trend moves no faster than a gradient of so many scales moves the blend.
            Without it a loss that flattens out, as a classifier's does, is overshot for good.
    """

    fast_floor: Scalar = 0.25
    middle_floor: Scalar = 0.7
    trend_floors: tuple[Scalar, Scalar] = (0.04, 0.004)
    first_gain: Scalar = 0.5
    evidence: Scalar = 0.25
    caution: Scalar = 0.15
    shares: tuple[Scalar, ...] = (0.025, 0.1, 0.4, 0.025, 0.025)
    least_rows: Scalar = 20.0
    trace_rate: Scalar = 2.5
    damping: Scalar = 0.97
    most_speed: Scalar = 0.5

    def init(self, params: PyTree, dtype: jnp.dtype) -> CopiesState:
        shares = jnp.array(self.shares, dtype)
        gains = jnp.full(len(_TRENDS), self.first_gain, dtype)
        offsets = tuple(zeros(params) for _ in _TRENDS)
        return CopiesState(offsets, zeros(params), gains, shares / jnp.sum(shares))

    def weighed(self, state: CopiesState, gradient: PyTree, variance: jax.Array) -> CopiesState:
        """Judge each copy by a gradient that it has not learned yet."""
        losses = jnp.stack([dot(gradient, z) + self.caution / 2 * dot(z, z) for z in state.offsets])
        nats = self.evidence * (losses - jnp.min(losses)) / variance
        weights = state.weights * jnp.exp(-jnp.minimum(nats, _MOST_NATS))
        return state._replace(weights=weights / jnp.sum(weights))

    def update(
        self,
        state: CopiesState,
        gradient: PyTree,
        size: jax.Array,
        *,
        rate: jax.Array,
        rows: jax.Array,
        confine: Callable[[PyTree], PyTree],
    ) -> tuple[CopiesState, PyTree]:
        """Step each copy, and return the blend's move too.

        Args:
            gradient, size: in scales. No gradient moves a copy by more than one stride.
            rate: the blend's, from before this row was judged.
            confine: shortens an offset that leads out of the allowed set.
        """
        rates, forgetting = state.rates, jnp.minimum(self.trace_rate * rate, 1)
        taken = rates / jnp.maximum(rates * size, 1)
        trend = self.damping * forgetting
        speed = trend * jnp.sqrt(dot(state.trace, state.trace))
        trend = trend / jnp.maximum(speed / (self.most_speed * rate), 1)
        offsets = []
        for k, (offset, has_trend) in enumerate(zip(state.offsets, _TRENDS, strict=True)):
            factors = 1 - rates[k], -taken[k], trend
            terms = offset, gradient, state.trace
            offsets.append(confine(combination(factors, terms if has_trend else terms[:2])))
        move = combination(state.weights, offsets)

        middle = jnp.minimum(self.middle_floor / jnp.sqrt(rows), self.fast_floor)
        floors = jnp.array([self.fast_floor, middle, 0, *self.trend_floors], rates.dtype)
        gains = state.gains + floors**2 / (1 + floors) - rates * state.gains
        shares = jnp.array(self.shares, rates.dtype) / jnp.maximum(rows, self.least_rows)
        kept = state.weights * (1 - jnp.sum(shares))
        own = kept / (kept + shares)
        after = CopiesState(
            tuple(combination((own[k], -own[k]), (z, move)) for k, z in enumerate(offsets)),
            combination((1 - forgetting, 1), (state.trace, move)),
            own * gains + (1 - own) * jnp.sum(state.weights * gains),
            kept + shares,
        )
        return after, move


def rescaled(state: CopiesState, growth: jax.Array) -> CopiesState:
    """The same copies, in strides that have grown by a factor."""

    def convert(leaf: jax.Array) -> jax.Array:
        return jnp.clip(leaf * (1 / growth), -_MOST_SCALES, _MOST_SCALES)

    offsets, trace = jax.tree.map(convert, (state.offsets, state.trace))
    return state._replace(offsets=offsets, trace=trace)
