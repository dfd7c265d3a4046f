"""Scores and alarms of single series. Each column is one trial, so one program serves them all."""

import numpy as np
import pytest

import clipsgd_jax as cs

ROWS, TRIALS, ONSET = 3000, 64, 2000
TIME = np.arange(ROWS)[:, None]
AFTER = TIME >= ONSET
NOISES = {
    "gaussian": lambda random, shape: random.normal(size=shape),
    "student": lambda random, shape: random.standard_t(2.5, shape),
    "pareto": lambda random, shape: random.pareto(2.5, shape),
    "poisson": lambda random, shape: random.poisson(0.1, shape),
}


def noise(kind="gaussian", rows=ROWS):
    return NOISES[kind](np.random.default_rng(0), (rows, TRIALS))


def spike(row, height=8.0):
    return height * (row == TIME)


@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.parametrize("rate", [1e-2, 1e-3, 1e-4, 1e-5])
def test_false_alarms_keep_to_the_stated_rate(kind, rate):
    alarms = cs.track(noise(kind, 16_000), false_alarm_rate=rate).alarm[1000:]
    assert alarms.mean() <= 2 * rate
    if kind in ("student", "pareto") and rate >= 1e-4:  # Lighter tails have far fewer.
        assert alarms.mean() >= rate / 4
    # A detector that never alarms would pass the first check. Every noise has far rarer rows.
    values = noise(kind)
    values[ONSET] = 1e6
    assert cs.track(values, false_alarm_rate=rate).firing[ONSET].all()


@pytest.mark.parametrize("kind", ["poisson", "student", "lognormal"])
def test_a_young_series_is_not_jumpy(kind):
    draw = NOISES.get(kind, lambda random, shape: random.lognormal(size=shape))
    values = draw(np.random.default_rng(0), (300, 16 * TRIALS))
    assert cs.track(values).alarm.sum(axis=0).mean() <= 0.6


@pytest.mark.parametrize("kind", ["gaussian", "student", "pareto"])
def test_the_score_is_minus_log10_of_a_tail_probability(kind):
    scores = cs.track(noise(kind, 8000)).score[2000:]
    shares = [np.mean(scores > level) * 10**level for level in (1, 2, 3, 4)]
    assert max(shares) < 3
    assert min(shares[1:2] if kind == "gaussian" else shares[1:]) > 1 / 3


def test_a_lone_spike_alarms_on_its_row():
    assert cs.track(noise() + spike(ONSET)).alarm[ONSET].mean() >= 0.95


def test_a_larger_spike_scores_higher():
    heights = np.geomspace(5, 1e9, TRIALS)[None]
    assert np.all(np.diff(cs.track(noise()[:, :1] + spike(ONSET, heights)).score[ONSET]) > 0)


@pytest.mark.parametrize(
    ("values", "delay"),
    [
        pytest.param(noise() - 50 * AFTER, 1, id="large shift"),
        pytest.param(noise() + 2 * AFTER, 20, id="small shift"),
        pytest.param(noise() * np.where(AFTER, 1000, 1), 3, id="wider"),
        pytest.param(noise() * np.where(AFTER, 0.1, 1), 60, id="narrower"),
        pytest.param(noise() * ~AFTER, 20, id="flat"),
        pytest.param(np.exp(noise() / 2) * ~AFTER, 20, id="outage below tall peaks"),
        pytest.param(noise() + 1e6 * (AFTER & (TIME < ONSET + 10)), 1, id="burst"),
    ],
)
def test_an_incident_alarms_soon_and_once(values, delay):
    alarms = cs.track(values).alarm
    assert alarms[ONSET : ONSET + delay].any(axis=0).mean() >= 0.9
    assert alarms[ONSET : ONSET + 300].sum(axis=0).mean() <= 1.3


@pytest.mark.parametrize(("move", "rows"), [(-6, 12), (1.5, 60)])
def test_a_modest_move_that_goes_back_is_one_incident_and_no_new_level(move, rows):
    result = cs.track(noise() + move * (AFTER & (ONSET + rows > TIME)))
    found = [each for each in result.incidents if ONSET - 20 <= each.start < ONSET + 300]
    assert len(found) == pytest.approx(TRIALS, rel=0.2)
    assert np.mean([each.end < ONSET + rows + 50 for each in found]) >= 0.8


def test_a_far_wider_spread_becomes_normal_after_a_long_calm():
    values = noise(rows=16_000)
    values[15_000:] *= 1000
    assert cs.track(values).firing[15_700:].mean() < 0.15


def test_a_spike_within_a_moving_range_alarms():
    wave = 30 * np.sin(2 * np.pi * TIME / 1000)
    assert cs.track(noise() + wave + spike(ONSET, 12)).alarm[ONSET].mean() >= 0.9


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(spike(0, 1e300), id="opening outlier"),
        pytest.param(spike(15, 1e300), id="early outlier"),
        pytest.param(spike(ONSET, -1.7e308), id="outlier"),
        pytest.param(1e6 * (AFTER & (TIME < ONSET + 10)), id="burst"),
        pytest.param(1000.0 * AFTER, id="large shift"),
        pytest.param(3.0 * AFTER, id="small shift"),
    ],
)
def test_a_fault_leaves_the_detector_calm_and_sighted(fault):
    result = cs.track(noise() + fault + spike(2500))
    assert np.mean(result.score[2250:2500] > 3) < 0.005
    assert result.alarm[2500].mean() >= 0.85


