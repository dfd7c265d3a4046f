"""One event at a time."""

import datetime
import pickle
import zoneinfo
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import clipsgd_jax as cs
from clipsgd_jax.data.times import as_time
from clipsgd_jax.jobs import limits

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_event_programs")]

RANDOM = np.random.default_rng(0)
VALUES = 50 + RANDOM.standard_t(3, 400) + 40 * (np.arange(400) > 300)
VALUES[17] = np.nan
HOURS = pd.date_range("2024-03-20", periods=400, freq="h", tz="Europe/Berlin")


def assert_agree(rows, result):
    ended = [each for row in rows for each in row.incidents if each.end is not None]
    assert [(each.start, each.end, each.reason) for each in ended] == [
        (each.start, each.end, each.reason) for each in result.incidents if each.end is not None
    ]
    for name in vars(rows[0]).keys() - {"incidents"}:
        found, expected = [getattr(row, name) for row in rows], getattr(result, name)
        if isinstance(found[0], dict):
            found = [list(each.values()) for each in found]
        if np.asarray(found).dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7, err_msg=name)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=name)


def test_a_tracker_agrees_with_track_also_once_it_is_given_times():
    tracker, first = cs.Tracker(), cs.track(VALUES[:100])
    rows = [tracker.update(value) for value in VALUES[:100]]
    assert_agree(rows, first)
    assert set(vars(rows[-1])) >= set(first.to_frame())
    assert {type(each) for each in vars(rows[-1]).values()} == {float, bool, list}
    rest = cs.track(VALUES[100:], time=HOURS[100:], state=first.state)
    assert_agree([*map(tracker.update, VALUES[100:], HOURS[100:])], rest)
    assert cs.track([], state=tracker.state).state.params == pytest.approx(rest.estimate[-1])


def test_keys_are_apart_and_new_ones_compile_nothing(compilations):
    tracker = cs.Tracker()
    tracker.update(0.0, key="first")
    compilations.clear()
    keys = [*range(-150, 150), *map(str, range(300))]
    for number, key in [*enumerate(keys)] * 2:
        assert tracker.update(number, key=key).estimate == number
    assert tracker.state.params["7"] == 307
    assert not compilations


def test_a_restart_changes_no_bit(tmp_path):
    tracker, events = (
        cs.Tracker(max_keys=2),
        [*zip(VALUES, HOURS, "abab" * 90 + "cb" * 20, strict=True)],
    )
    for event in events[:351]:
        tracker.update(*event)
    cs.save(tmp_path / "state", tracker.state)
    loaded = cs.Tracker(state=cs.load(tmp_path / "state"), max_keys=2)
    copies = [loaded, pickle.loads(pickle.dumps(tracker))]
    expected = [repr(tracker.update(*event)) for event in events[351:]]
    for copy in copies:
        assert [repr(copy.update(*event)) for event in events[351:]] == expected
        assert copy.keys == ["c", "b"]


def test_options_are_those_of_the_batch_call():
    with pytest.raises(TypeError, match="no option 'period'"):
        cs.Regressor(period=7)
    with pytest.raises(ValueError, match="patience"):
        cs.Tracker(patience=0)
    with pytest.raises(ValueError, match="patience=20"):
        cs.Tracker(state=cs.track(VALUES).state, patience=5)
    with pytest.raises(ValueError, match="kind='track'"):
        cs.Regressor(state=cs.track(VALUES).state)
    unused = pickle.loads(pickle.dumps(cs.Tracker(period="1d")))
    with pytest.raises(ValueError, match="needs times that are dates"):
        unused.update(1.0)
    assert unused.state is None


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (("high", HOURS[1], "a"), "must be a number"),
        ((10**400, HOURS[1], "a"), "must be a number"),
        (([1, 2], HOURS[1], "a"), "1 columns"),
        ((1, "noon", "a"), "dates or numbers"),
        ((1, 5.0, "a"), "time='dates'"),
        ((1, HOURS[1], None), "all events or for none"),
        ((1, datetime.datetime(2025, 1, 1), 1.5), "strings or integers"),
        ((1, HOURS[1], "b"), "past the limit"),
    ],
)
def test_a_refused_event_changes_nothing(event, message, monkeypatch):
    tracker = cs.Tracker()
    tracker.update(1, HOURS[0], "a")
    before = pickle.dumps(tracker)
    monkeypatch.setattr(limits, "MOST_STATE_BYTES", 50_000)
    with pytest.raises(ValueError, match=message):
        tracker.update(*event)
    tracker.preview(9, HOURS[1], "a")
    assert pickle.dumps(tracker) == before


