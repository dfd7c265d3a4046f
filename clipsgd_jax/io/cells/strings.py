"""A column of any plain type as strings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clipsgd_jax.data import zones
from clipsgd_jax.data.durations import PER_SECOND
from clipsgd_jax.io.cells.arrays import EMPTY, from_numpy, scalar, take, text_array, to_numpy


def as_strings(column: pa.Array) -> pa.Array:
    """What Arrow's cast to strings gives, but with any zone's offsets from ``data.zones``."""
    if not pa.types.is_timestamp(column.type) or not (zone := column.type.tz):
        return column.cast(pa.string())
    per_second, ticks = PER_SECOND[column.type.unit], column.cast(pa.int64())
    instants = to_numpy(ticks.fill_null(scalar(0))) // per_second
    offsets = zones.offsets(instants.astype(float), zone).astype(np.int64)
    walls = pc.add(ticks, from_numpy(offsets * per_second)).cast(pa.timestamp(column.type.unit))
    distinct, places = np.unique(offsets, return_inverse=True)
    names = [
        "Z" if zone == "UTC" else zones.offset_name(each).replace(":", "")
        for each in distinct.tolist()
    ]
    endings = take(text_array(names), places)
    return pc.binary_join_element_wise(walls.cast(pa.string()), endings, EMPTY)
