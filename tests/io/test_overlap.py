import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clipsgd_jax.io import inputs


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
    assert second.table.backwards is None


@pytest.mark.parametrize(
    ("before", "after", "new"),
    [
        ("1:5 2:6 2:7", "2:6 2:7 2:8 3:9", [8, 9]),
        ("1:5 2:6 2:7", "2:8 2:7 2:6 3:9", [8, 9]),
        ("1:5 2:0 2:0", "2:0 2:0 2:0 3:9", [0, 9]),
        ("0:4 1:5 2:", "1:5 2: 3:9", [9]),
        ("0:4 1:5 2:6", "1:5 2:7 3:9", [5, 7, 9]),
        ("1:5 2:6", "3:6 4:6", [6, 6]),
        ("3:7 2:6 1:5", "5:9 4:8 3:7 2:6 1:5", [9, 8]),
        ("1:5 " + "2:0 " * 300, "2:0 " * 302 + "3:9", [0, 0, 9]),
    ],
    ids=[
        "same stamp",
        "reordered",
        "repeated",
        "missing",
        "revised",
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
    assert values(second) == [5, 6, 7, 8]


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


def test_the_rows_of_an_expired_key_are_not_learned_again(read):
    rows = [f"{n},{'old' if n < 5 else 'new'},{n}\n" for n in range(30)]
    first = read("".join(["ts,k,v\n", *rows[:20]]), key="k", expire=3)
    assert list(first.table.numbering.numbers) == ["new"]
    assert values(read("".join(["ts,k,v\n", *rows[2:]]), memory=first.memory)) == [*range(20, 30)]
