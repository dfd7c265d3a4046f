import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def part(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def test_files_follow_each_other_and_columns_are_matched_by_name(read, tmp_path):
    stored = part(tmp_path / "p", k=["y"], a=[5], b=[6])
    result = read(["k,a,b\nx,1,2\n", "", "B;K;A\n4,5;y;3\noops;x;7\n", stored], key="k")
    assert (result.rows, result.keys) == ([[1, 2], [3, 4.5], [7, None], [5, 6]], [0, 1, 0, 1])
    assert "input1.csv is empty" in result.notes
    assert f"line 3 of {tmp_path}/input2.csv" in result.notes


def test_an_error_names_its_file(read):
    with pytest.raises(ValueError, match=r"input1\.csv: .*no column 'b'"):
        read(["a,b\n1,2\n", "a,c\n1,2\n"])


def test_a_folder_is_read_in_order_and_only_once(read, tmp_path):
    """Parts 0 and 1 hold the same row, and there are more than a state usually remembers."""
    folder = tmp_path / "parts"
    for number in range(20):
        part(folder / f"part-{number}.parquet", v=[max(number, 1)])
    part(folder / "_temporary" / "part-0.parquet", v=[99])
    (folder / "_SUCCESS").touch()
    first = read(folder, stop=1)
    second = read(folder, memory=first.memory)
    assert first.rows + second.rows == [[1], *([number] for number in range(1, 20))]
    part(folder / "another.parquet", v=[20])
    third = read(folder, memory=second.memory)
    assert (third.rows, read(folder, memory=third.memory).rows) == ([[20]], [])


def test_folders_of_a_partition_are_columns(read, tmp_path):
    table = pa.table({"host": ["a/1", "b", None], "year": [2026] * 3, "v": [1, 2, 3]})
    pq.write_to_dataset(table, tmp_path / "set", partition_cols=["year", "host"])
    result = read(tmp_path / "set", key="host")
    assert dict(zip(result.names, result.rows, strict=True)) == {"a/1": [1], "b": [2], "": [3]}
    assert "pass it to --by" in read(tmp_path / "set").notes


@pytest.mark.parametrize("row", ["9,9,9,9\n", "9,9\n"])
def test_a_log_whose_width_changes_is_refused_and_loses_no_row(read, row):
    start = "a,b,c\n" + "1,2,3\n" * 200
    first = read(start, growing=True)
    polled = read(start + row * 3, memory=first.memory, growing=True)
    assert (polled.rows, "line 202 is unfinished" in polled.notes) == ([], True)
    with pytest.raises(
        ValueError, match=r"from line 202, rows have . cells where the header has 3"
    ):
        read(start + row * 110, memory=polled.memory, growing=True)
    mended = read(start + row * 3 + "4,5,6\n", memory=polled.memory, growing=True)
    assert mended.rows == [[None] * 3] * 3 + [[4, 5, 6]]


def test_a_header_that_returns_in_another_order_is_refused(read):
    with pytest.raises(ValueError, match="line 4 repeats the header in another order"):
        read("a,b\n1,20\n1,20\nb,a\n20,1\n20,1\n")


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
@pytest.mark.parametrize("folder", ["lake", "lake/table", "lake/table/data"])
def test_a_table_with_a_log_is_refused(read, tmp_path, log, name, folder):
    part(tmp_path / "lake/table/data/0.parquet", v=[1])
    (tmp_path / "lake/table" / log).parent.mkdir()
    (tmp_path / "lake/table" / log).touch()
    with pytest.raises(ValueError, match=f"{name} table"):
        read(tmp_path / folder)


def test_a_struct_has_dotted_names(read, tmp_path):
    rows = [{"user": 1.5, "tags": {"host": "a"}}, None, {"user": 2.5, "tags": {"host": "b"}}]
    result = read(part(tmp_path / "p", cpu=rows, v=[1, 2, 3]), key="cpu.tags.host")
    assert (result.roles.values, result.names) == (["cpu.user", "v"], ["a", "", "b"])
    assert result.rows == [[1.5, 1], [None, 2], [2.5, 3]]


def test_a_struct_stays_whole_for_a_job_that_had_it_so(read, tmp_path):
    first = read(part(tmp_path / "p", cpu=[[1]], v=[1]))
    later = read(part(tmp_path / "q", cpu=[{"user": 1.5}], v=[2]), memory=first.memory)
    assert (later.roles.values, later.rows) == (["v"], [[2]])
