"""Gaps, wrong stamps and uneven times. Each call is of one series, to share a compiled program."""

import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.jobs.findings import findings

MINUTE, DAY = np.timedelta64(60, "s"), np.timedelta64(86_400, "s")
ROW = np.arange(2000)
TIMES = np.datetime64("2026-03-02T00:00:00") + ROW * MINUTE
NOISE = 0.1 * np.random.default_rng(0).normal(size=len(ROW))
RAMP = 40 + ROW / 100
WAVE = 40 + 5 * np.sin(2 * np.pi * ROW / 60)
OUTPUTS = ("estimate", "expected", "lower", "upper", "score", "alarm")


def stamped(row, stamp):
    return np.where(row == ROW, np.datetime64(stamp, "s"), TIMES)


def spans(result):
    return [(each.reason, each.start_row, each.end_row) for each in result.incidents]


def test_a_trend_fades_over_a_long_gap():
    result = cs.track(RAMP + NOISE + 3 * (ROW == 1600), time=TIMES + 30 * DAY * (ROW >= 1500))
    assert 55 <= result.expected[1500] < 71  # At most 1,500 more steps of the trend.
    assert result.lower[1500] < 55 and result.upper[1500] > 300  # Had it gone on: 487.
    assert np.abs(result.estimate - RAMP)[1500:].max() < 0.3
    assert np.abs(result.expected - RAMP)[1503:1600].max() < 0.3
    assert spans(result) == [("silence", 1499, 1500), ("spike", 1600, 1600)]


def test_a_trend_that_goes_on_through_a_gap_raises_no_alarm():
    minutes = ROW + 600 * (ROW >= 1500)
    result = cs.track(40 + minutes / 100 + NOISE, time=TIMES[0] + minutes * MINUTE)
    assert np.abs(result.estimate - 40 - minutes / 100)[1500:].max() < 0.3
    assert spans(result) == [("silence", 1499, 1500)]


def test_a_forecast_carries_a_trend_no_further_than_it_has_lasted():
    future = cs.forecast(cs.track((RAMP + NOISE / 10)[:200], time=TIMES[:200]).state, 1000)
    np.testing.assert_allclose(future.median[:150], RAMP[200:350], atol=0.15)
    assert future.median[-1] < RAMP[410] and future.upper[-1] > RAMP[1100]


@pytest.mark.parametrize("stamp", ["1970-01-01", "2025-03-03", "2062-03-03"])
@pytest.mark.parametrize("row", [2, 1500, 1502, 1999])
def test_a_far_stamp_is_no_time(stamp, row):
    values = RAMP + NOISE + 3 * ((ROW >= 1500) & (ROW < 1503))
    wrong, without = (cs.track(values, time=stamped(row, each)) for each in (stamp, "NaT"))
    for name in OUTPUTS:
        np.testing.assert_array_equal(getattr(wrong, name), getattr(without, name))
    assert [(each.start, each.end) for each in wrong.incidents] == [(TIMES[1500], TIMES[1502])]
    assert cs.forecast(wrong.state, 1).time[0] == TIMES[-1] + MINUTE


@pytest.mark.parametrize("truth", [RAMP, WAVE], ids=["ramp", "wave"])
@pytest.mark.parametrize("ahead", [30 * MINUTE, 365 * DAY + 30 * MINUTE])
def test_a_stamp_that_could_end_a_gap_is_taken_back(truth, ahead):
    result = cs.track(truth + NOISE, time=stamped(1500, TIMES[1500] + ahead))
    assert np.abs(result.expected - truth)[1501:].max() < 0.3
    assert not result.incidents


def test_an_incident_that_starts_at_a_wrong_stamp_is_dated_by_the_next_row():
    values = 40 + NOISE + 3 * ((ROW >= 1500) & (ROW < 1503))
    [found] = cs.track(values, time=stamped(1500, TIMES[1500] + 100 * DAY)).incidents
    assert (found.start, found.end) == (TIMES[1500], TIMES[1502])


@pytest.mark.parametrize("stamp", ["1970-01-01", "2062-03-03"])
@pytest.mark.parametrize("row", [0, 1])
def test_a_wrong_stamp_among_the_first_does_no_lasting_harm(stamp, row):
    result = cs.track(WAVE + NOISE, time=stamped(row, stamp) + 90 * MINUTE * (ROW >= 1500))
    assert np.abs(result.expected - WAVE)[300:1500].mean() < 0.06
    assert ("silence", 1499, 1500) in spans(result)


def test_a_wrong_stamp_at_the_end_of_a_call_equals_one_run():
    values, time = RAMP + NOISE, stamped(1500, TIMES[1500] + 30 * DAY)
    first = cs.track(values[:1501], time=time[:1501])
    rest = cs.track(values[1501:], time=time[1501:], state=first.state)
    np.testing.assert_array_equal(rest.expected, cs.track(values, time=time).expected[1501:])
    assert not rest.incidents


@pytest.mark.parametrize("stamp", ["2026-04-01", "2062-03-03"])
def test_one_keys_wrong_stamp_does_not_silence_the_others(stamp):
    found = cs.track(NOISE, time=stamped(1999, stamp), keys=ROW % 2).incidents
    assert not [each for each in found if each.key == 0]


def test_a_gap_of_years_is_believed_from_its_second_row():
    time = TIMES + 3650 * DAY * (ROW >= 1500)
    result = cs.track(WAVE + NOISE, time=time)
    assert spans(result) == [("silence", 1499, 1500)] and result.incidents[0].end == time[1500]
    assert cs.forecast(result.state, 1).time[0] == time[-1] + MINUTE


def test_a_repeated_hour_is_harmless():
    time = np.datetime64("2026-10-24") + (ROW - 60 * (ROW >= 1620)) * MINUTE  # As in Berlin.
    result = cs.track(WAVE + NOISE + 3 * ((ROW >= 1615) & (ROW < 1625)), time=time)
    assert np.abs(result.estimate - WAVE)[1500:].max() < 0.3
    [found] = result.incidents
    assert found.start == time[1615] and found.start <= found.peak <= found.end
    assert cs.forecast(result.state, 1).time[0] == time[-1] + MINUTE


@pytest.mark.parametrize("decimals", [0, 6])
def test_a_steady_counter_read_at_uneven_times_has_one_rate(decimals):
    seconds = np.random.default_rng(0).uniform(30, 90, 2000).cumsum().round(decimals)
    result = cs.track(
        5 * seconds, time=TIMES[0] + np.round(1e6 * seconds).astype("m8[us]"), counter=True
    )
    np.testing.assert_allclose(result.rate[1:], 5 * findings(result.state).rate_units[0], rtol=1e-7)
    assert not result.alarm.any()


def test_a_counters_rate_keeps_its_unit_through_a_change_of_step():
    seconds = np.r_[0, 17 + 60 * np.arange(300), 18_017 + 15 * np.arange(300)]
    result = cs.track(5 * seconds, time=TIMES[0] + seconds.astype("m8[s]"), counter=True)
    np.testing.assert_allclose(result.rate[5:], 300)  # The odd first interval has given way.
    assert not result.alarm.any()
