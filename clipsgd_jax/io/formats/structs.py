"""Arrow files, whose structs are read as columns with dotted names."""

from collections.abc import Iterator

import pyarrow as pa

from clipsgd_jax.io.cells.columns import Request, Roles
from clipsgd_jax.io.formats.stored import StoredInput


def _leaves(
    field: pa.Field, column: pa.Array, kept: set[str]
) -> Iterator[tuple[pa.Field, pa.Array]]:
    if pa.types.is_struct(field.type) and field.type.num_fields and field.name not in kept:
        for child, cells in zip(field.flatten(), column.flatten(), strict=True):
            yield from _leaves(child.with_nullable(True), cells, kept)
    else:
        yield field, column


class ArrowInput(StoredInput):
    """A format gives its schema, and says how to read its batches as they are stored."""

    def __init__(self, name: str, schema: pa.Schema, total: int) -> None:
        self._empty = pa.record_batch([pa.nulls(0, each.type) for each in schema], schema=schema)
        self._kept: set[str] = set()
        super().__init__(name, self._flat(self._empty).schema.names, total)

    def expect(self, request: Request, earlier: Roles | None) -> None:
        """A struct stays one column where earlier input had it so, or the user names it a key."""
        self._kept = {*(earlier.names if earlier else ()), *request.keys}
        super().__init__(self.name, self._flat(self._empty).schema.names, self._total)

    def _flat(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not any(map(pa.types.is_struct, batch.schema.types)):
            return batch
        pairs = zip(batch.schema, batch.columns, strict=True)
        leaves = (leaf for field, column in pairs for leaf in _leaves(field, column, self._kept))
        fields, columns = zip(*leaves, strict=True)
        return pa.record_batch(list(columns), schema=pa.schema(fields))

    def _read_stored(self, size: int) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def _read(self, size: int) -> Iterator[pa.RecordBatch]:
        return map(self._flat, self._read_stored(size))
