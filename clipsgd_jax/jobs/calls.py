"""``track``, ``regress`` and ``classify``: NumPy in and out, in float64, with no settings."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from clipsgd_jax.core.protocol import SPARSE
from clipsgd_jax.data import indexes, labels, tables
from clipsgd_jax.data.times import Times, as_times
from clipsgd_jax.engine import driver
from clipsgd_jax.estimators import assembly
from clipsgd_jax.estimators.settings import (
    Settings,
    contradiction,
    require_dates,
    settle,
    with_times,
)
from clipsgd_jax.jobs import frames
from clipsgd_jax.jobs.findings import findings
from clipsgd_jax.jobs.limits import require_room
from clipsgd_jax.jobs.ordering import Plan, planned, times_and_keys
from clipsgd_jax.jobs.reports import Log
from clipsgd_jax.jobs.results import Fitted, Tracked
from clipsgd_jax.state.streams import StreamState, in_column_order


def settings_of(state: StreamState | None) -> Settings | None:
    if not isinstance(state, StreamState | None):
        kind = type(state).__name__
        raise TypeError(f"state must be the .state of an earlier result, got {kind}")
    return state.settings if state else None


def _facts(kind: str, table: tables.Table, keys: Any) -> dict[str, Any]:
    shape = {"columns": table.values.shape[1], "names": table.names, "text": table.text}
    return {"kind": kind, **shape, "keyed": keys is not None}


def _advance(
    settings: Settings,
    state: StreamState | None,
    rows: np.ndarray,
    plan: Plan,
    *,
    in_place: bool,
    history: bool = False,
) -> tuple[dict[str, np.ndarray], StreamState, Log]:
    """Run (T, streams, width) rows; the outputs are (T, streams, ...), in the same order."""
    rows, keys = plan.arranged(rows), plan.keys
    monitor = assembly.for_settings(settings, history)
    length, streams, width = rows.shape
    arrays = {} if state is None else state.arrays
    if not in_place:
        arrays = {name: array.copy() for name, array in arrays.items()}
    arrays = driver.reserve(monitor, arrays, max(keys.total, 1) * streams)
    if keys.rows is None:
        outputs = driver.run_side_by_side(monitor, arrays, rows)
        emitted = {name: outputs.pop(name) for name in SPARSE if name in outputs}
    else:
        owners = (keys.rows[:, None] * streams + np.arange(streams)[None]).ravel()
        flat = driver.run_interleaved(monitor, arrays, rows.reshape(-1, width), owners)
        emitted = {name: flat.pop(name) for name in SPARSE if name in flat}
        for records in emitted.values():
            records[:, 0] //= streams
        outputs = {name: out.reshape(length, streams, *out.shape[1:]) for name, out in flat.items()}
    settings = dataclasses.replace(settings, keys=keys.total)
    state = StreamState(settings, arrays, keys.merged(in_place=in_place))
    outputs = {name: plan.restored(output) for name, output in outputs.items()}
    return outputs, state, plan.log(state, emitted)


def _series_rows(values: np.ndarray, times: Times | None, settings: Settings) -> np.ndarray:
    rows = values[:, None] if settings.joint else values[..., None]
    if len(rows):
        require_dates(settings)
    if settings.time is None:
        return rows
    stamps = np.full((*rows.shape[:2], 2), np.nan)
    if times is not None:
        stamps[..., 0], stamps[..., 1] = times.instants[:, None], times.offsets[:, None]
    return np.concatenate([rows, stamps], axis=2)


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
    table = tables.as_numbers("values", values)
    length = len(table.values)
    options = {
        "patience": patience,
        "false_alarm_rate": false_alarm_rate,
        "direction": direction,
        "period": period,
        "coverage": coverage,
        "counter": counter,
        "joint": joint,
    }
    times, keys = times_and_keys(values, time, keys, length, settings_of(state))
    facts = _facts("track", table, keys) | {"flat": table.flat}
    settings = with_times(settle(settings_of(state), facts, options), times)
    # The command passes ``Times``. It has ordered its rows, and keeps its own record of repeats.
    plan = planned(length, None if isinstance(time, Times) else times, keys, state)
    require_room(settings, plan.keys.total, state=state)
    rows = _series_rows(table.values, times, settings)
    state = state and state.with_settings(settings)
    outputs, state, log = _advance(settings, state, rows, plan, in_place=in_place)
    if settings.joint:
        outputs = {name: output[:, 0] for name, output in outputs.items()}
    if table.flat:
        outputs = {name: output.reshape(length) for name, output in outputs.items()}
    axes = frames.axes_of(settings, values)
    return Tracked(state=state, periods=findings(state).periods, _axes=axes, _log=log, **outputs)


def _features(
    kind: str, X: Any, state: StreamState | None, keys: Any, **options: Any
) -> tuple[np.ndarray, Settings]:
    """The features as a model takes them, with the text last, and the settings."""
    held = settings_of(state)
    table = tables.as_features("X", X, held.text if held else None)
    settings = settle(held, _facts(kind, table, keys), options)
    order = [*settings.numeric, *settings.text] if settings.text else slice(None)
    return table.values[:, order], settings


def _plan(
    X: Any, y: Any, rows: int, targets: tuple[int, ...], keys: Any, state: StreamState | None
) -> Plan:
    """A model's rows are learned in the order of their index's dates, if it has any."""
    if targets != (rows, 1):
        raise ValueError(
            f"y must have one value for each of X's {rows} rows, "
            f"got {targets[0]} rows of {targets[1]}"
        )
    dates = indexes.dates_in(indexes.index_of(X, y))
    return planned(rows, None if dates is None else as_times(dates, rows), keys, state)


def _fit(
    features: np.ndarray,
    target: np.ndarray,
    settings: Settings,
    state: StreamState | None,
    plan: Plan,
    history: bool,
    in_place: bool,
    axes: frames.Axes,
) -> Fitted:
    require_room(settings, plan.keys.total, history)
    numbers, texts = np.split(features, [len(settings.numeric)], axis=1)
    spare = np.full((len(features), settings.spare), np.nan)
    rows = np.concatenate([numbers, spare, texts, target], axis=1)[:, None]
    outputs, state, log = _advance(settings, state, rows, plan, in_place=in_place, history=history)
    outputs = {name: output[:, 0] for name, output in outputs.items()}
    last = np.zeros(len(features), int)[-1:] if plan.keys.rows is None else plan.keys.rows[-1:]
    params = outputs.pop("params") if history else state.arrays["params"][last]
    params = in_column_order(params, settings)
    if settings.classes:
        outputs["probabilities"] = chances = outputs["prediction"]
        outputs["prediction"] = labels.as_array(settings.classes)[chances.argmax(axis=1)]
    return Fitted(
        weights=params[:, :-1],
        intercept=params[:, -1],
        state=state,
        positive=settings.positive,
        _log=log,
        _axes=axes._replace(omitted=() if history else ("weights", "intercept")),
        **outputs,
    )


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
    features, settings = _features("regress", X, state, keys, **options)
    target = tables.as_numbers("y", y).values
    if state is None and (codes := labels.class_codes(target)):
        message = f"y holds only {codes}; if those are classes, use classify with classes={codes}"
        warnings.warn(message, labels.ClassCodesWarning, stacklevel=2)
    plan = _plan(X, y, len(features), target.shape, keys, state)
    axes = frames.axes_of(settings, X, y)
    return _fit(features, target, settings, state, plan, history, in_place, axes)


def with_labels(settings: Settings, positive: Any, classes: Any, resumed: bool) -> Settings:
    """Add the labels that a call names, unless they contradict each other or the state."""
    if classes is not None:
        classes = labels.checked_classes(classes)
        if not resumed:
            settings = dataclasses.replace(settings, classes=classes)
        elif [*map(labels.spelling, classes)] != [*map(labels.spelling, settings.classes or ())]:
            raise contradiction("classes", settings.classes, classes)
    if positive is None:
        return settings
    if settings.classes:
        raise ValueError("positive has no meaning with classes: each class gets its probability")
    if settings.positive is None:
        return dataclasses.replace(settings, positive=positive)
    if labels.spelling(settings.positive) != labels.spelling(positive):
        raise contradiction("positive", settings.positive, positive)
    return settings


def label_codes(y: Any, settings: Settings) -> tuple[np.ndarray, Settings]:
    """The labels as numbers, and the settings with any that are new."""
    if settings.classes:
        return labels.positions(y, settings.classes), settings
    codes, positive, negative = labels.encode(y, settings.positive, settings.negative)
    return codes, dataclasses.replace(settings, positive=positive, negative=negative)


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
    features, settings = _features("classify", X, state, keys, **options)
    settings = with_labels(settings, positive, classes, resumed=state is not None)
    given = labels.as_labels(y)
    plan = _plan(X, y, len(features), (len(given), 1), keys, state)
    try:  # Which label is the first, and so the positive one, is also a matter of time.
        codes, settings = label_codes(plan.arranged(given), settings)
    except labels.UnknownLabelError as error:
        row = int(plan.arranged(np.arange(len(given)))[error.row])
        raise labels.UnknownLabelError(row, error.label, error.known, listed=error.listed) from None
    target = plan.restored(codes)[:, None]
    axes = frames.axes_of(settings, X, y)
    return _fit(features, target, settings, state, plan, history, in_place, axes)
