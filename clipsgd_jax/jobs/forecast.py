"""``forecast``: what a tracked series is expected to do next."""

import dataclasses
import logging
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from clipsgd_jax.data import indexes, tables
from clipsgd_jax.data.keys import Key
from clipsgd_jax.data.roles import parted
from clipsgd_jax.data.times import as_times
from clipsgd_jax.engine import programs
from clipsgd_jax.estimators import assembly
from clipsgd_jax.estimators.predictors import SeriesPredictor
from clipsgd_jax.estimators.series.attribution import attributed
from clipsgd_jax.estimators.series.clock import ClockState, Stamp
from clipsgd_jax.estimators.settings import Settings, whole_number
from clipsgd_jax.jobs import rows, schedule
from clipsgd_jax.jobs.findings import cycles_in_use
from clipsgd_jax.jobs.keys import numbered
from clipsgd_jax.jobs.results import Forecast
from clipsgd_jax.jobs.row_finder import RowFinder, at_rows
from clipsgd_jax.jobs.rows import Rows
from clipsgd_jax.state import parts
from clipsgd_jax.state.streams import StreamState

MOST_STEPS, MOST_VALUES = 100_000, 10**8
_STEPS, _SERIES = 64, 32  # In one call of the compiled program.
_SHOWN = 4  # The mean, the median and the band's edges. The effects follow them.


class Upcoming(NamedTuple):
    """The (steps, keys) times of the next rows, and each key's usual step; NaN without times."""

    instants: np.ndarray
    offsets: np.ndarray
    step: np.ndarray


@programs.jit
def _ahead(
    predictor: SeriesPredictor, arrays: list[jax.Array], known: Any, ahead: jax.Array
) -> Any:
    """Predict (steps, series) rows after as many empty ones. Each begins with its stamp."""

    def series(arrays: list[jax.Array], known: jax.Array) -> jax.Array:
        state = jax.tree.unflatten(jax.tree.structure(jax.eval_shape(predictor.init)), arrays)

        def row(known: jax.Array, ahead: jax.Array) -> jax.Array:
            model, tick = (
                predictor.series,
                predictor.clock.later(state["clock"], Stamp(*known[:2]), ahead),
            )
            expected = model.predict(state, tick, known[2:])
            shown = model.mean(state, expected), *model.shown(state, expected)
            return jnp.hstack([*shown, attributed(model, expected)])

        return jax.vmap(row)(known, ahead)

    return jax.vmap(series, (0, 1), 1)(arrays, known)


def _per_series(state: StreamState, predictor: SeriesPredictor) -> list[np.ndarray]:
    """The predictor's arrays, with the columns of a joint stream as series of their own."""
    layout, count = parts.layout(predictor), state.settings.keys * state.settings.columns
    return [state.in_use(name).reshape(count, *one.shape) for name, one in layout.items()]


def in_key_order(keys: list[Key]) -> tuple[tuple[Key, ...], np.ndarray]:
    """The keys, with integers before strings, and their numbers."""
    order = sorted(range(len(keys)), key=lambda at: (isinstance(keys[at], str), keys[at]))
    return tuple(keys[at] for at in order), np.array(order, int)


def upcoming(state: StreamState, steps: int) -> Upcoming:
    """A key's columns share their rows. The one with the shortest step speaks for them."""
    settings = state.settings
    step = state.in_use("clock.step").reshape(-1, settings.columns)
    shortest = np.where(step > 0, step, np.inf).argmin(axis=1)
    fields: dict[str, Any] = {"review": None}
    for name in set(ClockState._fields) - {"review"}:
        array = state.in_use(f"clock.{name}")
        array = array.reshape(*step.shape, *array.shape[1 + settings.joint :])
        fields[name] = array[np.arange(len(step)), shortest]
    clock = ClockState(**fields)
    times = schedule.next_times(clock, steps, settings.time == "dates", settings.zone)
    return Upcoming(*times, np.where(fields["step"] > 0, fields["step"], np.nan))


