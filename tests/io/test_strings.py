"""Stored times are spelled with their zone's true offset."""

import datetime

import pyarrow as pa
import pytest

from clipsgd_jax.io.cells.strings import as_strings


@pytest.mark.parametrize(
    ("unit", "zone", "expected"),
    [
        ("s", "Europe/Berlin", "2040-07-01 14:00:00+0200"),
        ("ms", "America/St_Johns", "2040-07-01 09:30:00.000-0230"),
        ("us", "UTC", "2040-07-01 12:00:00.000000Z"),
        ("s", "+00:00", "2040-07-01 12:00:00+0000"),
        ("s", None, "2040-07-01 12:00:00"),
    ],
)
def test_a_summer_day_after_2037(unit, zone, expected):
    column = pa.array([datetime.datetime(2040, 7, 1, 12), None], pa.timestamp(unit, zone))
    assert as_strings(column).to_pylist() == [expected, None]
    assert as_strings(column[:0]).to_pylist() == []
