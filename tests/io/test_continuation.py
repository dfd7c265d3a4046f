import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def log(start, stop, end="\n"):
    return f"ts,v{end}" + "".join(f"{n},{n}.5{end}" for n in range(start, stop))


@pytest.fixture(params=["plain", "gzip", "utf-16", "parquet"])
def follow(request, read, tmp_path):
    """Read the given rows in one of the formats, continuing from an earlier result."""

    def follow(start, stop, earlier=None, edit=None):
        text, options = log(start, stop).replace(f"\n{edit},", f"\n{edit},9"), {}
        memory = earlier and json.loads(json.dumps(earlier.memory))
        content = gzip.compress(text.encode()) if request.param == "gzip" else text
        if request.param == "utf-16":
            content, options = text.encode("utf-16"), {"encoding": "utf-16"}
        if request.param == "parquet":
            content, times = tmp_path / "log.parquet", list(range(start, stop))
            values = [time + 0.5 + (time == edit) for time in times]
            pq.write_table(pa.table({"ts": times, "v": values}), content, row_group_size=700)
        return read(content, memory=memory, growing=True, **options)

    return follow


@pytest.mark.parametrize("done", [3, 2000])
def test_a_grown_file_gives_only_its_new_rows(follow, done):
    first = follow(0, done)
    unchanged = follow(0, done, first)
    grown = follow(0, done + 2, unchanged)
    assert (unchanged.rows, grown.rows) == ([], [[done + 0.5], [done + 1.5]])
    assert grown.lines == [first.lines[-1] + 1, first.lines[-1] + 2]


@pytest.mark.parametrize("length", [5, 2000, 3000])
def test_a_rotated_file_is_read_whole_and_the_old_one_is_remembered(follow, length):
    rotated = follow(5000, 5000 + length, follow(0, 2000))
    assert len(rotated.rows) == length
    assert follow(0, 2001, rotated).late == [2000.5]


def test_new_input_from_an_earlier_time_is_skipped(follow):
    assert "skipped 40 rows" in follow(50, 90, follow(0, 100)).notes


@pytest.mark.parametrize(("stop", "edit"), [(1500, None), (2100, 1999)])
def test_a_cut_or_edited_file_is_refused(follow, stop, edit):
    with pytest.raises(ValueError, match="cut or edited"):
        follow(0, stop, follow(0, 2000), edit)


def test_a_long_header_does_not_make_two_files_alike(read):
    header = ",".join(f"column_with_a_long_name_{n}" for n in range(300)) + "\n"
    first = read(header + ",".join("1" * 300) + "\n")
    assert read(header + ",".join("2" * 300) + "\n", memory=first.memory).rows == [[2] * 300]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_file_may_be_caught_at_any_byte(read, end):
    whole = log(0, 3, end) + f'3,"4.5{end}"{end}4,77.25{end}'
    for cut in range(len(log(0, 1, end)), len(whole)):
        first = read(whole[:cut], growing=True)
        second = read(whole, memory=first.memory, growing=True)
        assert first.rows + second.rows == [[0.5], [1.5], [2.5], [4.5], [77.25]]
        assert first.lines + second.lines == [2, 3, 4, 5, 7]


def test_new_input_is_matched_by_name(read):
    first = read("k,a,b\nx,1,2\ny,1,2\n", key="k")
    second = read("B;K;A\n4,5;y;3\n6;z;5\n", memory=first.memory)
    assert (second.rows, second.keys) == ([[3, 4.5], [5, 6]], [1, 2])
    assert read("x,7,8\n", memory=first.memory).rows == [[7, 8]]


def test_the_decimal_mark_is_remembered(read):
    first = read("k;v\nx;1,5\n")
    assert read("k;v\nx;1.200\n", memory=first.memory).rows == [[1200]]
    assert read("k;v\nx;1,5\nx;1,200\n", memory=first.memory).rows == [[1.2]]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a,c\n1,2\n", {}),
        ("a,b,c\n1,2,3\n", {}),
        ("a,b\n1,2\n", {"columns": ["a"]}),
        ("a,b\n5,6\n", {"key": "a"}),
    ],
)
def test_other_columns_are_refused(read, content, options):
    with pytest.raises(ValueError, match="the state was made with"):
        read(content, memory=read("a,b\n1,2\n").memory, **options)
