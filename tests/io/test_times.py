import datetime
import json
import zoneinfo
from importlib import resources

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clipsgd_jax.io.cells import inputs
from clipsgd_jax.io.cells.stamps import ISO, read_stamps
from clipsgd_jax.io.formats import periods

BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")


def hourly(count, start=(2024, 3, 1), hours=1):
    first = datetime.datetime(*start, tzinfo=datetime.UTC)
    return [first + datetime.timedelta(hours=hours * step) for step in range(count)]


def seconds(moments):
    return [moment.timestamp() for moment in moments]


def text(cells, name="timestamp"):
    return f"{name};v\n" + "".join(f"{cell};1\n" for cell in cells)


def spelled(moments, spelling):
    return text(moment.strftime(spelling) for moment in moments)


def instants(result):
    return np.concatenate([times.instants for times in result.read])


def offsets(result):
    return np.concatenate([times.offsets for times in result.read])


def notes(result):
    return "\n".join(result.table.clock.notes() + result.table.problems.time_notes())


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M"),
        *("%Y-%m-%d %H:%M:%S,000", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%d %H:%M:%S +0000 UTC"),
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y, %H:%M", "%d-%m-%y %H:%M"),
        *("%m/%d/%y %H:%M", "%d %b %Y %H:%M", "%B %d, %Y %I:%M%p", "%d-%b-%y %H:%M"),
        *("%a, %d %b %Y %H:%M:%S GMT", "[%d/%b/%Y:%H:%M:%S %z]", "%b. %d, %Y %H:%M"),
        *("%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ", "%Y-%m-%d %H:%M WET"),
        *("%Y-%m-%d_%H-%M-%S", "%b %d, %Y @ %H:%M:%S.000", "%a %b %d %H:%M:%S UTC %Y"),
    ],
)
def test_spellings_of_a_time(read, spelling):
    moments = hourly(60, hours=13)
    result = read(spelled(moments, spelling))
    assert instants(result).tolist() == seconds(moments)
    assert result.read[0].calendar and not notes(result)


