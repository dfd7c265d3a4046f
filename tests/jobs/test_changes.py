"""Changes that last: where each began, how large it is, and when it is over."""

import numpy as np
import pandas as pd
import pytest

import clipsgd_jax as cs

TRIALS = 64
ROW = np.arange(3500)[:, None]


def noise(rows, trials=TRIALS):
    return np.random.default_rng(0).normal(size=(rows, trials))


def test_a_leak_is_one_trend_with_its_slope():
    result = cs.track(1000 + np.cumsum(2 * noise(3500, 512) + (ROW >= 3000), axis=0))
    leaks = [each for each in result.incidents if each.start > 2900 and each.reason == "trend"]
    assert len({each.series for each in leaks}) >= 0.95 * 512
    assert result.alarm[3000:].sum(axis=0).mean() < 1.2
    assert np.median([each.slope for each in leaks]) == pytest.approx(1, rel=0.2)
    assert all(each.after > each.before and each.direction == "up" for each in leaks)


def test_steps_in_succession_are_each_dated_and_sized():
    factors = {60: 1.1, 100: 1.1, 150: 0.85}
    level = 100 * np.prod([np.where(ROW[:200] >= at, by, 1) for at, by in factors.items()], axis=0)
    found = cs.track(level * (1 + 0.02 * noise(200, 512))).incidents
    right = [
        each
        for each in found
        for at in factors
        if abs(each.start - at) <= 2
        and each.after - each.before == pytest.approx(level[at, 0] - level[at - 1, 0], rel=0.2)
    ]
    assert len(right) >= 0.88 * 3 * 512
    assert not any(each.recovered for each in right) and np.isnan(right[0].slope)


def test_a_small_step_starts_where_it_began():
    result = cs.track(50 + noise(1600) + (ROW[:1600] >= 1000))
    steps = [each for each in result.incidents if each.start > 900]
    assert np.sum([abs(each.start - 1000) <= 10 for each in steps]) >= 0.75 * TRIALS
    assert np.median(result.alarm[1000:].argmax(axis=0)) > 10
    levels = np.median([(each.before, each.after) for each in steps], axis=0)
    np.testing.assert_allclose(levels, [50, 51], atol=0.15)


@pytest.mark.parametrize("spread", [3, 0])
def test_a_series_that_has_fallen_to_zero_fires_until_it_moves_again(spread):
    values = np.where((ROW >= 1000) & (ROW < 3000), 0, 100 + spread * noise(3500))
    result = cs.track(values)
    assert result.firing[1000:3000].all() and result.firing[3100].mean() < 0.1
    assert result.alarm[1000:3100].sum(axis=0).mean() < 1.1
    outages = [each for each in result.incidents if each.start == 1000]
    assert np.mean([each.recovered and 2999 <= each.end < 3030 for each in outages]) >= 0.9


def test_a_tiny_departure_from_a_constant_ranks_below_an_outage():
    disk, outage = np.full(2000, 50e9), 100 + 3 * noise(2000)[:, 0]
    disk[1500:], outage[1500:] = 50e9 + 4096, 0
    assert 3 < cs.track(disk).score.max() < cs.track(outage).score[1500] - 1
    assert not cs.track(disk, min_change="1%").incidents


