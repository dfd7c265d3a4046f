"""What runs on each stream: a predictor, and the alarms on what it reports."""

import jax
from jax.flatten_util import ravel_pytree

from clipsgd_jax.core.protocol import REPORT, Mapper, Stage
from clipsgd_jax.core.pytree import component, static
from clipsgd_jax.estimators.alarms.incidents import Incidents, Timing
from clipsgd_jax.estimators.predictors import JointPredictor, Predictor
from clipsgd_jax.estimators.scorers import FLAG, NUMBER, Outputs, Report, Scorer, State


def _reported(after: State, outputs: Outputs, report: Report) -> tuple[State, Outputs]:
    return after, outputs | {REPORT: ravel_pytree(report)[0]}


@component
class Predicting:
    """The first stage. Its report of a row is one of its outputs, as a vector."""

    predictor: Predictor

    def init(self) -> State:
        return self.predictor.init()

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs]:
        return _reported(*self.predictor.step(state, row))


@component
class PredictingColumns(Predicting):
    """The first stage of a joint stream, as a ``ColumnStage``."""

    predictor: JointPredictor

    @property
    def columns(self) -> int:
        return self.predictor.columns

    def step_with(self, mapper: Mapper, state: State, row: jax.Array) -> tuple[State, Outputs]:
        return _reported(*self.predictor.step(state, row, mapper))


@component
class Alarming:
    """The second stage: it scores a report, and makes incidents of the scores."""

    scorer: Scorer
    incidents: Incidents
    timed: bool = static()

    def init(self) -> State:
        return self.scorer.init() | {"incident": self.incidents.init()}

    def judge(self, state: State, report: Report) -> tuple[State, Outputs]:
        after, outputs, evidence = self.scorer.step(state, report.row)
        incident, outcome = self.incidents.step(state["incident"], evidence, report.timing)
        outputs |= {"score": evidence.score, **outcome._asdict()}
        if not self.timed:
            del outputs["silences"]
        if self.incidents.columns:
            outputs["causes"] = evidence.causes & outcome.alarm
        return after | {"incident": incident}, outputs

    def blank(self) -> Report:
        timing = Timing(NUMBER, NUMBER, NUMBER, FLAG) if self.timed else None
        return Report(self.scorer.blank(), timing)

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs]:
        return self.judge(state, ravel_pytree(self.blank())[1](row))


@component
class WithAlarms:
    predictor: Predictor
    alarms: Alarming

    @property
    def stages(self) -> tuple[Stage, Stage]:
        if isinstance(self.predictor, JointPredictor):
            return PredictingColumns(self.predictor), self.alarms
        return Predicting(self.predictor), self.alarms

    @property
    def report_width(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.alarms.blank()))

    def init(self) -> State:
        return self.predictor.init() | self.alarms.init()

    def step(self, state: State, row: jax.Array) -> tuple[State, Outputs]:
        of_alarms = jax.eval_shape(self.alarms.init)
        own = {name: part for name, part in state.items() if name not in of_alarms}
        learned, predicted, report = self.predictor.step(own, row)
        watched, judged = self.alarms.judge(state, report)
        return learned | watched, predicted | judged
