"""Score one series by five sizes, each as a ratio to its own usual peak.

========== ====================================================================================
rise, fall the distance above the last estimate, and below: tall peaks do not hide an outage
error      the distance from the prediction; with cycles, in the noise of that time of the cycle
offset     a long average of distances from the long-run centre
narrowing  the usual step between rows over the recent one
========== ====================================================================================
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select
from clipsgd_jax.estimators.alarms.detection import Detection, SeriesReading
from clipsgd_jax.estimators.alarms.evidence import (
    NOTABLE,
    Course,
    Evidence,
    Reason,
    Shown,
    score_of,
)
from clipsgd_jax.estimators.alarms.maxima import BlockMaxima, MaximaState, capped
from clipsgd_jax.estimators.alarms.noise_profile import NoiseProfile, NoiseProfileState
from clipsgd_jax.estimators.alarms.slow import Offset, OffsetState, Steps, StepsState
from clipsgd_jax.stats import window
from clipsgd_jax.stats.arithmetic import Limits, bounded, by_precision, per

RISE, FALL, ERROR, OFFSET, NARROWING = range(5)
GAUSSIAN_PEAK = 3.5  # The usual peak of Gaussian errors, in their mean size.


def of_residual(shown: Shown, scale: jax.Array) -> SeriesReading:
    """A model's residual in scales, so that its early, large errors do not hide later ones."""
    error, zero = shown.value - shown.expected, jnp.zeros_like(scale)
    size = jnp.where(scale > 0, capped(per(error, scale)), jnp.sign(error) * 1e9)
    size = jnp.where(jnp.isfinite(shown.value), size, jnp.nan)
    return SeriesReading(shown, scale, size, size, zero, zero, zero + 1, size, size, zero > 0)


def _inside(shown: Shown) -> jax.Array:
    return (shown.lower <= shown.value) & (shown.value <= shown.upper) & (shown.upper < jnp.inf)


class DetectorState(NamedTuple):
    seen: jax.Array
    maxima: MaximaState
    extent: Limits
    offset: OffsetState
    steps: StepsState
    profile: NoiseProfileState | None


