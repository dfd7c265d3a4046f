"""The scale that steps are measured in. It remembers rare, large gradients while they recur."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats.running import root_mean_square, warm_rate


class EventsState(NamedTuple):
    since: jax.Array  # The rows since the last event: a learned gradient larger than the scale.
    gap: jax.Array  # About the longest recent wait between two events.


@component
class Events:
    """A slow root mean square of the learned gradients, which is never below the screen's scale.

    A quick one would collapse between a classifier's mistakes, or between sparse counts, and the
    next would then move nothing. But after a far start or a jump the large gradients do not come
    back. So once an event is overdue, each row halves the scale's logarithmic gap to the quick one.

    Attributes:
        slow_rate: per row.
        overdue: in gaps.
        rare, gap_decay: an event beyond so many quick scales may lengthen the gap to its own wait.
            Any other multiplies it by the second.
    """

    slow_rate: Scalar = 0.003
    overdue: Scalar = 8.0
    rare: Scalar = 2.0
    gap_decay: Scalar = 0.9

    def init(self, dtype: jnp.dtype) -> EventsState:
        return EventsState(jnp.zeros((), dtype), jnp.zeros((), dtype))

    def update(self, state: EventsState, is_event: jax.Array, surprise: jax.Array) -> EventsState:
        """``surprise`` is the gradient's size over the quick scale."""
        wait = jnp.where(surprise > self.rare, state.since, 0)
        gap = jnp.where(is_event, jnp.maximum(wait, self.gap_decay * state.gap), state.gap)
        return EventsState(jnp.where(is_event, 0, state.since + 1), gap)

    def slow_scale(
        self, scale: jax.Array, size: jax.Array, learned: jax.Array, rows: jax.Array
    ) -> jax.Array:
        return root_mean_square(scale, size, learned * warm_rate(self.slow_rate, rows + 1))

    def eased(self, state: EventsState, slow: jax.Array, quick: jax.Array) -> jax.Array:
        is_overdue = state.since >= self.overdue * state.gap
        return jnp.maximum(jnp.where(is_overdue, jnp.sqrt(slow) * jnp.sqrt(quick), slow), quick)
