import datetime
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clipsgd_jax.io.cells import inputs, keys

HOUR = datetime.timedelta(hours=1)


@pytest.mark.parametrize("key", [["host", "metric"], "host,metric"])
def test_several_columns_make_one_key(read, key):
    result = read('host,metric,v\na,x,1\nb,x,2\na,y,3\na,x,4\n"a,b",c,5\na,"b,c",6\n', key=key)
    assert result.keys == [0, 1, 2, 0, 3, 4]
    hosts, metrics = (each.to_pylist() for each in keys.parted(result.table.keys, 2))
    assert (hosts, metrics) == (["a", "b", "a", "a,b", "a"], ["x", "x", "y", "c", "b,c"])
    assert read("metric,host,v\ny,a,7\n", memory=result.memory).keys == [2]
    with pytest.raises(ValueError, match="made with --by host, metric"):
        read("metric,host,v\ny,a,7\n", memory=result.memory, key="host")


def test_a_key_that_lacks_a_column_gets_a_hint(read):
    rows = "".join(f"{n // 4},{'ab'[n % 2]},{'xxyy'[n % 4]},5\n" for n in range(8))
    assert "pass --by host,metric" in read("ts,host,metric,v\n" + rows, key="host").notes


@pytest.mark.parametrize(
    ("cells", "kind", "name"),
    [
        ([uuid.UUID(int=n).bytes for n in (255, 254)], pa.uuid(), str(uuid.UUID(int=255))),
        ([b"\xff", b"\xfe"], pa.binary(), "0xff"),
        ([b"\t", b" "], pa.binary(1), "0x09"),
        ([b"web", b"\xfe"], pa.large_binary(), "web"),
        ([[1], [2]], pa.list_(pa.int8()), "[1]"),
        ([{"a": 1}, {"a": 2}], None, "{'a': 1}"),
        ([10**20, 10**20 + 1], pa.decimal128(38, 0), str(10**20)),
    ],
    ids=str,
)
def test_stored_keys_of_any_type_stay_apart(read, tmp_path, cells, kind, name):
    pq.write_table(pa.table({"k": pa.array(cells * 2, kind), "v": [1] * 4}), tmp_path / "p")
    result = read(tmp_path / "p", key="k")
    assert (result.keys, result.names[0]) == ([0, 1, 0, 1], name)


def timed(text):
    """Such as "a0 b5", for key a at hour 0."""
    rows = (f"{1_770_000_000 + 3600 * int(row[1:])},{row[0]},1\n" for row in text.split())
    return "ts,k,v\n" + "".join(rows)


@pytest.mark.parametrize(
    ("rows", "expire", "numbers"),
    [
        ("a0 b0 a0 b0 b0 a0", 2, [0, 1, 0, 1, 1, 2]),
        ("a0 b0 a2 b3 a4 a7", 2 * HOUR, [0, 1, 0, 2, 0, 3]),
        ("a0 b0 c9000 a1 b1", 2 * HOUR, [0, 1, 2, 0, 1]),
    ],
    ids=["rows", "hours", "one wild time"],
)
def test_an_idle_key_starts_again(read, rows, expire, numbers):
    assert read(timed(rows), key="k", expire=expire).keys == numbers


@pytest.mark.parametrize("expire", [12, 5 * HOUR])
def test_numbers_are_bounded_and_depend_on_the_rows_alone(read, monkeypatch, expire):
    monkeypatch.setattr(keys, "SPARE_NUMBERS", 4)
    chance = np.random.default_rng(0)
    names = np.arange(400) // 4 + chance.integers(6, size=400)
    hours = np.arange(400) // 3 + chance.integers(3, size=400)
    text = timed(" ".join(f"{chr(0x4E00 + k)}{h}" for k, h in zip(names, hours, strict=True)))
    whole = read(text, key="k", expire=expire)
    assert max(whole.keys) < 25 < len(set(names))
    owners = {}
    for _, piece in whole.batches[0].pieces():
        for number in piece.restarted:
            del owners[number]
        for number, name in zip(piece.key_numbers, piece.key.to_pylist(), strict=True):
            assert owners.setdefault(number, name) == name
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", 37)
    parts = [read(text, key="k", expire=expire, stop=1)]
    while parts[-1].rows:
        parts.append(read(text, memory=parts[-1].memory, stop=1))
    assert [number for part in parts for number in part.keys] == whole.keys


def test_expiry_may_be_added_to_a_state_and_turned_off(read):
    first = read(timed("a0 b0"), key="k")
    second = read(timed("a10 a11 a12 a13 a14"), memory=first.memory, expire=2 * HOUR)
    assert second.table.numbering.numbers == {"a": 0}
    assert read(timed("a50 b50"), memory=second.memory, expire=0).keys == [0, 2]


@pytest.mark.parametrize(
    ("options", "message"), [({"expire": 5}, "needs --by"), ({"key": "k", "expire": HOUR}, "dates")]
)
def test_expiry_needs_keys_and_for_a_duration_dates(read, options, message):
    with pytest.raises(ValueError, match=message):
        read("step,k,v\n1,a,5\n2,a,6\n", **options)
