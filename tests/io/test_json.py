"""JSON arrays, and fields that the first rows lack."""

import json

import pytest

from clipsgd_jax.io.cells import inputs

EARLY = [{"ts": n, "cpu": {"user": 1}, "mem": {"free": 2}, "note": None} for n in range(1100)]
LATE = [{"ts": 1100, "mem": {"user": 7}, "note": "slow", "error": "timeout"}]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_objects_is_a_table(read, piped, indent):
    rows = [{"at": "2026-03-01", "cpu": {"user": 1.5}}, {"cpu": {"user": "2"}, "at": "2026-03-02"}]
    for reader in (read, piped):
        result = reader("\ufeff" + json.dumps(rows, indent=indent))
        assert (result.roles.values, result.rows) == (["cpu.user"], [[1.5], [2]])
        assert result.times == ["2026-03-01", "2026-03-02"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"v": 1}, {"v": 2}', "not one whole JSON array"),
        ("[]", "is empty"),
        ('{"n": 2, "data": [{"v": 1}, {"v": 2}]}', "array of rows inside"),
        ("[{}]", "is empty"),
    ],
)
def test_an_array_that_cannot_be_used_says_why(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("write", [lines, json.dumps])
def test_a_late_field_in_a_file_is_judged_by_its_own_values(read, write):
    result = read(write(EARLY + LATE))
    assert result.roles.values == ["cpu.user", "mem.free", "mem.user"]
    assert result.rows == [[1, 2, None]] * 1100 + [[None, None, 7]]
    assert "note (text), error (text)" in result.notes
    assert read(write(EARLY + LATE), columns=["mem.user"]).rows[-1] == [7]


@pytest.mark.parametrize("write", [lines, json.dumps])
def test_a_later_file_may_lack_a_field(read, write):
    first = read(write([{"a": 1, "b": 2}]))
    assert read(write([{"b": 5}]), memory=first.memory).rows == [[None, 5]]


@pytest.mark.parametrize("block", [50, 100_000])
def test_a_late_number_on_a_pipe_must_be_named(piped, monkeypatch, block):
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", block)
    content = lines([{"a": 1}] * 1099 + [{"a": 2, "b": 3, "error": "timeout"}])
    with pytest.raises(ValueError, match=r"'b' first appears on line 1,100.*--columns"):
        piped(content)
    assert piped(content, columns=["a,b"]).rows[-2:] == [[1, None], [2, 3]]
    assert "the first rows lack them: b, error" in piped(content, columns=["a"]).notes
    assert "no line has the field c" in piped(content, columns=["a", "c"]).notes


def test_a_log_that_gains_a_number_stops_a_job_but_not_one_of_the_first_release(read):
    first, grown = read(lines([{"a": 1}])), lines([{"a": 1}, {"a": 2, "b": 3}])
    with pytest.raises(ValueError, match="'b' first appears on line 2"):
        read(grown, memory=first.memory)
    assert read(grown, memory=first.memory, columns=["a"]).rows == [[2]]
    del first.memory["roles"]["skips_late_fields"]
    assert read(grown, memory=first.memory).rows == [[2]]
