import numpy as np
import pytest

from evaluation import measures
from evaluation.measures import Peaks


def test_regret_sums_euclidean_distances():
    assert measures.regret(np.array([[3, 4], [1, 1]]), np.array([[0, 0], [1, 3]])) == 7


def test_a_missing_truth_is_skipped_but_a_missing_prediction_is_not():
    assert measures.absolute_error(np.array([1, 9, 5]), np.array([2, np.nan, 2])) == 2
    assert np.isnan(measures.absolute_error(np.array([1, np.nan]), np.array([2, 2])))
    assert np.isnan(measures.geometric_mean([1, np.nan]))


@pytest.mark.parametrize(
    ("task", "prediction", "truth", "expected"),
    [
        ("regression", 3, 1, 2),
        ("binary", 0.25, 1, 0.75**2),
        ("multiclass", [0.25] * 4, [0, 1, 0, 0], 1 - 1 / 4),
    ],
)
def test_a_models_loss_starts_after_fifty_rows(task, prediction, truth, expected):
    predictions = np.array([prediction] * 53, float)
    predictions[:50] = np.nan
    assert measures.model_loss(predictions, np.array([truth] * 53), task) == expected


def test_a_band_covers_its_edges_and_a_missing_band_covers_nothing():
    lower, truth = np.array([0, 0, 0, np.nan, 0]), np.array([0, 1, 2, 0.5, np.nan])
    assert measures.coverage(lower, np.ones(5), truth) == 0.5


@pytest.mark.parametrize("period", [7, 12, 24])
def test_origins_lie_in_the_judged_rows_and_favour_no_phase(period):
    origins = measures.forecast_origins(35_000, 48)
    assert len(origins) == 300
    assert (np.diff(origins) > 0).all()
    assert 35_000 // 3 <= origins[0] < origins[-1] < 35_000 - 48
    assert np.bincount(origins % period) == pytest.approx(np.full(period, 300 / period), rel=0.35)


@pytest.mark.parametrize(
    ("labelled", "first", "incidents", "clean"),
    [
        ([], 0, [], [29, 59, 89, 99]),
        ([27, 28], 0, [33], [21, 59, 89, 99]),
        ([40, 51], 0, [56], [29, 59, 89, 99]),
        ([40, 52], 0, [45, 57], [29, 59, 89, 99]),
        ([0, 95], 0, [5, 99], [29, 59, 89]),
        ([19], 20, [], [49, 79, 99]),
        ([20], 20, [25], [49, 79, 99]),
        (range(100), 0, [99], []),
    ],
)
def test_peaks_of_a_rising_score_are_the_last_rows(labelled, first, incidents, clean):
    found = measures.peaks(np.arange(100), np.isin(np.arange(100), labelled), first)
    assert (found.incidents.tolist(), found.clean.tolist()) == (incidents, clean)


def test_average_precision_is_the_area_under_the_steps_of_precision_and_recall():
    random = np.random.default_rng(0)
    found = Peaks(random.integers(3, 12, 40), random.integers(0, 9, 300))  # Full of ties.
    area = 0
    for level in range(12):
        caught, false = (np.sum(side >= level) for side in found)
        area += np.mean(found.incidents == level) * caught / (caught + false)
    assert measures.average_precision(found) == pytest.approx(area)


def test_pooling_demands_one_threshold_for_all_series():
    series = [Peaks(np.array([2]), np.array([1])), Peaks(np.array([20]), np.array([10]))]
    assert list(map(measures.average_precision, series)) == [1, 1]
    assert measures.average_precision(measures.pool(series)) == pytest.approx((1 + 2 / 3) / 2)


def test_alarm_quality():
    quality = measures.alarm_quality(Peaks(np.array([1, 1, 0, 0]), np.array([0, 1, 0])))
    assert quality == pytest.approx({"F1": 4 / 7, "recall": 1 / 2, "precision": 2 / 3})
    assert set(measures.alarm_quality(Peaks(np.zeros(2), np.zeros(3))).values()) == {0}
