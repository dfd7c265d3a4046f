"""The last few rows, from whose median an estimator starts and starts again."""

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar

ROWS = 11
CAP, INFLATION = 5.0, 1.0731  # The defaults of ``typical``.


def empty(like: jax.Array) -> jax.Array:
    """A window for rows shaped like the argument. NaN marks what is not there."""
    return jnp.full((ROWS, *like.shape), jnp.nan, like.dtype)


def push(window: jax.Array, row: jax.Array) -> jax.Array:
    """Put a row in front, and drop the oldest."""
    return jnp.concatenate([row[None], window[:-1]])


def newest(window: jax.Array, rows: Scalar) -> jax.Array:
    """Blank all but the newest rows."""
    age = jax.lax.broadcasted_iota(window.dtype, window.shape, 0)
    return jnp.where(age < rows, window, jnp.nan)


def median(window: jax.Array) -> jax.Array:
    """The median along the first axis, without NaNs; NaN where there is nothing else.

    It counts ranks, because a sort would stop XLA from compiling the scan to one loop.
    """
    present = jnp.sum(~jnp.isnan(window), axis=0, keepdims=True)
    at_most = jnp.sum(window[None] <= window[:, None], axis=1)
    lower = jnp.min(jnp.where(2 * at_most >= present, window, jnp.inf), axis=0)
    upper = jnp.min(jnp.where(2 * at_most > present, window, jnp.inf), axis=0)
    return jnp.where(present[0] > 0, lower / 2 + upper / 2, jnp.nan)


def typical(sizes: jax.Array, cap: Scalar = CAP, inflation: Scalar = INFLATION) -> jax.Array:
    """The mean of some magnitudes, each held to ``cap`` medians; zero if there are none.

    It is multiplied by ``inflation``, which is no simple fraction. That keeps whole-number data
    off the thresholds, where rounding would decide.
    """
    capped = jnp.minimum(sizes, cap * median(sizes)[None]) / ROWS  # Their sum cannot overflow.
    return jnp.nan_to_num(jnp.nanmean(capped, axis=0) * ROWS * inflation)
