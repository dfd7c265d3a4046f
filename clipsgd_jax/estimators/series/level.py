"""The self-tuning estimate of a mean: one number, or a vector with one scale."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.clipping import length
from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.core.sums import total
from clipsgd_jax.stats import bank, gate, skew, window
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.bank import Bank
from clipsgd_jax.stats.gate import Gate
from clipsgd_jax.stats.skew import Skew

CLIP = 1.3  # In scales, for one number.
WIDE_CLIP = 0.7  # For noise in many directions, where clipping the norm costs almost nothing.
START_GAIN = 0.2
OVERLAP_RATE = 0.01
HEADROOM = 128  # Values are held this far below the largest float, so that sums of them are finite.


@component
class LevelState:
    """``overlap`` is the mean cos² between successive residuals: one over the noise's rank."""

    bank: Bank
    gate: Gate
    skew: Skew
    window: jax.Array
    overlap: jax.Array
    estimate: jax.Array


class LevelInfo(NamedTuple):
    expected: jax.Array  # Before the row; NaN until there has been one.
    scale: jax.Array  # The mean size of a residual, before the row. It may be zero.
    estimate: jax.Array
    shift: jax.Array
    memory: jax.Array
    learned: jax.Array
    restart: jax.Array


class Raw(NamedTuple):
    """What a value was before a shape was taken from it. Sparse counts show only there."""

    repeated: jax.Array  # It equalled the one before.
    zero: jax.Array


def size_of(vector: jax.Array) -> jax.Array:
    """The norm of a vector without NaNs; infinite where it overflows."""
    if vector.ndim == 0:
        return jnp.abs(vector)
    return jnp.nan_to_num(length(vector).value, nan=jnp.inf, posinf=jnp.inf)


def overlap_after(overlap: jax.Array, rate: Scalar, one: jax.Array, other: jax.Array) -> jax.Array:
    """Move a running mean of cos² toward that of two vectors, unless one of them is zero."""
    if one.size == 1:
        return overlap
    square = total(one / size_of(one) * (other / size_of(other))) ** 2
    moved = overlap + rate * (jnp.where(jnp.isfinite(square), square, overlap) - overlap)
    return jnp.maximum(moved, 1 / one.size)


def _known(difference: jax.Array) -> jax.Array:
    return jnp.where(jnp.isnan(difference), 0, difference)


