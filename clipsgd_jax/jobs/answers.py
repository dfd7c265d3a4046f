"""A monitor's outputs as users get them: a result for many rows, and a ``Row`` for one event."""

import dataclasses
import functools
from typing import Any

import numpy as np

from clipsgd_jax.data import labels
from clipsgd_jax.data.keys import Key
from clipsgd_jax.engine.tiles import Arrays
from clipsgd_jax.estimators.settings import Settings
from clipsgd_jax.jobs import reports
from clipsgd_jax.jobs.findings import findings
from clipsgd_jax.jobs.frames import Axes
from clipsgd_jax.jobs.reports import Incident, Log
from clipsgd_jax.jobs.results import Fitted, Row, Tracked
from clipsgd_jax.state.streams import StreamState, in_column_order


def tracked(outputs: Arrays, state: StreamState, log: Log, *, flat: bool) -> Tracked:
    """From (T, streams, ...) outputs."""
    if state.settings.joint:
        outputs = {name: output[:, 0] for name, output in outputs.items()}
    if flat:
        outputs = {name: output.reshape(len(output)) for name, output in outputs.items()}
    return Tracked(state=state, periods=findings(state).periods, _log=log, **outputs)


def fitted(outputs: Arrays, state: StreamState, log: Log, last_key: np.ndarray) -> Fitted:
    """Likewise. Outputs without a history of weights get those of the last row's key."""
    outputs, settings = {name: output[:, 0] for name, output in outputs.items()}, state.settings
    has_history = "params" in outputs
    params = outputs.pop("params") if has_history else state.arrays["params"][last_key]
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
        _axes=Axes(omitted=() if has_history else ("weights", "intercept")),
        **outputs,
    )


def _incidents(outputs: dict[str, Any], settings: Settings, key: Key | None) -> list[Incident]:
    """Take out of an event's outputs those that it has ended or begun."""
    found = []
    for kind in ("silences", "closed", "opened"):
        if records := outputs.pop(kind, None):
            for stream, numbers in enumerate(records if settings.streams > 1 else [records]):
                if numbers[0]:
                    found.append(reports.incident(kind, numbers[1:], settings, key, stream))
    return found


def _by_column(entries: list[Any], settings: Settings) -> Any:
    return dict(zip(settings.names, entries, strict=True)) if settings.names else entries


def _of_columns(output: Any, settings: Settings) -> Any:
    if not isinstance(output, list):
        return output if settings.joint else _by_column([output], settings)
    return output[0] if settings.flat else _by_column(output, settings)


def _of_model(outputs: dict[str, Any], settings: Settings) -> dict[str, Any]:
    params = outputs["params"]
    if settings.text:
        params = in_column_order(np.array([params]), settings)[0].tolist()
    outputs["weights"] = _by_column(params[: settings.columns], settings)
    outputs["intercept"] = params[-1]
    if settings.classes:
        outputs["probabilities"] = chances = outputs["prediction"]
        outputs["prediction"] = settings.classes[chances.index(max(chances))]
    elif settings.kind == "classify":
        outputs["positive"] = settings.positive
    return outputs


@functools.cache
def _public(kind: str) -> frozenset[str]:
    fields = dataclasses.fields(Tracked if kind == "track" else Fitted)
    return frozenset(each.name for each in fields if not each.name.startswith("_"))


def row(outputs: dict[str, Any], settings: Settings, key: Key | None) -> Row:
    """From one event's outputs, as Python numbers and lists."""
    incidents, public = _incidents(outputs, settings, key), _public(settings.kind)
    if settings.kind != "track":
        outputs = _of_model(outputs, settings)
    elif settings.joint or not settings.flat:
        outputs = {name: _of_columns(each, settings) for name, each in outputs.items()}
    shown = {name: each for name, each in outputs.items() if name in public}
    return Row(**shown, incidents=incidents)
