"""Running statistics, one row at a time."""

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar
from clipsgd_jax.stats.arithmetic import per

RUN_DECAY = 0.75  # With it, a run grows as long as more than about a quarter of the rows add to it.


def ema(mean: jax.Array, value: Scalar, rate: Scalar) -> jax.Array:
    """One step of an exponential moving average: m ← m + rate · (x − m).

    >>> float(ema(jnp.array(2.0), 10.0, 0.25))
    4.0
    """
    return mean + rate * (value - mean)


def running_mean(mean: jax.Array, value: Scalar, rows: Scalar) -> jax.Array:
    """One step of the mean of some rows, the present one included: m ← m + (x − m) / rows.

    With ``rows`` held at a limit, it becomes an exponential average with that memory.

    >>> float(running_mean(jnp.array(2.0), 10.0, 4.0))
    4.0
    """
    return mean + (value - mean) / rows


def warm_rate(rate: Scalar, rows: Scalar) -> jax.Array:
    """The rate that makes an average the plain mean of its first 1/rate rows: max(rate, 1/rows).

    ``rows`` counts the present one.
    """
    return jnp.maximum(rate, 1 / rows)


def root_mean_square(old: jax.Array, new: jax.Array, rate: Scalar) -> jax.Array:
    """One step of an exponential average of squares, kept as its root so that none overflows."""
    unit = jnp.maximum(old, jnp.abs(new))
    return unit * jnp.sqrt((1 - rate) * per(old, unit) ** 2 + rate * per(new, unit) ** 2)


def run_length(run: jax.Array, continues: jax.Array, decay: Scalar = RUN_DECAY) -> jax.Array:
    """Count rows in succession. One that breaks a run only shortens it, so a dense run counts."""
    return jnp.where(continues, run + 1, decay * run)
