"""Rows of several series are refused without --by, and those of one series are not."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

START = np.datetime64("2026-03-02T00:00:00")


def table(seconds, **columns):
    if seconds is not None:
        columns = {"time": START + np.asarray(seconds).astype("m8[s]")} | columns
    rows = zip(*columns.values(), strict=True)
    return "\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)]) + "\n"


def noise(count, size=1.0):
    return np.round(np.random.default_rng(0).normal(0, size, count), 3)


ROW = np.arange(240)
TURN, MINUTE = ROW % 2, ROW // 2 * 60
HOST = np.array(["web", "db"])[TURN]
LEVELS = np.array([2400, 24_000])[TURN] + noise(240, 30)
LONG = np.arange(3000)

SEVERAL = {
    "stamped apart": table(MINUTE + 7 * TURN, host=HOST, v=LEVELS),
    "at one level": table(MINUTE + 7 * TURN, host=HOST, v=noise(240)),
    "evenly staggered": table(MINUTE + 30 * TURN, host=HOST, v=LEVELS),
    "at the same times": table(MINUTE, host=HOST, v=noise(240)),
    "at any times": table(np.cumsum(1 + np.abs(noise(240, 60))), host=HOST, v=LEVELS),
    "without times": table(None, host=HOST, v=LEVELS),
    "numbered": table(MINUTE, host=TURN + 101, v=noise(240)),
    "numbered and stamped apart": table(MINUTE + 7 * TURN, host=TURN + 101, v=noise(240)),
    "one after the other": table(LONG % 1500 * 60, host=np.repeat(["a", "b"], 1500), v=noise(3000)),
    "one begins late": table(
        np.where(LONG < 2000, LONG, 1000 + LONG // 2) * 60,
        host=np.where((LONG >= 2000) & (LONG % 2 == 1), "b", "a"),
        v=noise(3000),
    ),
}


@pytest.mark.parametrize("content", SEVERAL.values(), ids=SEVERAL)
def test_several_series_are_refused_until_an_option_settles_it(read, content):
    with pytest.raises(ValueError, match=r"pass --by host to .* --columns v to"):
        read(content)
    assert len(read(content, key="host").table.keys) == 2
    assert read(content, columns=["v"]).roles.keys == []


def test_the_refusal_names_every_column_of_the_key(piped):
    metric = np.array(["cpu", "ram"])[ROW // 2 % 2]
    with pytest.raises(ValueError, match="pass --by host,metric to"):
        piped(table(ROW // 4 * 60, host=HOST, metric=metric, v=LEVELS))


def test_a_file_for_each_host_is_refused_and_a_renamed_host_is_not(read):
    first = table(ROW * 60, host=["a"] * 240, v=noise(240))
    with pytest.raises(ValueError, match="pass --by host to"):
        read([first, table(ROW * 60 + 7, host=["b"] * 240, v=noise(240))])
    assert len(read([first, table((ROW + 240) * 60, host=["b"] * 240, v=ROW)]).rows) == 480


def test_a_folder_for_each_host_is_refused(read, tmp_path):
    columns = {"time": START + MINUTE.astype("m8[s]"), "host": TURN, "v": LEVELS}
    pq.write_to_dataset(pa.table(columns), tmp_path / "set", partition_cols=["host"])
    with pytest.raises(ValueError, match="pass --by host to"):
        read(tmp_path / "set")


WEEK = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
OPEN = ROW[ROW % 7 < 5]
ONE = {
    "weekdays": table(ROW * 86_400, day=WEEK[ROW % 7], v=100 * (ROW % 7) + noise(240)),
    "business days": table(
        OPEN * 86_400, day=WEEK[OPEN % 7], v=100 * (OPEN % 7) + noise(len(OPEN))
    ),
    "shifts": table(ROW * 43_200, shift=np.array(["night", "day"])[TURN], v=LEVELS),
    "grades": table(ROW * 60, grade=np.where(noise(240) > 0, "high", "low"), v=noise(240)),
    "a state": table(ROW * 60, state=np.where(ROW // 30 % 2, "on", "off"), v=ROW // 30 % 2 * 900),
    "a new name": table(LONG * 60, host=np.repeat(["a", "b"], 1500), v=noise(3000)),
    "events": table(ROW // 6, method=np.where(noise(240) > 0, "GET", "PUT"), v=noise(240)),
    "identified events": table(ROW // 3, request=[f"r-{row}" for row in ROW], v=noise(240)),
    "counts in events": table(ROW // 3, size=np.abs(noise(240, 20)).astype(int), v=noise(240)),
}


@pytest.mark.parametrize("content", ONE.values(), ids=ONE)
def test_one_series_with_a_column_that_describes_it(read, content):
    assert len(read(content).rows) == content.count("\n") - 1


def test_a_host_may_be_a_feature(read):
    content = table(MINUTE, host=HOST, v=LEVELS)
    assert read(content, target="v", takes_words=True).roles.values == ["host"]
