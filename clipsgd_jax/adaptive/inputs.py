"""Turn what ``track``, ``regress`` and ``classify`` are given into arrays, or say why not."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from clipsgd_jax.hashing import text_hashes


class Table(NamedTuple):
    """(T, n) float64 values, with NaN for what is missing and hashes in the ``text`` columns."""

    values: np.ndarray
    names: tuple[str, ...] | None = None
    text: tuple[int, ...] = ()
    flat: bool = False  # They were given as (T,).


def _to_numpy(values: Any) -> np.ndarray:
    """Anything but a frame, with NaN or None for what is missing."""
    if hasattr(values, "isna"):  # pandas, whose NA is not a float.
        kind = float if values.dtype.kind in "biuf" else object
        return values.to_numpy(na_value=np.nan, dtype=kind)
    array: Any = np.ma.asarray(np.asarray(values) if hasattr(values, "null_count") else values)
    if array.dtype.kind in "US":  # Or a list's numbers would become text.
        array = np.ma.asarray(values, dtype=object)
    if array.dtype.kind in "biuf":
        array = array.astype(np.float64, copy=False)
    return np.ma.filled(array, np.nan) if array.dtype.kind in "fO" else array.data


def _floats(name: str, array: np.ndarray, hint: str = "") -> np.ndarray:
    try:
        if array.dtype.kind in "Mmc":
            raise TypeError(f"found {array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold only numbers: {error}{hint}") from None


def _frame_columns(values: Any) -> list[tuple[str, Any]] | None:
    """The named columns of a pandas, polars or pyarrow table."""
    if not hasattr(values, "columns"):
        return None
    if hasattr(values, "items"):
        return [(str(name), column) for name, column in values.items()]
    names = getattr(values, "column_names", None) or values.columns
    return [(str(name), values[name]) for name in names]


def column_names(values: Any) -> tuple[str, ...]:
    """Those of a table, or the one of a named series."""
    if hasattr(values, "columns"):
        # pandas would take ``column_names`` for a column of that name.
        arrow = hasattr(type(values), "column_names")
        return tuple(map(str, values.column_names if arrow else values.columns))
    return (str(values.name),) if getattr(values, "name", None) else ()


def _two_dimensional(name: str, array: np.ndarray) -> np.ndarray:
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        raise ValueError(f"{name} must have shape (rows,) or (rows, columns), got {array.shape}")
    return array[:, None] if array.ndim == 1 else array


def as_numbers(name: str, values: Any) -> Table:
    """Read a series, or a table in which every column must hold numbers."""
    if columns := _frame_columns(values):
        arrays = [_floats(f"{name}'s column {key!r}", _to_numpy(each)) for key, each in columns]
        return Table(np.stack(arrays, axis=1), tuple(key for key, _ in columns))
    array = _floats(name, _to_numpy(values if columns is None else np.asarray(values)))
    return Table(_two_dimensional(name, array), flat=array.ndim == 1)


def spells_number(word: str | bytes) -> bool:
    with contextlib.suppress(ValueError):
        float(word)
        return True
    return False


def _holds_text(column: Any, cells: np.ndarray) -> bool:
    """Categories are text. Strings are too, unless most spell numbers: the rest are then faults."""
    kind = str(getattr(column, "dtype", None) or getattr(column, "type", "")).lower()
    if kind.startswith(("categor", "enum", "dictionary")):
        return True
    if cells.dtype != object:
        return False
    present = [cell for cell in cells.tolist() if cell is not None and cell == cell and cell != ""]
    if not present:
        return kind.startswith(("str", "large_str", "<u"))
    words = sum(isinstance(cell, str | bytes) and not spells_number(cell) for cell in present)
    return 2 * words >= len(present)


def as_text(cell: Any) -> str:
    if cell is None or cell != cell:
        return ""
    # A column of whole numbers turns to floats where it has a gap.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _hashes(cells: np.ndarray) -> np.ndarray:
    places: dict[str, int] = {}
    order = [places.setdefault(as_text(cell), len(places)) for cell in cells.tolist()]
    return text_hashes(places)[order]


def as_features(name: str, values: Any, text: tuple[int, ...] | None) -> Table:
    """Read a table that may have text. An earlier call may have settled which columns do."""
    if isinstance(values, Table):
        return values
    frame = _frame_columns(values)
    columns: list[tuple[Any, Any]] | None = frame
    if not columns:
        array = _two_dimensional(name, _to_numpy(values if frame is None else np.asarray(values)))
        if array.dtype != object and not text:
            return Table(_floats(name, array))
        columns = [(0, values)] if np.ndim(values) == 1 else list(enumerate(array.T))
    cells = [_to_numpy(column) for _, column in columns]
    if text is None:
        found = (
            _holds_text(column, each) for (_, column), each in zip(columns, cells, strict=True)
        )
        text = tuple(index for index, is_text in enumerate(found) if is_text)
    hint = "; for it to be text, give it a categorical type from the first call on"
    arrays = [
        _hashes(each) if index in text else _floats(f"{name}'s column {key!r}", each, hint)
        for index, ((key, _), each) in enumerate(zip(columns, cells, strict=True))
    ]
    return Table(np.stack(arrays, axis=1), tuple(key for key, _ in frame) if frame else None, text)
