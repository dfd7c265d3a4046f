"""What runs on each stream: ``init() -> state`` and ``step(state, row) -> (state, outputs)``.

A row is a float vector: one value for a series, all columns for a joint stream, and the features
followed by the target for a model. A state is a dict, and its "params" entry is the estimate.
A scorer's outputs include a score and whether the row was calm; ``Monitor`` makes alarms of them.
"""

from typing import Any

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.alarms import detector, joint, mistakes
from clipsgd_jax.adaptive.alarms.detector import Detector, Reading
from clipsgd_jax.adaptive.alarms.incidents import Incidents
from clipsgd_jax.adaptive.models.model import Model
from clipsgd_jax.adaptive.series import season
from clipsgd_jax.adaptive.series.level import Level
from clipsgd_jax.adaptive.tuning.linear import LeastSquares, Logistic
from clipsgd_jax.core.pytree import component, select, static

State = dict[str, Any]
Outputs = dict[str, jax.Array]


@component
class Series:
    """Tracks and scores one series, less its repeating shape if it has a period."""

    level: Level
    period: int | None = static()

    def init(self) -> State:
        level = self.level.init()
        state = {"level": level, "detector": detector.init(), "params": level.estimate}
        return state | ({"season": season.init(self.period)} if self.period else {})

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs]:
        if self.period:
            return self._seasonal_step(state, row[0], self.period)
        level, info = self.level.step(state["level"], row[0])
        reading = Reading(row[0], info.expected, info.estimate, info.scale, info.shift)
        watching, score = detector.step(state["detector"], reading)
        after = {"level": level, "detector": watching, "params": info.estimate}
        return after, _outputs(reading, watching, info.memory, score)

    def _seasonal_step(self, state: State, value: jax.Array, period: int) -> tuple[State, Outputs]:
        """The first cycle fills the slots, and is tracked as it is, without scores."""
        match, first = season.match(state["season"], value), state["season"].rows < period
        level, info = self.level.step(state["level"], jnp.where(first, value, match.rest))
        reading = Reading(match.rest, info.expected, info.estimate, info.scale, info.shift & ~first)
        watching, score = detector.step(state["detector"], reading, teach=~match.repeated)
        shapes = season.learn(state["season"], match.slot, reading)
        # A fault in the first cycle is mirrored in the second, so neither is kept as normal.
        level = select(shapes.rows == period, self.level.init(), level)
        watching = select(shapes.rows == 2 * period, detector.init(), watching)

        known, held = ~jnp.isnan(match.expected), state["params"]
        estimate = jnp.where(known, match.slot[0] + info.estimate, value)
        estimate = jnp.where(first, info.estimate, jnp.where(jnp.isfinite(value), estimate, held))
        expected = jnp.where(known, match.expected + jnp.nan_to_num(info.expected), held)
        after = {"level": level, "detector": watching, "season": shapes, "params": estimate}
        shown = reading._replace(estimate=estimate, expected=expected)
        return after, _outputs(shown, watching, info.memory, score)


def _outputs(reading: Reading, watching: Detector, memory: jax.Array, score: jax.Array) -> Outputs:
    shown = {name: getattr(reading, name) for name in ("estimate", "expected", "shift")}
    return shown | {"memory": memory, "score": score, "calm": detector.calm(watching, reading)}


@component
class Columns:
    """Tracks each column, and scores the row as a whole."""

    series: Series
    columns: int = static()

    def init(self) -> State:
        each = jax.vmap(self.series.init, axis_size=self.columns)()
        return each | {"joint": joint.init(self.columns)}

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs]:
        before = {name: part for name, part in state.items() if name != "joint"}
        after, outputs = jax.vmap(self.series.step)(before, row[:, None])
        observed = joint.Observed(
            before["detector"],
            after["detector"],
            outputs["score"],
            after["level"].estimate,
            outputs["shift"],
        )
        together, verdict = joint.step(state["joint"], observed)
        outputs |= {
            "score": verdict.score,
            "causes": verdict.suspects,
            "calm": jnp.any(jnp.isfinite(row)),
        }
        return after | {"joint": together}, outputs


@component
class Fit:
    """Fits a model, and scores each target against its prediction."""

    model: Model
    history: bool = static()

    @property
    def _classifies(self) -> bool:
        return isinstance(self.model.tuner, Logistic)

    def init(self) -> State:
        return {
            "model": self.model.init(),
            "detector": mistakes.init() if self._classifies else detector.init(),
            "params": jnp.zeros(self.model.dimension + 1),
        }

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs]:
        target = row[-1]
        model, info = self.model.step(state["model"], row[:-1], target)
        watching: mistakes.Mistakes | Detector
        if self._classifies:
            watching, score = mistakes.step(state["detector"], info.prediction, target)
            calm = jnp.isfinite(target)
        else:
            reading = detector.of_residual(target, info.prediction, info.scale)
            watching, score = detector.step(state["detector"], reading)
            calm = detector.calm(watching, reading)
        params = jnp.append(*self.model.coefficients(model))
        outputs = {
            "prediction": info.prediction,
            "memory": info.memory,
            "score": score,
            "calm": calm,
        }
        if self.history:
            outputs["params"] = params
        return {"model": model, "detector": watching, "params": params}, outputs


@component
class Monitor:
    """Adds alarms to a scorer."""

    scorer: Series | Columns | Fit
    incidents: Incidents

    def init(self) -> State:
        return self.scorer.init() | {"incident": self.incidents.init()}

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs]:
        before = {name: part for name, part in state.items() if name != "incident"}
        after, outputs = self.scorer.step(before, row)
        incident, alarm = self.incidents.step(
            state["incident"], outputs["score"], outputs.pop("calm")
        )
        if "causes" in outputs:
            outputs["causes"] &= alarm
        return after | {"incident": incident}, outputs | {"alarm": alarm}


def for_series(settings: dict[str, Any]) -> Monitor:
    """The monitor for ``track``'s settings: columns, patience, false_alarm_rate, period, joint."""
    series = Series(Level(float(settings["patience"])), settings["period"])
    scorer = Columns(series, settings["columns"]) if settings["joint"] else series
    return Monitor(scorer, Incidents.at_rate(settings["false_alarm_rate"]))


def for_model(settings: dict[str, Any], history: bool) -> Monitor:
    """The monitor for the settings of ``regress`` or ``classify``."""
    patience = float(settings["patience"])
    squares = LeastSquares(patience, intercept=True)
    tuner = squares if settings["kind"] == "regress" else Logistic(intercept=True)
    scorer = Fit(Model(tuner, settings["columns"], patience), history)
    return Monitor(scorer, Incidents.at_rate(settings["false_alarm_rate"]))
