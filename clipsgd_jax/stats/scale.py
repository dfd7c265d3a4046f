"""The mean size of recent errors: the unit in which errors are clipped, blended and scored."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.stats import window
from clipsgd_jax.stats.running import RUN_DECAY, run_length, running_mean


class ScaleState(NamedTuple):
    size: jax.Array  # Zero until there has been an error.
    rows: jax.Array
    large: jax.Array  # The length of the current run of far errors.
    small: jax.Array  # The same for negligible ones.
    backoff: jax.Array  # Doubles whenever such a run has caused a new start.


class ScaleInfo(NamedTuple):
    in_burst: jax.Array  # The error is far, as the one before was, and the run is still short.
    outgrown: jax.Array  # The run has outlasted the patience.


@component
class Scale:
    """An exponential average of clipped absolute errors: s ← s + (min(|e|, clip·s) − s)/memory.

    That can follow only a factor of a few in ``memory`` rows. So after more than ``patience``
    errors in succession that are far above it or far below, it starts again from the last. Each
    start of the second kind needs a run twice as long, so that quiet nights stop causing them.
    These restarts are our own rule.

    Attributes:
        memory: in rows.
        clip: in scales. Outliers on under 1/clip of the rows cannot take the scale over.
        far: in scales; 4.8 standard deviations of Gaussian noise.
        negligible: in scales.
        still_far, burst: this share of ``far`` continues a run of more than ``burst`` rows.
        run_decay: an error that breaks a run multiplies its length by this.
    """

    patience: Scalar
    memory: Scalar = 100.0
    clip: Scalar = 3.0
    far: Scalar = 6.0
    negligible: Scalar = 0.01
    still_far: Scalar = 0.5
    burst: Scalar = 2.0
    run_decay: Scalar = RUN_DECAY

    def init(self) -> ScaleState:
        zero = jnp.zeros(())
        return ScaleState(zero, zero, zero, zero, zero + 1)

    def start(self, size: jax.Array, rows: jax.Array) -> ScaleState:
        return self.init()._replace(size=size, rows=jnp.minimum(rows, self.memory))

    def update(
        self, state: ScaleState, error: jax.Array, counts: jax.Array
    ) -> tuple[ScaleState, ScaleInfo]:
        """Take in an error if it ``counts``. Repeats should not, or sparse data has no scale."""
        size, settled = jnp.abs(error), state.rows >= window.ROWS
        bar = jnp.where(state.large > self.burst, self.far * self.still_far, self.far)
        far = settled & (size > bar * state.size) & (state.size > 0)
        large = run_length(state.large, far, self.run_decay)
        small = run_length(state.small, size < self.negligible * state.size, self.run_decay)
        outgrown = counts & (large > self.patience)
        in_burst = far & (state.large >= 1) & ~outgrown

        rows = jnp.minimum(state.rows + 1, self.memory)
        mean = running_mean(state.size, jnp.minimum(size, self.clip * state.size), rows)
        after = ScaleState(jnp.where(in_burst, state.size, mean), rows, large, small, state.backoff)
        shrunk = small > jnp.maximum(self.patience, window.ROWS) * state.backoff
        anew = self.start(size, jnp.ones(()))._replace(backoff=state.backoff * (1 + shrunk))
        after = select((state.size == 0) | outgrown | shrunk, anew, after)
        return select(counts, after, state), ScaleInfo(in_burst, outgrown)
