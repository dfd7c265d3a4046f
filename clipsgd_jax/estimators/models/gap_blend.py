"""A model's final blend, which does without the experts that look back while targets are absent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.ml_poly import Blended, MLPoly, Regrets
from clipsgd_jax.stats.running import ema


class GapState(NamedTuple):
    everyone: Regrets
    memoryless: Regrets
    idle: jax.Array  # Rows without a target, since the last one with.
    interval: jax.Array  # The usual number of rows from one target to the next.
    error: jax.Array  # The memoryless blend's last error.
    products: jax.Array  # Running means of its errors times the one before, and times themselves.

    @property
    def overdue(self) -> jax.Array:
        """How many targets have failed to come."""
        return jnp.maximum((self.idle + 1) / self.interval - 1, 0)


class GapPrediction(NamedTuple):
    mean: jax.Array
    freshness: jax.Array  # From 1, just after a target, to 0.
    everyone: Blended
    memoryless: Blended


class Feedback(NamedTuple):
    """The loss's gradient at each of the two blends, and the second's error, of about size 1."""

    everyone: jax.Array
    memoryless: jax.Array
    error: jax.Array


@component
class GapBlend:
    """Blends all the experts, and apart from that the first few, which do not look back.

    Looking back helps as far as the second blend's errors persist. Our own rule treats those errors
    as autoregressive of order 1. With their autocorrelation ρ, and n overdue targets::

        prediction = memoryless + ρⁿ · (everyone − memoryless)

    Attributes:
        rate: of the running means behind ρ and the usual interval. ρ is at most 1 − rate.
        longest_gap: in usual intervals. A longer one counts as this, so that a single outage does
            not make rare targets seem usual.
    """

    everyone: MLPoly
    memoryless: MLPoly
    rate: Scalar = 0.02
    longest_gap: Scalar = 4.0

    def init(self, shape: tuple[int, ...] = ()) -> GapState:
        regrets = self.everyone.init(), self.memoryless.init()
        return GapState(*regrets, jnp.zeros(()), jnp.ones(()), jnp.zeros(shape), jnp.zeros(2))

    def start(self, rows: jax.Array, gap: Scalar, shape: tuple[int, ...] = ()) -> GapState:
        """Trust the first expert. Those that look back differ from it by ``gap`` typical errors."""
        sizes = jnp.where(jnp.arange(self.everyone.experts) < self.memoryless.experts, 1, gap)
        return self.init(shape)._replace(
            everyone=self.everyone.favouring(0, rows, sizes),
            memoryless=self.memoryless.favouring(0, rows),
        )

    def predict(self, state: GapState, experts: jax.Array) -> GapPrediction:
        everyone = self.everyone.predict(state.everyone, experts)
        memoryless = self.memoryless.predict(state.memoryless, experts[: self.memoryless.experts])
        correlation = jnp.clip(per(*state.products), 0, 1 - self.rate)
        freshness = correlation**state.overdue
        mean = everyone.mean + (1 - freshness) * (memoryless.mean - everyone.mean)
        return GapPrediction(mean, freshness, everyone, memoryless)

    def skip(self, state: GapState) -> GapState:
        """Note a row without a target."""
        return state._replace(idle=state.idle + 1)

    def update(self, state: GapState, made: GapPrediction, feedback: Feedback) -> GapState:
        everyone, _ = self.everyone.update(state.everyone, made.everyone, feedback.everyone)
        memoryless, _ = self.memoryless.update(
            state.memoryless, made.memoryless, feedback.memoryless
        )
        gap, error = jnp.minimum(state.idle + 1, self.longest_gap * state.interval), feedback.error
        products = jnp.stack([jnp.sum(error * state.error), jnp.sum(error * error)])
        return GapState(
            everyone=everyone,
            memoryless=memoryless,
            idle=jnp.zeros(()),
            interval=ema(state.interval, gap, self.rate),
            error=error,
            products=ema(state.products, products, self.rate),
        )
