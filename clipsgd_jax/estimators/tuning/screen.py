"""The clip level, and what to do with each gradient: learn it, drop it, or take it for a change."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.gate import PATIENCE
from clipsgd_jax.stats.running import ema, running_mean, warm_rate


class ScreenState(NamedTuple):
    rows: jax.Array
    scale: jax.Array  # The root mean square of the sizes; zero until there has been one.
    held: jax.Array  # The level does not fall below this.
    last: jax.Array  # The last size within reach.
    spread: jax.Array  # The mean of |ln(size / last)|: about one for a Gaussian number.
    dropped: jax.Array  # The share of all rows that were lone and beyond reach.
    far_run: jax.Array  # About the length of the current run of far rows.
    far_age: jax.Array  # The rows since that run began.
    quiet_run: jax.Array  # The quiet rows since the last one as large as the scale.
    mark: jax.Array  # The last sample's, if the loss gives one.
    changes: jax.Array  # The rows since a sample was a repeat.


class Verdict(NamedTuple):
    learn: jax.Array
    persists: jax.Array  # A run of far rows has outlasted the patience.


@component
class Screen:
    """Judges a gradient by its size, and by whether it points back. The rules are our own.

    With a scale s, a memory of n rows, and gradients that span 1/overlap directions::

        λ = s · (least_level + max(spread², overlap) · √(n · overlap / level_rows))

    A row beyond ``reach`` · λ is dropped, and any other is clipped to λ. The level grows like √n,
    as Catoni's (2012) does, so the bias of clipping shrinks as fast as the error. Where the sizes
    are alike, as in many dimensions, there is no tail to wait for, and it stays low.

    By Chebyshev's inequality, noise of scale s has a share of at most 1/r² beyond r · s. So if a
    share p has been dropped, the reach stays below s · √(chebyshev / p), and a cluster of outliers
    is never taken in, however long the memory.

    Attributes:
        patience: in rows; the user's option.
        least_level: in scales. It is below one so that outliers which have got in, and have raised
            the scale, fall out again.
        level_rows, reach, chebyshev: as above.
        most_spread: the most that one pair of sizes counts as.
        release: the level falls by at most this factor on a row, and only on one that looks like
            noise: unclipped, above ``ordinary`` scales, pointing back, and with no repeat among the
            last ``least_changes`` samples. So it stays high between the events of sparse counts.
        far: in scales. A row beyond this, or beyond reach, is far.
        lone: in rows. After so many far rows in succession, the rest are held back.
        run_decay, run_leak: any other row multiplies the run by the first, and takes off the
            second, in rows. So one ordinary row shortens a long run, but does not end it, and
            an outlier on every third row makes no run.
        warm_up: in rows. Until then the scale may be far too small, so every far row persists.
        scale_rate, spread_rate: per row. A young average is a plain mean.
        most_counted, dropped_counted: in scales: the most that a learned row counts as in the
            scale, and what a dropped one does, whatever its size. Dropped rows then inflate the
            scale for good only if they are over 44% of all.
        growth: the scale's factor on each row that persists. It is what a burst just past the
            patience costs, and it follows a real jump of a million scales in 35 rows.
        quiet: in scales. After ``quiet_rows`` rows below it, each divides the scale by ``growth``.
    """

    patience: Scalar = PATIENCE
    least_level: Scalar = 0.9
    level_rows: Scalar = 12.0
    most_spread: Scalar = 6.0
    reach: Scalar = 2.5
    chebyshev: Scalar = 2.0
    release: Scalar = 0.85
    ordinary: Scalar = 0.5
    least_changes: Scalar = 5.0
    far: Scalar = 6.0
    lone: Scalar = 3.0
    run_decay: Scalar = 0.5
    run_leak: Scalar = 0.2
    warm_up: Scalar = 12.0
    scale_rate: Scalar = 0.03
    spread_rate: Scalar = 0.02
    most_counted: Scalar = 8.0
    dropped_counted: Scalar = 1.5
    growth: Scalar = 1.5
    quiet: Scalar = 0.25
    quiet_rows: Scalar = 20.0

    def init(self, scale: jax.Array) -> ScreenState:
        zeros = ScreenState._make(jnp.zeros_like(scale) for _ in ScreenState._fields)
        return zeros._replace(scale=scale, spread=jnp.ones_like(scale))

    def level(self, state: ScreenState, memory: jax.Array, overlap: jax.Array) -> jax.Array:
        """λ for the next row."""
        tail = jnp.maximum(state.spread**2, overlap)
        grown = self.least_level + tail * jnp.sqrt(memory * overlap / self.level_rows)
        allowed = jnp.sqrt(self.chebyshev / jnp.maximum(state.dropped, 1e-20)) / self.reach
        return jnp.maximum(state.held, state.scale * jnp.minimum(grown, allowed))

    def update(
        self,
        state: ScreenState,
        size: jax.Array,
        level: jax.Array,
        turned: jax.Array,
        mark: jax.Array | None,
    ) -> tuple[ScreenState, Verdict]:
        """``turned`` says that the gradient points back, against the recent moves.

        An unchanged ``mark`` says that the sample is a repeat, and so shows no noise.
        """
        rows, beyond = state.rows + 1, size > self.reach * level
        far, alone = beyond | (size > self.far * state.scale), state.far_run < self.lone
        shortened = jnp.maximum(state.far_run * self.run_decay - self.run_leak, 0)
        far_run = jnp.where(far, state.far_run + 1, shortened)
        far_age = jnp.where(far_run > 0, state.far_age + 1, 0)
        persists = far & ((far_age > self.patience) | (rows < self.warm_up))
        learn = persists | ~far | (alone & ~beyond)

        # A gradient of exactly zero, as a hinge loss gives, says nothing of the others' size.
        z, measured = jnp.minimum(per(size, state.scale), self.most_counted), size > 0
        quiet = measured & (z < self.quiet)
        quiet_run = jnp.where(z < 1, state.quiet_run + quiet, 0)
        counted = jnp.where(learn, z, self.dropped_counted)
        rate = warm_rate(self.scale_rate, rows + 1) * (measured & (alone | ~far))
        factor = jnp.sqrt(ema(jnp.ones_like(z), counted**2, rate))
        factor = jnp.where(quiet & (quiet_run > self.quiet_rows), 1 / self.growth, factor)
        # Far rows that point back are the estimate's own overshoot, which must not feed itself.
        factor = jnp.where(persists, jnp.where(turned, 1, self.growth), factor)

        is_noise = turned & (z > self.ordinary) & (size < level)
        if mark is not None:
            mark = jnp.nan_to_num(mark).astype(size.dtype)
            state = state._replace(mark=mark, changes=(mark != state.mark) * (state.changes + 1))
            is_noise &= state.changes > self.least_changes
        compared = measured & ~beyond
        apart = jnp.minimum(jnp.abs(jnp.log(per(size, state.last))), self.most_spread)
        spread_rate = (compared & (state.last > 0)) * warm_rate(self.spread_rate, rows)
        after = ScreenState(
            rows,
            jnp.maximum(state.scale * factor, jnp.finfo(size.dtype).tiny),
            level * jnp.where(is_noise, self.release, 1),
            jnp.where(compared, size, state.last),
            ema(state.spread, apart, spread_rate),
            running_mean(state.dropped, beyond & alone, rows + self.warm_up),
            far_run,
            far_age,
            quiet_run,
            state.mark,
            state.changes,
        )
        return after, Verdict(learn, persists)
