"""Tell a flag with a large effect from outliers.

A flag is a feature that mostly holds one value. If its weight is far off, every row that raises
it looks like an outlier and is dropped, so gradient steps would never mend the weight. Outliers
do not pick those rows, though: when several in succession ask for the same weight, it is right.
"""

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import component

MOST_VOTES = 50
STRIKES = 3


@component
class Flags:
    """
    Attributes:
        usual, votes: each feature's most common value, and its lead in a majority vote.
        asked, strikes: the change of weight that its last raised row asked for, and how many
            raised rows in succession asked for about that.
    """

    usual: jax.Array
    votes: jax.Array
    asked: jax.Array
    strikes: jax.Array


def init(dimension: int) -> Flags:
    return Flags(*[jnp.zeros(dimension)] * 4)


def update(
    flags: Flags, values: jax.Array, miss: jax.Array, counts: jax.Array
) -> tuple[Flags, jax.Array]:
    """Take in a row, and return the change of weights that it proves: at most one is not zero.

    Args:
        miss: the target less the prediction if that was far, and otherwise zero.
        counts: false for a row that says nothing new: one without a target, or within a burst.
    """
    present = jnp.isfinite(values)
    usual = jnp.where(present & (flags.votes == 0), values, flags.usual)
    votes = jnp.minimum(flags.votes + present * jnp.where(values == usual, 1, -1), MOST_VOTES)
    raised = counts & present & (values != usual) & (flags.votes >= STRIKES)
    asked = jnp.where(raised, jnp.nan_to_num(miss / (values - usual)), flags.asked)
    agrees = jnp.abs(asked - flags.asked) < jnp.abs(asked) / 2
    strikes = jnp.where(raised, jnp.where(agrees, flags.strikes, 0) + 1, flags.strikes)
    suspects = raised * strikes
    blamed = (suspects >= STRIKES) & (jnp.arange(len(values)) == jnp.argmax(suspects))
    strikes = jnp.where(raised & jnp.any(blamed), 0, strikes)
    return Flags(usual, votes, asked, strikes), jnp.where(blamed, asked, 0)
