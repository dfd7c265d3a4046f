"""A JSON array of objects, each of which is a row."""

import itertools
import re
from collections.abc import Callable, Iterator

import pyarrow as pa

from clipsgd_jax.io.cells.columns import Request, Roles
from clipsgd_jax.io.cells.inputs import sample_size
from clipsgd_jax.io.cells.records import CellRows
from clipsgd_jax.io.formats import documents
from clipsgd_jax.io.formats.json_fields import (
    Records,
    as_rows,
    examples,
    fields_of,
    filled,
    names_in,
)
from clipsgd_jax.io.formats.source import ByteSource
from clipsgd_jax.io.formats.stored import StoredInput

MAX_ARRAY_BYTES = 128 << 20
# Remarks above it are an error, but one that should be named.
_OPENING = re.compile(rb'(?:[#/`][^\n]*\n)*+\s*\[\s*(?:\{\s*["\'}]|\[|\]\s*$)')


def is_array(start: bytes) -> bool:
    return bool(_OPENING.match(start))


class JsonArrayInput(StoredInput):
    def __init__(self, source: ByteSource, give_up: Callable[[], bool]) -> None:
        advice = "jq -c '.[]' makes JSON lines of it, which have no limit"
        items = documents.load(
            source, give_up, "JSON array", MAX_ARRAY_BYTES, advice, object_pairs_hook=tuple
        )
        self._records = Records()
        for number, item in enumerate(items, 1):
            try:
                self._records[number] = fields_of(item)
            except ValueError as error:
                raise ValueError(
                    f"{source.name} is not an array of objects (item {number:,}: {error})"
                ) from None
        self._names = names_in(self._records, [])
        super().__init__(source.name, self._names, len(self._records))

    def expect(self, request: Request, earlier: Roles | None) -> None:
        if earlier and filled(self._records):
            names = names_in(self._records, earlier.values)
            # A file that shares no series with earlier input is refused for the columns it lacks.
            if len(names) < len(self._names) + len(earlier.values):
                self.header += names[len(self._names) :]
                self._names = names

    def sample(self, wait: float) -> CellRows | None:
        rows = iter(self._records.items())
        first = dict(itertools.islice(rows, sample_size(len(self._names))))
        return as_rows(first | examples(rows, filled(first)), self._names) if self._names else None

    def _read(self, size: int) -> Iterator[pa.RecordBatch]:
        rows = iter(self._records.items())
        while some := dict(itertools.islice(rows, size)):
            yield pa.record_batch(as_rows(some, self._names).columns, self._names)
