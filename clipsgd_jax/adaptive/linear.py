"""Self-tuning linear models: least squares and logistic, on features as they are given."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive import bank, gate, skew, window
from clipsgd_jax.adaptive.bank import Bank
from clipsgd_jax.adaptive.gate import Gate
from clipsgd_jax.adaptive.level import size_of
from clipsgd_jax.adaptive.skew import Skew
from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.clipping import Outer
from clipsgd_jax.core.pytree import Scalar, component, select, static

CLIP = 1.2
EVIDENCE = 1.0
START_GAIN = 2.0
LEVERAGE = 2.0  # Features longer than this many typical lengths count against their row.
LENGTH_RATE = 0.01
LOGIT_UNIT = 4.0  # One over the logistic loss's largest curvature.
LOGIT_EVIDENCE = 1.0
LOGIT_START_GAIN = 1.0


class Row(NamedTuple):
    """One sample. Steps go along ``direction``: the features, or those times a preconditioner."""

    features: jax.Array
    target: jax.Array
    direction: jax.Array
    length: jax.Array  # √(features · direction)
    dimension: Scalar

    @property
    def present(self) -> jax.Array:
        return jnp.all(jnp.isfinite(self.target)) & jnp.all(jnp.isfinite(self.features))


class LinearInfo(NamedTuple):
    prediction: jax.Array  # Before the row.
    scale: jax.Array  # The mean size of a residual, before the row.
    shift: jax.Array
    memory: jax.Array
    learned: jax.Array


@component
class LinearState:
    """``length`` is the features' typical length. The windows hold what a restart needs."""

    bank: Bank
    gate: Gate
    skew: Skew
    length: jax.Array
    targets: jax.Array
    errors: jax.Array
    lengths: jax.Array


@component
class LogisticState:
    bank: Bank
    length: jax.Array
    seen: jax.Array
    lengths: jax.Array


def predict(params: jax.Array, features: jax.Array) -> jax.Array:
    """θᵀx as a sum of products, kept finite."""
    column = jnp.expand_dims(features, range(1, params.ndim))
    return jnp.nan_to_num(jnp.sum(column * params, axis=0))


def _relative(length: jax.Array, typical: jax.Array) -> jax.Array:
    return jnp.where(typical > 0, jnp.minimum(length / typical, 1e15), 1)


def _typical_after(typical: jax.Array, length: jax.Array, rate: Scalar) -> jax.Array:
    """Move a winsorised root mean square toward one more length."""
    square = jnp.minimum(_relative(length, typical), LEVERAGE) ** 2
    return jnp.where(typical > 0, typical * jnp.sqrt(1 + rate * (square - 1)), length)


def _learn(
    experts: Bank,
    row: Row,
    typical: jax.Array,
    residuals: jax.Array,
    surprises: jax.Array,
    clip_residual: Scalar,
    curvature: jax.Array,
) -> Bank:
    unit = 1 / jnp.where(typical > 0, typical, jnp.inf)
    direction = row.direction * unit
    return bank.learn(
        experts,
        Outer(direction, residuals),
        surprises,
        clip_residual * size_of(direction),
        unit=unit,
        curvature=curvature,
        dilution=row.dimension,
    )


