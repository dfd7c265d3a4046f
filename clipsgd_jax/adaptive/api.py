"""``track``, ``regress`` and ``classify``: NumPy in and out, in float64, with no settings."""

import dataclasses
from typing import Any

import numpy as np

from clipsgd_jax.adaptive import inputs, monitors
from clipsgd_jax.adaptive.engine import driver
from clipsgd_jax.adaptive.models import labels
from clipsgd_jax.adaptive.state import StreamState


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Tracked:
    """The result of ``track``. Each array is shaped like the values, unless said otherwise.

    Attributes:
        estimate: the mean of the uncorrupted data, after the row. NaN before the first value.
        expected: what the row was expected to be, before it was seen.
        score: −log10 of the row's tail probability. With ``joint``, one a row.
        alarm: true on the first row of an incident. With ``joint``, one a row.
        shift: true where a new level was accepted.
        memory: about how many rows the estimate averages over.
        causes: with ``joint``, true for the columns behind each alarm; otherwise None.
    """

    estimate: np.ndarray
    expected: np.ndarray
    score: np.ndarray
    alarm: np.ndarray
    shift: np.ndarray
    memory: np.ndarray
    state: StreamState
    causes: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Fitted:
    """The result of ``regress`` or ``classify``, with one entry for each row.

    Attributes:
        prediction: made before the row's target was seen. For ``classify``, the probability of
            the class ``positive``.
        weights: (T, d), after the row, in the data's units. (1, d) with ``history=False``.
        intercept: (T,), or (1,) with ``history=False``.
        score, alarm, memory: as for ``track``.
        positive: for ``classify``, the positive label; None until it has been met.
    """

    prediction: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray
    score: np.ndarray
    alarm: np.ndarray
    memory: np.ndarray
    state: StreamState
    positive: Any = None


def _advance(
    monitor: Any,
    settings: dict[str, Any],
    state: StreamState | None,
    rows: np.ndarray,
    keys: np.ndarray | None,
    in_place: bool,
) -> tuple[dict[str, np.ndarray], StreamState]:
    """Run (T, streams, width) rows; the outputs are (T, streams, ...)."""
    length, streams, width = rows.shape
    known = 1 if keys is None else max(settings["keys"], int(keys.max(initial=0)) + 1)
    arrays = {} if state is None else state.arrays
    if not in_place:
        arrays = {name: array.copy() for name, array in arrays.items()}
    arrays = driver.reserve(monitor, arrays, known * streams)
    if keys is None:
        outputs = driver.run_side_by_side(monitor, arrays, rows)
    else:
        owners = (keys[:, None] * streams + np.arange(streams)[None]).ravel()
        flat = driver.run_interleaved(monitor, arrays, rows.reshape(-1, width), owners)
        outputs = {name: out.reshape(length, streams, *out.shape[1:]) for name, out in flat.items()}
    return outputs, StreamState(settings | {"keys": known}, arrays)


def _facts(kind: str, values: Any, table: np.ndarray, keys: Any) -> dict[str, Any]:
    names = inputs.column_names(values)
    return {"kind": kind, "columns": table.shape[1], "names": names, "keyed": keys is not None}


def track(
    values: Any,
    *,
    state: StreamState | None = None,
    patience: int | None = None,
    false_alarm_rate: float | None = None,
    period: int | None = None,
    joint: bool | None = None,
    keys: Any = None,
    in_place: bool = False,
) -> Tracked:
    """Follow the level of one series, or of each column, and raise alarms.

    Args:
        values: (T,) or (T, n) numbers in any units. NaN and infinities are missing.
        state: an earlier result's ``state``, to continue from. Its options carry over.
        patience: a burst shorter than this many rows is ignored; a longer one is a new level.
            The default is 20.
        false_alarm_rate: alarms per row to expect on clean data.
        period: the length in rows of a repeating shape, such as a day.
        joint: score each row as one vector.
        keys: (T,) integers from 0. Each key has a state of its own.
        in_place: reuse the memory of ``state``, which must not be used again.

    >>> track([4.0, float("nan"), 4.0, 4.0]).estimate.tolist()
    [4.0, 4.0, 4.0, 4.0]
    """
    table, flat = inputs.as_table("values", values)
    keys = inputs.as_keys(keys, len(table))
    options = {
        "patience": patience,
        "false_alarm_rate": false_alarm_rate,
        "period": period,
        "joint": joint,
    }
    facts = _facts("track", values, table, keys) | {"flat": flat}
    settings = inputs.settings_for(state, facts, options)
    rows = table[:, None] if settings["joint"] else table[..., None]
    outputs, state = _advance(monitors.for_series(settings), settings, state, rows, keys, in_place)
    if settings["joint"]:
        outputs = {name: output[:, 0] for name, output in outputs.items()}
    if flat:
        outputs = {name: output.reshape(len(table)) for name, output in outputs.items()}
    return Tracked(state=state, **outputs)


