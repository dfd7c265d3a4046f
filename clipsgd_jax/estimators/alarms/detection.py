"""What a series' detectors are given and return, and how their evidence is combined."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import select
from clipsgd_jax.estimators.alarms.evidence import Course, Evidence, Reason, Shown, score_of
from clipsgd_jax.estimators.alarms.noise_profile import Phase


class SeriesReading(NamedTuple):
    """A row, and what a predictor made of it.

    Attributes:
        noise: the mean size of errors, in ``shown``'s unit. The rest may be in another.
        rest: the value less its repeating shape; NaN where the row is not to be judged.
        before, level: the robust level of those, before the row and after it.
        scale: the mean size of their distances from it.
        jump, error: the value less the last estimate, and less the prediction.
        shift: the level has just been moved to a new one.
        phase: None without cycles.
    """

    shown: Shown
    noise: jax.Array
    value: jax.Array
    rest: jax.Array
    before: jax.Array
    level: jax.Array
    scale: jax.Array
    jump: jax.Array
    error: jax.Array
    shift: jax.Array
    phase: Phase | None = None


class Detection(NamedTuple):
    evidence: Evidence
    ratio: jax.Array  # To the usual peak of ordinary rows. From ``NOTABLE``, a row alarms.

    @classmethod
    def of(cls, reading: SeriesReading, ratio: jax.Array, reason: Reason) -> "Detection":
        """A detection that has only a ratio and a reason to give. A missing row scores zero."""
        present, zero, no = jnp.isfinite(reading.rest), jnp.zeros(()), jnp.array(False)
        ratio, shown = jnp.where(present, ratio, 0), reading.shown
        side = jnp.sign(shown.value - shown.expected)
        course = Course(reading.rest, reading.before, reading.level, zero, no, no, no)
        evidence = Evidence(
            score_of(ratio), present, jnp.array(reason), side, shown, course, zero, ~no
        )
        return cls(evidence, ratio)


class SeriesDetector(Protocol):
    """A ``@component`` that scores a series. It joins by an entry in ``assembly.detectors_for``."""

    def init(self) -> Any:
        """The first state, a pytree of arrays."""

    def step(self, state: Any, reading: SeriesReading, learns: jax.Array) -> tuple[Any, Detection]:
        """Score a row, and learn from it if ``learns`` is true and ``reading.rest`` is finite."""


def _stronger(one: Detection, other: Detection) -> Detection:
    """The higher ratio counts. An incident still follows what either has seen of its course."""
    first, second = one.evidence.course, other.evidence.course
    course = select(second.shifted > first.shifted, second, first)._replace(
        flat=first.flat | second.flat,
        rough=first.rough | second.rough,
        settled=first.settled | second.settled,
    )
    evidence, ratio = select(other.ratio > one.ratio, other, one)
    return Detection(evidence._replace(course=course), ratio)


def strongest(detections: Iterable[Detection]) -> Detection:
    return functools.reduce(_stronger, detections)
