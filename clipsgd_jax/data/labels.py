"""Class labels in any spelling, as numbers."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from clipsgd_jax.data import columns, words

NEGATIVE_WORDS = ("0", "-1", "false", "no", "down")
MISSING_WORDS = words.MISSING | {"nat", "inf", "-inf"}
# These often name one of two classes, as in "+" and "-", or "fraud" and "none".
MISSING_OR_A_CLASS = frozenset({"-", "--", "nil", "none"})
MOST_CLASSES = 200
FEW_CODES, ENOUGH_ROWS = 10, 50


class ClassCodesWarning(UserWarning):
    """A target that is regressed looks like the codes of a few classes."""


class UnknownLabelError(ValueError):
    """A third label, or one that is not among the classes. ``row`` counts from 0 in the call."""

    def __init__(self, row: int, label: Any, known: Sequence[Any], *, listed: bool) -> None:
        super().__init__(
            f"row {row} has the label {label!r}, which is not in classes"
            if listed
            else f"row {row} has a third label, {label!r}, beside {known[0]!r} and {known[1]!r}; "
            "for more than two, list them all as classes="
        )
        self.row, self.label, self.known, self.listed = row, label, known, listed


def spelling(label: Any) -> str:
    """One form for the ways to write a label: 1, 1.0, "+1"; "UP", " up"."""
    text = words.label_text(str(label)).replace("−", "-").casefold()
    try:
        number = float(text)
    except ValueError:
        return text
    return str(int(number)) if number.is_integer() else text


def _plain(label: Any) -> Any:
    """A label as a JSON value."""
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, bool | int | float | None) else str(label).strip()


def as_labels(labels: Any) -> np.ndarray:
    """The cells of a column of labels, or of a table that has only that column."""
    table = columns.table_columns(labels)
    return np.column_stack([columns.as_cells(each) for each in table or [labels]]).ravel()


def _distinct(labels: Any) -> tuple[list[tuple[int, Any]], np.ndarray]:
    """Each distinct label with its first row, in that order, and which of them each row has."""
    values, places = columns.distinct(as_labels(labels))
    firsts = np.searchsorted(np.maximum.accumulate(places), np.arange(len(values)))
    return list(zip(firsts.tolist(), map(_plain, values), strict=True)), places


def _is_missing(label: Any) -> bool:
    return label is None or spelling(label) in MISSING_WORDS


def _missing_beside(labels: Iterable[Any]) -> frozenset[str]:
    """The words that mean no label, in a column of two classes that holds some labels."""
    others = {spelling(label) for label in labels if not _is_missing(label)}
    if len(others) > 1 or any(word.removeprefix("-").isdecimal() for word in others):
        return MISSING_WORDS
    return MISSING_WORDS - MISSING_OR_A_CLASS


def checked_classes(classes: Iterable[Any]) -> tuple[Any, ...]:
    given = classes if np.iterable(classes) and not isinstance(classes, str) else ()
    listed = tuple(map(_plain, itertools.islice(given, MOST_CLASSES + 1)))
    if not 2 <= len(listed) <= MOST_CLASSES:
        raise ValueError(f"classes must list from 2 to {MOST_CLASSES} labels")
    spelled = [spelling(label) for label in listed]
    for label, word in zip(listed, spelled, strict=True):
        if label is None or word in ("", "nan") or spelled.count(word) > 1:
            raise ValueError(f"classes must differ and not be missing, but one is {label!r}")
    return listed


def as_array(classes: Sequence[Any]) -> np.ndarray:
    """The labels, each keeping its type."""
    return np.array(classes, None if len(set(map(type, classes))) == 1 else object)


def positions(labels: Any, classes: Sequence[Any]) -> np.ndarray:
    """Each label's place among the classes, or NaN."""
    distinct, inverse = _distinct(labels)
    places = {spelling(label): place for place, label in enumerate(classes)}
    codes = [
        np.nan if label is None else places.get(spelling(label), np.nan) for _, label in distinct
    ]
    pairs = zip(distinct, codes, strict=True)
    if unknown := [each for each, code in pairs if np.isnan(code) and not _is_missing(each[1])]:
        raise UnknownLabelError(*min(unknown), classes, listed=True)
    return np.array(codes, float)[inverse]


def class_codes(target: np.ndarray) -> list[int]:
    """A target's values, if enough rows hold only a few consecutive whole numbers from 0 or 1."""
    present = target[np.isfinite(target)]
    if len(present) < ENOUGH_ROWS or present.min() not in (0, 1) or present.max() > FEW_CODES:
        return []
    codes = list(range(int(present.min()), int(present.max()) + 1))
    return codes if len(codes) > 1 and np.unique(present).tolist() == codes else []


def encode(labels: Any, positive: Any, negative: Any) -> tuple[np.ndarray, Any, Any]:
    """Return the labels as 0, 1 or NaN, and the two classes as far as they are known.

    A class that is None has not been met or chosen yet. Unless one was chosen, the positive class
    is 1, true, yes or up, and for other pairs the first label. A first label of 0, -1, false, no
    or down is taken for the negative class at once, so no prediction depends on a later row.

    A word for a missing value is a label if it is a known class. So is one such as "none", unless
    the other labels are numbers, or are two already.
    """
    distinct, inverse = _distinct(labels)
    codes = np.full(len(distinct), np.nan)
    classes = [negative, _plain(positive)]
    missing = _missing_beside([*classes, *(label for _, label in distinct)])
    for index, (row, label) in enumerate(distinct):
        word = spelling(label)
        known = [None if each is None else spelling(each) for each in classes]
        if label is None or (word in missing and word not in known):
            continue
        if word in known:
            side = known.index(word)
        elif known == [None, None]:
            side = int(word not in NEGATIVE_WORDS)
        elif None in known:
            side = known.index(None)
        else:
            raise UnknownLabelError(row, label, classes, listed=False)
        classes[side] = label if classes[side] is None else classes[side]
        codes[index] = side
    return codes[inverse], classes[1], classes[0]
