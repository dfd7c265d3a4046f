"""What runs on each stream: predict a row, score it, learn from it, and raise any alarm.

A row is one value for a series or all columns for a joint stream, followed by its instant and
offset if there are times. For a model it is the numeric features, the hashes of the text ones, and
the target. Each scorer's outputs include the score and whether the row was calm; ``WithAlarms``
makes alarms of those.
"""

from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.alarms import detector, joint, mistakes
from clipsgd_jax.adaptive.alarms.incidents import Incidents
from clipsgd_jax.adaptive.blend.band import Band
from clipsgd_jax.adaptive.models.classification import Classification
from clipsgd_jax.adaptive.models.regression import Regression
from clipsgd_jax.adaptive.protocol import Monitor
from clipsgd_jax.adaptive.series import counter
from clipsgd_jax.adaptive.series.clock import Clock, Stamp
from clipsgd_jax.adaptive.series.cycles import Cycles
from clipsgd_jax.adaptive.series.drift import Drift
from clipsgd_jax.adaptive.series.envelope import Envelope
from clipsgd_jax.adaptive.series.forecaster import Forecaster
from clipsgd_jax.adaptive.series.knots import CHANNELS, Knots
from clipsgd_jax.adaptive.series.level import Level
from clipsgd_jax.adaptive.series.series import Series
from clipsgd_jax.adaptive.series.shrinkage import Shrinkage
from clipsgd_jax.adaptive.settings import Settings
from clipsgd_jax.core.pytree import component, select, static

State = dict[str, Any]
Outputs = dict[str, jax.Array]


def _without(part: str, state: State) -> State:
    return {name: each for name, each in state.items() if name != part}


@component
class SeriesScorer:
    clock: Clock
    series: Series
    counter: bool = static()

    def init(self) -> State:
        state = self.series.init() | {"clock": self.clock.init(), "detector": detector.init()}
        return state | ({"counter": counter.init()} if self.counter else {})

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs]:
        stamp = Stamp(*(row[1:] if self.clock.time else jnp.array([jnp.nan, 0])))
        value, tick = row[0], self.clock.predict(state["clock"], stamp)
        timing: State = {"clock": self.clock.update(state["clock"], tick, jnp.isfinite(value))[0]}
        outputs: Outputs = {}
        if self.counter:
            timing["counter"], value = counter.step(state["counter"], tick, value)
            outputs["rate"] = value
        expected = self.series.predict(state, tick)
        outputs |= zip(
            ("expected", "lower", "upper"), self.series.shown(state, expected), strict=True
        )
        after, info = self.series.update(state, expected, value)
        watching, score = detector.step(state["detector"], info.reading)
        if info.settled is not None:
            watching = select(info.settled, detector.init(), watching)
        return after | timing | {"detector": watching}, outputs | {
            "estimate": after["params"],
            "shift": info.reading.shift,
            "memory": info.memory,
            "score": score,
            "calm": detector.calm(watching, info.reading),
        }


@component
class JointScorer:
    """Tracks each column, and scores the row as a whole."""

    each: SeriesScorer
    columns: int = static()

    def init(self) -> State:
        each = jax.vmap(self.each.init, axis_size=self.columns)()
        return each | {"joint": joint.init(self.columns)}

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs]:
        row, stamp = row[: self.columns], row[self.columns :]

        def column(state: State, value: jax.Array) -> tuple[State, Outputs]:
            return self.each.step(state, jnp.append(value, stamp))

        after, outputs = jax.vmap(column)(_without("joint", state), row)
        observed = joint.Observed(
            state["detector"],
            after["detector"],
            outputs["score"],
            after["level"].estimate,
            outputs["shift"],
        )
        together, verdict = joint.step(state["joint"], observed)
        calm = jnp.any(jnp.isfinite(row))
        outputs |= {"score": verdict.score, "causes": verdict.suspects, "calm": calm}
        return after | {"joint": together}, outputs