@pytest.mark.parametrize(
    "spelling", ["%Y-%m", "%Y%m", "%Y%m%d", "%b %Y", "%d %B %Y", "%m/%Y", "%b-%y", "%B %y"]
)
def test_spellings_of_a_month(read, spelling):
    months = [
        datetime.datetime(2023 + n // 12, n % 12 + 1, 1, tzinfo=datetime.UTC) for n in range(30)
    ]
    assert instants(read(spelled(months, spelling))).tolist() == seconds(months)


@pytest.mark.parametrize("size", [1, 10**3, 10**6, 10**9])
def test_unix_times_are_dates_in_utc(read, size):
    whole = [int(each) for each in seconds(hourly(30))]
    result = read(text([0, *(each * size for each in whole)]))
    np.testing.assert_allclose(instants(result), [np.nan, *whole], rtol=1e-15)
    assert (result.read[0].calendar, result.read[0].zone) == (True, "+00:00")
    assert "1 unreadable time" in notes(result) and "Unix time" in result.notes


def test_a_year_of_two_digits_is_from_1940_to_2039(read):
    days = [hourly(1, (year, 3, 1))[0] for year in (1940, 1968, 1969, 2000, 2039)]
    assert instants(read(spelled(days, "%d-%b-%y"))).tolist() == seconds(days)


@pytest.mark.parametrize(
    ("cells", "months"),
    [
        (["Jan-10", "Feb-10"], (1, 2)),
        (["2010Q1", "2010-Q4"], (1, 10)),
        (["Q2 2010", "Q3 2010"], (4, 7)),
    ],
)
def test_months_and_quarters_are_found_under_any_name(read, cells, months):
    expected = [datetime.datetime(2010, month, 1, tzinfo=datetime.UTC) for month in months]
    assert instants(read(text(cells, "When"))).tolist() == seconds(expected)


@pytest.mark.parametrize("frequency", ["M", "Q", "Q-MAR", "Y-JUN", "W", "W-WED", "D", "15min", "s"])
def test_a_pandas_period_is_the_time_at_which_it_starts(read, tmp_path, frequency):
    index = pd.period_range("1969-12-30", periods=3, freq=frequency)
    pd.DataFrame({"v": [1, 2, 3]}, index).to_parquet(tmp_path / "p")
    result = read(tmp_path / "p")
    assert result.rows == [[1], [2], [3]]
    assert instants(result).tolist() == seconds(index.start_time)


def test_a_period_is_known_without_pandas():
    """The command never imports pandas, so pyarrow leaves the type in the field's metadata."""
    metadata = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq":"B"}'}
    frequency = periods.frequency(pa.field("p", pa.int64(), metadata=metadata))
    days = periods.starts(pa.array([1, 2, None]), frequency).to_pylist()
    assert days == [datetime.date(1970, 1, 2), datetime.date(1970, 1, 5), None]


def test_times_stay_ignored(read):
    first = read(text([202451, 202452]), ignore_times=True)
    second = read(text([202501, 202502]), memory=first.memory)
    assert first.read == second.read == [None] and "are ignored" in notes(second)


def test_a_spreadsheets_day_numbers_are_dates(read):
    result = read(text([45352, "45352,33333", "45352,66667"], "Date"))
    assert instants(result).tolist() == seconds(hourly(3, hours=8))
    assert "call the column date" in notes(read(text([45352, 45353], "timestamp")))


@pytest.mark.parametrize(
    ("name", "cells", "numbers"),
    [
        ("timestamp", [45352, 45353], [45352, 45353]),
        ("t", ["0,5", "1", "1,5"], [0.5, 1, 1.5]),
        ("year", [2001, 2002, 2004], [2001, 2002, 2004]),
        ("step", [200001, 200002], [200001, 200002]),
        ("time", range(202401, 202450), range(202401, 202450)),
    ],
)
def test_plain_numbers_have_no_calendar(read, name, cells, numbers):
    result = read(text(cells, name))
    assert (instants(result).tolist(), result.read[0].calendar) == (list(numbers), False)


def test_the_wall_clock_follows_offsets_stored_zones_and_the_option(read, tmp_path):
    moments = hourly(4, (2040, 3, 24, 23))  # Berlin's clocks go forward at 01:00 UTC.
    local = [moment.astimezone(BERLIN) for moment in moments]
    stored = pa.array(moments, pa.timestamp("ms", "Europe/Berlin"))
    pq.write_table(pa.table({"at": stored, "v": [1] * 4}), tmp_path / "stored")
    option = {"timezone": "Europe/Berlin"}
    for content, options, zone in [
        (text(each.isoformat() for each in local), {}, "+02:00"),
        (tmp_path / "stored", {}, "Europe/Berlin"),
        (text(seconds(moments)), option, "Europe/Berlin"),
        (spelled(moments, "%Y-%m-%d %H:%M"), option, "Europe/Berlin"),
    ]:
        result = read(content, **options)
        assert instants(result).tolist() == seconds(moments)
        assert (offsets(result).tolist(), result.read[0].zone) == ([3600, 3600, 7200, 7200], zone)
    assert "taken as UTC" in notes(result)


def test_a_day_is_in_no_zone(read, tmp_path):
    days = hourly(3, hours=24)
    pq.write_table(pa.table({"day": [day.date() for day in days], "v": [1] * 3}), tmp_path / "days")
    for content in (tmp_path / "days", spelled(days, "%Y-%m-%d")):
        result = read(content, timezone="Asia/Tokyo")
        assert (instants(result).tolist(), result.read[0].zone) == (seconds(days), None)
        assert "no effect" in notes(result)


def test_a_day_and_its_hours_may_be_two_columns(read):
    moments = hourly(40, (2024, 3, 12))
    rows = "".join(f"{moment:%d/%m/%Y,%H:%M:%S},1\n" for moment in moments)
    result = read("Date,Time,v\n" + rows)
    assert instants(result).tolist() == seconds(moments)
    assert "time: Date and Time" in result.notes and "not used" not in result.notes


def test_a_bad_cell_changes_no_other():
    """A block without one takes a quicker way, which must round alike."""
    cells = [f"2024-03-01 10:00:{n % 60:02}.{n * 7654321 % 10**9:09}" for n in range(500)]
    quick, slow = (read_stamps(pa.array(each), ISO).instants for each in (cells, [*cells, "x"]))
    np.testing.assert_array_equal([*quick, np.nan], slow)


@pytest.mark.parametrize(
    "cell", ["", "soon", "2024-02-30 10:00", "2024-03-01 25:00", "0001-01-01", "2024-03-01 10:00Z"]
)
def test_a_lone_unreadable_time_is_reported(read, cell):
    result = read(text(["2024-03-01 09:00", cell, "2024-03-01 11:00"]))
    assert np.isnan(instants(result)).tolist() == [False, True, False]
    assert "1 unreadable time" in notes(result) and "line 3" in notes(result)


@pytest.mark.parametrize("block", [70, 100_000])
@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d.%m.%y %H:%M"])
def test_a_day_far_down_the_file_shows_the_order(read, monkeypatch, spelling, block):
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", block)
    moments = hourly(12 * 96 + 1, hours=0.25)
    assert instants(read(spelled(moments, spelling), time="timestamp")).tolist() == seconds(moments)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "01/03/2024", "01/04/2024"], "--date-order dmy or mdy"),
        (["01/02/2024", "01/03/2024", "13/04/2024", "01/05/2024"], "cannot be told apart"),
        (["01/02/2024", "13/02/2024", "02/14/2024"], "cannot be told apart"),
        (["24-01-15", "24-01-16", "24-01-17"], "--date-order dmy or ymd"),
        (["23:59:59", "00:00:00"], "cannot be read"),
        (["2024-W01", "2024-W02"], "cannot be read"),
        (["Jan-30", "Jan-31", "Feb-01", "Feb-02"], "cannot be read"),
    ],
)
def test_doubtful_times_are_not_guessed(read, cells, message):
    result = read(text(cells))
    assert result.read == [None]
    assert message in notes(result)


