"""How ``track`` reads times. Each call is of one series, so that few programs are compiled."""

import datetime
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import clipsgd_jax as cs
from clipsgd_jax.jobs.findings import findings

DAY = datetime.timedelta(days=1)
HOURS = pd.date_range("2024-02-01", periods=24 * 40, freq="h")


def noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=rows)


def office(time):
    return np.where((time.hour >= 8) & (time.hour < 20), 160.0, 100.0)


def wave(time):
    return 100 + 30 * np.sin(2 * np.pi * np.asarray(time.hour + time.minute / 60) / 24)


def error(predictions, truth, first):
    return np.abs(predictions - truth)[first:].mean()


@pytest.mark.parametrize("period", [None, 24])
def test_absent_rows_equal_empty_ones(period):
    values = office(HOURS) + 2 * noise(len(HOURS))
    kept = np.random.default_rng(1).random(len(HOURS)) > 0.02
    absent = cs.track(values[kept], time=HOURS[kept], period=period)
    empty = cs.track(np.where(kept, values, np.nan), time=HOURS, period=period)
    for name in ("estimate", "expected", "lower", "upper", "score"):
        np.testing.assert_array_equal(getattr(absent, name), getattr(empty, name)[kept])
    assert error(absent.estimate, office(HOURS)[kept], 240) < 0.6
    assert findings(absent.state).gaps == np.sum(np.diff(kept.astype(int)) > 0)


def test_after_a_long_silence_a_new_level_is_followed_at_once():
    seconds = np.r_[np.arange(2000), 7 * 86400 + 2000 + np.arange(50)]
    values = np.where(seconds < 2000, 10, 30) + noise(len(seconds))
    result = cs.track(values, time=seconds.astype("M8[s]"))
    assert np.abs(result.estimate[2004:] - 30).max() < 2
    assert np.abs(result.expected[2005:] - 30).max() < 3


def test_a_daily_shape_follows_the_wall_clock_through_both_changes():
    time = pd.date_range("2024-02-01", "2024-11-20", freq="h", tz="Europe/Berlin")
    result = cs.track(pd.Series(office(time) + noise(len(time)), time))
    usual = error(result.expected, office(time), 500)
    for change in np.flatnonzero(np.diff(time.tz_localize(None)) != np.timedelta64(1, "h")):
        week = slice(change, change + 168)
        assert error(result.expected[week], office(time)[week], 0) < 1.5 * usual
        assert not result.alarm[change : change + 48].any()
    assert result.periods == (DAY,)


def disturbed(kind):
    random, minutes = np.random.default_rng(2), np.arange(0, 20 * 1440, 30.0)
    if kind == "jitter":
        minutes += random.uniform(-2, 2, len(minutes))
    elif kind == "repeats":
        minutes = np.sort(np.r_[minutes, random.choice(minutes, 100)])
    elif kind == "a late row":
        minutes[[500, 505]] = minutes[[505, 500]]
    elif kind == "faster":
        minutes = np.r_[minutes[:500], np.arange(minutes[500], 20 * 1440, 10)]
    elif kind == "slower":
        minutes = np.r_[minutes[:500], minutes[500::2]]
    elif kind == "irregular":
        minutes = np.cumsum(random.exponential(30, 960))
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(np.round(60 * minutes), "s")


@pytest.mark.parametrize(
    ("kind", "step"),
    [
        ("jitter", 30),
        ("repeats", 30),
        ("a late row", 30),
        ("faster", 10),
        ("slower", 60),
        ("irregular", None),
    ],
)
def test_untidy_times_keep_the_shape(kind, step):
    time = disturbed(kind)
    result = cs.track(wave(time) + noise(len(time)), time=time)
    assert error(result.expected, wave(time), 450) < (1 if step else 2)
    assert step is None or findings(result.state).steps == 60 * step
    assert DAY in result.periods


@pytest.mark.parametrize("stamp", ["NaT", "1970-01-01", "2200-01-01"])
def test_one_bad_time_does_no_lasting_harm(stamp):
    time = HOURS.where(np.arange(len(HOURS)) != 500, pd.Timestamp(stamp))
    result = cs.track(wave(HOURS) + noise(len(HOURS)), time=time)
    assert error(result.expected[:600], wave(HOURS)[:600], 505) < 0.8


def test_business_days_stay_in_phase_through_a_lost_row():
    time, shape = pd.bdate_range("2024-01-01", periods=300), np.tile([5.0, 9, 7, 1, 3], 60)
    kept = np.arange(300) != 152
    result = cs.track((shape + noise(300) / 10)[kept], time=time[kept], period=5)
    assert np.abs(result.expected - shape[kept])[100:].max() < 0.3
    assert findings(result.state).gaps == 1
    future = cs.forecast(result.state, 7)
    np.testing.assert_array_equal(future.time, pd.bdate_range(time[-1], periods=8)[1:])
    np.testing.assert_allclose(future.mean, shape[:7], atol=0.3)