def test_a_shift_alarms_among_larger_outliers():
    outliers = 100 * (np.random.default_rng(1).random((ROWS, TRIALS)) < 0.01)
    result = cs.track(noise() + outliers + 10 * AFTER)
    assert result.alarm[ONSET : ONSET + 40].any(axis=0).mean() >= 0.85


def test_only_the_departure_from_a_constant_alarms():
    result = cs.track([7.0] * 201 + [900.0] + [7.0] * 1000 + [50.0] + [7.0] * 1000)
    assert np.flatnonzero(result.alarm).tolist() == [201, 1202]
    assert np.flatnonzero(result.score > 2).tolist() == [201, 1202]


def test_missing_rows_score_zero_and_change_nothing():
    values = noise() + spike(ONSET)
    holed = np.full((2 * ROWS, TRIALS), np.nan)
    holed[::2], holed[1::4] = values, np.inf
    whole, result = cs.track(values), cs.track(holed)
    np.testing.assert_array_equal(result.score[::2], whole.score)
    np.testing.assert_array_equal(result.alarm[::2], whole.alarm)
    assert not result.score[1::2].any()


def test_scores_are_finite_on_the_largest_floats():
    assert np.isfinite(cs.track(np.sign(noise(rows=500)) * 1.7e308).score).all()


@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.parametrize(("factor", "offset"), [(1e-6, 0), (1e6, 0), (-1.8, 32), (1, 1e9)])
def test_units_do_not_matter(kind, factor, offset):
    values = noise(kind) + 20 * AFTER
    plain, converted = cs.track(values), cs.track(factor * values + offset)
    np.testing.assert_array_equal(converted.alarm, plain.alarm)
    floored = offset and kind in (
        "pareto",
        "poisson",
    )  # Zero is a floor for the predictions of positive data.
    assert np.mean(np.abs(converted.score - plain.score) > 1e-2) < (2e-3 if floored else 1e-4)


def test_no_score_uses_a_later_row_or_depends_on_the_chunks():
    values = noise("student")
    whole, state, start = cs.track(values), None, 0
    for stop in (1, 12, 13, 199, 1024, ROWS):
        part = cs.track(values[start:stop], state=state)
        np.testing.assert_array_equal(part.score, whole.score[start:stop])
        np.testing.assert_array_equal(part.alarm, whole.alarm[start:stop])
        state, start = part.state, stop


def test_a_far_worse_row_alarms_during_a_mild_incident():
    alarms = cs.track(noise() + 1.5 * AFTER + spike(ONSET + 80, 1000)).alarm
    assert alarms[ONSET : ONSET + 50].any(axis=0).mean() >= 0.9
    assert alarms[ONSET + 80].mean() >= 0.9


def test_a_gross_spike_alarms_before_there_are_records():
    values = np.random.default_rng(0).normal(42, 1.5, 40)
    values[23] = 340
    assert np.flatnonzero(cs.track(values).alarm).tolist() == [23]


@pytest.mark.parametrize("share", [0.8, 0.5, 0.3])
def test_a_share_of_ones_that_halves_alarms(share):
    ones = np.random.default_rng(0).random((ROWS, TRIALS)) < share * np.where(AFTER, 0.5, 1)
    found = cs.track(ones).alarm[ONSET : ONSET + 500].any(axis=0).mean()
    assert found >= (0.85 if share >= 0.5 else 0.6)


@pytest.mark.parametrize("busy", ["gaussian", "uniform", "skewed"])
def test_going_flat_is_one_incident_that_a_lone_spike_does_not_end(busy):
    uniform = np.random.default_rng(0).uniform(0, 100, (1000, TRIALS))
    normal = noise(rows=1000)
    values = {"gaussian": 50 + 15 * normal, "uniform": uniform, "skewed": 30 * np.exp(normal / 2)}
    values = np.where(TIME[:1000] < 600, values[busy], 12.0) + spike(800, 48)[:1000]
    result = cs.track(values)
    assert (result.alarm[600:630].sum(axis=0) == 1).mean() >= 0.9
    assert result.firing[630:].all(axis=0).mean() >= 0.9
    flat = [each.reason == "gone flat" for each in result.incidents if 595 <= each.start < 630]
    assert np.mean(flat) >= 0.9


def test_one_alarm_does_not_hide_an_outage_48_rows_later():
    outage = -20.0 * ((TIME >= ONSET + 48) & (TIME < ONSET + 58))
    for earlier in (8.0, 1e9):
        assert cs.track(noise() + spike(ONSET, earlier) + outage).alarm[ONSET + 48].mean() >= 0.95


def test_a_row_inside_its_band_alarms_only_for_a_slow_change():
    values = np.cumsum(noise("student"), axis=0) + 10 * noise("pareto")
    result = cs.track(values, false_alarm_rate=2e-3)
    assert len(result.incidents) > TRIALS
    for each in result.incidents:
        slow = each.reason in ("gone flat", "quieter")
        assert slow or not each.lower <= each.value <= each.upper