@pytest.mark.parametrize(
    ("order", "day"), [("dmy", (2003, 2, 1)), ("mdy", (2003, 1, 2)), ("ymd", (2001, 2, 3))]
)
def test_the_order_can_be_given(read, order, day):
    assert instants(read(text(["01/02/03"]), date_order=order)).tolist() == seconds(hourly(1, day))


@pytest.mark.parametrize("block", [30, 100_000])
def test_a_pipe_has_times_from_the_row_that_shows_the_order(piped, monkeypatch, block):
    monkeypatch.setattr(inputs, "_BLOCK_BYTES", block)
    days = hourly(35, hours=24)
    result = piped(spelled(days, "%m/%d/%Y"))
    np.testing.assert_array_equal(instants(result), [np.nan] * 12 + seconds(days[12:]))
    assert not notes(result)


def test_later_input_is_read_as_the_earlier_was(read, piped):
    days = hourly(36, hours=24)
    first = read(spelled(days[:31], "%d/%m/%Y %H:%M"), timezone="Asia/Tokyo")
    memory = json.loads(json.dumps(first.memory))
    for reader, part in [(read, days), (read, days[31:]), (piped, days[31:])]:
        result = reader(spelled(part, "%d/%m/%Y %H:%M"), memory=memory)
        assert instants(result).tolist() == seconds(days[31:])
        assert set(offsets(result)) == {9 * 3600}
    with pytest.raises(ValueError, match="made with --timezone Asia/Tokyo"):
        read(text(["2024-05-01 10:00"]), memory=memory, timezone="UTC")
    numbers = read(text([1, 2]), memory=memory)
    assert numbers.read == [None] and "where the state has had dates" in notes(numbers)


def test_a_growing_file_gains_times_and_so_does_a_state_without_a_reading(read):
    days = hourly(20, hours=24)
    first = read(spelled(days[:10], "%d/%m/%Y"))
    assert first.read == [None]
    for _ in range(2):
        grown = read(spelled(days, "%d/%m/%Y"), memory=first.memory)
        assert instants(grown).tolist() == seconds(days[10:])
        for each in (first.memory, *first.memory["files"]):
            each.pop("reading", None)


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        *(("Europe/Berlin", (2024, 3, 31)), ("Europe/Berlin", (2024, 10, 27))),
        *(("Europe/London", (2024, 3, 31)), ("Europe/Dublin", (2024, 10, 27))),
        *(("America/Chicago", (2024, 3, 10)), ("Australia/Sydney", (2024, 4, 6))),
        ("Asia/Jerusalem", (2024, 3, 28)),
    ],
)
def test_abbreviations_keep_the_steps_even_when_the_clocks_change(read, piped, zone, day):
    moments = hourly(60, day, hours=0.5)
    local = [moment.astimezone(zoneinfo.ZoneInfo(zone)) for moment in moments]
    walls = seconds(each.replace(tzinfo=datetime.UTC) for each in local)
    for reader in (read, piped):
        result = reader(spelled(local, "%Y-%m-%d %H:%M:%S %Z"))
        assert set(np.diff(instants(result))) == {1800}
        assert (instants(result) + offsets(result)).tolist() == walls


