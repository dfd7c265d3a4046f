"""The bulk of some losses, and the rows that lie apart from it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.stats import window
from clipsgd_jax.stats.running import run_length, warm_rate

_FARTHEST = 1e9  # In spreads.


class BulkState(NamedTuple):
    center: jax.Array
    spread: jax.Array  # The median distance from it.
    rows: jax.Array  # Since the last start.
    strange: jax.Array  # The length of the current run of rows that it does not describe.
    window: jax.Array


class BulkInfo(NamedTuple):
    outlier: jax.Array
    excess: jax.Array  # The root's distance above the centre, or zero.


def cube_root(loss: jax.Array) -> jax.Array:
    """By way of a logarithm, which XLA vectorises."""
    size = jnp.where(loss == 0, 1, jnp.abs(loss))
    return jnp.sign(loss) * jnp.exp(jnp.log(size) / 3)


@component
class Bulk:
    """Follows the median of the cube roots of squared errors, and the median distance from that.

    Those roots are about Gaussian in any dimension (Wilson and Hilferty, 1931), so one limit serves
    a lone value and a wide row. A row above it is an outlier, and teaches nothing, so corrupt rows
    cannot raise the spread. Only if most rows are apart for longer than the patience does the bulk
    start again, from the median of the last few.

    Attributes:
        limit: in spreads; four standard deviations of Gaussian noise.
        rate: per row.
        pace: each median takes a step of this many spreads, times the rate, toward the row.
        negligible: in spreads. A run of rows so near each other shows that the spread is too wide.
        run_decay: an ordinary row multiplies a run by this, so scattered outliers make none.
        least_rows: no row is an outlier before so many.
    """

    patience: Scalar
    limit: Scalar = 6.0
    pace: Scalar = 1.5
    rate: Scalar = 0.01
    negligible: Scalar = 0.25
    run_decay: Scalar = 0.5
    least_rows: Scalar = 8.0

    def init(self) -> BulkState:
        zero = jnp.zeros(())
        return BulkState(zero, zero, zero, zero, window.empty(zero))

    def _started(self, recent: jax.Array) -> tuple[jax.Array, jax.Array]:
        center = window.median(recent)
        return center, window.INFLATION * window.median(jnp.abs(recent - center))

    def step(self, state: BulkState, root: jax.Array) -> tuple[BulkState, BulkInfo]:
        """Judge a loss by its ``cube_root``, then learn it. NaN is missing."""
        present = ~jnp.isnan(root)
        excess = jnp.where(present, root - state.center, 0)
        has_spread = state.spread > 0
        z = jnp.where(
            has_spread,
            excess / jnp.where(has_spread, state.spread, 1),
            jnp.sign(excess) * _FARTHEST,
        )
        outlier = z > self.limit

        near = jnp.abs(root - state.window[0]) < self.negligible * state.spread
        strange = run_length(state.strange, (jnp.abs(z) > self.limit) | near, self.run_decay)
        rate = ~outlier * self.pace * warm_rate(self.rate, state.rows + 1)
        center = state.center + rate * state.spread * jnp.sign(z)
        spread = state.spread * (1 + rate * jnp.sign(jnp.abs(z) - 1))

        learns, recent = jnp.isfinite(root), window.push(state.window, root)
        stale = strange > jnp.maximum(self.patience, window.ROWS)
        starts = learns & (stale | (state.rows < window.ROWS) | ~has_spread)
        center, spread = rarely(starts, lambda: self._started(recent), (center, spread))
        rows = jnp.where(stale, window.ROWS, state.rows + 1)
        after = BulkState(center, spread, rows, jnp.where(starts, 0, strange), recent)
        judged = state.rows >= self.least_rows
        info = BulkInfo(outlier & judged, jnp.maximum(excess, 0) * judged)
        return select(learns, after, state), info
