"""Offsets from UTC."""

import datetime
import subprocess
import sys
import zoneinfo

import numpy as np
import pytest

from clipsgd_jax.data import zones


def seconds(*dates):
    return np.array(dates, "M8[s]").astype(float)


def test_summer_time_begins_to_the_second_also_after_2037():
    # The last Sunday of March 2040 is the 25th, and the change is at 01:00 UTC.
    instants = seconds("2040-03-25T01:00") + np.array([-1, -0.5, 0, 1e7, np.nan])
    found = zones.offsets(instants, "Europe/Berlin")
    np.testing.assert_array_equal(found, [3600, 3600, 7200, 7200, np.nan])


@pytest.mark.parametrize("zone", ["America/St_Johns", "Australia/Lord_Howe", "Africa/Casablanca"])
def test_offsets_are_those_of_python_row_by_row(zone):
    instants = np.random.default_rng(0).uniform(0, 4e9, (500, 2))
    place = zoneinfo.ZoneInfo(zone)
    dates = [datetime.datetime.fromtimestamp(each, place) for each in instants.ravel()]
    expected = [each.utcoffset().total_seconds() for each in dates]
    assert zones.offsets(instants, zone).ravel().tolist() == expected


def test_fixed_offsets_and_instants_past_any_calendar():
    instants = np.array([0, -1e18, np.inf])
    for zone, ahead in {"+02:00": 7200, "-03:30": -12600, "+00:00": 0, "UTC": 0}.items():
        assert zones.offsets(instants, zone).tolist() == [ahead] * 3
    assert np.isfinite(zones.offsets(instants, "Europe/Berlin")).all()
    with pytest.raises(ValueError, match="not a time zone"):
        zones.offsets(instants, "Europe/Atlantis")


def test_a_wall_clock_is_read_at_its_first_showing():
    walls = seconds("2040-10-28T02:30", "2040-10-28T03:00", "2040-03-25T02:30", "2040-03-25T03:00")
    utc = seconds("2040-10-28T00:30", "2040-10-28T02:00", "2040-03-25T01:30", "2040-03-25T01:00")
    np.testing.assert_array_equal(zones.instants_of(walls, "Europe/Berlin"), utc)


def test_zones_need_no_system_files():
    program = (
        "import zoneinfo, numpy; zoneinfo.reset_tzpath([]); from clipsgd_jax.data import zones;"
        "print(zones.offsets(numpy.array([2224713600.0]), 'Europe/Berlin')[0])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "7200.0\n"
