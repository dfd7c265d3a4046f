"""Group rows into incidents: one alarm for each, and a record of what happened."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.fusion import computed_once
from clipsgd_jax.core.pytree import Scalar, component, select, static
from clipsgd_jax.data.durations import DAY
from clipsgd_jax.estimators.alarms.evidence import Evidence, Moment, Reason
from clipsgd_jax.estimators.alarms.record import Levels, Record, emitted, of_column
from clipsgd_jax.estimators.alarms.silence import Silence, SilenceState

FALSE_ALARM_RATE = 1e-3
SIDES = {"both": 0.0, "up": 1.0, "down": -1.0}


class Watch(NamedTuple):
    """What keeps an incident open. The last three have an entry for each column."""

    left: jax.Array  # The normal rows still needed to end it; zero outside one.
    age: jax.Array  # The rows since it was found,
    calm: jax.Array  # since its last high score,
    steady: jax.Array  # and since it was last found to have moved further.
    away: jax.Array  # Its rows at another level,
    rough: jax.Array  # and those with larger steps than usual.
    reported: jax.Array  # It is on a side that alarms, and is large enough.
    origin: jax.Array  # The level that it began from,
    before: jax.Array  # the one at which it is over, which may be that of an incident around it,
    reach: jax.Array  # and how near that counts as being back; zero if the level has not moved.


class IncidentState(NamedTuple):
    rows: jax.Array
    watch: Watch
    record: Record
    causes: jax.Array
    silence: SilenceState


class Timing(NamedTuple):
    instant: jax.Array  # A step after the last row's, if the stamp is missing or not believed.
    latest: jax.Array  # That, or a later stamp that the next row may yet bear out.
    step: jax.Array  # The usual one.
    present: jax.Array  # The row has a value, whether or not it is judged.


class Standing(NamedTuple):
    """A row, as the latest incident sees it. Of several columns, those to blame count."""

    reach: jax.Array
    displaced: jax.Array  # The level is far from the old one,
    away: jax.Array  # and so is this row.
    back: jax.Array  # The row's score is due to the way back.
    moved: jax.Array  # The level has just been found to have moved, and not back,
    onward: jax.Array  # and that is the same gradual change going on.
    flat: jax.Array  # This and the next two are of the peak's column alone.
    stopped: jax.Array  # It is flat, or has fallen to zero.
    quiet: jax.Array
    rough: jax.Array
    noisier: jax.Array


class AlarmOutputs(NamedTuple):
    """The last three are vectors: whether it has happened on this row, and then its record."""

    alarm: jax.Array
    firing: jax.Array
    opened: jax.Array
    closed: jax.Array
    silences: jax.Array  # Only the moments on either side.


@component
class Incidents:
    """An incident opens at a high score, and ends after a lull.

    A row is normal if its score is low and the series is back where it was: at its old level, and
    neither flat nor rough. Going back is a jump too, but it does not count as one.

    Attributes:
        side: the only one that alarms; 0 for both. Incidents on the other are followed all the
            same, or their ends would alarm.
        least_change, least_share: likewise for a smaller change: in the value's units, and as a
            share of what was expected.
        columns: the shape of a row: () for one series.
        dates: the times are seconds.
        lull, least_lull: in normal rows. With dates a day is enough, but no fewer than the second.
        leap, grace: a score so far above an incident's peak starts a new one, after so many rows.
            So does any high score after a lull, and a change that began after a grace.
        settle: in lulls: when a level or a spread that stays becomes normal.
        near: the share of its furthest distance within which a level is back.
        noisy: the rough rows that make "noisier" the reason.
        mostly: a trend has been away on this share of its rows.
    """

    threshold: Scalar
    side: Scalar = 0.0
    least_change: Scalar = 0.0
    least_share: Scalar = 0.0
    columns: tuple[int, ...] = static(default=())
    dates: bool = static(default=False)
    silence: Silence = Silence()
    lull: Scalar = 30.0
    least_lull: Scalar = 3.0
    leap: Scalar = 0.5
    grace: Scalar = 10.0
    settle: Scalar = 10.0
    near: Scalar = 0.35
    noisy: Scalar = 25.0
    mostly: Scalar = 0.75

    def init(self) -> IncidentState:
        zero, zeros = jnp.zeros(()), jnp.zeros(self.columns)
        watch = Watch(zero, zero, zero, zero, zero, zero, zero > 0, zeros, zeros, zeros)
        return IncidentState(zero, watch, Record.blank(), zeros > 0, self.silence.init())

    def start(self, summary: dict[str, jax.Array]) -> IncidentState:
        """An incident that was open stays so for a lull, with as much of its record as is known."""
        first, is_open, age = self.init(), summary["open"] > 0, summary["age"]
        rows = summary["rows"]
        moment = first.record.start._replace(row=jnp.maximum(rows - 1 - age, 0))
        bare = first.record._replace(
            start=moment, end=moment, peak=moment, score=summary["highest"]
        )
        record = jax.tree.map_with_path(
            lambda path, each: summary.get(f"record{jax.tree_util.keystr(path)}", each), bare
        )
        origin = jnp.full(self.columns, jnp.nan, float)
        watch = first.watch._replace(
            left=self.lull * is_open, age=age, steady=age, reported=is_open, origin=origin
        )
        return IncidentState(
            rows, watch, record, summary.get("causes", first.causes), first.silence
        )

    def _lull(self, timing: Timing | None) -> jax.Array:
        if not (self.dates and timing):
            return jnp.asarray(self.lull, float)
        rows = jnp.round(DAY / jnp.maximum(timing.step, DAY / self.lull))
        return jnp.maximum(rows, self.least_lull)

    def _standing(self, state: IncidentState, seen: Evidence, lull: jax.Array) -> Standing:
        watch, record, course, is_open = (
            state.watch,
            state.record,
            seen.course,
            state.watch.left > 0,
        )

        def blamed(flags: jax.Array) -> jax.Array:
            return jnp.any(flags & state.causes)

        distance, offset = course.level - watch.before, course.rest - watch.before
        follows = is_open & ((watch.reach > 0) | course.moved)
        reach = jnp.maximum(watch.reach, jnp.where(follows, self.near * jnp.abs(distance), 0))
        far = (reach > 0) & (jnp.abs(distance) > reach)
        away = is_open & blamed(far & (offset * jnp.sign(distance) > reach))
        is_level = (seen.reason == Reason.NEW_LEVEL) | (seen.reason == Reason.TREND)
        near = blamed((reach > 0) & (jnp.abs(jnp.where(is_level, distance, offset)) <= reach))
        # A long mean may find the way back only after the incident has ended.
        began_within = state.rows - seen.onset.ago <= record.end.row + lull
        back = near & (is_open | (is_level & began_within & (record.recovered > 0)))
        gradual = course.gradual | (is_level & (record.reason == Reason.TREND))
        found = course.moved | (seen.score > self.threshold)
        onward = away & blamed(found & gradual & (seen.side * distance > 0))
        flat, quiet, zero = (
            of_column(each, record.column) > 0 for each in (course.flat, course.quiet, course.zero)
        )
        stopped, rough = flat | (zero & (record.side < 0)), blamed(course.rough)
        moved, noisier = blamed(course.moved) & ~back, rough & (watch.rough >= self.noisy)
        of_steps = flat, stopped, quiet, rough, noisier
        return Standing(reach, blamed(far), away, back, moved, onward, *of_steps)

    def _is_new(
        self, state: IncidentState, seen: Evidence, at: Standing, lull: Scalar
    ) -> jax.Array:
        """Whether a high score during an incident is a further change."""
        watch = state.watch
        worse = (watch.age >= self.grace) & (seen.score > state.record.score + self.leap)
        later = (watch.calm >= lull) | (at.moved & (watch.calm - seen.onset.ago >= self.grace))
        same = seen.column == state.record.column
        return (worse | (later & ~at.noisier)) & ~(same & (at.onward | at.flat))

    def _is_wanted(self, state: IncidentState, seen: Evidence, at: Standing) -> jax.Array:
        """A trend counts by all that it has moved, however small each finding is."""
        so_far = jnp.abs(of_column(seen.course.level - state.watch.origin, seen.column))
        change = jnp.fmax(seen.change, jnp.where(at.onward, so_far, 0))
        least = jnp.maximum(self.least_change, self.least_share * jnp.abs(seen.shown.expected))
        return ((self.side == 0) | (seen.side == self.side)) & ~(change < least)

    def _reason(self, held: jax.Array, watch: Watch, at: Standing, lull: Scalar) -> jax.Array:
        """Each line outranks those above it. A level that has gone back was a jump."""
        climbs = at.onward & (watch.age >= lull) & (watch.away >= self.mostly * watch.age)
        reason = jnp.where(held == Reason.NEW_LEVEL, Reason.JUMP, held)
        reason = jnp.where(watch.rough >= self.noisy, Reason.NOISIER, reason)
        reason = jnp.where((held == Reason.QUIETER) | at.quiet, Reason.QUIETER, reason)
        reason = jnp.where(at.displaced & (watch.away >= watch.rough), Reason.NEW_LEVEL, reason)
        reason = jnp.where((held == Reason.TREND) | climbs, Reason.TREND, reason)
        return jnp.where((held == Reason.FLAT) | at.flat, Reason.FLAT, reason)

    def _followed(
        self, old: Watch, seen: Evidence, at: Standing, high: jax.Array, lull: Scalar
    ) -> tuple[Watch, jax.Array]:
        """The watch after a row that opens nothing, and whether the row is abnormal."""
        lasting = (at.away | at.quiet | at.noisier) & (old.steady < self.settle * lull)
        abnormal = high | ((old.left > 0) & (at.stopped | lasting))
        # One that has moved the level itself no longer waits for an incident around it.
        own = (old.left > 0) & seen.course.moved & (old.age < self.grace) & ~at.back
        own &= old.before != old.origin
        watch = old._replace(
            left=jnp.where(abnormal, lull, jnp.maximum(old.left - seen.present, 0)),
            age=old.age + seen.present,
            calm=jnp.where(high | (at.stopped & (not self.columns)), 0, old.calm + seen.present),
            steady=jnp.where(at.onward, 0, old.steady + seen.present),
            away=old.away + at.away,
            rough=old.rough + at.rough,
            before=jnp.where(own, old.origin, old.before),
            reach=jnp.where(own, self.near * jnp.abs(seen.course.level - old.origin), at.reach),
        )
        return watch, abnormal

    def _continued(
        self, old: Record, here: Record, seen: Evidence, watch: Watch, at: Standing, high: jax.Array
    ) -> Record:
        """The peak and the levels of a record, after a row that opens nothing."""
        kept = select(high & here.is_worse_than(old), here, old)
        rests, rows = (watch.origin, seen.course.level), here.end.row - old.start.row + 1
        levels = Levels.of(seen.course, kept.column, rests, rows)
        return kept._replace(
            score=jnp.where(high, jnp.maximum(seen.score, old.score), old.score),
            start=old.start,
            levels=levels._replace(slope=jnp.where(at.onward, levels.slope, old.levels.slope)),
            recovered=((watch.left == 0) & ~(at.displaced | at.quiet | at.noisier)).astype(float),
        )

    def _begun(
        self, state: IncidentState, seen: Evidence, at: Standing, wanted: jax.Array, lull: Scalar
    ) -> tuple[Watch, jax.Array]:
        """The watch and the causes of a new incident. A jump within another ends with that."""
        old, course, zero = state.watch, seen.course, jnp.zeros(())
        origin = jnp.where(at.onward, old.origin, course.before)
        within = old.reported & (old.left > 0) & (at.reach > 0) & ~course.moved
        own = origin, jnp.where(course.moved, self.near * jnp.abs(course.level - origin), 0)
        before, reach = (
            jnp.where(within, *pair) for pair in zip((old.before, at.reach), own, strict=True)
        )
        watch = Watch(zero + lull, zero, zero, zero, zero, zero, wanted, origin, before, reach)
        return watch, seen.causes | (state.causes & within)

    def step(
        self, state: IncidentState, seen: Evidence, timing: Timing | None
    ) -> tuple[IncidentState, AlarmOutputs]:
        old, record, lull = state.watch, state.record, self._lull(timing)
        is_open, at = old.left > 0, computed_once(self._standing(state, seen, lull))
        high, wanted = (seen.score > self.threshold) & ~at.back, self._is_wanted(state, seen, at)
        is_new = self._is_new(state, seen, at, lull)
        opens = high & (~is_open | jnp.where(old.reported, is_new & wanted, is_new | wanted))
        opens, high, wanted = computed_once((opens, high, wanted))
        watch, abnormal = self._followed(old, seen, at, high, lull)

        now = Moment(state.rows, timing.instant if timing else jnp.full((), jnp.nan, float))
        record = record.redated(now, timing.step) if timing else record
        here = Record.of_row(seen, now)
        kept = self._continued(record, here, seen, watch, at, high)
        kept = kept._replace(
            end=select(abnormal, now, record.end),
            reason=self._reason(record.reason, watch, at, lull),
        )
        kept = kept.in_order() if timing else kept
        # A trend that has just grown large enough to report began where it was first found.
        whole = here._replace(start=kept.start, reason=kept.reason, levels=kept.levels)
        # One that a further change ends was last at the level from which that began.
        dated = opens & (seen.onset.ago > 0) & (here.column == record.column)
        last = record.levels._replace(
            after=jnp.where(dated, here.levels.before, record.levels.after)
        )
        kept = computed_once(select(opens | ~is_open, record._replace(levels=last), kept))
        here = select(at.onward, whole, here)
        causes = state.causes | (seen.causes & high & ~opens)
        blamed = [[causes], [seen.causes]] if self.columns else [[], []]
        closed = emitted(is_open & old.reported & (opens | (watch.left == 0)), kept, *blamed[0])
        opened = emitted(opens & wanted, here, *blamed[1])
        begun = *self._begun(state, seen, at, wanted, lull), here
        watch, causes, record = select(opens, begun, (watch, causes, kept))

        silence, broken = state.silence, jnp.array(False)
        if timing:
            latest = now._replace(instant=timing.latest)
            silence, broken = self.silence.step(silence, latest, timing.present, timing.step)
        silences = emitted(broken, state.silence.last, state.silence.resumed)
        firing = watch.reported & (watch.left > 0)
        ended = IncidentState(state.rows + 1, watch, record, causes, silence)
        return ended, AlarmOutputs(opens & wanted, firing, opened, closed, silences)
