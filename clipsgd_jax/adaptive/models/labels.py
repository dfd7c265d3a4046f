"""Two class labels in any spelling, as 0 and 1."""

from typing import Any

import numpy as np

NEGATIVE_WORDS = ("0", "-1", "false", "no", "down")
MISSING_WORDS = ("", "nan", "na", "n/a", "<na>", "null", "nat")


class ThirdLabelError(ValueError):
    """More than two labels were met. ``row`` counts from 0 within the call."""

    def __init__(self, row: int, label: Any, known: list[Any]) -> None:
        super().__init__(
            f"row {row} has a third label, {label!r}, beside {known[0]!r} and {known[1]!r}"
        )
        self.row, self.label, self.known = row, label, known


def spelling(label: Any) -> str:
    """One form for the ways to write a label: 1, 1.0, "+1"; "UP", " up"."""
    text = str(label).strip().replace("−", "-").casefold()
    try:
        number = float(text)
    except ValueError:
        return text
    return str(int(number)) if number.is_integer() else text


def _plain(label: Any) -> Any:
    """A label as a JSON value."""
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, bool | int | float | None) else str(label).strip()


def encode(labels: Any, positive: Any, negative: Any) -> tuple[np.ndarray, Any, Any]:
    """Return the labels as 0, 1 or NaN, and the two classes as far as they are known.

    A class that is None has not been met or chosen yet. Unless one was chosen, the positive class
    is 1, true, yes or up, and for other pairs the first label. A first label of 0, -1, false, no
    or down is taken for the negative class at once, so no prediction depends on a later row.
    """
    labels = np.asarray(labels)
    texts = labels if labels.dtype.kind in "biuf" else labels.astype(str)
    _, firsts, inverse = np.unique(texts, return_index=True, return_inverse=True)
    codes = np.full(len(firsts), np.nan)
    classes = [negative, _plain(positive)]
    for index in np.argsort(firsts):
        label = _plain(labels[firsts[index]])
        word = spelling(label)
        if label is None or word in MISSING_WORDS:
            continue
        known = [None if each is None else spelling(each) for each in classes]
        if word in known:
            side = known.index(word)
        elif known == [None, None]:
            side = int(word not in NEGATIVE_WORDS)
        elif None in known:
            side = known.index(None)
        else:
            raise ThirdLabelError(int(firsts[index]), label, classes)
        classes[side] = label if classes[side] is None else classes[side]
        codes[index] = side
    return codes[inverse], classes[1], classes[0]
