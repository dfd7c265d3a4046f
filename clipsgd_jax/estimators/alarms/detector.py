"""Score one series by a few measures, each as a ratio to its own usual peak.

============= ==================================================================================
``Sudden``    one row: its jump up or down, and with cycles its error for that time of the cycle
``Movement``  the level, from a few rows to a few hundred
``Stillness`` a run of rows that do not move, or hardly do
============= ==================================================================================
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
    Onset,
    Reason,
    Shown,
    score_of,
)
from clipsgd_jax.estimators.alarms.maxima import capped
from clipsgd_jax.estimators.alarms.movement import LEVEL, Movement, MovementInfo, MovementState
from clipsgd_jax.estimators.alarms.noise_profile import SLOTS
from clipsgd_jax.estimators.alarms.stillness import Stillness, StillnessInfo, StillnessState
from clipsgd_jax.estimators.alarms.sudden import Sudden, SuddenState
from clipsgd_jax.stats import window
from clipsgd_jax.stats.arithmetic import Limits, bounded, per
from clipsgd_jax.stats.running import running_mean

_UNHEARD_OF = 1e9  # In scales: an error where there has been none.


def of_residual(shown: Shown, scale: jax.Array) -> SeriesReading:
    """A model's residual in scales, so that its early, large errors do not hide later ones."""
    unit = jnp.where(scale > 0, scale, jnp.abs(shown.value - shown.expected) / _UNHEARD_OF)
    size, zero = capped(per(shown.value - shown.expected, unit)), jnp.zeros_like(scale)
    size = jnp.where(jnp.isfinite(shown.value), size, jnp.nan)
    return SeriesReading(shown, unit, size, size, zero, zero, zero + 1, size, size, zero > 0)


class DetectorState(NamedTuple):
    seen: jax.Array
    shape: jax.Array  # The mean of the cycles and effects, which need not be zero.
    sudden: SuddenState
    movement: MovementState
    stillness: StillnessState
    onsets: Onset  # For each scale of the movement, and then each kind of stillness.


def _chosen(marks: jax.Array, entries: jax.Array) -> jax.Array:
    return jnp.sum(jnp.where(marks, entries, 0))