def _fit(
    table: np.ndarray,
    target: np.ndarray,
    settings: dict[str, Any],
    state: StreamState | None,
    keys: Any,
    history: bool,
    in_place: bool,
) -> Fitted:
    if target.shape != (len(table), 1):
        raise ValueError(
            f"y must have one value for each of X's {len(table)} rows, "
            f"got {len(target)} rows of {target.shape[1]}"
        )
    keys = inputs.as_keys(keys, len(table))
    rows = np.concatenate([table, target], axis=1)[:, None]
    monitor = monitors.for_model(settings, history)
    outputs, state = _advance(monitor, settings, state, rows, keys, in_place)
    outputs = {name: output[:, 0] for name, output in outputs.items()}
    last = np.zeros(len(table), int)[-1:] if keys is None else keys[-1:]
    params = outputs.pop("params") if history else state.arrays["params"][last]
    return Fitted(
        weights=params[:, :-1],
        intercept=params[:, -1],
        state=state,
        positive=settings.get("positive"),
        **outputs,
    )


def regress(
    X: Any,
    y: Any,
    *,
    state: StreamState | None = None,
    patience: int | None = None,
    false_alarm_rate: float | None = None,
    history: bool = True,
    keys: Any = None,
    in_place: bool = False,
) -> Fitted:
    """Predict each target from its features, then learn from it.

    ``X`` is (T, d), each feature in any units, and ``y`` is (T,). A missing feature counts as its
    recent mean; a row without a target is only predicted. ``history=False`` keeps only the last
    row's weights. The other options are those of ``track``.

    >>> x = np.random.default_rng(0).normal(size=(500, 1))
    >>> regress(x, 3 * x[:, 0] + 100).weights[-1].round(2).tolist()
    [3.0]
    """
    table, _ = inputs.as_table("X", X)
    options = {"patience": patience, "false_alarm_rate": false_alarm_rate}
    settings = inputs.settings_for(state, _facts("regress", X, table, keys), options)
    return _fit(table, inputs.as_table("y", y)[0], settings, state, keys, history, in_place)


def classify(
    X: Any,
    y: Any,
    *,
    positive: Any = None,
    state: StreamState | None = None,
    patience: int | None = None,
    false_alarm_rate: float | None = None,
    history: bool = True,
    keys: Any = None,
    in_place: bool = False,
) -> Fitted:
    """Like ``regress``, for two labels in any spelling, with a logistic model.

    ``positive`` names the class whose probability is predicted. By default it is 1, true, yes or
    up, in any case, and for other pairs the first label seen.

    >>> result = classify([[0.0], [1.0]], ["DOWN", "UP"])
    >>> result.positive, float(result.prediction[0])
    ('UP', 0.5)
    """
    table, _ = inputs.as_table("X", X)
    options = {"patience": patience, "false_alarm_rate": false_alarm_rate}
    settings = inputs.settings_for(state, _facts("classify", X, table, keys), options)
    held = settings.get("positive")
    if None not in (held, positive) and labels.spelling(held) != labels.spelling(positive):
        raise ValueError(
            f"the state was made with positive={held!r}, but this call has {positive!r}"
        )
    codes, settings["positive"], settings["negative"] = labels.encode(
        np.ravel(y), positive if held is None else held, settings.get("negative")
    )
    return _fit(table, codes[:, None], settings, state, keys, history, in_place)
