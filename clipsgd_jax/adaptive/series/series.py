"""The predictor behind ``track``: a level, on top of a repeating shape if there is a period."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from clipsgd_jax.adaptive.alarms.detector import Reading
from clipsgd_jax.adaptive.series import season
from clipsgd_jax.adaptive.series.level import Level
from clipsgd_jax.core.pytree import component, select, static

SeriesState = dict[str, Any]  # The parts "level" and "season", and the estimate as "params".


class SeriesInfo(NamedTuple):
    reading: Reading  # Of the row less its shape.
    memory: jax.Array
    typical: jax.Array | bool = True  # The row may count as normal.
    settled: jax.Array | bool = False  # What came before this row was still learning the shape.


@component
class Series:
    level: Level
    period: int | None = static()

    def init(self) -> SeriesState:
        level = self.level.init()
        shape = {"season": season.init(self.period)} if self.period else {}
        return {"level": level, "params": level.estimate, **shape}

    def predict(self, state: SeriesState, _: None = None) -> jax.Array:
        if not self.period:
            return state["level"].estimate
        mean, cycles, *_rest = season.next_slot(state["season"])
        return jnp.where(
            cycles > 0, mean + jnp.nan_to_num(state["level"].estimate), state["params"]
        )

    def update(
        self, state: SeriesState, expected: jax.Array, value: jax.Array
    ) -> tuple[SeriesState, SeriesInfo]:
        if self.period:
            return self._update_with_shape(state, value, self.period)
        level, info = self.level.step(state["level"], value)
        reading = Reading(value, expected, info.estimate, info.scale, info.shift)
        return {"level": level, "params": info.estimate}, SeriesInfo(reading, info.memory)

    def _update_with_shape(
        self, state: SeriesState, value: jax.Array, period: int
    ) -> tuple[SeriesState, SeriesInfo]:
        """The first cycle fills the slots, and is tracked as it is, without scores."""
        match, first = season.match(state["season"], value), state["season"].rows < period
        level, info = self.level.step(state["level"], jnp.where(first, value, match.rest))
        reading = Reading(match.rest, info.expected, info.estimate, info.scale, info.shift & ~first)
        shapes = season.learn(state["season"], match.slot, reading)
        # A fault in the first cycle is mirrored in the second, so neither is kept as normal.
        level = select(shapes.rows == period, self.level.init(), level)

        known = season.next_slot(state["season"])[1] > 0
        estimate = jnp.where(known, match.slot[0] + info.estimate, value)
        estimate = jnp.where(jnp.isfinite(value), estimate, state["params"])
        after = {
            "level": level,
            "season": shapes,
            "params": jnp.where(first, info.estimate, estimate),
        }
        return after, SeriesInfo(reading, info.memory, ~match.repeated, shapes.rows == 2 * period)
