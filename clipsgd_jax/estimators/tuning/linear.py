"""Self-tuning linear models: least squares and logistic, on features as they are given."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import component, select
from clipsgd_jax.estimators.series.level import size_of
from clipsgd_jax.estimators.tuning import weights
from clipsgd_jax.estimators.tuning.weights import LinearRow, Weights
from clipsgd_jax.stats import window
from clipsgd_jax.stats.arithmetic import huber
from clipsgd_jax.stats.bank import Bank
from clipsgd_jax.stats.gate import Gate, GateState

CLIP = 1.3  # In scales.
START_GAIN = 2.0
LENGTH_RATE = 0.01
RECENT_RATE, CONVERGING = 0.1, 0.45
LOGIT_UNIT = 3.0  # A little under one over the logistic loss's largest curvature.
LOGIT_START_GAIN = 1.0
LEAST_BEND = 0.15  # Even a sure prediction counts for something, or gains would only grow.
LOGIT_WARM_UP = 3 * window.ROWS
SUREST = 14.0  # The largest logit reported: about a million to one.
TRUST_MEMORY = 4000
TRUST_STEP = 8.0


class LinearInfo(NamedTuple):
    memory: jax.Array
    learned: jax.Array


@component
class LinearState:
    """
    Attributes:
        recent: the mean size of the last few residuals, in scales.
        targets, errors, lengths: windows. An error is a target less the slopes' part of it.
    """

    weights: Weights
    gate: GateState
    recent: jax.Array
    targets: jax.Array
    errors: jax.Array
    lengths: jax.Array


@component
class LogisticState:
    """Fast rates make the logits too large; ``trust``, at most 1, scales them back."""

    weights: Weights
    trust: jax.Array
    seen: jax.Array
    lengths: jax.Array


@component
class TunedLeastSquares:
    """Regression through the origin."""

    gate: Gate
    bank: Bank = Bank()

    def init(self, slopes: jax.Array) -> LinearState:
        target, zero = jnp.zeros_like(slopes[0]), jnp.zeros((), slopes.dtype)
        return LinearState(
            Weights(self.bank.init(slopes, START_GAIN), zero),
            self.gate.init(slopes.dtype),
            zero + 1,
            window.empty(target),
            window.empty(target),
            window.empty(zero),
        )

    def params(self, state: LinearState) -> jax.Array:
        return state.weights.slopes.center

    def _restart(self, state: LinearState, rows: jax.Array) -> tuple[Weights, GateState]:
        """Keep the slopes, or zero them if that fits the window far better; measure the fit."""
        lengths = window.newest(state.lengths, rows)

        def fit(errors: jax.Array) -> jax.Array:
            sizes = jax.vmap(size_of)(window.newest(errors, rows))
            return self.gate.scale_of(jnp.where(jnp.isnan(lengths), jnp.nan, sizes))

        kept, dropped, slopes = fit(state.errors), fit(state.targets), state.weights.slopes.center
        keep = (kept <= 2 * dropped) & jnp.all(jnp.isfinite(slopes))
        fresh = Weights(
            self.bank.init(jnp.where(keep, slopes, 0), START_GAIN), window.median(lengths)
        )
        return fresh, self.gate.restarted(state.gate, jnp.where(keep, kept, dropped))

    def step(self, state: LinearState, row: LinearRow) -> tuple[LinearState, LinearInfo]:
        scale = state.gate.scale
        explained = weights.dot(state.weights.slopes.center, row.features)
        residual = explained - row.target
        leverage = weights.leverage(state.weights, row)
        size = size_of(residual)
        change = size_of(row.target - state.targets[0])
        judged, verdict = self.gate.update(state.gate, size, change)

        # A converging fit outruns the scale, and a scale that is too large hides the best expert.
        z = state.gate.in_scales(size)
        recent = state.recent + RECENT_RATE * (change > 0) * (jnp.minimum(z, 2) - state.recent)
        shrink = RECENT_RATE * (change > 0) * (recent < CONVERGING)
        judged = judged._replace(scale=judged.scale * (1 - shrink))

        def judge(difference: jax.Array) -> tuple[jax.Array, jax.Array]:
            miss = state.gate.in_scales(size_of(residual + difference))
            return residual + difference, huber(miss, CLIP / leverage) / leverage

        rate = jnp.maximum(LENGTH_RATE, 1 / (judged.age + 1))
        learned = weights.learn(
            self.bank, state.weights, row, judge, CLIP * scale / leverage, 1.0, rate
        )
        fit = select(verdict.learn, learned, state.weights)
        after = LinearState(
            fit,
            judged,
            recent,
            window.push(state.targets, row.target),
            window.push(state.errors, jnp.nan_to_num(row.target - explained)),
            window.push(state.lengths, row.length),
        )
        restart = row.present & verdict.restart
        fit, judged = rarely(restart, lambda: self._restart(after, verdict.rows), (fit, judged))
        after = dataclasses.replace(after, weights=fit, gate=judged)
        after = select(row.present, after, state)
        return after, LinearInfo(weights.memory(after.weights, row), row.present & verdict.learn)


@component
class Logistic:
    """Classification, with labels 0 and 1. A residual is at most 1, so no row is dropped."""

    bank: Bank = Bank()

    def init(self, slopes: jax.Array) -> LogisticState:
        zero = jnp.zeros((), slopes.dtype)
        first = Weights(self.bank.init(slopes, LOGIT_START_GAIN), zero)
        return LogisticState(first, zero + 1, zero, window.empty(zero))

    def params(self, state: LogisticState) -> jax.Array:
        return state.trust * state.weights.slopes.center

    def step(self, state: LogisticState, row: LinearRow) -> tuple[LogisticState, LinearInfo]:
        lengths = window.push(state.lengths, row.length)
        warming = row.present & (state.seen < LOGIT_WARM_UP)
        typical = rarely(warming, lambda: window.median(lengths), state.weights.length)
        fit = dataclasses.replace(state.weights, length=typical)
        leverage = weights.leverage(fit, row)
        logit = weights.dot(fit.slopes.center, row.features)

        def judge(difference: jax.Array) -> tuple[jax.Array, jax.Array]:
            wrong_way = (logit + difference) * (1 - 2 * row.target)
            surprise = jnp.sum(jax.nn.softplus(jnp.minimum(wrong_way, 30))) / leverage**2
            return LOGIT_UNIT * (jax.nn.sigmoid(logit + difference) - row.target), surprise

        probability = jax.nn.sigmoid(logit)
        bend = 4 * jnp.mean(probability * (1 - probability))
        bend = jnp.maximum(bend, jnp.maximum(LEAST_BEND, 1 - 1 / leverage))
        fit = weights.learn(self.bank, fit, row, judge, LOGIT_UNIT / leverage**2, bend, LENGTH_RATE)

        reported = jax.nn.sigmoid(jnp.clip(state.trust * logit, -SUREST, SUREST))
        slope = (
            jnp.clip(jnp.mean((reported - row.target) * state.trust * logit), -8, 8) / leverage**2
        )
        trust = state.trust * jnp.exp(-TRUST_STEP * slope / (state.seen + 50))
        seen = jnp.minimum(state.seen + 1, TRUST_MEMORY)
        after = LogisticState(fit, jnp.clip(trust, 0.01, 1), seen, lengths)
        after = select(row.present, after, state)
        return after, LinearInfo(weights.memory(after.weights, row), row.present)
