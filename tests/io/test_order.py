"""Dated rows reach a model in time order. Each row's value is its place in that order."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clipsgd_jax.io.cells import inputs
from clipsgd_jax.io.tables import order

START, HOUR = np.datetime64("2026-03-01T00:00"), np.timedelta64(1, "h")
SHUFFLED = np.random.default_rng(0).permutation(300).tolist()


def text(numbers, per_stamp=1):
    rows = (f"{START + HOUR * (n // per_stamp)},{'ab'[n % 2]},{n}\n" for n in numbers)
    return "ts,host,v\n" + "".join(rows)


def learned(result):
    return [row[0] for row in result.rows]


def written(result):
    [batch] = result.batches
    return batch.values[batch.places, 0].tolist()


@pytest.mark.parametrize("key", [None, "host"])
@pytest.mark.parametrize(
    "numbers",
    [range(299, -1, -1), SHUFFLED, [*range(150, 300), *range(150)], [*range(1, 299), 0, 299]],
    ids=["newest first", "shuffled", "halves", "one row"],
)
def test_a_file_is_learned_in_time_order_and_written_in_its_own(read, monkeypatch, key, numbers):
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", 40)
    result = read(text(numbers), key=key)
    assert (learned(result), written(result)) == (list(range(300)), list(numbers))


@pytest.mark.parametrize("overlap", [0, 5])
def test_files_in_any_order_give_each_row_once(read, overlap):
    days = [0, 9, 10, 11, *range(1, 9)]
    result = read([text(range(24 * day, min(24 * day + 24 + overlap, 288))) for day in days])
    assert learned(result) == sorted(written(result)) == list(range(288))
    assert not read([text(range(100, 110))], memory=result.memory).batches


@pytest.mark.parametrize("per_stamp", [1, 30])
def test_the_parts_of_a_folder_may_hold_any_rows(read, tmp_path, per_stamp):
    (folder := tmp_path / "parts").mkdir()
    for name, numbers in zip("fca", np.sort(np.split(np.array(SHUFFLED), 3)), strict=True):
        times = (START + HOUR * (numbers // per_stamp)).astype("M8[s]")
        pq.write_table(pa.table({"ts": times, "v": numbers}), folder / f"{name}.parquet")
    found = np.array(learned(read(folder)))
    assert sorted(found) == list(range(300))
    assert (np.diff(found // per_stamp) >= 0).all()


def test_tables_one_below_the_other_lose_no_row(read, piped):
    stacked = text([*range(0, 200, 2), *range(1, 200, 2)], per_stamp=2)
    assert learned(read(stacked, columns=["v"])) == list(range(200))
    with pytest.raises(ValueError, match="runs backwards at line 102"):
        piped(stacked, columns=["v"])


def test_polls_in_one_file_with_a_row_that_the_first_missed(read):
    result = read(text([*range(20), *range(21, 30), *range(10, 40)]))
    assert learned(result) == list(range(40))


def test_an_unordered_export_may_overlap_the_state(read):
    first = read(text(n for n in range(100) if n != 70))
    second = read(text(n for n in SHUFFLED if n >= 50), memory=first.memory)
    assert (learned(second), second.late) == (list(range(100, 300)), [70])
    assert "skipped 49 rows" in second.notes


@pytest.mark.parametrize(
    "numbers", [[1, 0], range(299, -1, -1), SHUFFLED, [*range(9, 99), 1, 2, 3]]
)
def test_a_pipe_that_runs_backwards_is_refused(piped, numbers):
    with pytest.raises(ValueError, match="ts runs backwards at line"):
        piped(text(numbers))


def test_a_straggler_on_a_pipe_is_late(piped):
    result = piped(text([*range(30), 31, 30, 32]))
    assert (learned(result), result.late) == ([*range(30), 31, 32], [30])


def test_only_unordered_input_has_a_limit(read, monkeypatch):
    monkeypatch.setattr(order, "MAX_UNORDERED_ROWS", 299)
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", 40)
    with pytest.raises(ValueError, match="limit of 299 rows that can be put in order"):
        read(text(SHUFFLED))
    by_host = [*range(0, 300, 2), *range(1, 300, 2)]
    mistyped = text(range(300)).replace("2026-03-05T00", "2062-03-05T00")
    for result, numbers in [
        (read(text(by_host), key="host"), by_host),
        (read([text(range(200)), text(range(100, 300))]), range(300)),
        (read(mistyped), range(300)),
    ]:
        assert learned(result) == list(numbers)
        assert len(result.batches) > 5


def test_ignored_times_move_no_row(read, piped):
    for feed in (read, piped):
        assert learned(feed(text(SHUFFLED), ignore_times=True)) == SHUFFLED


@pytest.mark.parametrize(
    ("times", "keys", "places"),
    [
        (["2026-03-02", "2026-03-01"], "aa", [1, 0]),
        (["2026-03-02", "2026-03-01", "2026-03-03", "2026-03-02"], "abab", [0, 1, 2, 3]),
        (["2026-03-02", "2026-03-01", "2026-03-01", "2026-03-02"], "abab", [1, 2, 0, 3]),
        (["2026-10-25T02:30:00+02:00", "2026-10-25T02:10:00+01:00"], "aa", [0, 1]),
        (["30/01/2026", "31/01/2026", "01/02/2026"], "aaa", [0, 1, 2]),
        (["01/02/2026", "31/01/2026"], "aa", [1, 0]),
        (["12/01/2026", "01/02/2026"], "aa", [0, 1]),
        (["3/2/2026 1:00 PM", "3/2/2026 11:00 AM"], "aa", [1, 0]),
        (["2 Mar 2026", "28 Feb 2026"], "aa", [1, 0]),
        (["1700000060", "1700000000"], "aa", [1, 0]),
        (["23:59:59", "00:00:00"], "aa", [0, 1]),
        (["2024-01-01", "2023-01-01", "2022-01-01", "2021-01-01"], "aaaa", [3, 2, 1, 0]),
    ],
)
def test_order_in_any_spelling(read, times, keys, places):
    rows = "".join(f"{time},{key},1\n" for time, key in zip(times, keys, strict=True))
    assert read("timestamp,k,v\n" + rows, key="k").times == [times[place] for place in places]


def test_an_order_that_depends_on_the_day_and_month_is_refused(read):
    with pytest.raises(ValueError, match="--date-order dmy or mdy"):
        read("date,v\n03/03/2026,1\n01/02/2026,2\n02/01/2026,3\n")


def test_partitions_with_the_same_times_lose_no_row(read, tmp_path):
    times = (START + HOUR * (np.arange(40) // 2)).astype("M8[s]")
    table = pa.table({"ts": times, "host": ["a", "b"] * 20, "v": np.arange(40)})
    pq.write_to_dataset(table, tmp_path / "set", partition_cols=["host"])
    assert learned(read(tmp_path / "set", columns=["v"])) == list(range(40))


def test_exports_in_the_wrong_order_may_overlap_within_a_stamp(read):
    result = read([text(range(18, 40), per_stamp=10), text(range(20), per_stamp=10)])
    assert sorted(learned(result)) == list(range(40))
