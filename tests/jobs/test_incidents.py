"""What is reported of an incident, and the alarm cases that need times."""

import datetime

import numpy as np
import pandas as pd
import pytest

import clipsgd_jax as cs

ROWS, ONSET = 3000, 2000
ROW = np.arange(ROWS)
NOISE = np.random.default_rng(0).normal(size=ROWS)
HOURS = np.datetime64("2024-01-01T00") + ROW.astype("m8[h]")


def during(first, rows):
    return (first <= ROW) & (first + rows > ROW)


def late(result):
    return [each for each in result.incidents if each.start_row >= ONSET - 10]


@pytest.mark.parametrize(
    ("values", "reason", "direction", "ends"),
    [
        (NOISE + 20 * during(ONSET, 1), "spike", "up", (0, 0)),
        (NOISE - 20 * during(ONSET, 5), "drop", "down", (4, 6)),
        (92 + NOISE - 67 * during(ONSET, 132), "drop", "down", (131, 135)),
        (NOISE + 30 * during(ONSET, 250), "rise", "up", (249, 255)),
        (NOISE + 30 * during(ONSET, ROWS), "new level", "up", (298, 302)),
        (NOISE - 2 * during(ONSET, ROWS), "new level", "down", (290, 325)),
        (NOISE * np.where(during(ONSET, 120), 10, 1), "noisier", None, (119, 150)),
        (NOISE * np.where(during(ONSET, 120), 0.05, 1), "quieter", None, (119, 130)),
        (NOISE * ~during(ONSET, 120), "gone flat", None, (119, 130)),
        ((50 + NOISE) * ~during(ONSET, 120), "gone flat", "down", (119, 145)),
    ],
)
def test_a_fault_is_one_incident_with_its_reason_and_its_end(values, reason, direction, ends):
    result = cs.track(values)
    [incident] = late(result)
    assert incident.reason == reason
    assert direction is None or incident.direction == direction
    [found] = ONSET + np.flatnonzero(result.alarm[ONSET:])
    assert abs(incident.start - ONSET) <= 5 and incident.start <= found <= incident.peak
    assert ends[0] <= incident.end - ONSET <= ends[1]
    assert incident.recovered is (reason != "new level")
    firing = ONSET + np.flatnonzero(result.firing[ONSET:])
    assert firing.tolist() == list(range(found, incident.end + 30))
    assert incident.score == result.score[incident.start : incident.end + 1].max()
    assert (
        "flat" in reason
        or "quiet" in reason
        or not incident.lower < incident.value < incident.upper
    )


def test_the_peak_has_the_value_and_its_band():
    values = NOISE + 15 * during(ONSET, 1) + 400 * during(ONSET + 4, 1)
    result = cs.track(values)
    [each] = late(result)
    assert (each.start, each.peak, each.end) == (ONSET, ONSET + 4, ONSET + 4)
    row = (array[ONSET + 4] for array in (values, result.expected, result.lower, result.upper))
    assert (each.value, each.expected, each.lower, each.upper) == tuple(row)


def test_the_peak_of_a_burst_is_its_furthest_value():
    values = 100 + NOISE
    values[ONSET : ONSET + 3] = 150, 190, 160
    [each] = late(cs.track(values))
    assert (each.peak, each.value) == (ONSET + 1, 190)


def test_rows_that_come_at_random_are_no_silences():
    seconds = np.random.default_rng(0).exponential(60, ROWS).cumsum() + 1e4 * (ROW >= ONSET)
    found = cs.track(NOISE, time=seconds).incidents
    assert [each.end_row for each in found if each.reason == "silence"] == [ONSET]


@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("DOWN", -1)])
def test_one_side_alarms_and_the_others_recovery_does_not(direction, sign):
    faults = -40 * during(1000, 100) + 20 * during(1500, 1) - 40 * during(ONSET, ROWS)
    values = NOISE + sign * (faults + 80 * during(ONSET + 100, 1))
    result = cs.track(values, direction=direction)
    assert np.flatnonzero(result.alarm).tolist() == [1500, ONSET + 100]
    assert [each.direction for each in result.incidents] == [direction.lower()] * 2
    assert not result.firing[:1500].any()
    with pytest.raises(ValueError, match="direction must be 'up', 'down' or 'both'"):
        cs.track(values, direction="above")


