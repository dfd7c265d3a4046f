"""The order in which dated rows are learned."""

import numpy as np
import pandas as pd
import pytest

from clipsgd_jax.data.order import learning_order


def seconds(dates):
    return np.asarray(dates, "M8[s]").astype(float)


def series(step, rows=400, start="2021-03-01"):
    return seconds(pd.date_range(start, periods=rows, freq=step))


def restores(times, given, keys=None, local=True):
    """Whether rows that are given in some order are learned in their first one."""
    order = learning_order(times[given], None if keys is None else keys[given], local=local)
    learned = given if order is None else given[order]
    owners = np.zeros(len(times)) if keys is None else keys
    return all((np.diff(learned[owners[learned] == key]) > 0).all() for key in set(owners))


def test_rows_in_order_need_no_permutation():
    times = series("min")
    times[[0, 7]] = np.nan
    assert learning_order(times, None, local=True) is None
    assert learning_order(np.tile(times, 3), np.repeat([2, 0, 1], 400), local=False) is None
    assert learning_order(np.zeros(0), None, local=True) is None
    assert learning_order(np.full(3, np.nan), None, local=True) is None


@pytest.mark.parametrize("step", ["s", "30min", "h", "D", "MS", "YS"])
@pytest.mark.parametrize("rows", [2, 3, 5, 12, 200])
def test_any_order_is_undone(step, rows):
    times, places = series(step, rows, "2021-10-20"), np.arange(rows)
    rng = np.random.default_rng(rows)
    blocks = np.array_split(places, 4)
    orders = [places[::-1], np.roll(places, 1), np.roll(places, -1)]
    orders += [np.concatenate([blocks[at] for at in (0, 3, 1, 2)])]
    for given in orders + [rng.permutation(rows) for _ in range(20)]:
        assert restores(times, given)
        assert restores(times, given, places % 3)


def test_a_real_gap_is_no_reason_to_leave_rows_unsorted():
    times = np.append(series("min", 10, "2019-01-01"), series("min"))
    assert restores(times, np.random.default_rng(0).permutation(410))


def test_newest_first_is_read_from_its_end_with_its_ties_gaps_and_strays():
    times = np.repeat(series("min"), 2)
    times[[5, 90, 200]] = np.nan, 0.0, seconds("2062-01-01")
    assert learning_order(times[::-1], None, local=True).tolist() == list(range(800))[::-1]


def test_ties_keep_their_order_and_a_row_without_a_time_follows_its_keys_row():
    times = np.array([5, 1, np.nan, 5, 2, 3, 9.0])
    keys = np.array([0, 1, 0, 0, 0, 1, 0])
    assert learning_order(times, keys, local=False).tolist() == [1, 4, 5, 0, 2, 3, 6]


@pytest.mark.parametrize("row", [0, 1, 200, 398, 399])
@pytest.mark.parametrize("step", ["min", "D", "W", "MS"])
@pytest.mark.parametrize("years", [-90, -2, 2, 90])
def test_a_lone_wrong_year_is_no_disorder(row, step, years):
    dates = pd.date_range("2021-03-01", periods=400, freq=step)
    times = seconds(dates)
    times[row] = seconds(dates[row] + pd.DateOffset(years=years))
    assert learning_order(times, None, local=True) is None
    assert learning_order(np.repeat(times, 2), np.tile([0, 1], 400), local=False) is None


def test_several_strays_stay_where_they_stand_also_among_blocks_out_of_order():
    times = series("min")
    times[[50, 120, 250]] = 0.0, seconds("2062-01-01"), 0.0
    assert learning_order(times, None, local=True) is None
    assert restores(times, np.roll(np.arange(400), 100))


@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Berlin", "2024-10-26 12:00"),
        ("America/New_York", "2024-11-02 12:00"),
        ("Australia/Sydney", "2024-04-06 12:00"),
        ("Africa/Cairo", "2024-10-31 12:00"),
    ],
)
def test_the_hour_that_a_local_clock_repeats_is_no_disorder(zone, start):
    times = seconds(pd.date_range(start, periods=288, freq="5min", tz=zone).tz_localize(None))
    places = np.arange(288)
    assert learning_order(times, None, local=True) is None
    assert learning_order(times[np.diff(times).argmin() :], None, local=True) is None
    assert restores(times, places[::-1])
    assert restores(times, np.roll(places, 30))
    assert learning_order(times, None, local=False) is not None
    assert learning_order(times + 3 * 86400, None, local=True) is not None


def test_rows_that_are_swapped_during_such_an_hour_are_sorted():
    assert restores(series("s", 6, "2024-10-27 02:10"), np.array([0, 1, 3, 2, 4, 5]))
