"""Rows that stand among the data and are not data: totals, and headers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.io.columns import Roles
from clipsgd_jax.io.inputs import Input
from clipsgd_jax.io.records import Rows, matches, to_numpy

_TOTALS = r"(?i)\s*(?:(?:grand |sub)?totals?|sum|average|mean):?\s*"


class ExtraRows:
    def __init__(self, source: Input, roles: Roles) -> None:
        self.source, self.roles = source, roles
        self._index = {name: index for index, name in enumerate(roles.names)}

    def among(self, rows: Rows) -> np.ndarray:
        """Mark a totals row, and the header where two files were joined."""
        first, header, roles = rows.columns[0], self.source.header, self.roles
        if not self.source.has_totals:
            return np.zeros(len(rows), bool)
        # Such a row has a word or a blank where data has a time or a number.
        probe = rows.columns[self._index[roles.time or roles.values[0]]]
        span = pc.min_max(probe).as_py()
        if span["min"] >= "!" and span["max"] < "A" and (roles.time or first is probe):
            return np.zeros(len(rows), bool)
        unwanted = np.zeros(len(rows), bool)
        named = pc.is_in(
            pc.utf8_trim(first, " \ufeff"), pa.array(filter(None, header), pa.string())
        )
        for row in np.flatnonzero(to_numpy(named) & ~rows.ragged):
            cells = [column[row].as_py().strip(" \ufeff") for column in rows.columns]
            unwanted[row] = cells == header
            if cells != header and sorted(cells) == sorted(header):
                raise ValueError(
                    f"line {rows.lines[row]:,} repeats the header in another order; move the rows "
                    "from there on to a file of their own"
                )
        if roles.time:
            unwanted |= matches(probe, _TOTALS)
            unwanted |= to_numpy(pc.equal(probe, "")) & matches(first, _TOTALS)
        elif roles.names[0] not in roles.keys:
            unwanted |= matches(first, r"(?i)\s*(?:grand )?totals?:?\s*")
        return unwanted
