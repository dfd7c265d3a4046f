"""Feather files, which are Arrow's own format."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from clipsgd_jax.io.formats.structs import ArrowInput


class FeatherInput(ArrowInput):
    def __init__(self, path: str) -> None:
        self.name = path
        with self._opened() as file:
            schema = file.schema
            total = sum(len(file.get_batch(index)) for index in range(file.num_record_batches))
        super().__init__(path, schema, total)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pa.ipc.RecordBatchFileReader]:
        with self._naming_errors("Feather"), pa.OSFile(self.name) as file:
            yield pa.ipc.open_file(file)

    def _read_stored(self, size: int) -> Iterator[pa.RecordBatch]:
        with self._opened() as file:
            for batch in map(file.get_batch, range(file.num_record_batches)):
                yield from (batch.slice(start, size) for start in range(0, len(batch), size))
