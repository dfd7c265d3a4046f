import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clipsgd_jax.io.cells import inputs
from clipsgd_jax.io.resuming import by_key, overlap


def export(numbers, title=""):
    rows = (f"{1_770_000_000 + 60 * n},{'ab'[n % 2]},{n}\n" for n in numbers)
    return title + "ts,host,v\n" + "".join(rows)


def values(result):
    return [row[0] for row in result.rows]


def stamped(text):
    """Such as "1:5 2:7", for the value 5 at time 1."""
    return "ts,v\n" + "".join(row.replace(":", ",") + "\n" for row in text.split())


@pytest.mark.parametrize("key", [None, "host"])
@pytest.mark.parametrize(("start", "title"), [(100, ""), (0, "Exported on Tuesday\n")])
def test_rows_up_to_the_last_one_seen_are_skipped_and_counted(read, key, start, title):
    first = read(export(range(1000), "Exported on Monday\n"), key=key)
    second = read(export(range(start, 1100), title), memory=first.memory)
    assert values(second) == list(range(1000, 1100))
    assert f"skipped {1000 - start:,} rows" in second.notes


@pytest.mark.parametrize(
    ("before", "after", "new"),
    [
        ("1:5 2:6 2:7", "2:6 2:7 2:8 3:9", [8, 9]),
        ("1:5 2:6 2:7", "2:8 2:7 2:6 3:9", [8, 9]),
        ("1:5 2:0 2:0", "2:0 2:0 2:0 3:9", [0, 9]),
        ("0:4 1:5 2:", "1:5 2: 3:9", [9]),
        ("0:4 1:5 2:6", "1:5 2:7 3:9", [9]),
        ("0:4 1:5 2:6", "2:7 3:9", [9]),
        ("0:4 1:5 1:3 2:6", "2:7 3:9", [7, 9]),
        ("0:1 3:2 4:3 11:4 13:6", "13:7 20:9", [7, 9]),
        ("0:4 1:5 2:6", "2:6 2:7 3:9", [7, 9]),
        ("0:4 1:5 2:6 2:7", "1:5 2:6 2:8 2:3 3:9", [3, 9]),
        ("1:5 2:6", "3:6 4:6", [6, 6]),
        ("3:7 2:6 1:5", "5:9 4:8 3:7 2:6 1:5", [8, 9]),
        ("1:5 " + "2:0 " * 300, "2:0 " * 302 + "3:9", [0, 0, 9]),
    ],
    ids=[
        "same stamp",
        "reordered",
        "repeated",
        "missing",
        "revised",
        "only the revised",
        "ties in a rotated log",
        "a tie among events",
        "the first tie",
        "a revised tie and a new one",
        "later",
        "newest first",
        "many",
    ],
)
def test_which_rows_are_new(read, before, after, new):
    assert values(read(stamped(after), memory=read(stamped(before)).memory)) == new


def test_each_key_has_its_own_last_row(read):
    first = read("ts,k,v\n1,a,1\n2,a,2\n1,b,3\n1,c,4\n", key="k")
    second = read("ts,k,v\n2,a,2\n3,a,5\n0,d,6\n1,b,3\n2,b,7\n1,c,8\n", memory=first.memory)
    assert values(second) == [5, 6, 7]


def test_the_spelling_may_change(read, tmp_path):
    first = read("date,v\n10/01/2026,1\n11/01/2026,2\n12/01/2026,3\n")
    second = read("v;date\n2;11/01/2026\n3,0;12/01/2026\n4;13/01/2026\n", memory=first.memory)
    pq.write_table(pa.table({"date": ["2026-01-13", "2026-01-14"], "v": [4, 5]}), tmp_path / "p")
    assert values(second) + values(read(tmp_path / "p", memory=second.memory)) == [4, 5]


@pytest.mark.parametrize("rows", ["time,v\n00:00,{}\n23:59,0\n", ",v\n0,{}\n1,0\n", "v\n{}\n0\n"])
def test_times_that_every_file_has_show_no_overlap(read, rows):
    assert values(read([rows.format(1), rows.format(2)])) == [1, 0, 2, 0]


