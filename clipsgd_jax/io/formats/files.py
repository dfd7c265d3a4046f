"""The inputs of one run, opened in turn. A format is told from the contents."""

import codecs
import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from clipsgd_jax.io.cells.inputs import Dialect, Input
from clipsgd_jax.io.formats import containers
from clipsgd_jax.io.formats.delimited import DelimitedInput
from clipsgd_jax.io.formats.feather import FeatherInput
from clipsgd_jax.io.formats.json_array import JsonArrayInput, is_array
from clipsgd_jax.io.formats.json_lines import JsonLinesInput, is_json
from clipsgd_jax.io.formats.parquet import ParquetInput, partition_of
from clipsgd_jax.io.formats.paths import parts_in
from clipsgd_jax.io.formats.prometheus import PrometheusInput, is_metrics_page, is_reply
from clipsgd_jax.io.formats.source import ByteSource

_TELLING_BYTES = 4096
# A first line, or several where it is a lone bracket.
_TELLING_LINES = re.compile(rb"\s*+(?:[^\s{\[]|[{\[] *\S)[^\r\n]*[\r\n]|(?:[^\n]*\n){8}")


def _first_bytes(source: ByteSource, give_up: Callable[[], bool]) -> bytes:
    """Enough to tell the format, without waiting for a pipe's second row."""
    while True:
        source.fill(_TELLING_BYTES)
        start = source.buffer[:_TELLING_BYTES].removeprefix(codecs.BOM_UTF8)
        is_full = source.ended or len(source.buffer) >= _TELLING_BYTES
        if is_full or _TELLING_LINES.match(start) or give_up():
            return start


class Files:
    """Paths, ``-`` for standard input, and folders of Parquet parts. One is open at a time.

    With ``growing``, an unfinished last row of a file is left for a later run.
    """

    def __init__(self, paths: list[str], dialect: Dialect, *, growing: bool = False) -> None:
        self.dialect, self._growing = dialect, growing
        self._paths: list[tuple[str, dict[str, str]]] = []
        for path in paths:
            if path != "-" and (folder := Path(path)).is_dir():
                self._paths += [
                    (str(each), partition_of(each, folder)) for each in parts_in(folder)
                ]
            else:
                if path != "-":
                    Path(path).stat()  # A misspelled name should not wait for the files before it.
                self._paths.append((path, {}))
        self.live = any(path == "-" or not Path(path).is_file() for path, _ in self._paths)
        self._stack = contextlib.ExitStack()

    def __len__(self) -> int:
        return len(self._paths)

    def _as_input(
        self, source: ByteSource, partition: dict[str, str], give_up: Callable[[], bool]
    ) -> Input:
        if source.kind == "Parquet" and not source.live:
            return ParquetInput(source.name, partition)
        if source.kind == "Feather" and not source.live:
            return FeatherInput(source.name)
        if not source.live and containers.is_workbook(source.name, source.kind):
            from clipsgd_jax.io.formats.workbooks import (
                WorkbookInput,  # Other files need not wait for it.
            )

            return WorkbookInput(source.name, self.dialect)
        start = _first_bytes(source, give_up)
        if kind := containers.kind_of(start):
            raise containers.unreadable(source.name, kind)
        if self.dialect.delimiter is None:
            if is_array(start):
                return JsonArrayInput(source, give_up)
            if is_reply(start):
                return PrometheusInput(source, give_up)
            if is_json(start):
                return JsonLinesInput(source, growing=self._growing)
            if is_metrics_page(start):
                raise ValueError(
                    f"{source.name} is a Prometheus /metrics page, which holds one moment of many "
                    "series; save a reply of the server's /api/v1/query_range instead"
                )
        return DelimitedInput(source, self.dialect, growing=self._growing)

    def inputs(self, give_up: Callable[[], bool]) -> Iterator[Input]:
        """``give_up`` ends the wait for a pipe's first line."""
        for path, partition in self._paths:
            self.close()
            source = ByteSource(path, self.dialect.encoding)
            self._stack.callback(source.close)
            yield self._as_input(source, partition, give_up)

    def close(self) -> None:
        self._stack.close()
