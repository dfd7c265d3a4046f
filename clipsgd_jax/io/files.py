"""The inputs of one run, opened in turn. A format is told from the contents."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from clipsgd_jax.io.delimited import DelimitedInput
from clipsgd_jax.io.inputs import Dialect, Input
from clipsgd_jax.io.parquet import ParquetInput, partition_of
from clipsgd_jax.io.paths import parts_in
from clipsgd_jax.io.source import Source


def _as_input(source: Source, dialect: Dialect, partition: dict[str, str], growing: bool) -> Input:
    if source.is_parquet:
        return ParquetInput(source.name, partition)
    return DelimitedInput(source, dialect, growing=growing)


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
        self.opened = 0
        self._stack = contextlib.ExitStack()

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[Input]:
        for path, partition in self._paths:
            self.close()
            source = Source(path, self.dialect.encoding)
            self._stack.callback(source.close)
            self.opened += 1
            yield _as_input(source, self.dialect, partition, self._growing)

    def close(self) -> None:
        self._stack.close()