@component
class RegressionScorer:
    model: Regression
    band: Band
    history: bool = static()

    def init(self) -> State:
        params = jnp.zeros(self.model.ranges.columns + 1)
        watching = {"band": self.band.init(), "detector": detector.init()}
        return {"regression": self.model.init(), "params": params, **watching}

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs]:
        made, target = self.model.predict(state["regression"], row[:-1]), row[-1]
        width = jnp.where(made.informed, made.scale, jnp.inf)
        edges = self.band.predict(state["band"], (made.mean, width))
        reading = detector.of_residual(target, made.mean, made.scale)
        watching, score = detector.step(state["detector"], reading)
        model, linear = self.model.update(state["regression"], made, target)
        band, _ = self.band.update(state["band"], edges, jnp.where(made.informed, target, jnp.nan))
        params = jnp.append(linear.slopes, linear.intercept)
        after = {"regression": model, "band": band, "detector": watching, "params": params}
        outputs = {"prediction": made.mean, **edges._asdict(), "memory": linear.memory}
        outputs |= {"score": score, "calm": detector.calm(watching, reading)}
        return after, outputs | ({"params": params} if self.history else {})


@component
class ClassScorer:
    """With one output, the arrays have no axis for the classes."""

    model: Classification
    history: bool = static()

    def _shown(self, array: jax.Array) -> jax.Array:
        return array[..., 0] if self.model.encoder.outputs == 1 else array

    def init(self) -> State:
        params = self._shown(jnp.zeros((self.model.ranges.columns + 1, self.model.encoder.outputs)))
        return {"classification": self.model.init(), "mistakes": mistakes.init(), "params": params}

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs]:
        made, label = self.model.predict(state["classification"], row[:-1]), row[-1]
        chances = made.mean if len(made.mean) > 1 else jnp.append(1 - made.mean, made.mean)
        watching, score = mistakes.step(state["mistakes"], chances, label)
        model, linear = self.model.update(state["classification"], made, label)
        params = self._shown(jnp.concatenate([linear.slopes, linear.intercept[None]]))
        outputs = {"prediction": self._shown(made.mean), "memory": linear.memory}
        outputs |= {"score": score, "calm": jnp.isfinite(label)}
        after = {"classification": model, "mistakes": watching, "params": params}
        return after, outputs | ({"params": params} if self.history else {})


@component
class WithAlarms:
    scorer: Monitor
    incidents: Incidents

    def init(self) -> State:
        return self.scorer.init() | {"incident": self.incidents.init()}

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs]:
        after, outputs = self.scorer.step(_without("incident", state), row)
        incident, alarm = self.incidents.step(
            state["incident"], outputs["score"], outputs.pop("calm")
        )
        if "causes" in outputs:
            outputs["causes"] &= alarm
        return after | {"incident": incident}, outputs | {"alarm": alarm}


def series_for(settings: Settings) -> SeriesScorer:
    given, cycles = settings.period is not None, None
    if settings.cycles:
        dates = settings.time == "dates"
        cycles = Cycles(
            settings.cycles,
            dates,
            given,
            Knots(tuple(each.minor for each in settings.cycles)),
            Shrinkage(),
        )
    forecaster = Forecaster.default(1 + len(CHANNELS) * bool(cycles), settings.coverage)
    series = Series(cycles, Level(float(settings.patience)), Drift(), Envelope(), forecaster)
    clock = Clock(settings.time, counts_rows=bool(cycles) or settings.counter)
    return SeriesScorer(clock, series, settings.counter)


def regression_for(settings: Settings) -> Regression:
    return Regression.default(len(settings.numeric), len(settings.text), float(settings.patience))


def classification_for(settings: Settings) -> Classification:
    shape = len(settings.numeric), len(settings.text), len(settings.classes or [None])
    return Classification.default(*shape, float(settings.patience))


def for_settings(settings: Settings, history: bool = False) -> Monitor:
    """With ``history``, a model's outputs include its parameters."""
    scorer: Monitor
    if settings.kind == "regress":
        scorer = RegressionScorer(regression_for(settings), Band(), history)
    elif settings.kind == "classify":
        scorer = ClassScorer(classification_for(settings), history)
    else:
        each = series_for(settings)
        scorer = JointScorer(each, settings.columns) if settings.joint else each
    return WithAlarms(scorer, Incidents.at_rate(settings.false_alarm_rate))
