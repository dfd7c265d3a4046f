import types

import numpy as np
import pytest

from clipsgd_jax.io.columns import Request
from clipsgd_jax.io.inputs import Dialect, open_input
from clipsgd_jax.io.table import Table


@pytest.fixture
def read(tmp_path):
    """Read text, bytes or a path to the end, as the commands do."""

    def read(content, *, memory=None, growing=False, **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / "input.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        dialect = Dialect(
            **{name: options.pop(name, None) for name in ("delimiter", "decimal", "encoding")}
        )
        with open_input(str(path), dialect, growing=growing) as source:
            table = Table(source, Request(**options), decimal=dialect.decimal, memory=memory)
            batches = list(table.batches())
            table.problems.require_readable(20)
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
                notes="\n".join(table.describe(suggest_key=True) + table.problems.notes()),
                memory=table.remember(batches[-1].end if batches else table.start),
            )

    return read