def test_forgotten_and_expired_keys_start_again():
    tracker = cs.Tracker()
    for hour, key in zip(HOURS, "abcab", strict=False):
        tracker.update(1.0, hour, key)
    assert tracker.expire(HOURS[3]) == ["c"]
    tracker.forget("a")
    tracker.forget("unknown")
    assert tracker.state.params == {"b": 1}
    assert np.isnan(tracker.update(7.0, HOURS[5], "a").expected)
    with pytest.raises(ValueError, match="times are dates"):
        tracker.expire(5)
    tracker.expire(HOURS[9])
    assert pickle.loads(pickle.dumps(tracker)).keys == []


def test_threads_lose_no_event():
    shared, alone = cs.Tracker(), cs.Tracker()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(shared.update, [3.0] * 200))
    for _ in range(200):
        alone.update(3.0)
    assert pickle.dumps(shared) == pickle.dumps(alone)


def test_a_regressor_agrees_with_regress():
    X = np.random.default_rng(1).normal(size=(400, 4))
    y, model, rows = VALUES + X.sum(axis=1), cs.Regressor(), []
    for features, target in zip(X, y, strict=True):
        guess = model.predict(features)
        rows.append(model.update(features, target))
        np.testing.assert_equal(guess, rows[-1].prediction)
    assert_agree(rows, cs.regress(X, y))


def test_a_classifier_agrees_with_classify():
    table = pd.DataFrame({"kind": RANDOM.choice(["x", "y"], 200), "size": RANDOM.normal(size=200)})
    table.loc[5, "size"] = np.nan
    labels = np.where(table["kind"] == "x", "a", np.where(table["size"] > 0, "b", "c")).tolist()
    labels[9], model, rows = None, cs.Classifier(classes=["a", "b", "c"]), []
    for x, y in zip(table.to_dict("records"), labels, strict=True):
        x = {"kind": x["kind"]} if np.isnan(x["size"]) else x
        guess = model.predict(x)
        rows.append(model.update(dict(reversed(x.items())) if rows else x, y))
        assert guess == rows[-1].prediction
    assert_agree(rows, cs.classify(table, labels, classes=["a", "b", "c"]))
    with pytest.raises(ValueError, match="'colour' is not one of the columns"):
        model.update({"colour": 1}, "a")
    with pytest.raises(ValueError, match="not in classes"):
        model.update(["x", 1.0], "d")


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        (datetime.datetime(1969, 12, 31, 23, 59, 59, 500_000), (-0.5, 0, True, None)),
        (datetime.date(1970, 1, 2), (86400, 0, True, None)),
        (pd.Timestamp(250_000_001), (0.250000001, 0, True, None)),
        (pd.Timestamp("1970-01-01 02:00+02:00"), (0, 7200, True, "+02:00")),
        (
            datetime.datetime(1970, 1, 1, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo")),
            (-32400, 32400, True, "Asia/Tokyo"),
        ),
        (pd.Period("1970-02"), (31 * 86400, 0, True, None)),
        (np.datetime64(1500, "ms"), (1.5, 0, True, None)),
        (np.datetime64(2, "D"), (172800, 0, True, None)),
        (datetime.timedelta(minutes=1), (60, 0, False, None)),
        (np.int32(7), (7, 0, False, None)),
        (pd.NaT, None),
        (np.datetime64("NaT", "s"), None),
        (np.nan, None),
    ],
)
def test_one_time(time, expected):
    assert as_time(time) == expected


def test_two_spellings_are_one_key():
    composed, decomposed = "\u00e9", "e\u0301"
    for first, second in (composed, decomposed), (decomposed, f" {composed}"):
        tracker = cs.Tracker()
        tracker.update(4.0, key=first)
        for each in tracker, cs.Tracker(state=tracker.state):
            assert each.update(None, key=second).estimate == 4 and each.keys == [first]
            each.forget(second)
            assert not each.keys
