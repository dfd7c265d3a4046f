"""``track``, ``regress`` and ``classify``: NumPy in and out, in float64, with no settings."""

import warnings
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from clipsgd_jax.data import indexes, labels, tables
from clipsgd_jax.data.times import as_times
from clipsgd_jax.jobs.frames import labelled
from clipsgd_jax.jobs.job import Job
from clipsgd_jax.jobs.ordering import times_and_keys
from clipsgd_jax.jobs.results import Fitted, Tracked
from clipsgd_jax.jobs.rows import Rows
from clipsgd_jax.state.streams import StreamState

_ESTIMATORS = {"track": "Series", "regress": "Regression", "classify": "Classification"}


def _require_concrete(call: str, *arguments: Any) -> None:
    """Raise if JAX is tracing an argument, or an entry of one."""
    for given in arguments:
        entries = given.values() if isinstance(given, dict) else given
        kinds = set(map(type, entries)) if isinstance(given, dict | list | tuple) else {type(given)}
        if any(issubclass(kind, jax.core.Tracer) for kind in kinds):
            raise TypeError(
                f"{call} takes NumPy arrays and tables, so it cannot run under jit, vmap or grad. "
                f"Use cs.run with cs.estimators.{_ESTIMATORS[call]}: Series, Regression and "
                "Classification are the same algorithms as pure estimators"
            )


def track(
    values: Any,
    *,
    time: Any = None,
    state: StreamState | None = None,
    patience: int | None = None,
    false_alarm_rate: float | None = None,
    direction: str | None = None,
    period: Any = None,
    coverage: float | None = None,
    counter: bool | None = None,
    joint: bool | None = None,
    keys: Any = None,
    in_place: bool = False,
) -> Tracked:
    """Follow one series, or each column: its level, its cycles, a band, and alarms.

    Args:
        values: (T,) or (T, n) numbers in any units. NaN and infinities are missing.
        time: (T,) dates or numbers. By default, the dates in the values' pandas index, whose other
            levels are then the keys. Each key's rows are learned in time order, and answered in the
            order given. Those from before the state's last time for their key are answered NaN.
        state: an earlier result's ``state``, to continue from. Its options carry over.
        patience: a burst shorter than this many rows is ignored; a longer one is a new level.
            The default is 20.
        false_alarm_rate: alarms per row to expect on clean data.
        direction: "up" or "down" alarms on that side only. The default is "both".
        period: by default, cycles of an hour, a day, a week and a year are found from dates. Or
            0 for none, a number of the series' steps, a duration such as "1d", or up to three.
        coverage: the share of values that the band should hold. The default is 0.95.
        counter: the values are a total that only grows or starts again; follow its rate.
        joint: score each row as one vector.
        keys: (T,) strings or integers. Each key has a state of its own.
        in_place: reuse the memory of ``state``, which must not be used again.

    >>> track([4.0, float("nan"), 4.0, 4.0]).estimate.tolist()
    [4.0, 4.0, 4.0, 4.0]
    """
    options = {
        "patience": patience,
        "false_alarm_rate": false_alarm_rate,
        "direction": direction,
        "period": period,
        "coverage": coverage,
        "counter": counter,
        "joint": joint,
    }
    _require_concrete("track", values, time, options)
    job = Job("track", options, state, in_place=in_place)
    table = tables.as_numbers("values", values)
    held = state.settings if state else None
    times, keys = times_and_keys(values, time, keys, len(table.values), held)
    return labelled(job.run(Rows(table, times=times, keys=keys)), job.settings, values)


def _fit(job: Job, X: Any, y: Any, target: np.ndarray, keys: Any, history: bool) -> Fitted:
    """``target`` is ``y`` as a (T, 1) array. The rows' order is that of their index's dates."""
    table = tables.as_features("X", X, job.settings.text if job.state else None)
    if target.shape != (length := len(table.values), 1):
        raise ValueError(
            f"y must have one value for each of X's {length} rows, "
            f"got {target.shape[0]} rows of {target.shape[1]}"
        )
    dates = indexes.dates_in(indexes.index_of(X, y))
    rows = Rows(table, target[:, 0], None if dates is None else as_times(dates, length), keys)
    return labelled(job.run(rows, history=history), job.settings, X, y)


def regress(
    X: Any,
    y: Any,
    *,
    state: StreamState | None = None,
    patience: int | None = None,
    false_alarm_rate: float | None = None,
    direction: str | None = None,
    history: bool = True,
    keys: Any = None,
    in_place: bool = False,
) -> Fitted:
    """Predict each target, with a band, from its features and the rows before; then learn it.

    ``X`` is (T, d): numbers in any units, true and false, text or categories. ``y`` is (T,). Either
    may have missing values, and a row without a target is only predicted. ``history=False`` keeps
    only the last row's weights. Rows with a pandas index of dates are learned in time order, and
    answered in the order given. The other options are those of ``track``.

    >>> x = np.random.default_rng(0).normal(size=(500, 1))
    >>> regress(x, 3 * x[:, 0] + 100).weights[-1].round(2).tolist()
    [3.0]
    """
    options = {"patience": patience, "false_alarm_rate": false_alarm_rate, "direction": direction}
    _require_concrete("regress", X, y, options)
    job = Job("regress", options, state, in_place=in_place)
    target = tables.as_numbers("y", y).values
    if state is None and (codes := labels.class_codes(target)):
        message = f"y holds only {codes}; if those are classes, use classify with classes={codes}"
        warnings.warn(message, labels.ClassCodesWarning, stacklevel=2)
    return _fit(job, X, y, target, keys, history)


def classify(
    X: Any,
    y: Any,
    *,
    positive: Any = None,
    classes: Iterable[Any] | None = None,
    state: StreamState | None = None,
    patience: int | None = None,
    false_alarm_rate: float | None = None,
    history: bool = True,
    keys: Any = None,
    in_place: bool = False,
) -> Fitted:
    """Like ``regress``, for labels in any spelling.

    Of two labels, ``positive`` names the one whose probability is predicted. By default it is 1,
    true, yes or up, in any case, and for other pairs the first label seen. For more, list them all
    as ``classes``: the prediction is then the likeliest label, beside ``probabilities``.

    >>> result = classify([[0.0], [1.0]], ["DOWN", "UP"])
    >>> result.positive, float(result.prediction[0])
    ('UP', 0.5)
    """
    options = {"patience": patience, "false_alarm_rate": false_alarm_rate}
    _require_concrete("classify", X, y, options)
    named = {"positive": positive, "classes": classes}
    job = Job("classify", options | named, state, in_place=in_place)
    return _fit(job, X, y, labels.as_labels(y)[:, None], keys, history)