@component
class LeastSquares:
    """Regression. With ``intercept``, the last feature is the constant 1."""

    patience: Scalar
    intercept: bool = static(default=False)

    def init(self, params: jax.Array) -> LinearState:
        target, zero = jnp.zeros_like(params[0]), jnp.zeros((), params.dtype)
        return LinearState(
            bank.start(params, START_GAIN),
            gate.init(params.dtype),
            skew.init(target),
            zero,
            window.empty(target),
            window.empty(target),
            window.empty(zero),
        )

    def params(self, state: LinearState) -> jax.Array:
        center = state.bank.center
        if not self.intercept:
            return center
        return center.at[-1].add(-skew.correction(state.skew))

    def _settle(self, state: LinearState, rows: jax.Array) -> tuple[jax.Array, ...]:
        """Keep the slopes or zero them, whichever fits the window better, and measure the fit."""

        def fit(errors: jax.Array) -> tuple[jax.Array, jax.Array]:
            errors = window.newest(errors, rows)
            middle = window.median(errors) if self.intercept else jnp.zeros_like(errors[0])
            filled = ~jnp.isnan(window.newest(state.lengths, rows))
            sizes = jax.vmap(size_of)(errors - middle[None])
            return middle, window.typical(jnp.where(filled, sizes, jnp.nan))

        kept, dropped = fit(state.errors), fit(state.targets)
        keep = (kept[1] <= 2 * dropped[1]) & jnp.all(jnp.isfinite(state.bank.center))
        middle, spread = select(keep, kept, dropped)
        center = jnp.where(keep, state.bank.center, 0)
        center = center.at[-1].set(middle) if self.intercept else center
        return center, spread, window.median(window.newest(state.lengths, rows))

    def step(self, state: LinearState, row: Row) -> tuple[LinearState, LinearInfo]:
        center, scale = state.bank.center, state.gate.scale
        slopes = predict(center[:-1], row.features[:-1]) if self.intercept else 0
        fitted = slopes + center[-1] if self.intercept else predict(center, row.features)
        residual = fitted - row.target
        relative = _relative(row.length, state.length)
        leverage = jnp.maximum(relative / LEVERAGE, 1)
        size = size_of(residual) * leverage
        change = size_of(row.target - state.targets[0])
        judged, verdict = gate.judge(state.gate, size, change, self.patience)

        residuals = residual[None] + jax.vmap(predict, (0, None))(state.bank.offsets, row.features)
        sizes = gate.in_scales(state.gate, jax.vmap(size_of)(residuals))
        corner = CLIP / leverage
        surprises = EVIDENCE * bank.huber(sizes, corner) / leverage
        cut_off = residual * (1 - CLIP / jnp.maximum(gate.in_scales(state.gate, size), CLIP))
        rate = jnp.maximum(LENGTH_RATE, 1 / (judged.age + 1))
        learned = (
            _learn(
                state.bank, row, state.length, residuals, surprises, corner * scale, relative**2
            ),
            skew.update(state.skew, cut_off, scale),
            _typical_after(state.length, row.length, rate),
        )
        experts, gap, typical = select(
            verdict.learn, learned, (state.bank, state.skew, state.length)
        )
        error = row.target - (slopes if self.intercept else fitted)
        after = LinearState(
            experts,
            judged,
            gap,
            typical,
            window.push(state.targets, row.target),
            window.push(state.errors, jnp.nan_to_num(error)),
            window.push(state.lengths, row.length),
        )

        restart = row.present & verdict.restart
        center, spread, typical = rarely(
            restart, lambda: self._settle(after, verdict.rows), (center, scale, typical)
        )
        fresh = bank.start(center, START_GAIN), gate.restarted(judged, spread)
        experts, judged = select(restart, fresh, (experts, judged))
        gap = skew.rescaled(gap, judged.scale)
        after = LinearState(
            experts, judged, gap, typical, after.targets, after.errors, after.lengths
        )
        after = select(row.present, after, state)
        return after, LinearInfo(
            predict(self.params(state), row.features),
            scale,
            restart & verdict.persisted,
            row.dimension / bank.rate(after.bank),
            row.present & verdict.learn,
        )


@component
class Logistic:
    """Classification, with labels 0 and 1. A residual is at most 1, so no row is dropped."""

    def init(self, params: jax.Array) -> LogisticState:
        zero = jnp.zeros((), params.dtype)
        return LogisticState(bank.start(params, LOGIT_START_GAIN), zero, zero, window.empty(zero))

    def params(self, state: LogisticState) -> jax.Array:
        return state.bank.center

    def step(self, state: LogisticState, row: Row) -> tuple[LogisticState, LinearInfo]:
        lengths = window.push(state.lengths, row.length)
        typical = rarely(
            row.present & (state.seen < 3 * window.ROWS),
            lambda: window.median(lengths),
            _typical_after(state.length, row.length, LENGTH_RATE),
        )
        relative = _relative(row.length, typical)
        leverage = jnp.maximum(relative / LEVERAGE, 1)

        logit = predict(state.bank.center, row.features)
        logits = logit[None] + jax.vmap(predict, (0, None))(state.bank.offsets, row.features)
        residuals = jax.nn.sigmoid(logits) - row.target[None]
        losses = jax.nn.softplus(jnp.clip(logits, -8, 8) * (1 - 2 * row.target[None]))
        surprises = LOGIT_EVIDENCE * jax.vmap(jnp.sum)(losses) / leverage**2
        probability = jax.nn.sigmoid(logit)
        bend = 4 * jnp.mean(probability * (1 - probability))
        curvature = relative**2 * jnp.maximum(bend, 1 - 1 / leverage)
        experts = _learn(
            state.bank,
            row,
            typical,
            LOGIT_UNIT * residuals,
            surprises,
            LOGIT_UNIT / leverage**2,
            curvature,
        )
        seen = jnp.minimum(state.seen + 1, 3 * window.ROWS)
        after = select(row.present, LogisticState(experts, typical, seen, lengths), state)
        memory = row.dimension / bank.rate(after.bank)
        return after, LinearInfo(
            probability, jnp.ones_like(typical), jnp.zeros((), bool), memory, row.present
        )