@component
class Detector:
    """The score is that of the highest ratio.

    Attributes:
        maxima: the first errors are a predictor's that is still learning, so they fade faster.
            Narrowing grows gradually, and a louder echo would hold it below its limit.
        other_side: the unit of rises is at least this share of that of falls, and the reverse.
        least_peak: in scales: the least unit of a jump or an error.
        novelty, most_novelty: a value beyond the range of past ones multiplies its jump by one plus
            ``novelty`` times the share of that range by which it is out, or by this at most.
        fading: the share of the way that each end of the range moves toward each value.
        gross: in usual peaks: a jump that is left out of the range.
        error_weight: a jump can mostly see what an error can, so the two do not count alike.
        outage_weight: in its place, for a value below all past ones of a series with cycles.
        ordinary: the highest ratio of a row inside its band. It raises no alarm.
        quiet_rows: for how many rows narrowing counts, once it is found.
    """

    profile: NoiseProfile | None = None
    maxima: BlockMaxima = BlockMaxima(
        early_forgetting=(1.0, 1.0, 3.0, 1.0, 1.0), echo=(*[0.5] * 4, 0.25)
    )
    offset: Offset = Offset()
    steps: Steps = Steps()
    other_side: Scalar = 0.3
    least_peak: Scalar = 2.0
    novelty: Scalar = 3.0
    most_novelty: Scalar = 4.0
    fading: Scalar = 1e-4
    gross: Scalar = 100.0
    error_weight: Scalar = 0.7
    outage_weight: Scalar = 1.25
    ordinary: Scalar = 1.5
    quiet_rows: Scalar = 12.0

    def init(self) -> DetectorState:
        zero, profile = jnp.zeros(()), self.profile.init() if self.profile else None
        around = Limits(zero, zero), self.offset.at(zero, zero), self.steps.at(zero)
        return DetectorState(zero, self.maxima.init(), *around, profile)

    def start(self, summary: dict[str, jax.Array]) -> DetectorState:
        """Carry on from a stored summary's centre and peaks."""
        rows, center, peak = summary["rows"], summary["center"], summary["peak"]
        known = summary | {"error": GAUSSIAN_PEAK if self.profile else peak}
        units = jnp.stack([known[k] for k in ("rise", "fall", "error", "offset", "narrowing")])
        return self.init()._replace(
            seen=jnp.where(rows > 0, window.ROWS, 0.0),
            maxima=self.maxima.start(units, rows),
            extent=Limits(summary["low"], summary["high"]),
            offset=self.offset.at(center, peak / GAUSSIAN_PEAK)._replace(rows=rows),
            steps=self.steps.at(center, peak / GAUSSIAN_PEAK, rows),
        )

    def _least(self, state: DetectorState, scale: jax.Array) -> jax.Array:
        rise, fall, _, offset, narrowing = state.maxima.closed.unit
        slow = self.offset.least(offset), self.steps.least(narrowing)
        noise = self.least_peak * scale
        jumps = (jnp.maximum(self.other_side * other, noise) for other in (fall, rise))
        return jnp.stack([*jumps, self.least_peak if self.profile else noise, *slow])

    def _sudden(self, state: DetectorState, reading: SeriesReading, ratios: jax.Array) -> jax.Array:
        """The ratio of the row by itself."""
        low, high = state.extent
        beyond = jnp.maximum(jnp.maximum(reading.value - high, low - reading.value), 0)
        novelty = jnp.minimum(1 + self.novelty * per(beyond, high - low), self.most_novelty)
        novelty = jnp.where(state.maxima.rows > self.maxima.block, novelty, 1)
        jump = novelty * jnp.maximum(ratios[RISE], ratios[FALL])
        while_quiet = jnp.minimum(self.steps.gain(state.steps) * ratios[ERROR], NOTABLE)
        lowest = (novelty > 1) & (reading.value < low) & bool(self.profile)
        weight = jnp.where(lowest, self.outage_weight, self.error_weight)
        error = jnp.maximum(weight * ratios[ERROR], while_quiet)
        # A new shape explains a row before the prediction has come to trust it.
        usual = jnp.abs(reading.rest - reading.before) <= GAUSSIAN_PEAK * reading.scale
        ratio = jnp.maximum(jnp.where(usual, jnp.minimum(jump, self.ordinary), jump), error)
        return jnp.where(_inside(reading.shown), jnp.minimum(ratio, self.ordinary), ratio)

    def _extended(self, extent: Limits, reading: SeriesReading, peak: jax.Array) -> Limits:
        """The range leaves out gross outliers, and moves with a level that has left it."""
        left = reading.shift & extent.exclude(reading.value)
        value, move = reading.value, jnp.where(left, reading.level - reading.before, 0)
        low, high = (end + move + self.fading * (value - end - move) for end in extent)
        widened = Limits(jnp.minimum(low, value), jnp.maximum(high, value))
        gross = (jnp.abs(reading.jump) > self.gross * peak) & (peak > 0)
        return select(gross & ~left, extent, widened)

    def step(
        self, state: DetectorState, reading: SeriesReading, learns: jax.Array | bool = True
    ) -> tuple[DetectorState, Detection]:
        """Score a row, then learn from it. A missing row scores zero and changes nothing."""
        present, value, scale = jnp.isfinite(reading.rest), reading.value, reading.scale
        active, profile = present & (state.seen >= window.ROWS), state.profile
        rounding = by_precision(value, 1e-13, 1e-6)  # A smaller share of the value is no distance.
        jump, error = (
            jnp.where(jnp.abs(each) > rounding * jnp.abs(value), each, 0)
            for each in (reading.jump, reading.error)
        )
        # A row that only its hour's own noise shows to be unusual just alarms, and no more.
        most = jnp.where(_inside(reading.shown), NOTABLE, jnp.inf)
        if self.profile and profile and reading.phase:
            profile, error = self.profile.step(profile, reading.phase, error, scale)
            reading = reading._replace(shown=self.profile.narrowed(reading.shown, error))
        offset = self.offset.update(state.offset, reading.rest, scale)
        steps = self.steps.update(state.steps, reading.shown.value, reading.noise)
        signed = jnp.maximum(jump, 0), jnp.minimum(jump, 0), error, self.offset.size(offset)
        sizes = bounded(jnp.abs(jnp.stack([*signed, self.steps.narrowing(steps)])))
        offset, steps, sizes = computed_once((offset, steps, sizes))
        ratios = computed_once(self.maxima.ratios(state.maxima, sizes, self._least(state, scale)))

        peak = jnp.max(state.maxima.closed.unit[:ERROR])
        moved = self.offset.has_moved(offset, ratios[OFFSET], peak, reading.shift)
        # The chart's standard error is too small in a rough stretch, and unknown at first.
        moved &= ~self.steps.is_rough(steps) & (state.maxima.rows > self.maxima.block)
        steps = self.steps.judged(steps, ratios[NARROWING] > self.steps.limit)
        quiet = (steps.quiet_rows > 0) & (steps.quiet_rows <= self.quiet_rows)
        sudden = jnp.minimum(self._sudden(state, reading, ratios), most)
        each = sudden, NOTABLE * moved, ratios[NARROWING] * quiet
        sudden, *slow = (jnp.where(active, one, 0) for one in computed_once(each))
        ratio = jnp.maximum(sudden, jnp.maximum(*slow))

        centered = self.offset.at(reading.level, scale)
        charted = select(sudden > NOTABLE, state.offset, offset)  # A short burst is no new level.
        learned = DetectorState(
            state.seen,
            self.maxima.update(state.maxima, sizes, active),
            self._extended(state.extent, reading, peak),
            select(moved | reading.shift, centered, charted),
            steps,
            profile,
        )
        # Until the level has settled, the detector only follows it.
        unmoved = self.steps.at(reading.shown.value)
        around = Limits(value, value), centered, unmoved
        waiting = select(
            present & ~active,
            DetectorState(state.seen + 1, state.maxima, *around, state.profile),
            state,
        )
        evidence = self._evidence(reading, state.steps, offset, steps, ratio, slow, active)
        return select(active & learns, learned, waiting), Detection(evidence, ratio)

    def _of_level(self, reading: SeriesReading, offset: OffsetState) -> Shown:
        """The recent level beside the long-run one, since the prediction has moved with it."""
        unit = per(reading.noise, reading.scale)
        moved, reach = unit * (reading.level - offset.center), unit * self.offset.reach(offset)
        moved = jnp.where(jnp.abs(moved) > unit * jnp.abs(offset.mean), moved, unit * offset.mean)
        usual = reading.shown.value - unit * (reading.rest - offset.center)
        return Shown(usual + moved, usual, usual - reach, usual + reach)

    def _evidence(
        self,
        reading: SeriesReading,
        old_steps: StepsState,
        offset: OffsetState,
        steps: StepsState,
        ratio: jax.Array,
        slow: list[jax.Array],
        active: jax.Array,
    ) -> Evidence:
        by_offset, by_narrowing = ((each > 0) & (each >= ratio) for each in slow)
        shown = select(by_offset, self._of_level(reading, offset), reading.shown)
        flags = (
            (steps.quiet_rows > 0) & (steps.quiet_rows < self.steps.settle),
            self.steps.is_rough(steps),
            steps.quiet_rows == self.steps.settle,
        )
        before = jnp.where(by_offset, offset.center, reading.before)
        shifted = jnp.maximum(jnp.abs(reading.level - before), jnp.abs(offset.mean))
        shifted = jnp.where(active & (reading.shift | (slow[0] > 0)), shifted, 0)
        course = Course(reading.rest, before, reading.level, shifted, *(active & f for f in flags))
        stuck = jnp.where(steps.value == old_steps.value, Reason.FLAT, Reason.QUIETER)
        reason = jnp.where(by_narrowing, stuck, jnp.where(by_offset, Reason.NEW_LEVEL, Reason.JUMP))
        side = jnp.sign(shown.value - shown.expected)
        present, zero = jnp.isfinite(reading.rest), jnp.zeros(())
        side = jnp.where(by_narrowing, 0, side)
        return Evidence(score_of(ratio), present, reason, side, shown, course, zero, zero == 0)
