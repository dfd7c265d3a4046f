"""Tell a flag with a large effect from outliers.

A flag is a feature that mostly holds one value. If its weight is far off, every row that raises
it looks like an outlier and is dropped, so gradient steps would never mend the weight. Outliers
do not pick those rows, though: when several in succession were far, the flag is to blame.
"""

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import component

MOST_VOTES = 50
STRIKES = 3


@component
class Flags:
    """Each feature's usual value, its lead in a majority vote, and its far rows in succession."""

    usual: jax.Array
    votes: jax.Array
    strikes: jax.Array


def init(dimension: int) -> Flags:
    return Flags(*[jnp.zeros(dimension)] * 3)


def update(
    flags: Flags, values: jax.Array, far: jax.Array, counts: jax.Array
) -> tuple[Flags, jax.Array]:
    """Take in a row, and mark the one feature, if any, that is to blame for it.

    Args:
        far: whether the row's residual was far.
        counts: false for a row that says nothing new: one without a target, or within a burst.
    """
    present = jnp.isfinite(values)
    usual = jnp.where(present & (flags.votes == 0), values, flags.usual)
    votes = jnp.minimum(flags.votes + present * jnp.where(values == usual, 1, -1), MOST_VOTES)
    raised = counts & present & (values != usual) & (flags.votes >= STRIKES)
    strikes = jnp.where(raised, far * (flags.strikes + 1), flags.strikes)
    suspects = raised * strikes
    blamed = (suspects >= STRIKES) & (jnp.arange(len(values)) == jnp.argmax(suspects))
    return Flags(usual, votes, jnp.where(raised & jnp.any(blamed), 0, strikes)), blamed
