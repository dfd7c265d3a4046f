"""A model's targets as numbers, and the labels that its settings come to know."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from clipsgd_jax.data import events, labels
from clipsgd_jax.data.columns import is_absent
from clipsgd_jax.estimators.settings import Settings, contradiction
from clipsgd_jax.jobs.ordering import Plan


def with_labels(settings: Settings, positive: Any, classes: Any, *, resumed: bool) -> Settings:
    """Add the labels that a user names, unless they contradict each other or the state."""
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


def _codes(given: Any, settings: Settings) -> tuple[np.ndarray, Settings]:
    if settings.classes:
        return labels.positions(given, settings.classes), settings
    codes, positive, negative = labels.encode(given, settings.positive, settings.negative)
    return codes, dataclasses.replace(settings, positive=positive, negative=negative)


def of_rows(given: np.ndarray, plan: Plan, settings: Settings) -> tuple[np.ndarray, Settings]:
    """The targets as numbers, and the settings with any labels that are new."""
    if settings.kind == "regress":
        return given, settings
    try:  # Which label is the first, and so the positive one, is a matter of time too.
        codes, settings = _codes(plan.arranged(given), settings)
    except labels.UnknownLabelError as error:
        row = int(plan.arranged(np.arange(len(given)))[error.row])
        raise labels.UnknownLabelError(row, error.label, error.known, listed=error.listed) from None
    return plan.restored(codes), settings


@functools.lru_cache(maxsize=1024, typed=True)
def _code(label: Any, settings: Settings) -> tuple[float, dict[str, Any]]:
    """A label's number, and the settings that it changes."""
    codes, after = _codes([label], settings)
    sides = (name for name in ("positive", "negative") if getattr(settings, name) is None)
    return codes.item(), {name: new for name in sides if (new := getattr(after, name)) is not None}


def of_event(given: Any, settings: Settings) -> tuple[float, Settings]:
    """Likewise, for one event."""
    if settings.kind == "regress":
        return events.as_number("y", given), settings
    if not events.is_single(given):
        raise ValueError(f"y must be one label, got {given!r:.60}")
    if is_absent(given):
        return math.nan, settings
    code, met = _code(given.item() if isinstance(given, np.ndarray) else given, settings)
    return code, dataclasses.replace(settings, **met) if met else settings