def test_incidents_do_not_depend_on_the_calls(tmp_path):
    values = NOISE + 20 * during(500, 1) - 30 * during(ONSET, 132) + 1e4 * during(ONSET + 60, 1)
    whole, state, ended, still_open = cs.track(values).incidents, None, [], []
    assert [each.end for each in whole] == [500, ONSET + 59, ONSET + 131]
    for part in np.split(values, [501, 530, 531, ONSET + 1, ONSET + 60, ONSET + 61, ONSET + 140]):
        result = cs.track(part, state=state)
        cs.save(tmp_path / "state", result.state)
        state = cs.load(tmp_path / "state")
        ended += [each for each in result.incidents if each.end is not None]
        still_open.append([each.start for each in result.incidents if each.end is None])
    assert ended == whole
    assert still_open[:5] == [[500], [500], [], [ONSET], [ONSET]]


def test_a_gap_is_a_silence_in_the_list_only():
    kept = ~during(1000, 10) & ~during(ONSET, 100)
    absent = cs.track(NOISE[kept], time=HOURS[kept])
    empty = cs.track(np.where(kept, NOISE, np.nan), time=HOURS)
    for result in (absent, empty):
        [silence] = result.incidents
        assert (silence.reason, silence.start) == ("silence", HOURS[ONSET - 1])
        assert silence.end == HOURS[ONSET + 100]
        assert not result.firing.any()


def test_regular_closures_stop_being_silences():
    weekdays = np.is_busday(HOURS.astype("M8[D]"))
    found = cs.track(NOISE[weekdays], time=HOURS[weekdays]).incidents
    assert [each.start.date() for each in found] == [datetime.date(2024, 1, day) for day in (5, 12)]


def test_a_key_that_stops_is_silent_until_it_returns():
    hosts, seconds = np.tile(["db", "web"], ROWS // 2), ROW // 2 * 10.0
    kept = ~((hosts == "db") & during(1000, 1500))
    values, hosts, seconds = NOISE[kept], hosts[kept], seconds[kept]
    values[1101] = 50
    first = cs.track(values[:1200], time=seconds[:1200], keys=hosts[:1200])
    found = [(each.key, each.reason, each.start, each.end) for each in first.incidents]
    assert found == [("db", "silence", 4990, None), ("web", "spike", 6010, 6010)]
    assert first.incidents[1].start_row == 601
    rest = cs.track(values[1200:], time=seconds[1200:], keys=hosts[1200:], state=first.state)
    assert [(each.key, each.start, each.end) for each in rest.incidents] == [("db", 4990, 12500)]


def test_each_hour_is_judged_by_its_own_noise():
    busy = (ROW % 24 >= 9) & (ROW % 24 < 17)
    quiet_hour, busy_hour = 24 * 90 + 3, 24 * 100 + 12
    for level in (0, 1000 + 1000 * busy):
        values = level + NOISE * np.where(busy, 100, 1) + 20 * during(quiet_hour, 1)
        result = cs.track(values + 2000 * during(busy_hour, 1), time=HOURS)
        assert (np.flatnonzero(result.alarm[500:]) + 500).tolist() == [quiet_hour, busy_hour]


def test_a_shape_that_comes_an_hour_earlier_is_soon_learned():
    shape = 130 + 30 * np.sin(2 * np.pi * (ROW + (ROW >= ONSET)) / 24)
    result = cs.track(shape + NOISE, time=HOURS)
    assert result.alarm[ONSET:].sum() <= 3
    assert np.abs(result.expected - shape)[ONSET + 168 : ONSET + 336].mean() < 1


def test_outages_in_the_bike_rentals_alarm(data_dir):
    frame = pd.read_csv(data_dir / "bike_sharing_hour.csv.gz")
    time = (pd.to_datetime(frame["dteday"]) + pd.to_timedelta(frame["hr"], "h")).to_numpy()
    counts, state, done, caught = frame["cnt"].to_numpy(float), None, 0, 0
    daytime = np.flatnonzero(frame["hr"].between(8, 17) & frame.index.isin(range(500, 17_000)))
    for row in np.sort(np.random.default_rng(0).choice(daytime, 100, replace=False)):
        state, done = cs.track(counts[done:row], time=time[done:row], state=state).state, row
        caught += cs.track(np.zeros(3), time=time[row : row + 3], state=state).alarm.any()
    assert caught >= 90
    assert cs.track(counts, time=time).alarm.sum() <= 25


def test_labels_are_counted_at_each_rate():
    values = NOISE + 9 * during(500, 1) + 1e4 * during(1500, 1) + 1e6 * during(2500, 3)
    labels = during(498, 3) | during(1000, 10) | during(2500, 2)
    found = cs.judge_alarms(values, labels, rates=[1e-3, 1e-7])
    assert found == [(1e-3, 2, 1, 1), (1e-7, 1, 2, 1)]
    with pytest.raises(ValueError, match="one value for each of the 3000 rows"):
        cs.judge_alarms(values, labels[1:])
