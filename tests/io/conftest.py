import contextlib
import io
import itertools
import json
import os
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from clipsgd_jax.io.cells.columns import Request
from clipsgd_jax.io.cells.inputs import Dialect
from clipsgd_jax.io.formats.files import Files
from clipsgd_jax.io.tables.table import InputTable


@pytest.fixture
def read(tmp_path):
    """Read text, bytes, a path or a list of those to the end, as the commands do."""

    def read(content, *, memory=None, growing=False, stop=None, **options):
        paths = []
        for each in content if isinstance(content, list) else [content]:
            path = each
            if isinstance(each, str | bytes):
                path = tmp_path / f"input{len(paths) or ''}.csv"
                path.write_bytes(each.encode() if isinstance(each, str) else each)
            paths.append(str(path))
        dialect = Dialect(
            **{name: options.pop(name, None) for name in ("delimiter", "decimal", "encoding")}
        )
        with contextlib.closing(Files(paths, dialect, growing=growing)) as files:
            table = InputTable(files, Request(**options), memory=memory)
            intro = table.describe(suggest_key=True)
            found = (batch for batch in table.batches() if batch is not None)
            batches = list(itertools.islice(found, stop))
            memory = table.remember(batches[-1].end if batches else table.start)
            values = np.vstack(
                [np.empty((0, len(table.roles.values)))] + [b.values for b in batches]
            )
            return types.SimpleNamespace(
                table=table,
                roles=table.roles,
                rows=[[None if np.isnan(x) else x for x in row] for row in values.tolist()],
                lines=[line for batch in batches for line in batch.lines.tolist()],
                times=[time for b in batches if b.time for time in b.time.to_pylist()],
                read=[batch.times for batch in batches],
                keys=[key for b in batches if b.key for key in b.key_numbers.tolist()],
                notes="\n".join(intro + table.problems.notes()),
                memory=json.loads(json.dumps(memory)),
                batches=batches,
                late=[row for b in batches if b.late for row in b.late.values[:, 0].tolist()],
                names=[key for b in batches if b.key for key in b.key.to_pylist()],
            )

    return read


@pytest.fixture
def piped(read, monkeypatch):
    def piped(content, **options):
        output, entry = os.pipe()
        os.write(entry, content.encode() if isinstance(content, str) else content)
        os.close(entry)
        with io.FileIO(output) as file:
            monkeypatch.setattr(sys, "stdin", file)
            return read(Path("-"), **options)

    return piped
