import datetime
import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clipsgd_jax.io.cells import inputs, keys

CLEAN = "time,host,load,hits\n2026-03-01,a,1.5,1200\n2026-03-02,b,-2.25,30\n2026-03-03,a,3,4000\n"
ROWS = [[1.5, 1200], [-2.25, 30], [3, 4000]]
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("4000", "4.000"),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200").replace("4000", "4 000"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "padded": CLEAN.replace(",", " , "),
    "title": "Load report\n\n" + CLEAN,
    "padded title": "Load report,,,\n,,,\n" + CLEAN,
    "title with a date": "Exported,2026-03-04\n" + CLEAN,
    "comments": "# from: a, b\n# rows: 3\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "group names": "Where,,What,\n" + CLEAN,
    "units row": f"{HEADER}\n,,%,1/s\n{BODY}",
    "units in cells": CLEAN.replace("1.5", "1.5 ms")
    .replace("25,", "25 ms,")
    .replace(",3,", ",3ms,"),
    "declared separator": "sep=;\n" + GERMAN,
    "fence": f"```csv\n{CLEAN}```\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "no last newline": CLEAN.rstrip(),
    "totals": CLEAN + "Total,,2.25,5230\n",
    "two files joined": CLEAN.replace("2026-03-03", f"{HEADER}\n2026-03-03"),
    "line break in a cell": CLEAN.replace(",b,", ',"b\nand c",'),
    "minus sign": CLEAN.replace("-2.25", "−2.25"),
    "full-width digits": CLEAN.replace("1.5", "１．５"),
    "exponent": CLEAN.replace("1200", "1.2E+03"),
    "row numbers": f",{HEADER}\n" + "".join(f"{n},{row}\n" for n, row in enumerate(BODY.split())),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_files_as_people_save_them(read, content):
    result = read(content, key="HOST")
    assert (result.roles.values, result.roles.time) == (["load", "hits"], "time")
    assert result.rows == ROWS
    assert result.times == ["2026-03-01", "2026-03-02", "2026-03-03"]
    assert result.keys == [0, 1, 0]


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        (BODY, ["column_3", "column_4"], ROWS),
        ("Load report\n" + BODY, ["column_3", "column_4"], ROWS),
        ("\ufeff5\n6\n", ["column_1"], [[5], [6]]),
        ("1.5,2\n3.5,4\n", ["column_1", "column_2"], [[1.5, 2], [3.5, 4]]),
        ("1,5;2,5\n3,5;4\n", ["column_1", "column_2"], [[1.5, 2.5], [3.5, 4]]),
        ("1700000000,5\n1700000060,6\n", ["column_2"], [[5], [6]]),
        (
            "oops,1,2\n3,4,5\n6,7,8\n",
            ["column_1", "column_2", "column_3"],
            [[None, 1, 2], [3, 4, 5], [6, 7, 8]],
        ),
        ("value\n12,5\n13\n14,25\n", ["value"], [[12.5], [13], [14.25]]),
        ("Load report\nvalue\n1\n2\n", ["value"], [[1], [2]]),
        ("value\noops\n1\n2\n3\n", ["value"], [[None], [1], [2], [3]]),
        ('value\nNA\n1\n\n""\n2\n', ["value"], [[None], [1], [None], [2]]),
        ("a,b\n1,\n2,3\n", ["a", "b"], [[1, None], [2, 3]]),
        ("a,b\n1,2\n3,4\n", ["a", "b"], [[1, 2], [3, 4]]),
        ("a,b\nNA,null\n1,2\n", ["a", "b"], [[None, None], [1, 2]]),
        ("a,a\n1,2\n", ["a", "a_2"], [[1, 2]]),
        ("host,v\nx,oops\nx,1\ny,2\ny,3\n", ["v"], [[None], [1], [2], [3]]),
        ("date,50,99\n2026-01-01,1,2\n2026-01-02,3,4\n", ["50", "99"], [[1, 2], [3, 4]]),
        ("0,1,2\n0.5,1.5,2.5\n", ["0", "1", "2"], [[0.5, 1.5, 2.5]]),
        ("host,5xx\nx,1\ny,2\n", ["5xx"], [[1], [2]]),
        ("1m,5m,15m\n0.5,1.5,2.5\n1,2,3\n", ["1m", "5m", "15m"], [[0.5, 1.5, 2.5], [1, 2, 3]]),
        ("Interval,60\n\nhost,v\nx,1\ny,2\nx,3\n", ["v"], [[1], [2], [3]]),
        ("tags,v\na;b,1\nc;d,2\n", ["v"], [[1], [2]]),
        ("ip,v\n192.168.100.200,1.250\n10.0.0.1,2.500\n", ["v"], [[1.25], [2.5]]),
        ("ip,v\n192.168.100.200,1.250\n192.168.100.201,2.500\n", ["v"], [[1.25], [2.5]]),
        ("time,v\n9,1\n2,2\n7,3\n1,4\n", ["time", "v"], [[9, 1], [2, 2], [7, 3], [1, 4]]),
        ("time,v\n1,1\n2,2\n7,3\n", ["v"], [[1], [2], [3]]),
        ("NA\n5\n", ["column_1"], [[None], [5]]),
        ("v\n5 ms\n0\n6 ms\n", ["v"], [[5], [0], [6]]),
        (
            'a,b\n1.5,"1,200"\n2.5,"13,00"\n3.5,"1,400"\n',
            ["a", "b"],
            [[1.5, 1200], [2.5, None], [3.5, 1400]],
        ),
        ("price\n$5\n$6.50\n-$2\n", ["price"], [[5], [6.5], [-2]]),
        ("a,b\n1,2\n3,4 \n10²,6\n", ["a", "b"], [[1, 2], [3, 4], [None, 6]]),
    ],
)
def test_headers_and_their_absence(read, content, names, rows):
    result = read(content)
    assert (result.roles.values, result.rows) == (names, rows)