@component
class Level:
    """Follows the mean of a stream. A value that is not finite is missing."""

    patience: Scalar

    def init(self, like: jax.Array | None = None) -> LevelState:
        """Start a scalar level with no estimate, or one that is ``like`` until the first row."""
        estimate = jnp.full((), jnp.nan, float) if like is None else like
        center = _known(estimate)
        return LevelState(
            bank.start(center, START_GAIN),
            gate.init(center.dtype),
            skew.init(center),
            window.empty(center),
            jnp.ones((), center.dtype),
            estimate,
        )

    def start(self, summary: dict[str, jax.Array]) -> LevelState:
        """Carry on from a stored summary's level and scale."""
        first, rows = self.init(summary["level"]), summary["rows"]
        known = {"scale": summary["scale"], "seen": jnp.minimum(rows, window.ROWS), "age": rows}
        return dataclasses.replace(
            first,
            bank=bank.start(first.bank.center, summary["gain"]),
            gate=dataclasses.replace(first.gate, **known),
            window=window.push(first.window, summary["level"]),
        )

    def carried(self, state: LevelState, drift: jax.Array, steps: jax.Array) -> LevelState:
        """The state some steps after its last value, and moved by a drift.

        Steps without a value count toward the patience: after a long silence, three far rows are a
        new level.
        """
        silent = steps > self.patience
        doubt = jnp.where(silent, jnp.maximum(self.patience - 2, 0), state.gate.doubt)
        return dataclasses.replace(
            state,
            bank=dataclasses.replace(state.bank, center=state.bank.center + drift),
            gate=dataclasses.replace(state.gate, doubt=doubt),
            window=jnp.where(silent & ~gate.warming(state.gate), jnp.nan, state.window),
            estimate=state.estimate + drift,
        )

    def bridged(self, state: LevelState, drift: jax.Array, value: jax.Array) -> LevelState:
        """The state after a long gap, over which a drift may have gone on or stopped.

        The value shows how far it went. That is one noisy row, so the next few count for more.
        """
        move = jnp.clip(value - state.bank.center, jnp.minimum(drift, 0), jnp.maximum(drift, 0))
        doubt = jnp.minimum(gate.in_scales(state.gate, jnp.abs(drift)), 1) ** 2
        gains = jnp.maximum(state.bank.gains, doubt)
        moved = dataclasses.replace(state.bank, center=state.bank.center + move, gains=gains)
        return dataclasses.replace(state, bank=moved, estimate=state.estimate + move)

    def step(
        self, state: LevelState, value: jax.Array, raw: Raw | None = None
    ) -> tuple[LevelState, LevelInfo]:
        repeated, zero = raw or (False, False)
        present = jnp.any(jnp.isfinite(value))
        largest = jnp.finfo(value.dtype).max / HEADROOM
        value = jnp.where(jnp.isfinite(value), jnp.clip(value, -largest, largest), jnp.nan)
        center, scale = state.bank.center, state.gate.scale
        residual = _known(center - value)
        size, change = size_of(residual), size_of(_known(value - state.window[0]))
        change = jnp.where(repeated, 0, change)
        judged, verdict = gate.judge(
            state.gate, size, change, self.patience, bank.rate(state.bank), zero
        )

        corner = WIDE_CLIP + (CLIP - WIDE_CLIP) * state.overlap
        residuals = jnp.where(jnp.isnan(value)[None], 0, residual[None] + state.bank.offsets)
        sizes = gate.in_scales(state.gate, jax.vmap(size_of)(residuals))
        surprises = bank.huber(sizes, corner) / state.overlap
        cut_off = residual * (1 - corner / jnp.maximum(gate.in_scales(state.gate, size), corner))
        overlap_rate = jnp.maximum(OVERLAP_RATE, 2 / (judged.age + 2))
        clip_norm = corner * scale * (1 + bank.gain(state.bank) / 2)  # Wandering is not noise.
        learned = (
            bank.learn(state.bank, residuals, surprises, clip_norm),
            skew.update(state.skew, cut_off, scale),
            overlap_after(state.overlap, overlap_rate, residual, _known(center - state.window[0])),
        )
        experts, gap, overlap = select(
            present & verdict.learn, learned, (state.bank, state.skew, state.overlap)
        )
        judged, recent = select(
            present, (judged, window.push(state.window, value)), (state.gate, state.window)
        )

        def settle() -> tuple[jax.Array, jax.Array]:
            rows = window.newest(recent, verdict.rows)
            middle = window.median(rows)
            distances = jax.vmap(size_of)(_known(rows - middle[None]))
            filled = jnp.any(~jnp.isnan(rows.reshape(window.ROWS, -1)), axis=1)
            spread = window.typical(jnp.where(filled, distances, jnp.nan))
            return jnp.where(jnp.isnan(middle), center, middle), spread

        restart = present & verdict.restart
        middle, spread = rarely(restart, settle, (center, scale))
        fresh = bank.start(middle, START_GAIN), gate.restarted(judged, spread)
        experts, judged = select(restart, fresh, (experts, judged))
        # The first events of sparse counts were dropped, but were no outliers.
        woken = zero & ~restart & (scale == 0) & (judged.scale > 0)
        dropped = _known(state.window[0] - center) * per(judged.scale, change) * judged.sparks
        share = jnp.minimum(bank.rate(state.bank), 1 / (window.ROWS + gate.SPARKS))
        center_now = jnp.where(woken, experts.center + share * dropped, experts.center)
        experts = dataclasses.replace(experts, center=center_now)
        experts, judged, gap = computed_once((experts, judged, gap))
        gap = skew.rescaled(gap, judged.scale)

        rate = bank.rate(experts)
        estimate = experts.center - (1 - rate) * skew.correction(gap)
        estimate = jnp.where(present, estimate, state.estimate)
        # A run of far rows around the old level is a change of the noise, not a shift.
        shift = restart & verdict.persisted & (size_of(middle - center) > 1.5 * spread)
        taught = present & verdict.learn
        info = LevelInfo(state.estimate, scale, estimate, shift, 1 / rate, taught, restart)
        return LevelState(experts, judged, gap, recent, overlap, estimate), info
