"""The rate of a total that only grows, and sometimes starts again."""

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.series.clock import Tick

MOST_STEPS = 4.5  # The mean rate over a longer gap says little of the row at its end.


def init() -> jax.Array:
    """The state is the last total."""
    return jnp.full((), jnp.nan, float)


def step(last: jax.Array, tick: Tick, total: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The increase per usual step. It is missing at a reset, and after no time or a long gap."""
    known = (total >= last) & (tick.span > 0) & (tick.span < MOST_STEPS)
    rate = jnp.where(known, (total - last) / tick.span, jnp.nan)
    return jnp.where(jnp.isfinite(total), total, last), rate
