"""The predictor behind ``track``: cycles, a robust level, and a forecaster on them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.protocol import select_state
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.data.durations import LEAP_STEPS, WEEK
from clipsgd_jax.estimators.alarms.detection import SeriesReading
from clipsgd_jax.estimators.alarms.evidence import Shown
from clipsgd_jax.estimators.alarms.noise_profile import Phase
from clipsgd_jax.estimators.series.bias import Bias, BiasState
from clipsgd_jax.estimators.series.bounds import Bounds
from clipsgd_jax.estimators.series.clock import Tick
from clipsgd_jax.estimators.series.cycles import Cycles, CyclesInput, CyclesState, Shapes
from clipsgd_jax.estimators.series.drift import Drift
from clipsgd_jax.estimators.series.effects.effects import Effects, Foreseen, Surroundings
from clipsgd_jax.estimators.series.envelope import Envelope, EnvelopeInput
from clipsgd_jax.estimators.series.finder import Finder
from clipsgd_jax.estimators.series.forecaster import Forecaster, Observation, Predicted, Query
from clipsgd_jax.estimators.series.frame import Frame, of_slow
from clipsgd_jax.estimators.series.knots import IS_LOG, SLOW
from clipsgd_jax.estimators.series.level import Level, LevelInfo, RawValue
from clipsgd_jax.estimators.series.periods import FOUND
from clipsgd_jax.stats.arithmetic import Limits, bounded, per

Parts = dict[str, Any]  # A series' state: an entry for each part, and the estimate as "params".
SERIES_PARTS = "cycles", "finder", "effects", "level", "drift", "envelope", "forecaster", "bias"


class Expected(NamedTuple):
    made: Predicted
    tick: Tick
    cycles: tuple[CyclesState, Shapes] | None  # The state has been advanced to the row's knots.
    foreseen: Foreseen | None
    effect: jax.Array  # The holiday's and the covariates', under each of the frame's shapes.

    @property
    def shape(self) -> jax.Array:
        """The sum of the slow shapes and the effects, which the robust level leaves out."""
        return self.made.query.frame.shapes[1 + SLOW if self.cycles else 0]


class Trial(NamedTuple):
    """A value after a leap in time may have a wrong stamp, so only the robust level learns it."""

    is_open: jax.Array  # This row's is such a value.
    was_open: jax.Array  # The last value was.
    corrected: jax.Array  # The last row's stamp has turned out to be wrong.


class SeriesReport(NamedTuple):
    reading: SeriesReading
    memory: jax.Array
    # A named or found cycle has just been learned, so the errors so far are not typical.
    settled: jax.Array | None


def _regressors(expected: Expected) -> jax.Array:
    """The prediction, then each cycle's slow shape as it was learned, or NaN."""
    if not expected.cycles:
        return expected.made.mean[None]
    _, shapes = expected.cycles
    return jnp.append(expected.made.mean, jnp.where(shapes.known, shapes.learned[:, SLOW], jnp.nan))


def _nearer(value: jax.Array, one: jax.Array, otherwise: jax.Array) -> jax.Array:
    return jnp.where(jnp.abs(value - one) < jnp.abs(value - otherwise), one, otherwise)


