"""A monitor's first half: predict a row, learn from it, and report it to the second.

A row is one value for a series or all columns for a joint stream, followed by its instant and
offset if there are times, its nearest holidays if there are any, and its covariates, with the
hashes of the text ones last. For a model it is the numeric features, a NaN for each spare one, the
hashes of the text ones, and the target.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.protocol import Mapper
from clipsgd_jax.core.pytree import component, static
from clipsgd_jax.estimators.alarms.evidence import Shown
from clipsgd_jax.estimators.alarms.incidents import Timing
from clipsgd_jax.estimators.models.classification import ClassificationModel
from clipsgd_jax.estimators.models.experts import Issued
from clipsgd_jax.estimators.models.late import Late
from clipsgd_jax.estimators.models.regression import RegressionModel
from clipsgd_jax.estimators.models.views import Coefficients
from clipsgd_jax.estimators.scorers import Labelled, Outputs, Report, Residual, State, Tracked
from clipsgd_jax.estimators.series.clock import Clock, ClockState, Stamp, Tick
from clipsgd_jax.estimators.series.counter import Counter
from clipsgd_jax.estimators.series.series import SeriesModel, Trial
from clipsgd_jax.estimators.series.stamps import StampCheck
from clipsgd_jax.stats.band import Band, Edges


class Predictor(Protocol):
    def init(self) -> State: ...

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs, Report]: ...


def _timing(clocks: ClockState, values: jax.Array) -> Timing:
    """A row's time, by the clock of its series or by those of a joint stream's columns."""
    step, review = jnp.max(clocks.step), clocks.review
    counts = (clocks.step > 0) | (step == 0)  # A column without a step believes any stamp.
    latest = jnp.where(review.set_aside, jnp.maximum(review.other, clocks.now), clocks.now)
    now, latest = (jnp.nanmin(jnp.where(counts, each, jnp.nan)) for each in (clocks.now, latest))
    return Timing(now, latest, step, jnp.any(jnp.isfinite(values)))


@component
class SeriesPredictor:
    """Places a row in time, and predicts it."""

    clock: Clock
    stamps: StampCheck
    series: SeriesModel
    counter: Counter | None

    def init(self) -> State:
        state = self.series.init() | {"clock": self.clock.init()}
        return state | ({"counter": self.counter.init()} if self.counter else {})

    def _placed(self, clock: ClockState, row: jax.Array) -> tuple[ClockState, Tick, Trial]:
        """The clock after a row, where the row falls, and how sure that is."""
        present = jnp.isfinite(row[0])
        if not self.clock.time:
            tick, no = self.clock.predict(clock, Stamp(*jnp.array([jnp.nan, 0]))), jnp.array(False)
            return self.clock.update(clock, tick, present), tick, Trial(no, no, no)
        vetted = computed_once(self.stamps.vet(clock, Stamp(*row[1:3])))
        tick = self.clock.predict(vetted.clock, vetted.stamp)
        after = self.clock.update(
            vetted.clock, tick, present, near=vetted.near, on_trial=vetted.on_trial
        )
        believed = present & ~vetted.on_trial & jnp.isfinite(vetted.stamp.instant)
        after = after._replace(
            stamped=jnp.where(believed, vetted.given, clock.stamped),
            review=self.stamps.review(vetted, tick, present),
        )
        return after, tick, Trial(vetted.on_trial, clock.review.on_trial, vetted.corrected)

    def track(self, state: State, row: jax.Array) -> tuple[State, Outputs, Tracked]:
        value, (clock, tick, trial) = row[0], self._placed(state["clock"], row)
        timing: State = {"clock": clock}
        outputs: Outputs = {}
        if self.counter:
            timing["counter"], rate = self.counter.step(state["counter"], clock, tick, value)
            value = outputs["rate"] = jnp.where(trial.corrected, jnp.nan, rate)
        made = self.series.predict(state, tick, row[3 if self.clock.time else 1 :])
        after, info = self.series.update(state, made, value, trial)
        reading = info.reading._replace(instant=clock.now)
        _, expected, lower, upper = reading.shown
        outputs |= {"expected": expected, "lower": lower, "upper": upper, "memory": info.memory}
        outputs |= {"estimate": after["params"], "shift": reading.shift}
        return after | timing, outputs, Tracked(value, reading, ~trial.is_open, info.settled)

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs, Report]:
        after, outputs, tracked = self.track(state, row)
        timing = _timing(after["clock"], row[0]) if self.clock.time else None
        return after, outputs, Report(tracked, timing)


@component
class JointPredictor:
    """Tracks each column by itself."""

    each: SeriesPredictor
    columns: int = static()

    def init(self) -> State:
        return jax.vmap(self.each.init, axis_size=self.columns)()

    def step(
        self, state: State, row: jax.Array, over_columns: Mapper = jax.vmap
    ) -> tuple[State, Outputs, Report]:
        values, shared = row[: self.columns], row[self.columns :]

        def column(state: State, value: jax.Array) -> tuple[State, Any]:
            after, outputs, tracked = self.each.track(state, jnp.append(value, shared))
            return after, (outputs, tracked, after["clock"])

        after, (outputs, tracked, clocks) = over_columns(column)(state, values)
        timing = _timing(clocks, values) if self.each.clock.time else None
        return after, outputs, Report(tracked, timing)


class _Told(NamedTuple):
    """A regression's prediction of a row."""

    issued: Issued
    edges: Edges
    informed: jax.Array
    settled: jax.Array


