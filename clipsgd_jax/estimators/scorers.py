"""From a predictor's report of a row to the evidence that it is unusual.

Nothing here feeds back into the predictions, so the engine runs it as a program of its own.
"""

from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from clipsgd_jax.core.pytree import Members, component, select, static
from clipsgd_jax.estimators.alarms.detection import Detection, SeriesReading, strongest
from clipsgd_jax.estimators.alarms.detector import Detector, of_residual
from clipsgd_jax.estimators.alarms.evidence import Evidence, Shown
from clipsgd_jax.estimators.alarms.incidents import Timing
from clipsgd_jax.estimators.alarms.joint import Joint
from clipsgd_jax.estimators.alarms.mistakes import Mistakes
from clipsgd_jax.estimators.alarms.noise_profile import Phase
from clipsgd_jax.stats.arithmetic import Limits, bounded
from clipsgd_jax.stats.bulk import Bulk, BulkState, cube_root

State = dict[str, Any]
Outputs = dict[str, jax.Array]

# What a blank report is made of. They are NumPy's, so that measuring one compiles nothing.
NUMBER: Any = np.zeros(())
FLAG: Any = np.zeros((), bool)
_SHOWN = Shown(NUMBER, NUMBER, NUMBER, NUMBER)


class Tracked(NamedTuple):
    """A row of one series."""

    value: jax.Array  # As it came, or a counter's rate.
    reading: SeriesReading
    learns: jax.Array  # False while its stamp is in doubt.
    settled: jax.Array | None  # As in ``SeriesReport``.


class Residual(NamedTuple):
    """A row of a regression."""

    shown: Shown  # Its value is NaN until there have been errors enough to judge one by.
    scale: jax.Array
    error: jax.Array


class Labelled(NamedTuple):
    """A row of a classification."""

    chances: jax.Array
    label: jax.Array


class Report(NamedTuple):
    row: Any  # One of the three above.
    timing: Timing | None


class Scorer(Protocol):
    def init(self) -> State: ...

    def blank(self) -> Any:
        """Zeros of the shapes and types that ``step`` takes."""

    def step(self, state: State, row: Any) -> tuple[State, Outputs, Evidence]: ...


def _screened(bulk: Bulk, state: BulkState, error: jax.Array) -> tuple[BulkState, jax.Array]:
    """The bulk of the errors after one more, and whether that is an outlier."""
    after, info = bulk.step(state, cube_root(bounded(error)) ** 2)
    return after, info.outlier


@component
class SeriesScorer:
    """Scores a series by the strongest of its detectors.

    Attributes:
        detectors: by the names of their parts of the state.
        has_cycles: a reading has a phase.
        settles: there are named or found cycles. The detectors start again when one is learned.
    """

    detectors: Members
    bulk: Bulk
    has_cycles: bool = static()
    settles: bool = static()

    def first_detectors(self) -> State:
        return {name: detector.init() for name, detector in self.detectors.items()}

    def init(self) -> State:
        return self.first_detectors() | {"bulk": self.bulk.init()}

    def blank(self) -> Tracked:
        phase = Phase(NUMBER, NUMBER) if self.has_cycles else None
        numbers = SeriesReading(*[NUMBER] * len(SeriesReading._fields))
        reading = numbers._replace(
            shown=_SHOWN, shift=FLAG, phase=phase, bounds=Limits(NUMBER, NUMBER)
        )
        return Tracked(NUMBER, reading, FLAG, FLAG if self.settles else None)

    def detect(self, state: State, row: Tracked) -> tuple[State, Detection]:
        after, detections = {}, []
        for name, detector in self.detectors.items():
            after[name], detection = detector.step(state[name], row.reading, row.learns)
            if self.settles:
                after[name] = select(row.settled, detector.init(), after[name])
            detections.append(detection)
        return after, strongest(detections)

    def step(self, state: State, row: Tracked) -> tuple[State, Outputs, Evidence]:
        after, detection = self.detect(state, row)
        after["bulk"], outlier = _screened(self.bulk, state["bulk"], detection.error)
        return after, {"outlier": outlier & ~detection.is_event}, detection.evidence


@component
class JointScorer:
    """Scores each column, and then the row as a whole."""

    each: SeriesScorer
    joint: Joint

    def init(self) -> State:
        each = jax.vmap(self.each.first_detectors, axis_size=self.joint.columns)()
        return each | {"joint": self.joint.init()}

    def blank(self) -> Tracked:
        return jax.tree.map(lambda one: one.repeat(self.joint.columns), self.each.blank())

    def step(self, state: State, row: Tracked) -> tuple[State, Outputs, Evidence]:
        detectors = {name: state[name] for name in self.each.detectors}
        after, detection = jax.vmap(self.each.detect)(detectors, row)
        after["joint"], evidence, outlier = self.joint.step(state["joint"], row.value, detection)
        return after, {"outlier": outlier}, evidence


@component
class RegressionScorer:
    detector: Detector
    bulk: Bulk

    def init(self) -> State:
        return {"detector": self.detector.init(), "bulk": self.bulk.init()}

    def blank(self) -> Residual:
        return Residual(_SHOWN, NUMBER, NUMBER)

    def step(self, state: State, row: Residual) -> tuple[State, Outputs, Evidence]:
        reading = of_residual(row.shown, row.scale)
        detector, detection = self.detector.step(state["detector"], reading)
        bulk, outlier = _screened(self.bulk, state["bulk"], row.error)
        return {"detector": detector, "bulk": bulk}, {"outlier": outlier}, detection.evidence


@component
class ClassScorer:
    mistakes: Mistakes
    classes: int = static()

    def init(self) -> State:
        return {"mistakes": self.mistakes.init()}

    def blank(self) -> Labelled:
        return Labelled(NUMBER.repeat(self.classes), NUMBER)

    def step(self, state: State, row: Labelled) -> tuple[State, Outputs, Evidence]:
        mistakes, evidence = self.mistakes.step(state["mistakes"], *row)
        return {"mistakes": mistakes}, {}, evidence
