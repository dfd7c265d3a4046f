"""Parquet files, alone or as the parts of a folder."""

import urllib.parse
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from clipsgd_jax.io.stored import StoredInput

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_of(part: Path, folder: Path) -> dict[str, str]:
    """The columns that folders such as ``host=web`` stand for. The parts lack them."""
    pairs = (name.split("=", 1) for name in part.relative_to(folder).parent.parts if "=" in name)
    unquote = urllib.parse.unquote
    return {unquote(name): unquote(value) * (value != _HIVE_NULL) for name, value in pairs}


class ParquetInput(StoredInput):
    def __init__(self, path: str, partition: dict[str, str]) -> None:
        import pyarrow.parquet

        self.name = path
        with self._naming_errors("Parquet"):
            self._file = pyarrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)
        names = self._file.schema_arrow.names
        self._partition = {name: value for name, value in partition.items() if name not in names}
        super().__init__(path, [*names, *self._partition], self._file.metadata.num_rows)
        self.labels = list(self._partition)

    def _read(self, size: int) -> Iterator[pa.RecordBatch]:
        with self._naming_errors("Parquet"):
            for batch in self._file.iter_batches(size, use_threads=False):
                for name, value in self._partition.items():
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield batch