def _first_learned(predictor: Any, learned: State) -> State:
    width = predictor.model.ranges.columns + predictor.model.encoder.vocabulary.columns + 1
    late = predictor.late
    return learned | (late.init(predictor.advance, learned, width) if late else {})


def _advanced(predictor: Any, state: State, row: jax.Array) -> tuple[State, Any, Coefficients]:
    if predictor.late:
        return predictor.late.step(predictor.advance, state, row)
    return predictor.advance(state, row, None)


@component
class RegressionPredictor:
    model: RegressionModel
    band: Band
    history: bool = static()
    late: Late | None = None

    def init(self) -> State:
        learned = _first_learned(self, {"regression": self.model.init(), "band": self.band.init()})
        return learned | {"params": jnp.zeros(self.model.ranges.columns + 1)}

    def advance(
        self, learned: State, row: jax.Array, earlier: _Told | None
    ) -> tuple[State, _Told, Coefficients]:
        made = self.model.predict(learned["regression"], row[:-1], earlier and earlier.issued)
        width = jnp.where(made.informed, made.scale, jnp.inf)
        edges = self.band.predict(learned["band"], (made.mean, width))
        told = earlier or _Told(self.model.issued(made), edges, made.informed, made.settled)
        model, linear = self.model.update(learned["regression"], made, row[-1])
        target = jnp.where(told.informed & made.is_current, row[-1], jnp.nan)
        band, _ = self.band.update(learned["band"], told.edges, target)
        return {"regression": model, "band": band}, told, linear

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs, Report]:
        after, told, linear = _advanced(self, state, row)
        target, mean = row[-1], told.issued.mean
        after["params"] = params = jnp.append(linear.slopes, linear.intercept)
        outputs = {"prediction": mean, **told.edges._asdict(), "memory": linear.memory}
        shown = Shown(jnp.where(told.settled, target, jnp.nan), mean, *told.edges)
        error = jnp.where(told.informed & jnp.isfinite(target), target - mean, jnp.nan)
        report = Report(Residual(shown, told.issued.scale, error), None)
        return after, outputs | ({"params": params} if self.history else {}), report


@component
class ClassPredictor:
    """With one output, the arrays have no axis for the classes."""

    model: ClassificationModel
    history: bool = static()
    late: Late | None = None

    def _shown(self, array: jax.Array) -> jax.Array:
        return array[..., 0] if self.model.encoder.outputs == 1 else array

    def init(self) -> State:
        params = self._shown(jnp.zeros((self.model.ranges.columns + 1, self.model.encoder.outputs)))
        learned = _first_learned(self, {"classification": self.model.init()})
        return learned | {"params": params}

    def advance(
        self, learned: State, row: jax.Array, earlier: Issued | None
    ) -> tuple[State, Issued, Coefficients]:
        made = self.model.predict(learned["classification"], row[:-1], earlier)
        model, linear = self.model.update(learned["classification"], made, row[-1])
        return {"classification": model}, self.model.issued(made), linear

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs, Report]:
        after, made, linear = _advanced(self, state, row)
        chances = made.mean if len(made.mean) > 1 else jnp.append(1 - made.mean, made.mean)
        params = self._shown(jnp.concatenate([linear.slopes, linear.intercept[None]]))
        outputs = {"prediction": self._shown(made.mean), "memory": linear.memory}
        after["params"] = params
        report = Report(Labelled(chances, row[-1]), None)
        return after, outputs | ({"params": params} if self.history else {}), report
