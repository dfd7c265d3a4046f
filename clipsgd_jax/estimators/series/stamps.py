"""Which stamps to believe. Only the next row can tell a wrong stamp from a real leap in time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.pytree import Scalar, component, select, static
from clipsgd_jax.data.durations import LEAP_STEPS, YEAR
from clipsgd_jax.estimators.series.clock import ClockState, Stamp, StampReview, Tick
from clipsgd_jax.stats import window


class Vetted(NamedTuple):
    clock: ClockState  # With what this row shows of the stamps before it.
    stamp: Stamp  # Its instant is NaN if it is set aside.
    given: jax.Array  # The instant as it came.
    near: jax.Array  # It is believed, and is no leap from the last row's.
    on_trial: jax.Array  # Any value is answered at its stamp, but does not yet move the clock on.
    corrected: jax.Array  # The last row's stamp has turned out to be out of line.


@component
class StampCheck:
    """A *leap* is a move of more than ``LEAP_STEPS`` usual steps, and longer than the usual gaps.

    These rules are our own:

    ============================ =================================================================
    Back, or implausibly forward The row has no time. If the next follows on from its stamp, the
                                 clock was set, or the gap was real, and that one is believed.
    Any other leap forward       The row is on trial. If the next comes back, the leap is undone.
    Less than a leap             It is believed, and likewise undone.
    ============================ =================================================================

    Attributes:
        dates: the instants are seconds, and not numbers in an unknown unit.
        implausible: in seconds. A gap must also be longer than the series' age to be so.
        implausible_ages: the same for numbers, in the series' own age.
        alike: a gap of up to this many times the longest is usual.
        fading: a gap is forgotten over this many times its own length.
        false_start: a first interval so many times the second began or ended at a wrong stamp.
        out_of_line: in steps: how far a stamp must lie from its other reading to be undone. A
            repeated stamp lies one step from it, and is not.
    """

    dates: bool = static()
    implausible: Scalar = 2 * YEAR
    implausible_ages: Scalar = 1000.0
    alike: Scalar = 1.5
    fading: Scalar = 100.0
    false_start: Scalar = 20.0
    out_of_line: Scalar = 1.5

    def _leap(self, clock: ClockState) -> jax.Array:
        """The length of a leap. Nothing is one until there is a step to measure it by."""
        length = jnp.maximum(LEAP_STEPS * clock.step, self.alike * clock.review.longest)
        return jnp.where(clock.step > 0, length, jnp.inf)

    def _undone(self, clock: ClockState) -> ClockState:
        """The clock as if its last row had had no time."""
        review, had_value = clock.review, clock.last_position == clock.position
        was_gap = had_value & (clock.position > review.other_position)
        return clock._replace(
            now=review.other,
            position=review.other_position,
            last=jnp.where(clock.last == clock.now, review.other, clock.last),
            last_position=jnp.where(had_value, review.other_position, clock.last_position),
            gaps=jnp.maximum(clock.gaps - was_gap, 0),
        )

    def _begun_again(self, clock: ClockState, instant: jax.Array) -> ClockState:
        """Keep the latest of the first two stamps that this one follows, and forget the step."""
        first = clock.origin - clock.offset
        kept = jnp.where(
            instant > clock.last, clock.last, jnp.where(instant > first, first, jnp.nan)
        )
        zero = jnp.zeros(())
        return clock._replace(
            step=zero,
            intervals=window.empty(zero),
            last=kept,
            now=kept,
            origin=kept + clock.offset,
            origin_position=jnp.where(kept == first, clock.origin_position, clock.last_position),
            hours=jnp.zeros_like(clock.hours),
            days=jnp.zeros_like(clock.days),
            review=clock.review._replace(longest=zero),
        )

    def _last_stamp(
        self, clock: ClockState, instant: jax.Array, leap: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Whether this stamp shows a believed last one to be wrong, or a rejected one right."""
        review, from_other = clock.review, instant - clock.review.other
        follows_other = jnp.abs(from_other) < jnp.abs(instant - clock.now)
        apart = jnp.abs(review.other - clock.now) > self.out_of_line * clock.step
        wrong = follows_other & apart & (clock.step > 0) & ~review.set_aside & (from_other > -leap)
        right = review.set_aside & follows_other & (from_other > 0)
        return wrong, right & ((review.other > clock.now) | (from_other <= leap))

    def vet(self, clock: ClockState, stamp: Stamp) -> Vetted:
        """Settle the last row's stamp by this one, and then judge this one."""
        review, instant, leap = clock.review, stamp.instant, self._leap(clock)
        corrected, confirmed = self._last_stamp(clock, instant, leap)
        clock = select(corrected, self._undone(clock), clock)

        ahead, age = instant - clock.now, clock.now + clock.offset - clock.origin
        limit = jnp.maximum(self.implausible, age) if self.dates else self.implausible_ages * age
        set_aside = ((ahead < -leap) | (ahead > jnp.maximum(leap, limit))) & ~confirmed

        # The first two stamps have no step to be judged by, so the third judges them.
        interval = instant - clock.last
        odd = (interval < 0) | ((interval > 0) & (self.false_start * interval < clock.step))
        false_start = jnp.isnan(clock.intervals[1]) & odd & ~set_aside
        clock = select(false_start, self._begun_again(clock, instant), clock)

        on_trial = (interval > leap) & ~(set_aside | confirmed | review.on_trial)
        near = jnp.isfinite(instant) & ~set_aside & ~(jnp.abs(ahead) > leap)
        believed = select(set_aside, Stamp(jnp.full_like(instant, jnp.nan), clock.offset), stamp)
        return Vetted(clock, believed, instant, near, on_trial, corrected | false_start)

    def review(self, vetted: Vetted, tick: Tick, present: jax.Array) -> StampReview:
        """What the next row needs, to judge this one's stamp."""
        clock, before = vetted.clock, vetted.clock.review
        set_aside = jnp.isfinite(vetted.given) & jnp.isnan(vetted.stamp.instant)
        gap = jnp.where(present & ~vetted.on_trial, jnp.fmax(tick.stamp.instant - clock.last, 0), 0)
        return StampReview(
            other=jnp.where(set_aside, vetted.given, clock.now + clock.step),
            other_position=clock.position + 1,
            set_aside=set_aside,
            on_trial=jnp.where(present, vetted.on_trial, before.on_trial),
            longest=jnp.maximum(before.longest - gap / self.fading, gap),
        )
