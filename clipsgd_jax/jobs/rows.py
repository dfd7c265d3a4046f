"""The rows that a job is given, and the vectors of numbers that its monitor takes them as."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from clipsgd_jax.data.tables import NumberTable
from clipsgd_jax.data.times import Time, Times
from clipsgd_jax.estimators.settings import Settings


class Rows(NamedTuple):
    """Some rows, from memory or from a file.

    Attributes:
        table: the values of ``track``, or a model's features.
        target: (T,) numbers or labels, for a model.
        times: a series learns from them. For a model they only decide the order.
        keys: (T,) strings or integers.
    """

    table: NumberTable
    target: np.ndarray | None = None
    times: Times | None = None
    keys: Any = None


def with_columns(settings: Settings, table: NumberTable, *, keyed: bool) -> Settings:
    """The settings of a job whose first rows are these."""
    return dataclasses.replace(
        settings,
        columns=table.values.shape[1],
        names=table.names,
        text=table.text,
        flat=table.flat and settings.kind == "track",
        keyed=keyed,
    )


def of_series(values: np.ndarray, times: Times | None, settings: Settings) -> np.ndarray:
    """(T, streams, width): each stream's values, then the instant and offset if there are times."""
    rows = values[:, None] if settings.joint else values[..., None]
    if settings.time is None:
        return rows
    stamps = np.full((*rows.shape[:2], 2), np.nan)
    if times is not None:
        stamps[..., 0], stamps[..., 1] = times.instants[:, None], times.offsets[:, None]
    return np.concatenate([rows, stamps], axis=2)


def of_model(features: np.ndarray, target: np.ndarray, settings: Settings) -> np.ndarray:
    """(T, 1, width): the numeric features, the spare ones, the hashes of text, and the target."""
    numbers = features[:, settings.numeric] if settings.text else features
    spare = np.full((len(features), settings.spare), np.nan)
    parts = numbers, spare, features[:, list(settings.text)], target[:, None]
    return np.concatenate(parts, axis=1)[:, None]


def of_event(cells: list[float], time: Time | None, target: float, settings: Settings) -> list[Any]:
    """The same for one event, with its hashes of text last. Lists are much quicker here."""
    if settings.kind != "track":
        numbers = settings.columns - len(settings.text)
        return [*cells[:numbers], *[math.nan] * settings.spare, *cells[numbers:], target]
    stamp = [] if settings.time is None else [*time[:2]] if time else [math.nan, math.nan]
    return [[each, *stamp] for each in cells] if settings.streams > 1 else cells + stamp
