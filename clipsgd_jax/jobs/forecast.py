"""``forecast``: what a tracked series is expected to do next."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.data.keys import Key
from clipsgd_jax.engine import programs
from clipsgd_jax.estimators import assembly
from clipsgd_jax.estimators.monitors import SeriesScorer
from clipsgd_jax.estimators.series.clock import ClockState, Stamp
from clipsgd_jax.estimators.settings import whole_number
from clipsgd_jax.jobs import schedule
from clipsgd_jax.jobs.results import Forecast
from clipsgd_jax.state import parts
from clipsgd_jax.state.streams import StreamState

MOST_STEPS, MOST_VALUES = 100_000, 10**8
_STEPS, _SERIES = 64, 32  # In one call of the compiled program.


@programs.jit
def _ahead(scorer: SeriesScorer, arrays: list[jax.Array], stamps: Any, ahead: jax.Array) -> Any:
    """The (steps, series, 4) means, medians and edges at those times, after as many empty rows."""

    def rows(arrays: list[jax.Array], stamps: jax.Array) -> jax.Array:
        state = jax.tree.unflatten(jax.tree.structure(jax.eval_shape(scorer.init)), arrays)

        def row(at: tuple[jax.Array, jax.Array]) -> jax.Array:
            tick = scorer.clock.later(state["clock"], Stamp(at[0][0], at[0][1]), at[1])
            series, expected = scorer.series, scorer.series.predict(state, tick)
            return jnp.stack([series.mean(state, expected), *series.shown(state, expected)])

        return jax.vmap(row)((stamps, ahead))

    return jax.vmap(rows, (0, 1), 1)(arrays, stamps)


def _per_series(state: StreamState, scorer: SeriesScorer) -> list[np.ndarray]:
    """The scorer's arrays, with the columns of a joint stream as series of their own."""
    layout = parts.layout(scorer)
    return [state.in_use(name).reshape(-1, *one.shape) for name, one in layout.items()]


def _in_key_order(state: StreamState) -> tuple[list[Key], np.ndarray]:
    """The keys, with integers before strings, and their numbers."""
    keys = state.listed_keys()
    order = sorted(range(len(keys)), key=lambda at: (isinstance(keys[at], str), keys[at]))
    return [keys[at] for at in order], np.array(order, int)


def _bands(state: StreamState, stamps: np.ndarray) -> np.ndarray:
    scorer = assembly.series_for(state.settings)
    arrays, (steps, count, _) = _per_series(state, scorer), stamps.shape
    found, width = np.empty((steps, count, 4)), 1 if count <= 4 else _SERIES
    for first in range(0, count, width):
        series = np.minimum(np.arange(first, first + width), count - 1)
        chosen = [array[series] for array in arrays]
        for start in range(0, steps, _STEPS):
            at = np.minimum(np.arange(start, start + _STEPS), steps - 1)
            block = np.ix_(at, series)
            found[block] = _ahead(scorer, chosen, stamps[block], at + 1.0)
    return found


def forecast(state: StreamState, steps: int) -> Forecast:
    """Predict the next rows of the series that ``track`` has followed: means, medians and bands.

    They come at each series' usual step, and skip the hours and weekdays when it never has rows.
    The state is not changed. Any keys are in sorted order, which the result's ``keys`` lists.

    >>> from clipsgd_jax import track
    >>> forecast(track(np.arange(500.0)).state, 3).mean.round(1).tolist()
    [500.0, 501.0, 502.0]
    """
    if not isinstance(state, StreamState) or state.settings.kind != "track":
        raise TypeError("forecast takes the .state of a result of track")
    settings, steps = state.settings, whole_number("steps", steps, 1, MOST_STEPS)
    keys = (steps, *([settings.keys] if settings.keyed else []))
    if (count := steps * settings.keys * settings.columns) > MOST_VALUES:
        raise ValueError(f"a forecast of {count:,} values is past the limit of {MOST_VALUES:,}")

    # A key's columns share their rows. The one with the shortest step speaks for them.
    unused: dict[str, Any] = dict.fromkeys(["intervals", "review"])
    held = {
        name: state.in_use(f"clock.{name}").reshape(-1, settings.columns)
        for name in ClockState._fields
        if name not in unused
    }
    shortest = np.where(held["step"] > 0, held["step"], np.inf).argmin(axis=1)
    fields: dict[str, Any] = {
        name: array[np.arange(len(array)), shortest] for name, array in held.items()
    }
    clock = ClockState(**fields, **unused)
    instants, offsets = schedule.next_times(clock, steps, settings.time == "dates", settings.zone)

    stamps = np.repeat(np.stack([instants, offsets], axis=-1), settings.columns, axis=1)
    shape = (*keys, *([settings.columns] if not settings.flat else []))
    names, order = _in_key_order(state)
    bands = _bands(state, stamps).reshape(steps, settings.keys, settings.columns, 4)[:, order]
    mean, median, lower, upper = np.moveaxis(bands, -1, 0).reshape(4, *shape)
    time = schedule.as_dates(instants, settings.zone) if settings.time == "dates" else instants
    return Forecast(
        mean=mean,
        median=median,
        lower=lower,
        upper=upper,
        time=time[:, order].reshape(keys) if settings.time else None,
        keys=tuple(names) if settings.keyed else None,
    )
