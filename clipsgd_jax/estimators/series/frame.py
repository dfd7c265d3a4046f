"""From a value to what remains of it under each candidate shape, and back."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.stats.arithmetic import Limits

ADDITIVE = 3  # The first shapes, which are in the values' own units.


class Frame(NamedTuple):
    """The first shape is none. With cycles, two that add follow it, and two that multiply."""

    shapes: jax.Array
    floor: jax.Array  # Added before a logarithm is taken, so that zero has one.
    positive: jax.Array  # No value has been below zero, and so no prediction is.
    limits: Limits  # Every prediction is held within these.

    def channels(self, value: jax.Array) -> jax.Array:
        """The value as each shape sees it."""
        if len(self.shapes) == 1:
            return value[None]
        logarithm = jnp.where(self.floor > 0, jnp.log(jnp.maximum(value, 0) + self.floor), 0)
        return jnp.stack([value, value, value, logarithm, logarithm])

    def reduce(self, value: jax.Array) -> jax.Array:
        """The value's *rests*: what remains of it under each shape."""
        return self.channels(value) - self.shapes

    def restore(self, rests: jax.Array) -> jax.Array:
        """Values from (members, shapes) rests. Where logarithms have no meaning, shapes add."""
        values = rests + self.shapes[None]
        if len(self.shapes) > 1:
            added, logs = values[:, :ADDITIVE], values[:, ADDITIVE:]
            raised = jnp.exp(logs) - self.floor
            raised = jnp.where(self.positive & (self.floor > 0), raised, added[:, 1:])
            values = jnp.concatenate([added, raised], axis=1)
        return self.floored(jnp.clip(values, *self.limits))

    def floored(self, values: jax.Array) -> jax.Array:
        return jnp.where(self.positive, jnp.maximum(values, 0), values)