@pytest.mark.parametrize(
    ("content", "message", "option", "first"),
    [
        ('a,b\nx,"1,200"\n', "'1,200' on line 2 .*--decimal", {"decimal": "."}, 1200),
        ("a;b\nx;1,200\n", "--decimal", {"decimal": ","}, 1.2),
        ("a;b\nx;1.200\n", "--decimal", {"decimal": ","}, 1200),
        ("v\n1,200\n1,300\n", "--decimal", {"decimal": "."}, 1200),
        ("12,5\n17,25\n", "--delimiter", {"decimal": ","}, 12.5),
        ("12,5\n17,25\n", "--delimiter", {"delimiter": ","}, 12),
        ("a b\n7 100\n8 105\n", "--delimiter space", {"delimiter": " "}, 7),
        ("a\tb\nx\t1.200\ny\t950\n", "--decimal", {"decimal": ","}, 1200),
        ("a,b\nZoë,7\n".encode("cp1252"), "line 2 .*--encoding", {"encoding": "cp1252"}, 7),
        ("a,b\nx,7\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, 7),
        ("a,b\nx,7\n".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, 7),
        ("a,b\n7,1 kg\n8,900 ms\n9,800 ms\n", "mixes units.*--columns", {"columns": ["a"]}, 7),
        ("a,b\n7,1\n8,x\n9,y\n", "mostly unreadable.*--columns", {"columns": ["a"]}, 7),
    ],
)
def test_a_message_names_the_option_that_settles_it(read, content, message, option, first):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **option).rows[0][0] == first


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("a,b\n", {}, "header but no rows"),
        (CLEAN, {"columns": ["laod"]}, "no column 'laod'.*did you mean 'load'"),
        (CLEAN, {"columns": ["host"]}, "'host' is mostly unreadable"),
        (CLEAN, {"columns": ["load"], "key": "load"}, "two roles"),
        (CLEAN, {"encoding": "klingon"}, "not a known"),
        (GERMAN, {"decimal": "."}, "check --decimal"),
        ("a,b\nx,y\nz,w\n", {}, "no column holds numbers"),
        ("day,v\n2026-01-01,1,200\n2026-01-02,1,300\n", {}, "2 names, but line 2 has 3"),
        ("v\n" + "1\n" * 1500 + "x\n" * 3000, {}, "mostly unreadable: 3,000"),
        (gzip.compress(CLEAN.encode())[:-9], {}, "unfinished gzip"),
        (b"PK\x03\x04...", {}, "unfinished zip"),
        (b"PAR1\x15 and then nothing", {}, "not a readable Parquet"),
        ("v\n1\n" + "9" * 3_000_000, {}, "line 3 is longer than the limit"),
        ("a," * 20_000 + "\n" + "1," * 20_000, {}, "limit is 10,000"),
        ("k,v\n" + "k" * 2000 + ",1\n", {"key": "k"}, "limit"),
    ],
    ids=range(16),
)
def test_refusals(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_too_many_keys(read, monkeypatch):
    monkeypatch.setattr(keys, "MAX_KEYS", 2)
    with pytest.raises(ValueError, match="limit of 2 keys"):
        read("k,v\na,1\nb,2\nc,3\n", key="k")


def test_late_surprises_keep_their_rows_and_lines(read):
    result = read("k,v\n" + "a,1\n" * 100_000 + "a,3.7\n\na,oops\na,inf\na,NULL\na,2\n")
    assert result.rows[100_000:] == [[3.7], [None], [None], [None], [2]]
    assert "2 bad cells in v taken as missing, such as 'oops': lines 100004, 100005" in result.notes
    assert "missing values: 3 in v" in result.notes


@pytest.mark.parametrize("fault", ["b,7,7,7", "b,7", '"b,7,7', 'b,"7,7', 'b,7,"7'])
def test_a_ragged_row_costs_that_row_alone(read, fault):
    good = [f"a,{n},{n}.5" for n in range(300)]
    result = read("\n".join(["k,x,y", *good[:100], fault, *good[100:102], fault, *good[102:]]))
    assert result.lines == list(range(2, 304))
    assert [row for row in result.rows if row != [None, None]] == [[n, n + 0.5] for n in range(300)]
    assert "2 rows with the wrong number of cells or a stray quote" in result.notes
    assert "lines 102, 105" in result.notes


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block", [1, 7, 23, 600])
def test_blocks_may_end_anywhere(read, monkeypatch, end, block):
    lines = ["k,v"] + ['"é', 'f",1', "", "g,2", '"h,3', "g,4", "g,5,5"] * 30
    monkeypatch.setattr(inputs, "_BLOCK_BYTES", block)
    result = read(end.join(lines) + end, key="k")
    assert result.rows == [[1], [2], [None], [4], [None]] * 30
    assert result.lines == [start + n for start in range(2, 212, 7) for n in (0, 3, 4, 5, 6)]


def test_a_column_without_values_yet_is_kept(read):
    assert read("a,b\n" + "1,\n" * 2000 + "1,5\n").rows[-1] == [1, 5]
    assert "b (empty)" in read("a,b\n1,\n2,\n").notes


def test_keys_are_text_and_accents_have_one_form(read):
    result = read("k,v\n007,1\n7,2\n\u00e9,3\ne\u0301,4\n 7 ,5\nNA,6\n", key="k")
    assert result.keys == [0, 1, 2, 2, 1, 3]


def test_long_format_without_a_key_gets_a_hint(read):
    assert "--by host" in read("ts,host,v\n1,a,5\n1,b,6\n2,a,5\n2,b,7\n", columns=["v"]).notes
    assert "--by" not in read(CLEAN).notes


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        ("ab" * 20, "classify"),
        ("01" * 3, "classify"),
        ("12" * 20, "classify"),
        ("012" * 9, "regress"),
        ("3" * 30, "regress"),
    ],
)
def test_the_task_follows_the_target(read, labels, task):
    assert read("x,y\n" + "".join(f"1.5,{y}\n" for y in labels), target="y").roles.task == task


