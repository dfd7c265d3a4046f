import numpy as np
import pytest

import clipsgd_jax as cs

PERIOD, TRIALS = 100, 16
TIME = np.arange(20 * PERIOD)[:, None]
CYCLE = TIME // PERIOD
PEAK = 30.0 * ((TIME % PERIOD >= 50) & (TIME % PERIOD < 60))
NOISE = np.random.default_rng(0).normal(size=(len(TIME), TRIALS))


def track(values, **options):
    return cs.track(values, period=PERIOD, **options)


def test_the_shape_is_learned_and_its_peaks_are_quiet():
    result = track(NOISE + PEAK + 1e6)
    assert result.alarm.mean() < 2e-3
    assert not result.shift.any()
    assert np.std((result.expected - PEAK - 1e6)[1000:]) < 0.5
    assert np.std((result.estimate - PEAK - 1e6)[1000:]) < 0.5


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(0, id="none"),
        pytest.param(1e300 * (TIME == 20), id="outlier in the first cycle"),
        pytest.param(1e9 * (TIME == 120), id="outlier in the second cycle"),
        pytest.param(-PEAK * (CYCLE == 0), id="no peak in the first cycle"),
        pytest.param(500.0 * (TIME > 830), id="shift"),
        pytest.param(0.01 * TIME, id="trend"),
        pytest.param(np.where((TIME % 7 == 3) & (CYCLE < 15), np.nan, 0), id="missing rows"),
    ],
)
def test_a_missing_peak_alarms_and_is_not_learned(fault):
    result = track(NOISE + PEAK * (CYCLE != 15) + fault)
    assert result.alarm[1550].mean() > 0.8
    assert result.alarm[1551:].mean() < 2e-3


def test_a_peak_that_stays_away_becomes_normal():
    result = track(NOISE + PEAK * (CYCLE < 10))
    assert result.alarm[1300:].mean() < 2e-3
    assert np.abs(result.expected[1950:1960]).mean() < 1


def test_a_shape_without_noise():
    result = track(np.tile(PEAK * (CYCLE != 15), TRIALS))
    assert np.flatnonzero(result.alarm[:, 0]).tolist() == [1550]


def test_the_estimate_holds_across_a_missing_row():
    result = track(np.where(TIME == 1550, np.nan, NOISE + PEAK))
    np.testing.assert_array_equal(result.estimate[1550], result.estimate[1549])
    assert np.all(result.expected[1550] > 25)


def test_units_and_chunks_do_not_matter():
    values = NOISE + PEAK * (CYCLE != 15)
    whole = track(values)
    np.testing.assert_allclose(track(values * 1e-6).score, whole.score, atol=1e-6)
    moved = track(values * -1e-6 + 3e-4)  # These are positive, so their logarithms take part.
    assert moved.alarm[1550].mean() > 0.8 and moved.alarm.mean() < 2e-3
    rest = cs.track(values[137:], state=track(values[:137]).state)
    np.testing.assert_array_equal(rest.score, whole.score[137:])
