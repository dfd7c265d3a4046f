"""river's adapters. Widths are fixed so that programs are shared."""

import numpy as np
import pytest
from river import anomaly, checks, datasets, evaluate, metrics, preprocessing

from clipsgd_jax.river import AnomalyDetector, Classifier, Regressor

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_event_programs")]

RANDOM = np.random.default_rng(0)
FAULTS = np.arange(1000) % 97 == 96
READINGS = RANDOM.normal(size=(1000, 4)) + 30 * FAULTS[:, None]


class Readings(datasets.base.Dataset):
    """Stands in for ``CreditCard``, which river would download."""

    def __init__(self):
        super().__init__(task=datasets.base.BINARY_CLF, n_features=4)

    def __iter__(self):
        rows = (dict(zip("abcd", row, strict=True)) for row in READINGS.tolist())
        return zip(rows, FAULTS.tolist(), strict=True)


@pytest.mark.parametrize("model", [Regressor(6), Classifier(9), AnomalyDetector(4)], ids=str)
def test_river_s_own_checks(model, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", Readings)
    assert not model._unit_test_skips()
    checks.check_estimator(model)


def test_sparse_features_that_appear_later_are_learned():
    groups = RANDOM.integers(0, 5, 600).tolist()
    events = [({"group": f"g{group}"}, 3.0 * group) for group in groups]
    pipeline = preprocessing.OneHotEncoder(drop_zeros=True) | Regressor(6)
    evaluate.progressive_val_score(events, pipeline, metrics.MAE())
    assert pipeline.predict_one({"group": "g4"}) == pytest.approx(12, abs=0.5)


def test_features_past_the_room_are_named_once(caplog):
    model = Regressor(6)
    for _ in range(2):
        model.learn_one(dict.fromkeys("abcdefg", 1.0), 1.0)
    assert caplog.text.count("the feature 'g' is ignored") == 1


def test_labels_keep_their_spelling():
    events = [(x, "bad" if y else "good") for x, y in datasets.Phishing()]
    model = Classifier(9)
    assert evaluate.progressive_val_score(events, model, metrics.Accuracy()).get() > 0.85
    with pytest.raises(ValueError, match="third label"):
        model.learn_one(events[0][0], "ugly")
    assert set(model.predict_proba_one(events[0][0])) == {"bad", "good"}


def test_a_detector_works_behind_a_filter():
    model, flagged = anomaly.ThresholdFilter(AnomalyDetector(), threshold=3), []
    for x, _ in Readings():
        flagged.append(model.classify(model.score_one(x)))
        model.learn_one(x)
    assert np.mean(np.array(flagged)[FAULTS]) > 0.7
    assert np.mean(np.array(flagged)[~FAULTS]) < 0.02
