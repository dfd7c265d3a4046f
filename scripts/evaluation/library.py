"""Every call that the scoreboards make to the library."""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

import clipsgd_jax as cs


class Predicted(NamedTuple):
    """Each row's prediction, made before it was learned, and the 95% band if there is one."""

    values: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None = None


class Watched(NamedTuple):
    score: np.ndarray
    alarm: np.ndarray
    firing: np.ndarray


def regression(X: pd.DataFrame, y: pd.Series) -> Predicted:
    fit = cs.regress(X, y, history=False)
    assert fit.lower is not None and fit.upper is not None
    return Predicted(fit.prediction, (fit.lower, fit.upper))


def binary(X: pd.DataFrame, y: pd.Series) -> Predicted:
    """The probability of the label 1."""
    return Predicted(cs.classify(X, y, history=False).prediction)


def multiclass(X: pd.DataFrame, y: pd.Series) -> Predicted:
    """The probabilities of the sorted labels."""
    fit = cs.classify(X, y, classes=sorted(y.unique()), history=False)
    assert fit.probabilities is not None
    return Predicted(fit.probabilities)


MODELS = {"regression": regression, "binary": binary, "multiclass": multiclass}


def next_values(values: np.ndarray, time: np.ndarray | None) -> Predicted:
    """Each row's prediction from the rows before it."""
    result = cs.track(values, time=time)
    return Predicted(result.expected, (result.lower, result.upper))


def forecasts(
    values: np.ndarray, time: np.ndarray | None, origins: np.ndarray, horizon: int
) -> Predicted:
    """The median forecast made after each row in ``origins``, for the row ``horizon`` later."""
    state, found = None, []
    for start, stop in itertools.pairwise([0, *origins + 1]):
        times = None if time is None else time[start:stop]
        state = cs.track(values[start:stop], time=times, state=state).state
        future = cs.forecast(state, horizon)
        found.append((future.median[-1], future.lower[-1], future.upper[-1]))
    median, lower, upper = np.transpose(found)
    return Predicted(median, (lower, upper))


def plans(
    values: np.ndarray,
    time: np.ndarray,
    starts: np.ndarray,
    horizon: int,
    holidays: str | None = None,
    covariates: pd.DataFrame | None = None,
) -> Predicted:
    """The (starts, horizon) median forecasts whose first rows are ``starts``."""

    def known(rows: slice) -> pd.DataFrame | None:
        return None if covariates is None else covariates[rows]

    state, found = None, []
    for past in itertools.starmap(slice, itertools.pairwise([0, *starts])):
        given = {"time": time[past], "holidays": holidays, "covariates": known(past)}
        state = cs.track(values[past], state=state, **given).state
        future = cs.forecast(
            state, horizon, covariates=known(slice(past.stop, past.stop + horizon))
        )
        found.append((future.median, future.lower, future.upper))
    median, lower, upper = np.swapaxes(found, 0, 1)
    return Predicted(median, (lower, upper))


def keyed_forecasts(past: pd.DataFrame, steps: int) -> Predicted:
    """The (steps, series) median forecasts, in the series' sorted order."""
    state = cs.track(past["value"], time=past["time"], keys=past["series"]).state
    future = cs.forecast(state, steps)
    return Predicted(future.median, (future.lower, future.upper))


def series_alarms(
    values: np.ndarray, time: np.ndarray | None = None, false_alarm_rate: float | None = None
) -> Watched:
    """The scores and alarms of one series, or of each column by itself."""
    result = cs.track(values, time=time, false_alarm_rate=false_alarm_rate)
    return Watched(result.score, result.alarm, result.firing)


def alarms_in_place_of(
    values: np.ndarray, time: np.ndarray | None, trials: list[tuple[int, np.ndarray]]
) -> list[bool]:
    """Whether some other values alarm, from a row on. The trials are in the order of those rows."""

    def tracked(rows: np.ndarray, first: int, state: Any) -> Any:
        return cs.track(rows, time=None if time is None else time[first:][: len(rows)], state=state)

    state, done, found = None, 0, []
    for row, others in trials:
        if row > done:
            state, done = tracked(values[done:row], done, state).state, row
        found.append(bool(tracked(others, row, state).alarm.any()))
    return found


def joint_alarms(values: np.ndarray, time: np.ndarray | None) -> Watched:
    """One score and one alarm for each row of several columns."""
    result = cs.track(values, time=time, joint=True)
    return Watched(result.score, result.alarm, result.firing)


def tracked_means(samples: np.ndarray) -> np.ndarray:
    """The estimate after each row. Each column is tracked by itself."""
    return cs.track(samples).estimate


def regression_weights(samples: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """The weights after each row."""
    return cs.regress(*samples).weights


def _params(state: Any, sample: Any, info: Any) -> jax.Array:
    return state.params


def self_tuning_params(samples: Any, **options: Any) -> np.ndarray:
    """The estimate after each row, from zero: of the weights for (X, y), or else of the mean."""
    paired = isinstance(samples, tuple)
    estimator = cs.SelfTuning(cs.losses.linear_regression if paired else cs.losses.mean, **options)
    start = np.zeros_like(samples[0][0] if paired else samples[0])
    return np.asarray(cs.run(estimator, estimator.init(start), samples, observe=_params)[1])


def unscaled_self_tuning_params(samples: Any) -> np.ndarray:
    """The same, with one scale for all the coordinates."""
    return self_tuning_params(samples, constants={"coordinates.rate": 0.0})
