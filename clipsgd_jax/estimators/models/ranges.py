"""Where each column usually lies: a robust centre and spread, and when they no longer hold."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.core.branching import rarely
from clipsgd_jax.core.pytree import Scalar, component, select, static
from clipsgd_jax.stats import window
from clipsgd_jax.stats.arithmetic import Limits, per
from clipsgd_jax.stats.running import run_length

LARGEST = 1e100  # Values are held within this, so that sums of their products are finite.
RMS_OVER_MEAN = 1.2533  # Of a Gaussian's absolute value.


class RangesState(NamedTuple):
    center: jax.Array
    spread: jax.Array  # Zero while the column has been constant.
    rows: jax.Array  # Behind the centre and the spread.
    age: jax.Array  # All rows so far.
    far: jax.Array  # The length of the current run of far values,
    close: jax.Array  # and of values far closer together than the spread.
    backoff: jax.Array  # Doubles whenever a run of the second kind has renewed the column.
    leaps: jax.Array  # How often a run of the first kind has.
    widest: jax.Array  # The largest spread since the column was renewed.
    window: jax.Array


class Sighting(NamedTuple):
    values: jax.Array  # NaN where missing.
    confirmed: jax.Array  # Other evidence shows that a far value is real.


def bounded(values: jax.Array) -> jax.Array:
    """Hold numbers within ±LARGEST, with NaN for all that are not finite."""
    return jnp.where(jnp.isfinite(values), jnp.clip(values, -LARGEST, LARGEST), jnp.nan)


def _from_window(recent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each column's centre and spread in the window. A flag's spread is half of its step."""
    middle = window.median(recent)
    distances = jnp.abs(recent - middle[None])
    typical = RMS_OVER_MEAN * window.typical(distances)
    least = jnp.min(jnp.where(distances > 0, distances, jnp.inf), axis=0)
    step = jnp.where(jnp.isfinite(least), least / 2, 0)
    return jnp.nan_to_num(middle), jnp.where(typical > 0, typical, step)


@component
class Ranges:
    """A winsorised running mean and standard deviation for each column.

    No average can forget a value of 1e100, or follow a change of units. So a column is *renewed*
    from the median of its last rows after more than ``patience`` far values, or as many that
    hardly differ. ``update`` reports that, since all that was learned of the column is then stale.

    Attributes:
        chance_leaps: after this many renewals by far values, leaping is the column's habit, and
            the spread takes each leap in. Two is a sensor that fails and returns.
        memory: in rows.
        reach: in spreads. A value beyond it is far.
        inside: in spreads. The spread grows until a value known to be real is this near.
        far_counts_as: in spreads. Far values on under 1/2.5² of the rows cannot inflate the spread.
        collapse: a spread that falls by this factor, in the first rows, was an outlier's.
    """

    columns: int = static()
    patience: Scalar
    chance_leaps: Scalar = jnp.inf
    memory: Scalar = 5000.0
    reach: Scalar = 6.0
    inside: Scalar = 4.0
    far_counts_as: Scalar = 2.5
    collapse: Scalar = 5.0

    def init(self) -> RangesState:
        zero = jnp.zeros(self.columns)
        return RangesState(
            zero, zero, zero, zero, zero, zero, zero + 1, zero, zero, window.empty(zero)
        )

    def start(self, center: jax.Array, spread: jax.Array, rows: jax.Array) -> RangesState:
        rows = jnp.full(self.columns, jnp.minimum(rows, self.memory))
        recent = jnp.where(rows > 0, center, jnp.nan)
        return self.init()._replace(
            center=center,
            spread=spread,
            widest=spread,
            rows=rows,
            age=rows,
            window=window.push(window.empty(center), recent),
        )

    def predict(self, state: RangesState, _: None = None) -> Limits:
        reach = self.reach * state.spread
        return Limits(state.center - reach, state.center + reach)

    def standardise(self, state: RangesState, values: jax.Array) -> jax.Array:
        """In spreads from the centre; NaN where missing, or where the column has been constant."""
        return jnp.where(state.spread > 0, per(values - state.center, state.spread), jnp.nan)

    def _average(
        self, state: RangesState, seen: Sighting, far: jax.Array, rows: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The centre and the spread after a row. Only the first far value of a run counts."""
        present = ~jnp.isnan(seen.values)
        offset = jnp.where(present, seen.values - state.center, 0)
        most = jnp.where(far, self.far_counts_as, self.reach)
        score = jnp.clip(per(offset, state.spread), -most, most)
        rate = (present & ~(far & (state.far >= 1))) / jnp.maximum(rows, 1)
        # A repeat near the centre leaves the spread alone, or a rare flag's would vanish.
        resting = (seen.values == state.window[0]) & (jnp.abs(score) < 0.1)
        spread = state.spread * jnp.sqrt(1 + rate * ~resting * (score**2 - 1))
        spread = jnp.where(
            seen.confirmed, jnp.maximum(spread, jnp.abs(offset) / self.inside), spread
        )
        spread = jnp.where(state.spread > 0, spread, jnp.abs(offset) / 2)
        return state.center + rate * score * state.spread, spread

    def update(
        self, state: RangesState, limits: Limits, seen: Sighting
    ) -> tuple[RangesState, jax.Array]:
        """Take in a row, and return which columns were renewed."""
        present = ~jnp.isnan(seen.values)
        far = limits.exclude(seen.values) & ~seen.confirmed & (state.spread > 0)
        rows, age = (jnp.minimum(each + present, self.memory) for each in (state.rows, state.age))
        center, spread = self._average(state, seen, far, rows)

        # A smooth column changes little too, by about 1/rows of its spread: the bar falls faster.
        change = per(jnp.abs(seen.values - state.window[0]), state.spread)
        bar = jnp.clip(100 / rows**2, 1e-4, 0.1)
        close = jnp.where(change > 0, run_length(state.close, change < bar), state.close)
        far_run = jnp.where(present, run_length(state.far, far), state.far)
        patience = jnp.maximum(self.patience, window.ROWS)
        shrunk = close > patience * state.backoff
        stale = shrunk | (far_run > patience)

        recent = jnp.where(present[None], window.push(state.window, seen.values), state.window)
        anew = stale | (present & (age <= 3 * window.ROWS))  # Until the first rows have left.
        fresh = rarely(jnp.any(anew), lambda: _from_window(recent), (center, spread))
        center, spread = select(anew, fresh, (center, spread))
        leaps = state.leaps + (far_run > patience)
        habitual = (far_run > patience) & (leaps > self.chance_leaps)
        spread = jnp.maximum(spread, habitual * jnp.abs(center - state.center) / self.inside)
        collapsed = anew & (spread < state.widest / self.collapse)
        first = present & (state.age == 0)
        renewed = stale | first | ((spread > 0) & ((state.spread == 0) | collapsed))
        after = RangesState(
            center,
            spread,
            jnp.where(renewed & ~habitual, jnp.minimum(rows, window.ROWS), rows),
            age,
            jnp.where(anew, 0, far_run),
            jnp.where(anew, 0, close),
            state.backoff * (1 + shrunk),
            leaps,
            jnp.where(renewed, spread, jnp.maximum(state.widest, spread)),
            recent,
        )
        return after, renewed