def test_an_abbreviation_means_what_it_does_in_the_users_zone(read):
    for cell, zone in [("08:00 CST", "Asia/Shanghai"), ("01:00 CET", "Asia/Tokyo")]:
        result = read(text([f"2024-03-01 {cell}"]), timezone=zone)
        assert instants(result).tolist() == seconds(hourly(1))
    with pytest.raises(ValueError, match="IST, which several places use"):
        read(text(["2024-03-01 05:30 IST"]), timezone="Asia/Tokyo")


def test_a_job_that_ignored_abbreviations_keeps_its_clock(read):
    memory = read(text(["2024-02-29 23:00"])).memory
    del memory["reading"]["rules"]
    assert instants(read(text(["2024-03-01 00:00 CET"]), memory=memory)) == seconds(hourly(1))


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%Y%m%d", "%b %d, %Y"])
def test_the_thirtieth_of_february_is_no_date(spelling):
    day = datetime.datetime(2026, 2, 28, tzinfo=datetime.UTC)
    cells = pa.array([day.strftime(spelling), day.strftime(spelling).replace("28", "30")])
    found = read_stamps(cells, spelling.replace(",", "")).instants
    np.testing.assert_array_equal(found, [day.timestamp(), np.nan])


def test_an_int96_date_at_the_end_of_time_is_no_time(read, tmp_path):
    moments = [*hourly(2), datetime.datetime(9999, 12, 31, tzinfo=datetime.UTC)]
    table = pa.table({"at": pa.array(moments, pa.timestamp("us")), "v": [1, 2, 3]})
    pq.write_table(table, tmp_path / "p", use_deprecated_int96_timestamps=True, store_schema=False)
    np.testing.assert_array_equal(instants(read(tmp_path / "p")), [*seconds(moments[:2]), np.nan])


@pytest.mark.parametrize("names", [["day", "time", "v"], ["time", "v", "day"]])
@pytest.mark.parametrize("kind", [pa.date32(), pa.timestamp("us"), pa.string()])
def test_a_stored_day_and_time_of_day_are_one_time(read, tmp_path, names, kind):
    moments = hourly(30)
    days = pa.array([moment.date() for moment in moments]).cast(kind)
    columns = {"day": days, "time": [moment.time() for moment in moments], "v": [1] * 30}
    pq.write_table(pa.table(columns).select(names), tmp_path / "p")
    assert instants(read(tmp_path / "p")).tolist() == seconds(moments)


def test_zones_come_from_python_and_not_from_the_files_that_arrow_reads(read, tmp_path):
    """Arrow has no file for this zone, as it has none for any on a machine without them."""
    (tmp_path / "Nowhere").write_bytes(
        (resources.files("tzdata") / "zoneinfo/Europe/Berlin").read_bytes()
    )
    moments = hourly(3, (2040, 7, 1))
    stored = pa.array(moments, pa.timestamp("s", "UTC")).view(pa.timestamp("s", "Nowhere"))
    pq.write_table(pa.table({"at": stored, "k": ["a"] * 3, "v": [1] * 3}), tmp_path / "p")
    zoneinfo.reset_tzpath([tmp_path])
    try:
        results = read(tmp_path / "p"), read(text(seconds(moments)), timezone="Nowhere")
    finally:
        zoneinfo.reset_tzpath()
    for result in results:
        assert (instants(result).tolist(), set(offsets(result))) == (seconds(moments), {7200})


def test_days_and_whole_hours_are_one_time(read):
    moments = hourly(50)
    header, rows = "date,hr,v\n", [f"{each:%Y-%m-%d},{each.hour},1\n" for each in moments]
    result = read([header + "".join(rows[:-1]), header + rows[-1]])
    assert (result.roles.values, instants(result).tolist()) == (["v"], seconds(moments))
    assert read(header + "".join(rows[::25])).roles.values == ["hr", "v"]
