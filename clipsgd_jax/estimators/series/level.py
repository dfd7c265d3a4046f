"""The level of one series, with no settings."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.stats import window
from clipsgd_jax.stats.arithmetic import huber, per
from clipsgd_jax.stats.bank import Bank, BankState
from clipsgd_jax.stats.gate import Gate, GateState
from clipsgd_jax.stats.skew import Skew, SkewState

_HEADROOM = 128  # Values are held this far below the largest float, so that their sums are finite.


class LevelState(NamedTuple):
    bank: BankState
    gate: GateState
    skew: SkewState
    window: jax.Array
    estimate: jax.Array


class LevelInfo(NamedTuple):
    expected: jax.Array  # Before the row; NaN until there has been one.
    scale: jax.Array  # The mean size of a residual, before the row. It may be zero.
    estimate: jax.Array
    shift: jax.Array
    memory: jax.Array
    learned: jax.Array
    restart: jax.Array


class RawValue(NamedTuple):
    """What a value was before a shape was taken from it. Sparse counts show only there."""

    repeated: jax.Array  # It equalled the one before.
    zero: jax.Array


def _known(difference: jax.Array) -> jax.Array:
    return jnp.where(jnp.isnan(difference), 0, difference)


def _finite_or_nan(value: jax.Array) -> jax.Array:
    largest = jnp.finfo(value.dtype).max / _HEADROOM
    return jnp.where(jnp.isfinite(value), jnp.clip(value, -largest, largest), jnp.nan)


@component
class Level:
    """Huber's M-estimate of location (1964), found online, and corrected to a mean.

    The gate says which rows to learn. On those, each expert of the bank takes a clipped step, which
    is a gradient step on Huber's loss, and is weighed by that loss::

        θ ← θ + η · clip(value − θ, clip · scale)

    The skew adds back what clipping cuts off. A value that is not finite is missing.

    Attributes:
        clip: in scales.
        wander_clip: the clip widens by this share for each unit of the bank's gain, since a level's
            own wandering is not noise.
        start_gain: each expert's at a new start.
        least_shift: in the new scale. A restart that moves the level by less was a change of the
            noise, and is not reported as a shift.
        rows_after_gap: after a gap longer than the patience, so many far rows are a new level.
    """

    gate: Gate
    bank: Bank = Bank()
    skew: Skew = Skew()
    clip: Scalar = 1.3
    wander_clip: Scalar = 0.5
    start_gain: Scalar = 0.2
    least_shift: Scalar = 1.5
    rows_after_gap: Scalar = 3.0

    def init(self, like: jax.Array | None = None) -> LevelState:
        """Start a level with no estimate, or one that is ``like`` until the first row."""
        estimate = jnp.full((), jnp.nan, float) if like is None else like
        center = _known(estimate)
        return LevelState(
            self.bank.init(center, self.start_gain),
            self.gate.init(center.dtype),
            self.skew.init(center),
            window.empty(center),
            estimate,
        )

    def start(self, summary: dict[str, jax.Array]) -> LevelState:
        """Carry on from a stored summary's level and scale."""
        first, rows = self.init(summary["level"]), summary["rows"]
        seen = jnp.minimum(rows, window.ROWS)
        return first._replace(
            bank=self.bank.init(first.bank.center, summary["gain"]),
            gate=first.gate._replace(scale=summary["scale"], seen=seen, age=rows),
            window=window.push(first.window, summary["level"]),
        )

    def carried(self, state: LevelState, drift: jax.Array, steps: jax.Array) -> LevelState:
        """The state some steps after its last value, and moved by a drift."""
        silent = steps > self.gate.patience
        head_start = jnp.maximum(self.gate.patience - (self.rows_after_gap - 1), 0)
        return state._replace(
            bank=state.bank._replace(center=state.bank.center + drift),
            gate=state.gate._replace(far_run=jnp.where(silent, head_start, state.gate.far_run)),
            window=jnp.where(silent & ~state.gate.warming, jnp.nan, state.window),
            estimate=state.estimate + drift,
        )

    def bridged(self, state: LevelState, drift: jax.Array, value: jax.Array) -> LevelState:
        """The state after a long gap, over which a drift may have gone on or stopped.

        The value shows how far it went. That is one noisy row, so the next few count for more.
        """
        move = jnp.clip(value - state.bank.center, jnp.minimum(drift, 0), jnp.maximum(drift, 0))
        variance = jnp.minimum(state.gate.in_scales(jnp.abs(drift)), 1) ** 2
        gains = jnp.maximum(state.bank.gains, variance)
        bank = state.bank._replace(center=state.bank.center + move, gains=gains)
        return state._replace(bank=bank, estimate=state.estimate + move)

    def step(
        self, state: LevelState, value: jax.Array, raw: RawValue | None = None
    ) -> tuple[LevelState, LevelInfo]:
        repeated, zero = raw or (False, False)
        present, value = jnp.isfinite(value), _finite_or_nan(value)
        size = jnp.abs(_known(state.bank.center - value))
        change = jnp.where(repeated, 0, jnp.abs(_known(value - state.window[0])))
        gate, decision = self.gate.update(state.gate, size, change, state.bank.rate, zero)
        learns, restarts = present & decision.learn, present & decision.restart

        bank, skew = select(learns, self._learned(state, value), (state.bank, state.skew))
        recent = window.push(state.window, value)
        gate, recent = select(present, (gate, recent), (state.gate, state.window))

        before = state.bank.center, state.gate.scale
        center, scale = rarely(restarts, lambda: self._fit(state, recent, decision.rows), before)
        fresh = self.bank.init(center, self.start_gain), self.gate.restarted(gate, scale)
        bank, gate = select(restarts, fresh, (bank, gate))
        has_moved = jnp.abs(center - state.bank.center) > self.least_shift * scale
        shift = restarts & decision.persisted & has_moved

        first_scale = zero & ~restarts & (state.gate.scale == 0) & (gate.scale > 0)
        with_events = bank.center + self._dropped_events(state, gate, change)
        bank = bank._replace(center=jnp.where(first_scale, with_events, bank.center))
        bank, gate, skew = computed_once((bank, gate, skew))

        skew, rate = self.skew.rescaled(skew, gate.scale), bank.rate
        estimate = bank.center - (1 - rate) * self.skew.correction(skew)
        estimate = jnp.where(present, estimate, state.estimate)
        info = LevelInfo(
            state.estimate, state.gate.scale, estimate, shift, 1 / rate, learns, restarts
        )
        return LevelState(bank, gate, skew, recent, estimate), info

    def _learned(self, state: LevelState, value: jax.Array) -> tuple[BankState, SkewState]:
        bank, gate = state.bank, state.gate
        residual = _known(bank.center - value)
        residuals = residual + bank.offsets
        losses = huber(gate.in_scales(jnp.abs(residuals)), self.clip)
        clip_norm = self.clip * gate.scale * (1 + bank.gain * self.wander_clip)
        kept = self.clip / jnp.maximum(gate.in_scales(jnp.abs(residual)), self.clip)
        return (
            self.bank.update(bank, residuals, losses, clip_norm),
            self.skew.update(state.skew, residual * (1 - kept), gate.scale),
        )

    def _fit(
        self, state: LevelState, recent: jax.Array, count: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The centre and the scale of a new start, from the median of the newest rows."""
        rows = window.newest(recent, count)
        median = window.median(rows)
        scale = self.gate.scale_of(jnp.abs(rows - median))
        return jnp.where(jnp.isnan(median), state.bank.center, median), scale

    def _dropped_events(self, state: LevelState, gate: GateState, change: jax.Array) -> jax.Array:
        """What the first events of sparse counts would have added, had they not been dropped."""
        last = _known(state.window[0] - state.bank.center)
        events = last * per(gate.scale, change) * gate.departures
        return jnp.minimum(state.bank.rate, 1 / (window.ROWS + self.gate.departures)) * events
