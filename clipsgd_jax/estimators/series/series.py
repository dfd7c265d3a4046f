"""The predictor behind ``track``: a clock, cycles, a robust level, and a forecaster on them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.protocol import select_state
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.data.durations import LEAP_STEPS
from clipsgd_jax.estimators.alarms.detector import Reading
from clipsgd_jax.estimators.alarms.evidence import Shown
from clipsgd_jax.estimators.alarms.noise_profile import Phase
from clipsgd_jax.estimators.series.bias import Bias, BiasState
from clipsgd_jax.estimators.series.clock import Tick
from clipsgd_jax.estimators.series.cycles import Cycles, CyclesState, Lesson, Shaped
from clipsgd_jax.estimators.series.drift import Drift
from clipsgd_jax.estimators.series.envelope import LARGEST, Envelope, Sighting
from clipsgd_jax.estimators.series.forecaster import Ask, Forecaster, Outcome, Predicted
from clipsgd_jax.estimators.series.frame import Frame
from clipsgd_jax.estimators.series.knots import IS_LOG, SLOW
from clipsgd_jax.estimators.series.level import Level, LevelInfo, Raw
from clipsgd_jax.stats.arithmetic import per
from clipsgd_jax.stats.band import Edges

SeriesState = dict[str, Any]  # An entry for each part, and the estimate as "params".


class Expected(NamedTuple):
    made: Predicted
    cycles: tuple[CyclesState, Shaped] | None  # The state has the row's knots in hand.


class Trial(NamedTuple):
    """A value after a leap in time may have a wrong stamp, so only the robust level learns it."""

    is_open: jax.Array  # This row's is such a value,
    was_open: jax.Array  # or the last value was.
    corrected: jax.Array  # The last row's stamp has turned out to be wrong.


class SeriesInfo(NamedTuple):
    reading: Reading
    memory: jax.Array
    settled: jax.Array | None  # What came before this row was still learning a named shape.


def _regressors(expected: Expected) -> jax.Array:
    """The prediction, then each cycle's slow shape as it was learned, or NaN."""
    if not expected.cycles:
        return expected.made.mean[None]
    _, shaped = expected.cycles
    return jnp.append(expected.made.mean, jnp.where(shaped.known, shaped.shapes[:, SLOW], jnp.nan))


