"""The noise's scale, and what to do with each row: learn it, drop it, or start again."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.checks import require
from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component
from clipsgd_jax.stats import window
from clipsgd_jax.stats.running import ema, warm_rate
from clipsgd_jax.stats.tail import TailReach

PATIENCE = 20  # The default of the user's option.
_MOST_SCALES = 1e9  # Its square is finite in float32.


class GateState(NamedTuple):
    scale: jax.Array  # The mean size of a residual; zero while the stream has been constant.
    reach: jax.Array  # In scales. A lone row beyond it is dropped.
    tail_power: jax.Array  # See ``TailReach``.
    seen: jax.Array  # Rows so far, up to the end of the warm-up.
    age: jax.Array  # The rows behind the scale.
    far_run: jax.Array  # About the length of the current run of far rows.
    quiet_run: jax.Array  # The same for quiet rows.
    change_share: jax.Array  # The share of rows that differ from the one before.
    departures: jax.Array  # How often a constant stream has briefly left its value.
    least_departure: jax.Array

    @property
    def warming(self) -> jax.Array:
        """Until the window is full, every row starts again from it."""
        return self.seen < window.ROWS

    def in_scales(self, size: jax.Array) -> jax.Array:
        """Divide by the scale. The result is finite, also where the scale is zero."""
        ratio = size / jnp.where(self.scale > 0, self.scale, 1)
        ratio = jnp.clip(ratio, -_MOST_SCALES, _MOST_SCALES)
        return jnp.where((self.scale > 0) | (size == 0), ratio, _MOST_SCALES)


class GateDecision(NamedTuple):
    learn: jax.Array
    restart: jax.Array
    persisted: jax.Array  # The restart is due to a run of far rows.
    rows: jax.Array  # How many rows of the window to restart from.


def require_patience(patience: Scalar) -> None:
    require("patience", patience, lambda rows: rows >= 1, "at least 1")


@component
class Gate:
    """Tells noise from outliers, and outliers from a change. The rules are our own.

    The scale s is a running mean of clipped absolute residuals, 0.8σ for Gaussian noise::

        z = |residual| / s        s ← s · (1 + rate · (min(z, far) − 1))

    A far row that comes alone is learned if it is within the tail's reach. Far rows in succession
    are held back, until their run outlasts the patience and the estimator starts again. A long run
    of quiet rows also starts it again, since the scale is then out of date.

    Attributes:
        patience: in rows; the user's option.
        far, still_far: in scales. A row beyond the first is far. The second is enough to continue
            a run, for a row that stays near the one before.
        high_rate, wander: a level that is learned at a high rate is known to wander, so both
            limits rise by ``wander`` scales times the rate's excess over ``high_rate``.
        far_decay, far_leak: any other row multiplies the run by the first, and takes off the
            second, in rows. So one ordinary row shortens a long run, but does not end it.
        quiet: in scales. A row is quiet if it is this near the estimate or the row before.
        quiet_decay: any other row multiplies that run by this.
        least_quiet_run: in rows. That run must outlast this as well as the patience.
        change_rate, change_prior: for the share of rows that change: its rate per row, and the
            rows that its first value of one counts for.
        scale_rate: per row. A young scale is a plain mean.
        most_age, restart_age: in rows: the most that a scale counts for, and what a new one does.
        burst: in rows. Far rows after so many leave the scale alone.
        dropped: in scales: what other dropped rows count as. At two, they take the scale over only
            if they are the majority.
        young: in rows. Until then a scale may be far too small, so dropped rows count as ``far``.
        departures: so many brief departures from a constant stream are its noise.
        lone, brief: a departure is brief if it has fewer rows than the first; or than the second
            in a stream that rests at zero, where events may well come a few at a time.
        cap, inflation: for the scale of a new start; see ``window.typical``.
    """

    patience: Scalar
    tail: TailReach = TailReach()
    far: Scalar = 4.6
    still_far: Scalar = 2.7
    high_rate: Scalar = 0.4
    wander: Scalar = 8.0
    far_decay: Scalar = 0.5
    far_leak: Scalar = 0.1
    quiet: Scalar = 0.12
    quiet_decay: Scalar = 0.25
    least_quiet_run: Scalar = 1.5 * window.ROWS
    change_rate: Scalar = 0.002
    change_prior: Scalar = 4.0
    scale_rate: Scalar = 0.015
    most_age: Scalar = 500.0
    restart_age: Scalar = 6.0
    burst: Scalar = 3.0
    dropped: Scalar = 2.0
    young: Scalar = 20.0
    departures: Scalar = 3.0
    lone: Scalar = 2.0
    brief: Scalar = 4.0
    cap: Scalar = window.CAP
    inflation: Scalar = window.INFLATION

    def init(self, dtype: jnp.dtype) -> GateState:
        zero = jnp.zeros((), dtype)
        return GateState._make([zero] * len(GateState._fields))._replace(
            reach=jnp.asarray(self.tail.least, dtype),
            change_share=zero + 1,
            least_departure=zero + jnp.inf,
        )

    def scale_of(self, sizes: jax.Array) -> jax.Array:
        """The scale to start again from, given a window of residuals' sizes."""
        return window.typical(sizes, self.cap, self.inflation)

    def restarted(self, state: GateState, scale: jax.Array) -> GateState:
        """Start again from a window's scale. What is known of the tail's shape carries over."""
        zero = jnp.zeros_like(scale)
        return state._replace(
            scale=scale,
            age=zero + self.restart_age,
            far_run=zero,
            quiet_run=zero,
            departures=zero,
            least_departure=zero + jnp.inf,
        )

    def update(
        self,
        state: GateState,
        size: jax.Array,
        change: jax.Array,
        rate: Scalar = 0.0,
        at_zero: jax.Array | bool = False,
    ) -> tuple[GateState, GateDecision]:
        """Judge a row by the size of its residual, and of its change from the row before.

        ``rate`` is the estimator's learning rate, and ``at_zero`` says that the value is zero.
        """
        z, alone, settled = state.in_scales(size), state.far_run < 1, ~state.warming
        limit = jnp.where(~alone & (change < size), self.still_far, self.far)
        far = computed_once(z > limit + self.wander * jnp.maximum(rate - self.high_rate, 0))
        learn = settled & (~far | (alone & (z <= state.reach)))
        # A repeated value leaves the scale alone, or mostly-zero data would shrink it to nothing.
        changed = settled & (change != 0)
        informative = changed & ~(far & (state.far_run > self.burst))

        after = self._count_runs(state, far, size, change)
        after = self._learn_scale(after, z, learn, informative)
        reach, power = self.tail.update(
            state.reach, state.tail_power, z, learned=learn, alone=alone, informative=informative
        )
        is_brief = ~alone & (state.far_run < jnp.where(at_zero, self.brief, self.lone))
        returned = (state.scale == 0) & changed & ~far & is_brief
        after = self._count_departure(after, returned, change)
        seen = jnp.minimum(state.seen + 1, window.ROWS)
        after = after._replace(reach=reach, tail_power=power, seen=seen)
        return after, self._decide(after, learn, settled)

    def _count_runs(
        self, state: GateState, far: jax.Array, size: jax.Array, change: jax.Array
    ) -> GateState:
        shortened = jnp.maximum(state.far_run * self.far_decay - self.far_leak, 0)
        quiet = (state.scale > 0) & ~far & (jnp.minimum(size, change) < self.quiet * state.scale)
        # Repeats are normal in counts, so one adds to the run only as far as repeats are unusual.
        lengthened = state.quiet_run + jnp.where(change == 0, state.change_share, 1)
        rate = warm_rate(self.change_rate, state.age + self.change_prior) * ~state.warming
        return state._replace(
            far_run=jnp.where(far, state.far_run + 1, shortened),
            quiet_run=jnp.where(quiet, lengthened, state.quiet_run * self.quiet_decay),
            change_share=ema(state.change_share, change != 0, rate),
        )

    def _learn_scale(
        self, state: GateState, z: jax.Array, learn: jax.Array, informative: jax.Array
    ) -> GateState:
        age = jnp.minimum(state.age + informative, self.most_age)
        if_dropped = jnp.where(age < self.young, self.far, self.dropped)
        counted = jnp.where(learn, jnp.minimum(z, self.far), if_dropped)
        rate = informative * warm_rate(self.scale_rate, age + 1)
        return state._replace(scale=state.scale * (1 + rate * (counted - 1)), age=age)

    def _count_departure(
        self, state: GateState, returned: jax.Array, change: jax.Array
    ) -> GateState:
        """A constant stream has no scale. After a few departures, the least becomes one."""
        count = state.departures + returned
        least = jnp.minimum(state.least_departure, jnp.where(returned, change, jnp.inf))
        scale = jnp.where(returned & (count >= self.departures), least, state.scale)
        return state._replace(scale=scale, departures=count, least_departure=least)

    def _decide(self, state: GateState, learn: jax.Array, settled: jax.Array) -> GateDecision:
        persisted = settled & (state.far_run > self.patience)
        too_quiet = state.quiet_run > jnp.maximum(self.patience, self.least_quiet_run)
        rows = jnp.where(persisted, jnp.minimum(self.patience + 1, window.ROWS), window.ROWS)
        return GateDecision(learn, ~settled | persisted | too_quiet, persisted, rows)
