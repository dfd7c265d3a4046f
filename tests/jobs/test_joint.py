import jax
import numpy as np
import pytest

import clipsgd_jax as cs
from clipsgd_jax.stats import matrices

ONSET = 2000
UNITS = np.array([[1, 1e6, 1e-6, 5, 1]])


def table():
    """Three columns that follow one factor closely, and two of their own."""
    random = np.random.default_rng(0)
    values = random.normal(size=(3000, 5))
    values[:, :3] = random.normal(size=(3000, 1)) + 0.1 * values[:, :3]
    return values


def track(values):
    return cs.track((values + 100) * UNITS, joint=True)


def test_clean_rows_are_quiet_and_only_alarms_have_causes():
    result = track(np.random.default_rng(0).standard_t(2.5, (30_000, 5)))
    assert result.score.shape == result.alarm.shape == (30_000,)
    assert 0 < result.alarm.mean() < 2e-3
    np.testing.assert_array_equal(result.causes.any(axis=1), result.alarm)


@pytest.mark.parametrize(
    ("columns", "values", "causes"),
    [
        ([4], [10], [4]),
        ([1], [8], [1]),
        ([3, 4], [1e300, -12], [3, 4]),
        ([0, 1, 2], [1, -1, 1], [1]),
    ],
    ids=["spike", "spike in a correlated column", "two spikes", "broken correlation"],
)
def test_an_alarm_names_its_columns(columns, values, causes):
    rows = table()
    rows[ONSET, columns] = values
    assert np.flatnonzero(track(rows).causes[ONSET]).tolist() == causes


def test_a_column_out_of_step_is_outside_what_the_others_predict():
    rows = table()
    rows[ONSET, :3] = 1, -1, 1
    [each] = [each for each in track(rows).incidents if each.start == ONSET]
    assert (each.reason, each.series, each.direction) == ("out of step", 1, "down")
    # Given two others with noise 0.1, it is 1 ± 0.1·√1.5.
    assert each.expected == pytest.approx(101e6, abs=0.1e6)
    assert each.upper - each.lower == pytest.approx(2 * 1.96 * 0.1e6 * 1.5**0.5, rel=0.3)


def test_a_column_that_goes_flat_is_named():
    rows = table()
    rows[ONSET:, 3] = 0
    assert np.flatnonzero(track(rows).causes[ONSET : ONSET + 60].any(axis=0)).tolist() == [3]


def test_a_new_level_becomes_normal():
    rows = table()
    rows[ONSET:, :3] += 50
    result = track(rows)
    assert result.alarm[ONSET]
    assert np.mean(result.score[ONSET + 150 :] > 3) < 0.01


@pytest.mark.parametrize("fault", ["holes", "gone", "constant", "duplicate"])
def test_a_useless_column_breaks_nothing(fault):
    rows = table()
    if fault == "holes":
        rows[1000:][np.random.default_rng(1).random((2000, 5)) < 0.2] = np.nan
    else:
        rows[:, 0] = {"gone": rows[:, 0], "constant": 0, "duplicate": rows[:, 1]}[fault]
        rows[1000:, 0] += np.nan if fault == "gone" else 0
    rows[2500, 4] = 12
    result = track(rows)
    assert result.alarm.sum() <= 6
    assert result.causes[2500, 4]


def test_units_and_chunks_do_not_matter():
    rows = table()
    whole = cs.track(rows, joint=True)
    np.testing.assert_allclose(track(rows).score, whole.score, atol=1e-6)
    rest = cs.track(rows[777:], state=cs.track(rows[:777], joint=True).state)
    np.testing.assert_array_equal(rest.score, whole.score[777:])


def test_a_period_applies_to_each_column():
    time = np.arange(3000)
    rows = table()
    rows[:, 3] += 30 * ((time % 50 == 0) & (time != ONSET))
    result = cs.track(rows, joint=True, period=50)
    assert result.alarm.sum() <= 6
    assert np.flatnonzero(result.causes[ONSET]).tolist() == [3]


def test_missing_cells_get_their_conditional_mean():
    random = np.random.default_rng(0)
    covariance = np.cov(random.normal(size=(6, 12)))
    missing = np.array([True, False, True, True, False, False])
    row = random.normal(size=6) * ~missing
    with jax.enable_x64():
        filled = np.asarray(matrices.filled(lambda v: v @ np.linalg.inv(covariance), row, missing))
    weights = np.linalg.solve(covariance[np.ix_(~missing, ~missing)], row[~missing])
    np.testing.assert_allclose(filled, covariance[:, ~missing] @ weights, atol=1e-9)


def test_an_incident_names_its_columns_and_shows_the_worst():
    rows = table()
    rows[ONSET, 3:], rows[2500, :3] = (-40, 15), (1, -1, 1)
    found = [each for each in track(rows).incidents if each.start in (ONSET, 2500)]
    assert [(each.reason, each.series, each.columns) for each in found] == [
        ("drop", 3, (3, 4)),
        ("out of step", 1, (1,)),
    ]
    assert found[0].value == 60 * UNITS[0, 3]
