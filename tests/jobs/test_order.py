"""Dated rows are learned in time order and once, and answered in the order given."""

import dataclasses
import datetime

import numpy as np
import pandas as pd
import pytest

import clipsgd_jax as cs

ROWS = 400
RANDOM = np.random.default_rng(0)
HOURS = pd.date_range("2024-02-01", periods=ROWS, freq="h")
SERIES = pd.Series(100 + np.arange(ROWS) / 10 + RANDOM.normal(size=ROWS), HOURS)
SERIES.iloc[300] += 500
HOSTS = pd.concat({"db": SERIES, "web": 10 * SERIES}).sort_index(level=1)
ORDERS = {
    "newest first": lambda rows: np.arange(rows)[::-1],
    "shuffled": np.random.default_rng(1).permutation,
    "blocks": lambda rows: np.roll(np.arange(rows), 150),
}
orders = pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found, expected, check_exact=True, check_freq=False)


@orders
def test_track_gives_the_sorted_rows_answers_in_the_order_given(order):
    rows = order(ROWS)
    whole, result = cs.track(SERIES), cs.track(SERIES.iloc[rows])
    assert_same(result.to_frame(), whole.to_frame().iloc[rows])
    np.testing.assert_array_equal(*(cs.forecast(each.state, 3).mean for each in (result, whole)))
    [spike] = [each for each in result.incidents if each.peak == HOURS[300]]
    assert rows[spike.peak_row] == 300 and result.alarm[spike.start_row]
    marks = np.arange(ROWS) == 300
    assert cs.judge_alarms(SERIES.iloc[rows], marks[rows], rates=[1e-3])[0].caught == 1


@orders
def test_the_other_levels_of_an_index_are_keys_each_with_its_own_rows(order):
    hosts, times = (HOSTS.index.get_level_values(at) for at in (0, 1))
    whole = cs.track(HOSTS.to_numpy(), time=times, keys=hosts)
    later = HOSTS.iloc[100:].iloc[order(2 * ROWS - 100)]
    result = cs.track(later, state=cs.track(HOSTS.iloc[:100]).state)
    assert_same(result.to_frame(), whole.to_frame().set_axis(HOSTS.index).loc[later.index])
    spikes = [each for each in result.incidents if each.peak == HOURS[300]]
    assert {each.key for each in spikes} == {"db", "web"}
    assert all(later[each.key].index[each.peak_row - 50] == HOURS[300] for each in spikes)


def test_a_state_without_keys_carries_on_under_such_an_index():
    state = cs.track(SERIES[:100]).state
    rest = cs.track(HOSTS.loc[["db"]].iloc[100:], state=state)
    np.testing.assert_array_equal(rest.estimate, cs.track(SERIES).estimate[100:])
    with pytest.raises(ValueError, match="keyed=False"):
        cs.track(HOSTS.iloc[200:], state=state)
    whole = cs.track(HOSTS.to_numpy())
    rest = cs.track(HOSTS.iloc[9:], state=cs.track(HOSTS.to_numpy()[:9]).state)
    np.testing.assert_array_equal(rest.estimate, whole.estimate[9:])


@orders
def test_models_learn_in_the_order_of_their_index(order):
    X, rows = pd.DataFrame(RANDOM.normal(size=(ROWS, 4)), HOURS), order(ROWS)
    y = X.sum(axis=1) + SERIES
    names = np.where(X[0] > 0, "cat", "dog")
    for call, target in (cs.regress, y.to_numpy()), (cs.classify, names):
        whole, result = call(X.to_numpy(), target), call(X.iloc[rows], target[rows])
        assert_same(result.to_frame(), whole.to_frame().set_axis(HOURS).iloc[rows])
        assert result.positive == whole.positive
        peaks = [sorted(each.peak for each in fit.incidents) for fit in (result, whole)]
        assert sorted(rows[peaks[0]]) == peaks[1] and (call is cs.classify or 300 in peaks[1])
    names[350] = "eel"
    with pytest.raises(ValueError, match=f"row {rows.tolist().index(350)} has a third label"):
        cs.classify(X.iloc[rows], names[rows])