def test_rounding_is_no_change():
    jitter = np.random.default_rng(0).integers(-2, 3, (3500, TRIALS)) * (ROW // 500 % 2)
    result = cs.track(0.095 + np.spacing(0.095) * jitter)
    assert not result.incidents and not result.outlier.any()


@pytest.mark.parametrize("least", [30.0, "30", " 3 %"])
def test_min_change_drops_small_changes_and_leaves_the_scores(least):
    values = 1000 + noise(3000)[:, 0]
    values[[1000, 1500]] += 20, 40
    values[2000:2200] -= 20
    values[2600:] = values[2599]
    every, large = cs.track(values), cs.track(values, min_change=least)
    assert [round(each.start, -1) for each in every.incidents] == [1000, 1500, 2000, 2600]
    assert [each.start for each in large.incidents][:1] == [1500]
    assert not large.firing[1600:2600].any()
    np.testing.assert_array_equal(large.score, every.score)


def test_a_leak_alarms_once_all_of_it_has_passed_min_change():
    result = cs.track(noise(3500) + 0.1 * np.maximum(ROW - 3000, 0), min_change=20)
    assert {each.reason for each in result.incidents} == {"trend"}
    assert np.median([each.start for each in result.incidents]) == pytest.approx(3000, abs=20)
    assert (result.alarm.sum(axis=0) == 1).all() and result.alarm.argmax(axis=0).min() > 3180


@pytest.mark.parametrize("least", [-1, "5 percent", "%", float("nan"), "1e999", True, [1]])
def test_a_bad_min_change_is_refused(least):
    with pytest.raises(ValueError, match="min_change must be a number from 0, or a percentage"):
        cs.track([1.0], min_change=least)


def test_the_levels_of_a_series_with_a_cycle_leave_the_cycle_out():
    hours = np.datetime64("2024-01-01T00") + np.arange(3000)
    values = 100 + 30 * np.sin(2 * np.pi * ROW[:3000, 0] / 24) + noise(3000)[:, 0]
    values[2000:] += 10
    [step] = [each for each in cs.track(values, time=hours).incidents if each.start_row > 1900]
    assert (step.start, step.reason, step.recovered) == (hours[2000], "new level", False)
    assert (step.before, step.after) == pytest.approx((100, 110), abs=1.5)


def test_loud_nights_do_not_hide_a_bad_hour_by_day():
    hours, caught, at_night = np.arange(24 * 60), 0, 0
    calls = np.where((hours % 24 >= 8) & (hours % 24 < 20), 2000, 3)
    for seed in range(10):
        rate = np.where(hours == 24 * 55 + 14, 0.15, 0.02)
        failed = np.random.default_rng(seed).binomial(calls, rate) / calls
        alarm = cs.track(failed, time=np.datetime64("2024-01-01T00") + hours).alarm
        caught, at_night = (
            caught + alarm[24 * 55 + 14],
            at_night + alarm[(calls == 3) & (hours > 24 * 14)].sum(),
        )
    # The first few failures by night are like nothing before them. Later ones keep to the rate.
    assert caught >= 9 and at_night <= 2e-3 * 10 * 12 * 46


def test_daily_incidents_days_apart_are_not_one():
    days = np.datetime64("2022-01-03") + np.arange(700)
    values = 100 + noise(700)[:, 0]
    values[[600, 617]] = 50
    found = cs.track(values, time=days).incidents
    assert [(each.start_row, each.end_row) for each in found] == [(600, 600), (617, 617)]


def test_half_a_days_business_alarms(corpus):
    frame = pd.read_parquet(corpus / "calendars/madrid_metro.parquet")
    values, days = frame["value"].to_numpy(float), frame["time"].to_numpy()
    usual = frame["value"].rolling(29, center=True).median()
    # Of ordinary Tuesdays, neither they nor the days beside them are holidays.
    working = frame["value"].rolling(3, center=True).min() > 0.85 * usual
    tuesdays = np.flatnonzero((frame["time"].dt.day_of_week == 1) & working & (frame.index > 350))
    caught = []
    for row in tuesdays:
        state = cs.track(values[:row], time=days[:row], holidays="ES-MD").state
        caught += [*cs.track(values[[row]] / 2, time=days[[row]], state=state).alarm]
    assert len(caught) > 16 and np.mean(caught) >= 15 / 16


@pytest.mark.parametrize(("fallen", "is_negative"), [(0, False), (-500, True)])
def test_an_outage_at_the_peak_has_a_level_below_zero_only_if_its_values_are(fallen, is_negative):
    hours = np.arange(24 * 30 + 8)
    values = 1000 + 800 * np.sin(2 * np.pi * hours / 24)
    values += np.random.default_rng(0).normal(0, 10, len(hours))
    values[-2:] = fallen
    outage = cs.track(values, time=hours.astype("M8[h]")).incidents[-1]
    assert outage.before == pytest.approx(1000, rel=0.05)
    assert outage.after < 0 if is_negative else outage.after == 0