@component
class Detector:
    """The score is that of the highest ratio.

    Attributes:
        steep, slow: a change of so many of the shortest scale's limits would have been found at
            once if it had been a step. So one that has taken over ``slow`` rows is a trend.
        ever_since: a change is gradual if it has taken this share of the rows since the last.
        catching_up: in rows: how long the robust level may take to follow a change.
        passes: the memory of the shape's mean, in cycles.
        sparse, event: where under that share of rows move, an error within so many scales is an
            ordinary event.
    """

    sudden: Sudden = Sudden()
    movement: Movement = Movement()
    stillness: Stillness = Stillness()
    steep: Scalar = 3.0
    slow: Scalar = 20.0
    ever_since: Scalar = 0.2
    catching_up: Scalar = 60.0
    passes: Scalar = 30.0
    sparse: Scalar = 0.5
    event: Scalar = 5.0

    def _at(self, value: jax.Array, level: jax.Array, shown: jax.Array) -> DetectorState:
        movement, stillness = self.movement.at(level), self.stillness.at(shown)
        zeros = jnp.zeros(len(movement.sums) + len(stillness.runs))
        parts = self.sudden.at(value), movement, stillness
        return DetectorState(jnp.zeros(()), jnp.zeros(()), *parts, Onset(zeros, zeros, zeros))

    def init(self) -> DetectorState:
        return self._at(*[jnp.zeros(())] * 3)

    def start(self, summary: dict[str, jax.Array]) -> DetectorState:
        """Carry on from a stored summary's level, range and jumps. The rest is learned again."""
        first, rows = self._at(*[summary["center"]] * 3), summary["rows"]
        jumps = self.sudden.jumps.start(jnp.stack([summary["rise"], summary["fall"]]), rows)
        sudden = first.sudden._replace(jumps=jumps, extent=Limits(summary["low"], summary["high"]))
        return first._replace(seen=jnp.where(rows > 0, window.ROWS, 0.0), sudden=sudden)

    def step(
        self, state: DetectorState, reading: SeriesReading, learns: jax.Array | bool = True
    ) -> tuple[DetectorState, Detection]:
        """Score a row, then learn from it. A missing row scores zero and teaches nothing."""
        present, value = jnp.isfinite(reading.rest), reading.shown.value
        state = state._replace(movement=self.movement.carried(state.movement, reading.carried))
        active = present & (state.seen >= window.ROWS)
        step = per(bounded(value) - bounded(state.stillness.value), reading.unit)
        jump, error, step = map(reading.beyond_rounding, (reading.jump, reading.error, step))
        reading = reading._replace(jump=jump, error=error)

        sudden, row = self.sudden.step(state.sudden, reading, step == 0)
        movement, moves = self.movement.step(state.movement, reading, computed_once(row.peak))
        steps = reading.unit * jnp.abs(step), reading.unit * reading.scale
        stillness, runs = self.stillness.step(state.stillness, value, *steps)
        older = state.onsets._replace(ago=state.onsets.ago + 1)
        # The robust level may still be catching up with the last change.
        is_recent = active & (state.movement.rows < self.catching_up)
        before = jnp.where(is_recent, state.movement.means[LEVEL], reading.before)
        now = Onset(*jnp.array([0, reading.instant, before]))
        begins = jnp.append(moves.begins, runs.begins)
        onsets = Onset(*(jnp.where(begins, *pair) for pair in zip(now, older, strict=True)))
        passes = self.passes * jnp.maximum(reading.phase.steps if reading.phase else 1, SLOTS)
        rows = jnp.minimum(state.movement.maxima.rows / 2 + 1, passes)
        shape = running_mean(state.shape, bounded(reading.value) - reading.rest, rows)
        learned = DetectorState(state.seen, shape, sudden, movement, stillness, onsets)

        # Until the level has settled, the detector only follows it.
        following = self._at(reading.value, reading.level, value)._replace(seen=state.seen + 1)
        waiting = select(present & ~active, following, state._replace(onsets=older))
        found = select(active, (row.ratio, moves, runs), _nothing(reading, moves, runs))
        evidence, ratio = self._evidence(state, reading, now, onsets, *computed_once(found))
        error = jnp.where(present & (active | (self.sudden.profile is None)), row.error, jnp.nan)
        usual = self.event * (1 if self.sudden.profile else reading.scale)
        is_event = (state.stillness.moving[0] < self.sparse) & (jnp.abs(error) < usual)
        detection = Detection(evidence, ratio, error, is_event)
        return select(active & learns, learned, waiting), detection

    def _evidence(
        self,
        state: DetectorState,
        reading: SeriesReading,
        now: Onset,
        onsets: Onset,
        sudden: jax.Array,
        moves: MovementInfo,
        runs: StillnessInfo,
    ) -> tuple[Evidence, jax.Array]:
        """Describe the highest ratio. All that it gives is in the units of the value."""
        slow, scales, unit = jnp.append(moves.ratios, runs.ratios), len(moves.ratios), reading.unit
        index, highest = jnp.arange(len(slow), dtype=float), jnp.max(slow)
        which = jnp.min(jnp.where(slow >= highest, index, len(slow)))
        moved, is_slow = jnp.max(moves.ratios) >= NOTABLE, (highest > sudden) & (sudden < NOTABLE)
        by_level, by_run = is_slow & (which < scales), is_slow & (which >= scales)
        earlier = Onset(*(_chosen(index == which, each) for each in onsets))
        onset = computed_once(select(is_slow | moved, earlier, now))

        climb = jnp.abs(reading.level - onset.level)
        is_trend = (climb > self.steep * moves.limit) & (onset.ago > self.slow)
        of_level = jnp.where(is_trend, Reason.TREND, Reason.NEW_LEVEL)
        of_run = jnp.where(which == scales, Reason.FLAT, Reason.QUIETER)
        reason = jnp.where(by_level, of_level, jnp.where(by_run, of_run, Reason.JUMP))
        move = _chosen(index[:scales] == which, moves.moves)
        ratio = jnp.maximum(sudden, highest)
        shown = select(by_level, _of_level(reading, onset, moves.level), reading.shown)
        shown = select(~by_run & shown.is_inside, _narrowed(shown, ratio), shown)
        error, (low, high) = shown.value - shown.expected, state.sudden.extent
        side = jnp.where(by_run, 0, jnp.sign(jnp.where(by_level, move, error)))
        # What a series loses by going still is the whole range that it used to move in.
        change = jnp.where(by_run, unit * (high - low), jnp.abs(error))

        gradual = (moved | by_level) & (onset.ago > self.ever_since * state.movement.rows)
        rest, before, level = (unit * each for each in (reading.rest, onset.level, moves.level))
        (flat, quiet), zero = runs.lasts, reading.shown.value == 0
        signs = moved, gradual, flat, quiet, runs.rough, zero
        course = Course(rest, before, level, state.shape, *signs, reading.bounds)
        present = jnp.isfinite(reading.rest)
        evidence = Evidence.of_row(score_of(ratio), present, Reason.JUMP, shown, course)
        evidence = evidence._replace(reason=reason.astype(float), side=side, change=change)
        return evidence._replace(onset=onset), ratio


def _nothing(
    reading: SeriesReading, moves: MovementInfo, runs: StillnessInfo
) -> tuple[jax.Array, MovementInfo, StillnessInfo]:
    """What a row shows that is missing, or too early to be judged."""
    no_moves = moves._replace(ratios=jnp.zeros_like(moves.ratios), level=reading.level)
    return jnp.zeros(()), no_moves, jax.tree.map(jnp.zeros_like, runs)


def _of_level(reading: SeriesReading, onset: Onset, level: jax.Array) -> Shown:
    """The recent level beside the former one, since the prediction has moved with it."""
    usual = reading.shown.value - reading.unit * (reading.rest - onset.level)
    value = usual + reading.unit * (level - onset.level)
    return Shown(value, usual, jnp.minimum(usual, value), jnp.maximum(usual, value))


def _narrowed(shown: Shown, ratio: jax.Array) -> Shown:
    """A band that holds an unusual value is too wide for it, so the usual peak is shown instead."""
    reach = per(jnp.abs(shown.value - shown.expected), ratio)
    return shown._replace(lower=shown.expected - reach, upper=shown.expected + reach)