def test_business_hours():
    time = pd.date_range("2024-01-01", periods=96 * 42, freq="15min")
    time = time[(time.day_of_week < 5) & (time.hour >= 9) & (time.hour < 17)]
    past, later = time[:-40], time[-40:]
    result = cs.track(wave(past) + noise(len(past)), time=past)
    assert error(result.expected, wave(past), 300) < 0.7
    assert findings(result.state).gaps == 0
    future = cs.forecast(result.state, 40)
    np.testing.assert_array_equal(future.time, later)
    assert error(future.mean, wave(later), 0) < 0.7


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS"])
def test_calendar_months(frequency):
    time = pd.date_range("1990-01-01", periods=130, freq=frequency)
    truth = 50 + 10.0 * (time.month >= 10)
    result = cs.track((truth + noise(130))[:-10], time=time[:-10])
    future = cs.forecast(result.state, 10)
    np.testing.assert_array_equal(future.time, time[-10:])
    assert error(future.mean, truth[-10:], 0) < 1
    assert result.periods == (365.2425 * DAY,)


@pytest.mark.parametrize("frequency", ["h", "D"])
def test_a_forecasts_times_cross_a_clock_change(frequency):
    time = pd.date_range(end="2024-03-31 08:00", periods=60, freq=frequency, tz="Europe/Berlin")
    future = cs.forecast(cs.track(noise(48), time=time[:48]).state, 12)
    assert [each.isoformat() for each in future.time] == [each.isoformat() for each in time[48:]]


def test_every_container_of_dates_gives_the_same():
    time, values = HOURS[:200], wave(HOURS[:200]) + noise(200)
    expected = cs.track(values, time=time).expected
    zoned = [
        each.replace(tzinfo=zoneinfo.ZoneInfo("Asia/Kolkata")) for each in time.to_pydatetime()
    ]
    for each in (
        time.to_numpy().astype("M8[h]"),
        time.to_numpy().astype("M8[ns]"),
        time.to_series(),
        time.to_period(),
        list(time),
        zoned,
        pl.Series(time.to_numpy()),
    ):
        np.testing.assert_array_equal(cs.track(values, time=each).expected, expected)


def test_chunks_and_saved_states_equal_one_run(tmp_path):
    time = disturbed("jitter")
    values, state, start = wave(time) + noise(len(time)), None, 0
    whole = cs.track(values, time=time)
    for stop in (1, 2, 2, 30, 499, len(time)):
        part = cs.track(values[start:stop], time=time[start:stop], state=state)
        np.testing.assert_array_equal(part.upper, whole.upper[start:stop])
        cs.save(tmp_path / "state", part.state)
        state, start = cs.load(tmp_path / "state"), stop


def test_each_key_has_its_own_clock():
    times = HOURS[:400], pd.date_range("2020-01-01", periods=150, freq="D")
    series = wave(times[0]) + noise(400), 5.0 * times[1].day_of_week.to_numpy() + noise(150)
    keys = np.random.default_rng(0).permutation(np.repeat([0, 1], [400, 150]))
    values, time = np.empty(550), np.empty(550, "M8[s]")
    for key in (0, 1):
        values[keys == key], time[keys == key] = series[key], times[key]
    together = cs.track(values, time=time, keys=keys)
    future = cs.forecast(together.state, 5)
    for key in (0, 1):
        alone = cs.track(series[key], time=times[key])
        np.testing.assert_allclose(together.expected[keys == key], alone.expected, rtol=1e-6)
        np.testing.assert_allclose(future.mean[:, key], cs.forecast(alone.state, 5).mean, rtol=1e-6)
        np.testing.assert_array_equal(future.time[:, key], cs.forecast(alone.state, 5).time)
    assert together.periods == (DAY, 7 * DAY)


def test_a_state_without_times_may_be_given_them():
    values = wave(HOURS) + noise(len(HOURS))
    result = cs.track(values[100:], time=HOURS[100:], state=cs.track(values[:100]).state)
    assert error(result.expected[:24], wave(HOURS)[100:124], 0) < 8  # Repeating the last: 5.
    assert error(result.expected, wave(HOURS)[100:], 200) < 0.7
    untimed = cs.track(values[:24], state=result.state)  # They now follow at the usual step.
    assert error(untimed.expected, wave(HOURS)[:24], 0) < 0.7


def test_numbers_give_gaps_and_no_calendar():
    time = np.delete(np.arange(600) * 2.5, [100, 300, 301])
    result = cs.track(3 * time + noise(len(time)) / 100, time=time)
    assert np.abs(result.expected - 3 * time)[90:].max() < 2  # A step is 7.5.
    assert (findings(result.state).gaps, result.periods) == (2, ())
    np.testing.assert_array_equal(cs.forecast(result.state, 2).time, [1500, 1502.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": ["a", "b"]}, "dates or numbers"),
        ({"time": 5}, "dates or numbers"),
        ({"time": [1, 2, 3]}, "each of the 2 rows"),
        ({"period": "1d"}, "needs times that are dates"),
        ({"period": "3m"}, "not a duration"),
        ({"period": [2, 3, 4, 5]}, "at most 3"),
        ({"period": 1}, "from 2"),
        ({"coverage": 95}, "between 0 and 1"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        cs.track([1.0, 2.0], **options)


def test_dates_and_numbers_do_not_mix():
    with pytest.raises(ValueError, match="time='dates'"):
        cs.track([1.0], time=[5], state=cs.track([1.0], time=HOURS[:1]).state)