@component
class SeriesModel:
    """Gives two answers for a series. The arrangement is our own.

    The *estimate* is the robust level of the values less their slow shape, plus that shape. It
    ignores any burst shorter than the patience. The *prediction* is the forecaster's. It reacts
    sooner, and is shielded only from the values that lie far outside the envelope.

    Attributes:
        floor: added to values before their logarithms, as a share of their mean magnitude.
        horizon, most_horizon: in steps. Far forecasts are judged at the first if there is no
            cycle, and otherwise a cycle ahead, but no further than the second.
        long_gap: in steps. Over a longer gap the drift may have stopped, so it is not assumed.
        burst: a run of this many far rows is no part of the mean.
        lasting: after so many, the rest of a run judges no far forecast. It is an incident.
        often_zero: a series is sparse if more than this share of its last few rows are zero.
        young: in rows: when the bias counts for half of a sparse series' mean.
    """

    cycles: Cycles | None
    finder: Finder | None
    effects: Effects | None
    bounds: Bounds
    level: Level
    drift: Drift
    envelope: Envelope
    forecaster: Forecaster
    bias: Bias
    floor: Scalar = 0.01
    horizon: Scalar = 12.0
    most_horizon: Scalar = 48.0
    long_gap: Scalar = float(LEAP_STEPS)
    burst: Scalar = 3.0
    lasting: Scalar = 3.0
    often_zero: Scalar = 0.3
    young: Scalar = 50.0

    def init(self) -> Parts:
        state = {name: part.init() for name in SERIES_PARTS if (part := getattr(self, name))}
        return state | {"bounds": self.bounds.init(), "params": state["level"].estimate}

    def predict(self, state: Parts, tick: Tick, known: jax.Array) -> Expected:
        """``known`` holds the row's nearest holidays and its covariates."""
        envelope, cycles, foreseen = state["envelope"], None, None
        trusted = bounded(state["params"])[None]
        sums, horizon = jnp.zeros(1), jnp.asarray(self.horizon)
        if self.cycles:
            found = state["finder"].found if self.finder else None
            advanced, place = self.cycles.advance(state["cycles"], tick, found)
            shapes = self.cycles.predict(advanced, place, self.envelope.predict(envelope, trusted))
            cycles, sums = (advanced, shapes), jnp.append(sums, jnp.sum(shapes.shrunk, axis=0))
            trusted = jnp.append(trusted, shapes.established)
            cycle = self.cycles.shortest(place)
            horizon = jnp.where(cycle < jnp.inf, jnp.minimum(cycle, self.most_horizon), horizon)
        effect, doubt = jnp.zeros_like(sums), None
        if self.effects:
            around = self._surroundings(tick, cycles[1] if cycles else None)
            foreseen = self.effects.predict(state["effects"], known, around)
            effect = computed_once(foreseen.by_shape(foreseen.total))
            trusted = trusted.at[0].add(-state["effects"].last) + effect[0]
            doubt = foreseen.holiday.deviation[0] if foreseen.holiday else None
        limits = self.envelope.allowed(envelope, trusted, tick.elapsed)
        bounds = self.bounds.predict(state["bounds"], envelope.positive)
        limits = Limits(*map(bounds.hold, limits))
        frame = Frame(sums + effect, self.floor * envelope.size, envelope.positive, limits, bounds)
        query = computed_once(Query(frame, tick.elapsed, horizon, doubt))
        made = self.forecaster.predict(state["forecaster"], query)
        return Expected(made, tick, cycles, foreseen, effect)

    def _surroundings(self, tick: Tick, shapes: Shapes | None) -> Surroundings:
        if not (self.cycles and shapes):
            return Surroundings(tick, jnp.zeros(1), jnp.zeros(0), jnp.zeros(0))
        place = shapes.place
        is_week = jnp.abs(place.steps * tick.step - WEEK) < tick.step
        week = jnp.append(0, jnp.sum(is_week[:, None] * shapes.shrunk, axis=0))
        phases = jnp.where(place.active, self.cycles.shares(place), jnp.nan)
        return Surroundings(tick, of_slow(week), phases, place.steps)

    def shown(self, state: Parts, expected: Expected) -> tuple[jax.Array, ...]:
        """The prediction and the edges of its band. Before any value, it is NaN with no edges."""
        lower, upper = expected.made.edges
        prediction = jnp.where(jnp.isnan(state["params"]), jnp.nan, expected.made.mean)
        return prediction, jnp.where(jnp.isinf(upper), -upper, lower), upper

    def mean(self, state: Parts, expected: Expected) -> jax.Array:
        """The mean of a row, where the prediction is its median."""
        made, frame, level = expected.made, expected.made.query.frame, state["level"]
        bias = self.bias.predict(
            state["bias"], _regressors(expected), made.far_share, frame.positive
        )
        # The median of a series that is often zero says little, so until there are errors enough
        # to correct it, the robust level stands in.
        sparse = jnp.mean(level.window == 0) > self.often_zero
        young = sparse / (1 + (state["bias"].rows[0] / self.young) ** 2)
        bias += jnp.where(sparse, young * (level.estimate - made.mean - bias), 0)
        return jnp.where(jnp.isnan(state["params"]), jnp.nan, frame.bounds.hold(made.mean + bias))

    def update(
        self, state: Parts, expected: Expected, value: jax.Array, trial: Trial
    ) -> tuple[Parts, SeriesReport]:
        """Move the estimate, then teach the other parts, and say what the detectors should see."""
        present = jnp.isfinite(value)
        effects, expected = self._explained(state, expected, value, present & ~trial.is_open)
        rest = self._rest(expected, value)
        raw = RawValue(value == state["envelope"].last, value == 0) if self.cycles else None
        steps = jnp.where(trial.was_open, 1, expected.made.query.steps)
        followed, level = self._follow(state, rest, steps, raw)
        estimate = self.bounds.named.hold(level.estimate + expected.shape)
        followed["params"] = jnp.where(present, estimate, state["params"])

        value, estimate, scale = map(bounded, (value, estimate, followed["level"].gate.scale))
        established = expected.cycles[1].established if expected.cycles else jnp.full(1, jnp.nan)
        seen = EnvelopeInput(
            value, estimate, scale, level.restart, established + expected.effect[0]
        )
        if self.effects:
            rests = expected.made.query.frame.reduce_slow(estimate)
            effects = select(
                state["level"].gate.warming, self.effects.moved(effects, rests), effects
            )
            followed["effects"] = effects
        reach = self.envelope.noise_reach * scale
        recent = jnp.clip(
            followed["level"].window + expected.shape, estimate - reach, estimate + reach
        )
        learned, settled = self._learn(state, expected, seen, level.shift, recent)
        learns = present & ~trial.is_open
        learned = select_state(learns, learned, {name: state[name] for name in learned})

        reading = self._reading(state, expected, value, rest, level, trial)
        report = SeriesReport(reading, level.memory, None if settled is None else settled & learns)
        return followed | learned, report

    def _explained(
        self, state: Parts, expected: Expected, value: jax.Array, learns: jax.Array
    ) -> tuple[Any, Expected]:
        """Teach the effects a value. The other parts then see it less its effects in hindsight."""
        if not (self.effects and expected.foreseen):
            return None, expected
        foreseen, query, before = expected.foreseen, expected.made.query, state["effects"]
        rests = of_slow(query.frame.reduce(bounded(value)) + expected.effect)
        learned = self.effects.update(before, foreseen, rests, state["envelope"].size)
        learns &= (query.frame.floor > 0) | (not self.cycles)  # Or there are no logarithms yet.
        effects, total = select(learns, learned, (before, foreseen.total))
        effect = computed_once(foreseen.by_shape(total))
        frame = query.frame._replace(shapes=query.frame.shapes + effect - expected.effect)
        made = expected.made._replace(query=query._replace(frame=frame))
        return effects, expected._replace(made=made, effect=effect)

    def _rest(self, expected: Expected, value: jax.Array) -> jax.Array:
        """The value less its shape. It is missing where that shape is about to be corrected."""
        if not (self.cycles and expected.cycles):
            return value - expected.shape
        explained = self.cycles.explains(*expected.cycles, value - expected.effect[0])
        return jnp.where(explained, jnp.nan, value - expected.shape)

    def _follow(
        self, state: Parts, rest: jax.Array, steps: jax.Array, raw: RawValue | None
    ) -> tuple[Parts, LevelInfo]:
        """Move the robust level and its drift."""
        before, drift = state["level"], self.drift.predict(state["drift"], steps)
        is_gap = steps > self.long_gap
        carried = self.level.carried(before, jnp.where(is_gap, 0, drift), steps)
        furthest = jnp.where(is_gap, self.drift.furthest(state["drift"], steps), 0)
        carried = self.level.bridged(carried, furthest, rest)
        level, info = self.level.step(select(jnp.isfinite(rest), carried, before), rest, raw)
        info = computed_once(info)
        move = (level.bank.center - before.bank.center) / steps
        drifting = select(info.learned, self.drift.update(state["drift"], move), state["drift"])
        return {"level": level, "drift": select(info.restart, self.drift.init(), drifting)}, info

    def _learn(
        self,
        state: Parts,
        expected: Expected,
        seen: EnvelopeInput,
        shift: jax.Array,
        recent: jax.Array,
    ) -> tuple[Parts, jax.Array | None]:
        """Screen a value, and teach it to the predicting parts. Also returns ``settled``."""
        envelope, screening = self.envelope.update(state["envelope"], seen)
        made, moved = expected.made, screening.renewed | shift
        floor = jnp.where(screening.renewed, self.floor * envelope.size, made.query.frame.floor)
        frame = made.query.frame._replace(floor=floor)
        made = made._replace(query=made.query._replace(frame=frame))
        stand_in = jnp.where(screening.renewed, seen.estimate, made.mean)
        cleaned = jnp.where(screening.accepted, seen.value, stand_in)

        for_experts = jnp.where(moved, seen.estimate, cleaned)
        lasting = state["level"].gate.far_run >= self.lasting
        observation = Observation(
            seen.value, for_experts, seen.scale, shift, lasting, recent, screening
        )
        forecaster, far_forecast = self.forecaster.update(state["forecaster"], made, observation)
        bias = self._learn_bias(state, expected, seen, far_forecast)
        bounds = self.bounds.update(state["bounds"], seen.value, state["envelope"].last)
        bounds = select(screening.accepted, bounds, state["bounds"])
        bounds = select(screening.renewed, self.bounds.init(), bounds)
        learned = {"envelope": envelope, "forecaster": forecaster, "bias": bias, "bounds": bounds}
        if not (self.cycles and expected.cycles):
            return learned, None

        raw, values = frame.channels(seen.value)[1:], frame.channels(cleaned)[1:]
        noise = jnp.where(IS_LOG, per(seen.scale, envelope.size), seen.scale)
        ordinary = ~expected.foreseen.is_holiday if expected.foreseen else jnp.array(True)
        rests = values - expected.effect[1:]
        row = CyclesInput(rests, raw - values, noise, moved, ordinary, made.query.steps)
        cycles, settled = self.cycles.update(*expected.cycles, row)
        if self.finder:
            fixed = expected.cycles[1].shrunk[: -len(FOUND), SLOW]
            before = state["finder"]
            learned["finder"] = after = self.finder.update(
                before, rests[SLOW] - jnp.sum(fixed), expected.tick
            )
            cycles = self.cycles.restarted(cycles, after.found.steps != before.found.steps)
        return learned | {"cycles": cycles}, settled if self.cycles.named or self.finder else None

    def _learn_bias(
        self, state: Parts, expected: Expected, seen: EnvelopeInput, far_forecast: jax.Array
    ) -> BiasState:
        """Teach the bias a row's error, unless the robust level takes one so large for corrupt."""
        bias, gate, median = state["bias"], state["level"].gate, expected.made.mean
        reach, error, lead = gate.reach * gate.scale, seen.value - median, median - far_forecast
        sound = (jnp.abs(error) < reach) & (gate.far_run < self.burst)
        after = self.bias.update(bias, _regressors(expected), error)
        after = select(jnp.abs(lead) < reach, self.bias.compared(after, lead), after)
        return select(seen.restarted, self.bias.init(), select(sound, after, bias))

    def _error(
        self, state: Parts, expected: Expected, value: jax.Array, level: LevelInfo, trial: Trial
    ) -> jax.Array:
        """The value less the nearest prediction, since the blend may have followed a spike."""
        frame = expected.made.query.frame
        by_level = frame.bounds.hold(level.expected + expected.shape)
        nearest = _nearer(value, by_level, expected.made.mean)
        # If the stamp is wrong, the row carries on from the last estimate.
        carries_on = jnp.abs(value - state["params"]) < jnp.abs(value - nearest)
        last = frame.bounds.hold(state["params"])
        nearest = jnp.where(trial.is_open & carries_on, last, nearest)
        if not self.cycles:
            return value - nearest
        # The fall of a positive series is judged as a ratio, so an outage outweighs a quiet hour.
        ratio = per(value + self.floor * nearest, (1 + self.floor) * nearest)
        by_ratio = frame.positive & (value >= 0) & (value < nearest) & (nearest > level.scale)
        return jnp.where(
            by_ratio, nearest * jnp.log(jnp.where(by_ratio, ratio, 1)), value - nearest
        )

    def _reading(
        self,
        state: Parts,
        expected: Expected,
        value: jax.Array,
        rest: jax.Array,
        level: LevelInfo,
        trial: Trial,
    ) -> SeriesReading:
        blind, phase = jnp.array(False), None
        if self.cycles and expected.cycles:
            _, shapes = expected.cycles
            phase = Phase(*self.cycles.phase(shapes.place))
            if self.cycles.named:
                blind = self.cycles.is_blind(shapes)
        explained = expected.effect[0] - state["effects"].last if self.effects else 0
        drift = level.expected - state["level"].estimate
        steps = jnp.maximum(expected.made.query.steps, 1)
        low, high = expected.made.query.frame.bounds  # One that the value breaks is no bound.
        bounds = Limits(
            jnp.where(value < low, -jnp.inf, low), jnp.where(value > high, jnp.inf, high)
        )
        return SeriesReading(
            shown=Shown(value, *self.shown(state, expected)),
            unit=1.0,
            value=value,
            rest=jnp.where(jnp.isfinite(rest) & ~blind, bounded(rest), jnp.nan),
            before=level.expected,
            level=level.estimate,
            scale=level.scale,
            jump=value - state["params"] - explained,
            error=self._error(state, expected, value, level, trial),
            shift=level.shift & ~blind,
            phase=phase,
            carried=jnp.where(jnp.isfinite(drift), drift, 0) * (1 - 1 / steps),
            bounds=bounds,
        )