@pytest.mark.parametrize(("table", "cut"), [(SERIES, 250), (HOSTS, 501)], ids=["alone", "keys"])
def test_an_overlapping_poll_is_learned_once(table, cut, caplog):
    whole, first = cs.track(table), cs.track(table.iloc[:cut])
    poll = cs.track(table.iloc[100:], state=first.state)
    assert_same(poll.to_frame().iloc[cut - 100 :], whole.to_frame().iloc[cut:])
    assert np.isnan(poll.estimate[: cut - 100]).all() and not poll.alarm[: cut - 100].any()
    assert f"{cut - 100} of the {len(table) - 100} rows" in caplog.text
    again = cs.track(table.iloc[:200], state=poll.state)
    assert not again.incidents
    np.testing.assert_array_equal(*(cs.forecast(each.state, 3).upper for each in (again, whole)))


def untidy(kind):
    times = HOURS.to_numpy().copy()
    if kind == "shared":
        times[198:203] = times[198]
    elif kind == "no times":  # The clock runs on past the rows that follow.
        times[195:] = times[195] + np.arange(ROWS - 195).astype("m8[m]")
        times[196:200] = np.datetime64("NaT", "s")
    elif kind == "two wrong years":
        times[199:201] += np.timedelta64(366, "D")
    elif kind == "repeated hour":
        minutes = pd.date_range("2024-10-26 23:35", periods=ROWS, freq="min", tz="Europe/Berlin")
        times = minutes.tz_localize(None)
    else:
        times[200] = np.datetime64(kind, "s")
    return times


@pytest.mark.parametrize("kind", ["shared", "repeated hour", "1970", "2062", "no times"])
def test_no_row_is_lost_wherever_a_call_ends(kind, caplog):
    values, times = SERIES.to_numpy(), untidy(kind)
    whole = cs.track(values, time=times)
    for cut in (199, 200, 201, 205, 206):
        state = cs.track(values[:cut], time=times[:cut]).state
        rest = cs.track(values[cut:], time=times[cut:], state=state)
        np.testing.assert_array_equal(rest.estimate, whole.estimate[cut:])
    assert not caplog.text


def test_two_wrong_years_in_a_row_block_nothing():
    values, times = SERIES.to_numpy(), untidy("two wrong years")
    state = cs.track(values[:201], time=times[:201]).state
    assert np.isfinite(cs.track(values[201:], time=times[201:], state=state).estimate).all()


def test_forecasts_and_incidents_keep_summer_time_after_2037():
    time = pd.date_range(end="2040-03-24 12:00", periods=ROWS, freq="D", tz="Europe/Berlin")
    future = cs.forecast(cs.track(SERIES.set_axis(time)).state, 2)
    assert [each.isoformat() for each in future.time] == [
        "2040-03-25T12:00:00+02:00",
        "2040-03-26T12:00:00+02:00",
    ]
    time = pd.date_range("2040-07-01", periods=ROWS, freq="h", tz="Europe/Berlin")
    peak = max(cs.track(SERIES.set_axis(time)).incidents, key=lambda each: each.score).peak
    assert (peak.hour, peak.utcoffset()) == (12, datetime.timedelta(hours=2))


def test_two_spellings_are_one_key_which_keeps_its_first():
    composed, decomposed = "\u00e9", "e\u0301"
    for first, second in (composed, decomposed), (decomposed, composed), ("a ", " a"):
        assert cs.track([1.0, 1.0], keys=[first, second]).state.params == {first: 1}
        later = cs.track([np.nan], keys=[second], state=cs.track([1.0], keys=[first]).state)
        assert later.state.params == {first: 1}
    # An earlier release kept the two apart, and a state of it may hold both.
    state = cs.track([1.0, 2.0], keys=["a", "b"]).state
    state = dataclasses.replace(state, key_numbers={decomposed: 0, composed: 1})
    later = cs.track([np.nan] * 2, keys=[decomposed, composed], state=state)
    assert later.estimate.tolist() == [1, 2]