def predicted(
    state: StreamState, times: Upcoming, covariates: np.ndarray | None, effects: list[int]
) -> np.ndarray:
    """(steps, keys, columns, numbers): the mean, the median, the edges and the chosen effects."""
    settings, predictor = state.settings, assembly.series_for(state.settings)
    stamps = np.stack(times[:2], axis=-1)
    known = np.dstack([stamps, rows.known_of(stamps.sum(axis=-1), covariates, settings)])
    arrays, steps, count = (
        _per_series(state, predictor),
        len(known),
        settings.keys * settings.columns,
    )
    kept = [*range(_SHOWN), *(_SHOWN + each for each in effects)]
    found, width = np.empty((steps, count, len(kept))), 1 if count <= 4 else _SERIES
    for first in range(0, count, width):
        series = np.minimum(np.arange(first, first + width), count - 1)
        chosen = [array[series] for array in arrays]
        for start in range(0, steps, _STEPS):
            at = np.minimum(np.arange(start, start + _STEPS), steps - 1)
            block = known[np.ix_(at, series // settings.columns)]
            found[np.ix_(at, series)] = _ahead(predictor, chosen, block, at + 1.0)[..., kept]
    return found.reshape(steps, settings.keys, settings.columns, len(kept))


def _effect_names(state: StreamState) -> dict[str, int]:
    """The place of each effect that is reported, among those that ``attributed`` gives."""
    settings = state.settings
    names = {period.name: at for at, period in cycles_in_use(state).items()}
    first = len(settings.cycles) + (settings.holidays is not None)
    names |= {} if settings.holidays is None else {"holidays": first - 1}
    for at, name in enumerate(settings.covariates):
        name = name if isinstance(name, str) else f"covariate {name}"
        while name in names or name == "level":
            name += " (covariate)"
        names[name] = first + settings.covariate_order.index(at)
    return names


def _covariates_at(
    state: StreamState, times: Upcoming, future: Rows, may_be_longer: bool
) -> np.ndarray:
    """(steps, keys, covariates), from rows that are found by their times or else counted."""
    (steps, keys), length = times.instants.shape, len(future.table.values)
    owners, wanted = np.zeros(length, int), np.zeros(keys, int)
    if future.keys is not None:
        owners, wanted = np.asarray(numbered(future.keys, length, state).rows), np.arange(keys)
    if future.times is None or not state.settings.time:
        counts = np.bincount(owners, minlength=keys)[wanted]
        if (wrong := counts < steps if may_be_longer else counts != steps).any():
            whose = "" if future.keys is None else " for each key"
            hint = ", or keys= beside them" if state.settings.keyed and not whose else ""
            raise ValueError(
                f"covariates must have {steps} rows{whose}, one for each step{hint}; "
                f"got {counts[wrong][0]}"
            )
        found = RowFinder(owners, None).find(wanted, np.arange(steps)[:, None], np.ones(keys))
        return at_rows(future.table.values, found)
    found = RowFinder(owners, future.times.instants).find(wanted, times.instants, times.step)
    if (found < 0).all() and np.isfinite(times.instants).any():
        first = schedule.as_dates(np.nanmin(times.instants)[None], state.settings.zone)[0]
        first = first if state.settings.time == "dates" else np.nanmin(times.instants)
        raise ValueError(f"the covariates have no row at the forecast's times, which begin {first}")
    if lacking := np.count_nonzero((found < 0) & np.isfinite(times.instants)):
        logging.getLogger("clipsgd_jax").warning(
            f"the covariates have no row for {lacking:,} of the {found.size:,} times forecast, "
            "which take their usual effect"
        )
    return at_rows(future.table.values, found)


def before_the_empty_rows(state: StreamState) -> StreamState:
    """A state without times, as it was at each key's last value. Empty rows only move its clock."""
    last = state.in_use("clock.last_position")
    position = last.reshape(-1, state.settings.columns).max(axis=1).repeat(state.settings.columns)
    return dataclasses.replace(
        state, arrays=state.arrays | {"clock.position": position.reshape(last.shape)}
    )


def shaped(array: np.ndarray, settings: Settings) -> np.ndarray:
    """A (steps, keys, columns) array without the axes that the series' input did not have."""
    keys = [array.shape[1]] if settings.keyed else []
    return array.reshape(len(array), *keys, *([] if settings.flat else [settings.columns]))


def forecast_from(
    state: StreamState, steps: int, future: Rows | None, *, may_be_longer: bool = False
) -> Forecast:
    """``future`` has the covariates as its table. A file's may be longer than the forecast."""
    settings, steps = state.settings, whole_number("steps", steps, 1, MOST_STEPS)
    rows.with_covariates(settings, future and future.table, is_new=False)
    each = settings.keys * settings.columns * (1 + len(settings.covariates))
    if (count := steps * each) > MOST_VALUES:
        raise ValueError(f"a forecast of {count:,} values is past the limit of {MOST_VALUES:,}")
    times, names = upcoming(state, steps), _effect_names(state)
    covariates = None if future is None else _covariates_at(state, times, future, may_be_longer)
    keys, order = in_key_order(state.listed_keys())
    found = predicted(state, times, covariates, list(names.values()))[:, order]
    mean, median, lower, upper, *effects = (
        shaped(each, settings) for each in np.moveaxis(found, -1, 0)
    )
    time = times.instants[:, order] if settings.keyed else times.instants[:, 0]
    time = schedule.as_dates(time, settings.zone) if settings.time == "dates" else time
    return Forecast(
        mean=mean,
        median=median,
        lower=lower,
        upper=upper,
        effects={"level": mean - sum(effects), **dict(zip(names, effects, strict=True))},
        time=time if settings.time else None,
        keys=keys if settings.keyed else None,
        _columns=None if settings.flat else settings.names or range(settings.columns),
    )


def forecast(
    state: StreamState, steps: int, *, covariates: Any = None, keys: Any = None
) -> Forecast:
    """Predict the next rows of the series that ``track`` has followed: means, medians and bands.

    They come at each series' usual step, and skip the hours and weekdays when it never has rows.
    The state is not changed. Any keys are in sorted order, which the result's ``keys`` lists.

    Args:
        covariates: the future ones, if the state has learned any. A table with a pandas index of
            dates is searched for the forecast's times. Any other has one row for each step.
        keys: whose each of those rows is; by default, the index's other levels. Without any, all
            keys share the rows.

    >>> from clipsgd_jax import track
    >>> forecast(track(np.arange(500.0)).state, 3).mean.round(1).tolist()
    [500.0, 501.0, 502.0]
    """
    if not isinstance(state, StreamState) or state.settings.kind != "track":
        raise TypeError("forecast takes the .state of a result of track")
    settings, future = state.settings, None
    if keys is not None and (covariates is None or not settings.keyed):
        raise ValueError("keys says whose the covariates' rows are, for a state that has keys")
    if covariates is not None:
        covariates, _, keys = parted(covariates, None, keys)
        table = tables.as_covariates(covariates, settings.covariates, settings.covariate_text)
        dates = indexes.dates_in(index := indexes.index_of(covariates))
        is_dated = dates is not None and settings.time == "dates"
        times = as_times(dates, len(table.values)) if is_dated else None
        if times and times.is_local != (settings.zone is None):
            raise ValueError(
                "the covariates' dates and the state's must both have a zone, or neither"
            )
        keys = indexes.keys_in(index) if keys is None and settings.keyed else keys
        future = Rows(table, times=times, keys=keys)
    return forecast_from(state, steps, future)
