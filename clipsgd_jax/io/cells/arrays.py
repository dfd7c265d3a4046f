"""Arrow arrays to and from NumPy and Python, through their buffers.

pyarrow's own conversions first import pandas, if it is installed, to ask whether a value is one of
pandas' types. That is up to a fifth of a short run. It happens in ``pa.array``, in ``to_numpy``,
and in any call that is given a Python value or a NumPy array, such as ``fill_null("")`` or
``take(rows)``. So the readers, the writers and the commands convert here instead.
"""

import functools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def _bits(truths: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(truths, bitorder="little"))


def _truths(bits: pa.Buffer, array: pa.Array) -> np.ndarray:
    whole_bytes, start = divmod(array.offset, 8)
    packed = np.frombuffer(bits, np.uint8, offset=whole_bytes)
    return np.unpackbits(packed, count=start + len(array), bitorder="little")[start:].view(bool)


def to_numpy(array: pa.Array) -> np.ndarray:
    """Numbers with NaN for a null, or truth values with False. Numbers may be a read-only view."""
    kind = array.type
    dtype = np.dtype(f"f{kind.byte_width}" if pa.types.is_floating(kind) else str(kind))
    if not len(array):
        return np.zeros(0, dtype)
    valid, data = array.buffers()
    if dtype.kind == "b":
        values = _truths(data, array)
        return values & _truths(valid, array) if array.null_count else values
    values = np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)
    values.flags.writeable = False
    return np.where(_truths(valid, array), values, np.nan) if array.null_count else values


def from_numpy(values: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    """A vector of numbers, truth values or dates, with a null where one is ``missing`` or NaT."""
    kind = pa.from_numpy_dtype(values.dtype)
    if values.dtype.kind == "M":
        missing = np.isnat(values) if missing is None else missing | np.isnat(values)
        values = values.view(np.int64).astype(f"int{kind.bit_width}")
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    valid = _bits(~missing) if missing is not None and missing.any() else None
    return pa.Array.from_buffers(kind, len(values), [valid, data])


def _cut(data: bytes, pieces: list[str] | list[bytes], valid: pa.Buffer | None = None) -> pa.Array:
    """Bytes as cells with the lengths of the pieces."""
    ends = np.zeros(len(pieces) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, pieces), np.int64, len(pieces)), out=ends[1:])
    buffers = [valid, pa.py_buffer(ends), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(pieces), buffers).cast(pa.binary())


def byte_array(cells: list[bytes]) -> pa.Array:
    return _cut(b"".join(cells), cells)


def text_array(cells: Iterable[str | None]) -> pa.Array:
    """None is a null. Half of a surrogate pair, which JSON can spell, is written as its escape."""
    texts: list = list(cells)
    valid = None
    if None in texts:
        valid = _bits(np.array([each is not None for each in texts]))
        texts = ["" if each is None else each for each in texts]
    if (whole := "".join(texts)).isascii():  # Then each character is one byte.
        return _cut(whole.encode(), texts, valid).view(pa.string())
    encoded = [each.encode(errors="backslashreplace") for each in texts]
    return _cut(b"".join(encoded), encoded, valid).view(pa.string())


@functools.lru_cache(maxsize=64, typed=True)
def scalar(value: str | int | float) -> pa.Scalar:
    return (text_array([value]) if isinstance(value, str) else from_numpy(np.array([value])))[0]


EMPTY = scalar("")


def take(cells: pa.Array, rows: np.ndarray) -> pa.Array:
    """As NumPy's ``cells[rows]``, by row numbers or by truth values. It takes a batch too."""
    return cells.filter(from_numpy(rows)) if rows.dtype == bool else cells.take(from_numpy(rows))


def null_unless(wanted: np.ndarray | pa.Array, cells: pa.Array) -> pa.Array:
    wanted = from_numpy(wanted) if isinstance(wanted, np.ndarray) else wanted
    return pc.if_else(wanted, cells, pa.NULL)


def is_in(cells: pa.Array, texts: Iterable[str]) -> np.ndarray:
    return to_numpy(pc.is_in(cells, text_array(texts)))


def distinct(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """The texts as they first appear, and each cell's place among them."""
    encoded = cells.dictionary_encode()
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices)


def joined_bytes(cells: pa.Array, end: str) -> bytes:
    """Texts as one run of bytes, with ``end`` after each."""
    whole = pa.ListArray.from_arrays(from_numpy(np.array([0, len(cells)], np.int32)), cells)
    return pc.binary_join(whole, scalar(end))[0].as_buffer().to_pybytes() + end.encode()
