"""Tables as they are: text, categories, flags, other arrays, and several classes."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import clipsgd_jax as cs

ROWS = 3000
RANDOM = np.random.default_rng(0)
SHOPS = RANDOM.integers(0, 20, ROWS) + 20 * (np.arange(ROWS) >= 2000)  # All new from row 2,000.
X, OPEN, NOISE = RANDOM.normal(size=ROWS), RANDOM.random(ROWS) < 0.3, RANDOM.normal(size=ROWS)
MEAN = RANDOM.normal(0, 10, 40)[SHOPS] + 2 * X + 5 * OPEN
COLUMNS = {"shop": [f"shop {each}" for each in SHOPS], "x": X, "open": OPEN}
FRAME = pd.DataFrame(COLUMNS)


@pytest.fixture(scope="module")
def fit():
    return cs.regress(FRAME, MEAN + NOISE)


def test_text_is_a_feature_and_new_values_are_learned(fit):
    errors = np.abs(fit.prediction - MEAN)
    assert errors[1000:2000].mean() < 0.4  # Without the shop it would be about 8.
    assert errors[2700:].mean() < 1
    assert np.isnan(fit.weights[:, 0]).all() and np.isnan(fit.state.params[0])
    assert fit.weights[1999, 1:] == pytest.approx([2, 5], abs=0.3)
    rebuilt = np.c_[X, OPEN] @ fit.weights[1999, 1:] + fit.intercept[1999]
    assert abs(np.mean((rebuilt - MEAN)[:2000])) < 1


@pytest.mark.parametrize(
    "table",
    [
        pytest.param(FRAME.astype({"shop": "category", "open": "boolean"}), id="categories"),
        pytest.param(FRAME.astype(object), id="objects"),
        pytest.param(FRAME.assign(shop=FRAME["shop"].str.upper() + " "), id="case and padding"),
        pytest.param(FRAME.to_numpy().tolist(), id="lists"),
        pytest.param(pl.DataFrame(COLUMNS), id="polars"),
        pytest.param(pl.DataFrame(COLUMNS).cast({"shop": pl.Categorical}), id="polars categories"),
        pytest.param(pa.table(COLUMNS), id="pyarrow"),
    ],
)
def test_every_container_gives_the_same_fit(fit, table):
    np.testing.assert_array_equal(cs.regress(table, MEAN + NOISE).prediction, fit.prediction)


def test_numbered_categories_are_text_and_a_gap_is_one_more_value():
    codes = pd.Categorical(np.where(SHOPS == 3, None, SHOPS))
    result = cs.regress(FRAME.assign(shop=codes), MEAN + NOISE)
    assert np.abs(result.prediction - MEAN)[1000:2000].mean() < 0.4


def test_text_survives_chunks_and_a_file(fit, tmp_path):
    cs.save(tmp_path / "state", cs.regress(FRAME[:777], (MEAN + NOISE)[:777]).state)
    rest = cs.regress(FRAME[777:], (MEAN + NOISE)[777:], state=cs.load(tmp_path / "state"))
    np.testing.assert_array_equal(rest.prediction, fit.prediction[777:])


def test_an_identifier_does_no_harm_and_takes_no_more_memory(fit):
    line = 2 * X + 5 * OPEN
    named, blank = (
        cs.regress(FRAME.assign(shop=names), line + NOISE)
        for names in ([f"id{row}" for row in range(ROWS)], "")
    )
    errors = [np.abs(each.prediction - line)[100:].mean() for each in (named, blank)]
    assert errors[0] < min(1.05 * errors[1], 0.2)
    sizes = [sum(a.size for a in each.state.arrays.values()) for each in (named, fit)]
    assert sizes[0] == sizes[1]


def test_numbers_written_as_text_are_still_numbers_and_a_fault_among_them_is_named():
    written = FRAME.assign(x=X.astype(str))
    assert cs.regress(written, MEAN + NOISE).weights[1999, 1] == pytest.approx(2, abs=0.3)
    written.loc[5, "x"] = "oops"
    with pytest.raises(ValueError, match=r"column 'x' must hold only numbers.*oops"):
        cs.regress(written, MEAN)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("day", [datetime.date(2026, 1, 1), datetime.datetime(2026, 1, 1)])
def test_dates_are_not_numbers(frame, day):
    table = frame({"day": [day, day], "v": [1.0, 2.0]})
    for call in (cs.track, lambda table: cs.regress(table, [1, 2])):
        with pytest.raises(ValueError, match="column 'day' must hold only numbers"):
            call(table)


@pytest.mark.parametrize(
    "values",
    [
        pd.array([4, None, 4], dtype="Int64"),
        pd.Index([4, 4, 4]),
        pd.Categorical([4, None, 4]),
        pl.Series([4, None, 4]),
        pa.array([4, None, 4]),
    ],
    ids=lambda values: type(values).__name__,
)
def test_other_arrays_are_read(values):
    assert cs.track(values).estimate.tolist() == [4, 4, 4]


def test_dozens_of_classes():
    random, names = np.random.default_rng(1), [f"class {each}" for each in range(24)]
    features, weights = random.normal(size=(8000, 3)), random.normal(0, 2, (3, 24))
    chances = np.exp(features @ weights)
    chances /= chances.sum(axis=1, keepdims=True)
    drawn = (chances.cumsum(axis=1) < random.random((8000, 1))).sum(axis=1)
    labels = np.where(np.arange(8000) % 9, np.array(names)[drawn], None)
    result = cs.classify(features, labels, classes=names[::-1])
    found = result.probabilities[:, ::-1]
    np.testing.assert_allclose(found.sum(axis=1), 1)
    excess = ((found - chances) ** 2).sum(axis=1)[4000:].mean()
    assert excess < 0.1 * ((chances.mean(axis=0)[None] - chances) ** 2).sum(axis=1).mean()
    assert result.prediction.tolist() == [names[::-1][k] for k in result.probabilities.argmax(1)]
    assert (result.weights.shape, result.intercept.shape) == ((8000, 3, 24), (8000, 24))
    for row in range(999, 8000, 500):
        linear = features @ result.weights[row] + result.intercept[row][None]
        assert np.mean(23 - linear.argmax(axis=1) == chances.argmax(axis=1)) > 0.7
    assert result.alarm.mean() < 2e-3

    first = cs.classify(features[:99], labels[:99], classes=names[::-1])
    rest = cs.classify(features[99:], labels[99:], state=first.state)
    np.testing.assert_array_equal(rest.probabilities, result.probabilities[99:])
    with pytest.raises(ValueError, match="the state was made with classes="):
        cs.classify(features, labels, classes=names, state=first.state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "row 2 has a third label, 'c', .* classes="),
        ({"classes": ["a", "b"]}, "row 2 has the label 'c', which is not in classes"),
        ({"classes": ["a", "A", "b", "c"]}, "classes must differ"),
        ({"classes": "abc"}, "from 2 to 200"),
        ({"classes": range(10**9)}, "from 2 to 200"),
        ({"classes": ["a", "b", "c"], "positive": "a"}, "positive has no meaning"),
    ],
)
def test_bad_classes_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        cs.classify(X[:3], ["a", "b", "c"], **options)


def test_regressing_on_class_codes_warns():
    with pytest.warns(UserWarning, match=r"classes=\[1, 2, 3\]"):
        cs.regress(FRAME, SHOPS % 3 + 1)