@component
class SeriesModel:
    """The estimate is the robust level of the rows less their slowly learned shape, plus that.

    Attributes:
        floor: of logarithms, as a share of the values' mean magnitude.
        horizon: in steps: where forecasts are judged without a cycle. With one they are judged a
            cycle ahead, or at ``most_horizon``.
        burst: a run of this many far rows is no part of the mean.
        often_zero: a share of the last few rows.
        young: in rows: when the bias counts for half of such a series' mean.
    """

    cycles: Cycles | None
    level: Level
    drift: Drift
    envelope: Envelope
    forecaster: Forecaster
    bias: Bias
    floor: Scalar = 0.01
    horizon: Scalar = 12.0
    most_horizon: Scalar = 48.0
    burst: Scalar = 3.0
    often_zero: Scalar = 0.3
    young: Scalar = 50.0

    def init(self) -> SeriesState:
        names = "cycles", "level", "drift", "envelope", "forecaster", "bias"
        state = {name: part.init() for name in names if (part := getattr(self, name))}
        return state | {"params": state["level"].estimate}

    def predict(self, state: SeriesState, tick: Tick) -> Expected:
        envelope, cycles = state["envelope"], None
        trusted = jnp.clip(state["params"], -LARGEST, LARGEST)[None]
        shapes, horizon = jnp.zeros(1), jnp.asarray(self.horizon)
        if self.cycles:
            held, place = self.cycles.advance(state["cycles"], tick)
            limits = self.envelope.predict(envelope, trusted)
            shaped = self.cycles.predict(held, (place, limits))
            cycles, shapes = (held, shaped), jnp.append(shapes, jnp.sum(shaped.shrunk, axis=0))
            trusted = jnp.append(trusted, shaped.vouched)
            cycle = self.cycles.shortest(place)
            horizon = jnp.where(cycle < jnp.inf, jnp.minimum(cycle, self.most_horizon), horizon)
        limits = self.envelope.allowed(envelope, trusted, tick.elapsed)
        frame = Frame(shapes, self.floor * envelope.size, envelope.positive, limits)
        ask = computed_once(Ask(frame, tick.elapsed, horizon))
        return Expected(self.forecaster.predict(state["forecaster"], ask), cycles)

    def shown(self, state: SeriesState, expected: Expected) -> tuple[jax.Array, ...]:
        """The prediction and the edges of its band. Before any value, it is NaN with no edges."""
        made = expected.made
        nothing = jnp.isnan(state["params"])
        edges = select(
            jnp.isinf(made.edges.upper), Edges(-made.edges.upper, made.edges.upper), made.edges
        )
        return jnp.where(nothing, jnp.nan, made.mean), *edges

    def mean(self, state: SeriesState, expected: Expected) -> jax.Array:
        """The mean of a row, where the prediction is its median."""
        made, frame, level = expected.made, expected.made.ask.frame, state["level"]
        bias = self.bias.predict(
            state["bias"], _regressors(expected), made.far_share, frame.positive
        )
        # The median of a series that is often zero says little, so until there are errors enough
        # to correct it, the robust level stands in.
        sparse = jnp.mean(level.window == 0) > self.often_zero
        young = sparse / (1 + (state["bias"].rows[0] / self.young) ** 2)
        bias += jnp.where(sparse, young * (level.estimate - made.mean - bias), 0)
        return jnp.where(jnp.isnan(state["params"]), jnp.nan, frame.floored(made.mean + bias))

    def _follow(
        self, state: SeriesState, rest: jax.Array, steps: jax.Array, raw: Raw | None
    ) -> tuple[SeriesState, LevelInfo]:
        """Move the robust level and its drift."""
        before, drift = state["level"], self.drift.predict(state["drift"], steps)
        is_gap = steps > LEAP_STEPS
        carried = self.level.carried(before, jnp.where(is_gap, 0, drift), steps)
        furthest = jnp.where(is_gap, self.drift.furthest(state["drift"], steps), 0)
        carried = self.level.bridged(carried, furthest, rest)
        level, info = self.level.step(select(jnp.isfinite(rest), carried, before), rest, raw)
        info = computed_once(info)
        move = (level.bank.center - before.bank.center) / steps
        drifting = select(info.learned, self.drift.update(state["drift"], move)[0], state["drift"])
        return {"level": level, "drift": select(info.restart, self.drift.init(), drifting)}, info

    def _learn(
        self, state: SeriesState, expected: Expected, seen: Sighting, shift: jax.Array
    ) -> tuple[SeriesState, Lesson]:
        """Vet a value, teach the forecaster and the bias, and say what the cycles may learn."""
        envelope, verdict = self.envelope.update(state["envelope"], seen)
        made = expected.made
        frame, moved = made.ask.frame, verdict.renewed | shift
        floor = jnp.where(verdict.renewed, self.floor * envelope.size, frame.floor)
        frame = frame._replace(floor=floor)
        stand_in = jnp.where(verdict.renewed, seen.estimate, made.mean)
        cleaned = jnp.where(verdict.accepted, seen.value, stand_in)
        forecaster, foreseen = self.forecaster.update(
            state["forecaster"],
            made._replace(ask=made.ask._replace(frame=frame)),
            Outcome(
                seen.value, jnp.where(moved, seen.estimate, cleaned), seen.scale, shift, verdict
            ),
        )
        raw, values = frame.channels(seen.value)[1:], frame.channels(cleaned)[1:]
        noise = jnp.where(IS_LOG, per(seen.scale, envelope.size), seen.scale)
        lesson = Lesson(values, raw - values, noise, moved, made.ask.steps)
        bias = self._measured(state, expected, seen, foreseen)
        return {"envelope": envelope, "forecaster": forecaster, "bias": bias}, lesson

    def _measured(
        self, state: SeriesState, expected: Expected, seen: Sighting, foreseen: jax.Array
    ) -> BiasState:
        """Teach the bias a row's error, unless the robust level takes one so large for corrupt."""
        bias, gate, median = state["bias"], state["level"].gate, expected.made.mean
        reach, error, lead = gate.reach * gate.scale, seen.value - median, median - foreseen
        sound = (jnp.abs(error) < reach) & (gate.doubt < self.burst)
        after = self.bias.update(bias, _regressors(expected), error)
        after = select(jnp.abs(lead) < reach, self.bias.compared(after, lead), after)
        return select(seen.restarted, self.bias.init(), select(sound, after, bias))

    def _relative(self, frame: Frame, value: jax.Array, mean: jax.Array) -> jax.Array:
        """An error as a ratio where the values are positive, in the units of a typical one."""
        ratio = per(jnp.maximum(value, 0) + frame.floor, mean + frame.floor)
        logarithms = frame.positive & (frame.floor > 0) & (value >= 0)
        return jnp.where(logarithms, jnp.log(ratio) * frame.floor / self.floor, value - mean)

    def update(
        self, state: SeriesState, expected: Expected, value: jax.Array, trial: Trial
    ) -> tuple[SeriesState, SeriesInfo]:
        made, present = expected.made, jnp.isfinite(value)
        learns = present & ~trial.is_open
        shape, vouched, excused = jnp.zeros(()), jnp.full(1, jnp.nan), jnp.array(False)
        if self.cycles and expected.cycles:
            held, shaped = expected.cycles
            shape, vouched = made.ask.frame.shapes[1 + SLOW], shaped.vouched
            excused = self.cycles.explains(held, shaped, value)
        rest = jnp.where(excused, jnp.nan, value - shape)
        steps = jnp.where(trial.was_open, 1, made.ask.steps)
        raw = Raw(value == state["envelope"].last, value == 0) if self.cycles else None
        followed, info = self._follow(state, rest, steps, raw)
        sizes = value, info.estimate + shape, followed["level"].gate.scale
        value, estimate, scale = (jnp.clip(each, -LARGEST, LARGEST) for each in sizes)
        seen = Sighting(value, estimate, scale, info.restart, vouched)
        after, lesson = self._learn(state, expected, seen, info.shift)
        followed["params"] = jnp.where(present, info.estimate + shape, state["params"])

        shown = Shown(value, *self.shown(state, expected))
        # Of the two predictions the nearer is judged, since the blend may have followed a spike.
        frame, blind, settled, phase = made.ask.frame, jnp.array(False), None, None
        by_level = frame.floored(info.expected + shape)
        is_nearer = jnp.abs(value - by_level) < jnp.abs(value - made.mean)
        nearer = jnp.where(is_nearer, by_level, made.mean)
        # If the stamp is wrong, the row carries on from the last estimate.
        carries_on = jnp.abs(value - state["params"]) < jnp.abs(value - nearer)
        nearer = jnp.where(trial.is_open & carries_on, frame.floored(state["params"]), nearer)
        error = value - nearer
        if self.cycles and expected.cycles:
            # As a ratio, zero is far below any mean. But it is no error if that is within noise.
            usual_zero = (value == 0) & (jnp.abs(by_level) < info.scale)
            error = jnp.where(usual_zero, 0, self._relative(frame, value, nearer))
            after["cycles"], tested = self.cycles.update(held, shaped, lesson)
            if self.cycles.given:
                blind, settled = self.cycles.is_blind(shaped), tested & learns
            phase = Phase(*self.cycles.phase(shaped.place), state["forecaster"].near.usual)
        reading = Reading(
            shown,
            info.scale,
            value,
            jnp.where(blind, jnp.nan, jnp.clip(rest, -LARGEST, LARGEST) + 0 * rest),
            info.expected,
            info.estimate,
            info.scale,
            value - state["params"],
            error,
            info.shift & ~blind,
            phase,
        )
        after = select_state(learns, after, {name: state[name] for name in after})
        return followed | after, SeriesInfo(reading, info.memory, settled)