@pytest.mark.parametrize("stop", [1, 2, 3, 4])
def test_a_run_may_stop_within_an_overlap(read, monkeypatch, stop):
    """Host b's rows that were seen come after new rows of host a."""
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", 20)
    files = [export(range(30)), export([*range(10, 80, 2), *range(11, 80, 2)])]
    first = read(files, key="host", stop=stop)
    rest = read(files, memory=first.memory)
    assert values(first) + values(rest) == [*range(30), *range(30, 80, 2), *range(31, 80, 2)]
    assert rest.rows and not read(files, memory=rest.memory).rows


@pytest.mark.parametrize("spare", [1000, -2])
def test_the_rows_of_an_expired_key_are_not_learned_again(read, monkeypatch, spare):
    monkeypatch.setattr(overlap, "_SPARE_KEYS", spare)
    rows = [f"{n},{'old' if n < 5 else 'new'},{n}\n" for n in range(30)]
    first = read("".join(["ts,k,v\n", *rows[:20]]), key="k", expire=3)
    assert list(first.table.numbering.numbers) == ["new"]
    assert values(read("".join(["ts,k,v\n", *rows[2:]]), memory=first.memory)) == [*range(20, 30)]


def minutes(numbers, changed=None, start="2026-03-02T00:00", unit="m"):
    """Each row's value is its number. ``changed`` gives other rows in their place."""
    first = np.datetime64(start)
    rows = ((changed or {}).get(n, f"{first + np.timedelta64(n, unit)},{n}") for n in numbers)
    return "ts,v\n" + "".join(f"{row}\n" for row in rows)


@pytest.fixture(params=["file", "small blocks", "pipe", "pipe by the row"])
def feed(request, read, piped, monkeypatch):
    rows = {"small blocks": 7, "pipe by the row": 1}.get(request.param, inputs._BLOCK_ROWS)

    def feed(content, **options):
        with monkeypatch.context() as patch:
            patch.setattr(inputs, "_BLOCK_ROWS", rows)
            return (piped if "pipe" in request.param else read)(content, **options)

    return feed


@pytest.mark.parametrize("start", [200, 280])
def test_a_revised_bucket_is_learned_once_and_counted(read, feed, start):
    first = read(minutes(range(200, 300), {299: "2026-03-02T04:59,0.5"}))
    second = feed(minutes(range(start, 320)), memory=first.memory)
    assert values(second) == list(range(300, 320))
    assert f"skipped {300 - start} rows that earlier input also held; 1 revised" in second.notes


def test_an_older_export_teaches_nothing(read, feed):
    memory = None
    for start in (0, 2000, 4000):
        memory = read(minutes(range(start, start + 2000)), memory=memory).memory
    again = feed(minutes(range(1000, 1050)), memory=memory)
    assert (again.rows, again.late) == ([], [])


def test_polls_one_after_another_in_one_input(feed):
    polls = [*range(30), *range(10, 40), *range(25, 50)]
    assert values(feed(minutes(polls))) == list(range(50))


@pytest.mark.parametrize("late", [3, 4990])
def test_a_late_row_is_handed_on_once_and_not_learned(read, feed, late):
    first = read(minutes(n for n in range(5000) if n != late))
    export = [*range(10), *range(4980, 5005)]
    second = feed(minutes(export), memory=first.memory)
    assert (values(second), second.late) == (list(range(5000, 5005)), [late])
    assert "1 late row written but not learned" in second.notes
    third = feed(minutes(export[1:]), memory=second.memory)
    assert (third.rows, third.late) == ([], [])


@pytest.mark.parametrize("year", [1970, 2027])
@pytest.mark.parametrize("row", [0, 10, 19, 20])
def test_a_mistyped_year_blocks_nothing(feed, year, row):
    changed = {row: f"{year}-03-02T00:{row:02},{row}"}
    first = feed(minutes(range(20), changed))
    second = feed(minutes(range(20, 30), changed), memory=first.memory)
    third = feed(minutes(range(5, 40), changed), memory=second.memory)
    written = [values(each) + each.late for each in (first, second, third)]
    assert list(map(sorted, written)) == [[*range(20)], [*range(20, 30)], [*range(30, 40)]]
    assert set(first.late + second.late) <= {row}