def test_parquet_keeps_its_types(read, tmp_path):
    days = [datetime.date(2026, 3, day) for day in (1, 2, 3)]
    columns = {
        "day": days,
        "host": pa.array(["a", None, "a"]).dictionary_encode(),
        "load": pa.array([1.5, None, np.inf], pa.float32()),
        "hits": pa.array([2**63, 1, 2], pa.uint64()),
        "typed": ["1,5", "x", "2"],
        "took": pa.array([1500, 0, None], pa.duration("ms")),
        "nested": [[1], [], [2]],
    }
    pq.write_table(pa.table(columns), tmp_path / "table")
    result = read(tmp_path / "table", key="host")
    assert result.rows == [[1.5, 2.0**63, 1.5, 1.5], [None, 1, None, 0], [None, 2, 2, None]]
    assert (result.times, result.keys) == (days, [0, 1, 0])
    assert "nested (nested)" in result.notes
    assert "row 3" in result.notes


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("host,200,404\na,5,1\nb,6,2\na,5,1\n", ["200", "404"]),
        ("id,2024,2025\n1,5,1\n2,6,2\n3,5,1\n", ["id", "2024", "2025"]),
        ("a,200,404\nb,210,415\nc,190,420\n", ["column_2", "column_3"]),
    ],
)
def test_a_header_of_codes_or_years_is_not_data(read, content, names):
    result = read(content)
    assert (result.roles.values, len(result.rows)) == (names, 3)
