"""What a series' detectors are given and return, and how their evidence is combined."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, select
from clipsgd_jax.estimators.alarms.evidence import (
    NOTABLE,
    Course,
    Evidence,
    Reason,
    Shown,
    score_of,
)
from clipsgd_jax.estimators.alarms.noise_profile import Phase
from clipsgd_jax.stats.arithmetic import UNBOUNDED, Limits, by_precision, per

_TOTAL_CHANGE = 30.0  # In notable ratios: a constant series that falls to zero, or doubles.


class SeriesReading(NamedTuple):
    """A row, and what a predictor made of it.

    Attributes:
        unit: that of the other fields, in ``shown``'s.
        rest: the value less its repeating shape; NaN where the row is not to be judged.
        before, level: the robust level of those, before the row and after it.
        scale: the mean size of their distances from it.
        jump, error: the value less the last estimate, and less the prediction.
        shift: the level has just been moved to a new one.
        carried: how far a known drift has taken the level over rows that are absent.
        instant: the row's time; NaN without any.
        phase: None without cycles.
        bounds: those that the series keeps to, in the units of ``shown``.
    """

    shown: Shown
    unit: Scalar
    value: jax.Array
    rest: jax.Array
    before: jax.Array
    level: jax.Array
    scale: jax.Array
    jump: jax.Array
    error: jax.Array
    shift: jax.Array
    phase: Phase | None = None
    instant: Scalar = jnp.nan
    carried: Scalar = 0.0
    bounds: Limits = UNBOUNDED

    def beyond_rounding(self, distances: jax.Array) -> jax.Array:
        """Zero for each that the last few digits of the value could explain."""
        rounding = by_precision(self.value, 1e-13, 1e-6) * jnp.abs(self.shown.value)
        return jnp.where(self.unit * jnp.abs(distances) > rounding, distances, 0)

    @property
    def unheard_of(self) -> jax.Array:
        """The ratio of a first departure from a constant. Only the constant gives it a size."""
        change = jnp.abs(self.shown.value - self.shown.expected)
        share = per(change, jnp.maximum(change, jnp.abs(self.shown.expected)))
        return NOTABLE * (1 + _TOTAL_CHANGE * share)


class Detection(NamedTuple):
    evidence: Evidence
    ratio: jax.Array  # To the usual peak of ordinary rows. From ``NOTABLE``, a row alarms.
    error: jax.Array  # By which outliers are told; NaN where the row is not judged.
    is_event: jax.Array  # It is an ordinary event of a sparse series, and so no outlier.

    @classmethod
    def of(cls, reading: SeriesReading, ratio: jax.Array, reason: Reason) -> "Detection":
        """A detection that has only a ratio and a reason to give. A missing row scores zero."""
        present = jnp.isfinite(reading.rest)
        ratio = jnp.where(present, ratio, 0)
        course = Course.steady(reading.rest, reading.before, reading.level)
        evidence = Evidence.of_row(score_of(ratio), present, reason, reading.shown, course)
        return cls(evidence, ratio, jnp.where(present, reading.error, jnp.nan), jnp.array(False))


class SeriesDetector(Protocol):
    """A ``@component`` that scores a series. It joins by an entry in ``assembly.detectors_for``."""

    def init(self) -> Any:
        """The first state, a pytree of arrays."""

    def step(self, state: Any, reading: SeriesReading, learns: jax.Array) -> tuple[Any, Detection]:
        """Score a row, and learn from it if ``learns`` is true and ``reading.rest`` is finite."""


def _stronger(one: Detection, other: Detection) -> Detection:
    """The higher ratio counts. An incident still follows the course that the first has seen."""
    evidence, ratio = select(other.ratio > one.ratio, other[:2], one[:2])
    return one._replace(evidence=evidence._replace(course=one.evidence.course), ratio=ratio)


def strongest(detections: Iterable[Detection]) -> Detection:
    return functools.reduce(_stronger, detections)
