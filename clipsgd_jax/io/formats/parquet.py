"""Parquet files, alone or as the parts of a folder."""

import urllib.parse
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.io.cells.arrays import null_unless, scalar
from clipsgd_jax.io.formats.structs import ArrowInput

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MOST_MICROSECONDS = 2**63 // 1000


def partition_of(part: Path, folder: Path) -> dict[str, str]:
    """The columns that folders such as ``host=web`` stand for. The parts lack them."""
    pairs = (name.split("=", 1) for name in part.relative_to(folder).parent.parts if "=" in name)
    unquote = urllib.parse.unquote
    return {unquote(name): (unquote(value) if value != _HIVE_NULL else "") for name, value in pairs}


def _in_nanoseconds(times: pa.Array) -> pa.Array:
    """A date that this unit cannot hold, such as 9999-12-31, stands for none."""
    fits = pc.less(pc.abs(times.cast(pa.int64())), scalar(_MOST_MICROSECONDS))
    return null_unless(fits, times).cast(pa.timestamp("ns", times.type.tz))


class ParquetInput(ArrowInput):
    def __init__(self, path: str, partition: dict[str, str]) -> None:
        import pyarrow.parquet

        self.name = path
        with self._naming_errors("Parquet"):
            # Spark's and Hive's INT96 times would wrap around if they were read as nanoseconds.
            self._file = pyarrow.parquet.ParquetFile(
                path, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
        schema = self._file.schema_arrow
        int96 = {each.path for each in self._file.schema if each.physical_type == "INT96"}
        self._int96 = [index for index, name in enumerate(schema.names) if name in int96]
        self._partition = {
            name: value for name, value in partition.items() if name not in schema.names
        }
        self.labels = list(self._partition)
        for name in self._partition:
            schema = schema.append(pa.field(name, pa.string()))
        super().__init__(path, schema, self._file.metadata.num_rows)

    def _read_stored(self, size: int) -> Iterator[pa.RecordBatch]:
        with self._naming_errors("Parquet"):
            for batch in self._file.iter_batches(size, use_threads=False):
                for index in self._int96:
                    name = batch.schema.names[index]
                    batch = batch.set_column(index, name, _in_nanoseconds(batch.column(index)))
                for name, value in self._partition.items():
                    batch = batch.append_column(name, pa.repeat(scalar(value), len(batch)))
                yield batch