@pytest.mark.parametrize("year", [2020, 2022])
def test_a_mistyped_year_that_the_series_also_has_loses_neither_row(read, piped, year):
    text = minutes(range(1000), {370: f"{year}-01-05,370"}, "2020-01-01", "D")
    assert values(piped(text)) == values(read(text)) == list(range(1000))


@pytest.mark.parametrize("cut", [2, 4, 6, 7, 9, 10])
@pytest.mark.parametrize("overlap", [0, 12])
def test_the_hour_that_the_clock_repeats_is_learned_twice(read, piped, cut, overlap):
    clock = ["01:30", "01:45", *["02:00", "02:15", "02:30", "02:45"] * 2, "03:00", "03:15"]
    changed = {n: f"2026-10-25 {time},{n}" for n, time in enumerate(clock)}
    first = read(minutes(range(cut), changed))
    second = piped(minutes(range(max(cut - overlap, 0), 12), changed), memory=first.memory)
    assert values(first) + values(second) == list(range(12))


def test_rows_with_no_time_go_with_their_neighbours(read, feed):
    changed = {n: f",{n}" for n in (5, 12, 19, 20)}
    first = read(minutes(range(20), changed))
    assert values(feed(minutes(range(4, 25), changed), memory=first.memory)) == [*range(20, 25)]


@pytest.mark.parametrize("second", ["0:9 1:8 2:7 3:6", "0.01:9 1.2:8 1.7:7 3:6"])
def test_numbers_that_start_again_are_no_overlap(read, second):
    files = [stamped("0:1 1:2 2:3"), stamped(second)]
    assert values(read(files)) == [1, 2, 3, 9, 8, 7, 6]
    assert values(read(files[1], memory=read(files[0]).memory)) == [9, 8, 7, 6]


def test_dates_whose_order_is_open_overlap_too(read):
    days = [f"{day:02}/03/2026,{day}\n" for day in range(1, 20)]
    memory, learned = None, []
    for start, stop in [(0, 5), (2, 9), (6, 15), (3, 19)]:
        result = read("".join(["date,v\n", *days[start:stop]]), memory=memory)
        memory, learned = result.memory, learned + values(result)
    assert learned == list(range(1, 20))


@given(st.lists(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 30)), min_size=1), min_size=1))
def test_the_held_times_are_a_set(blocks):
    held, every = by_key.HeldTimes(), [(key, time) for key in (0, 1) for time in range(-1, 33)]
    for count, block in enumerate(blocks, 1):
        owners, times = np.array(block).T
        held = held.plus(2, owners, 1.7e9 + times / 10)
        owners, times = np.array(every).T
        expected = {pair for each in blocks[:count] for pair in each}
        assert held.holds(owners, 1.7e9 + times / 10).tolist() == [x in expected for x in every]


def test_uneven_times_take_bounded_room_and_keep_their_long_gaps(monkeypatch):
    monkeypatch.setattr(by_key, "_STRETCHES_PER_KEY", (4, 16))
    times = np.random.default_rng(0).uniform(1, 2, 1000).cumsum()
    kept, owners = np.delete(times, slice(300, 400)), np.zeros(1000, int)
    held = by_key.HeldTimes()
    for part in np.split(kept, 9):
        held = held.plus(1, owners[:100], part)
        assert len(held.columns[0]) <= 33
    assert held.holds(owners, times).tolist() == np.isin(times, kept).tolist()


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("middle", [[7], [1234], [7, 7]])
@pytest.mark.parametrize("ends", [[0] * 3000, list(range(3000))], ids=["zeros", "distinct"])
def test_files_alike_at_both_ends_are_both_read(read, tmp_path, kind, middle, ends):
    def saved(column):
        if kind == "csv":
            return "v\n" + "".join(f"{each}\n" for each in column)
        pq.write_table(pa.table({"v": column}), tmp_path / "p", row_group_size=1700)
        return tmp_path / "p"

    first = read(saved([*ends, 0, *ends]))
    second = read(saved(other := [*ends, *middle, *ends]), memory=first.memory)
    assert values(second) == other
    assert values(read(saved([*other, 5]), memory=second.memory)) == [5]
