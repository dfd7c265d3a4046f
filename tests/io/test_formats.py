import bz2
import contextlib
import gzip
import io
import json
import lzma
import os
import sys
import zipfile

import pyarrow as pa
import pyarrow.feather
import pytest

from clipsgd_jax.io.cells.columns import Request
from clipsgd_jax.io.cells.inputs import Dialect
from clipsgd_jax.io.formats import prometheus
from clipsgd_jax.io.formats.files import Files
from clipsgd_jax.io.tables.table import InputTable

CSV = b"k,v\na,1.5\nb,2\n"


def zipped(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def feather():
    pyarrow.feather.write_feather(pa.table({"k": ["a", "b"], "v": [1.5, 2]}), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [bz2.compress(CSV), lzma.compress(CSV), zipped(a=CSV), feather()],
    ids=["bzip2", "xz", "zip", "Feather"],
)
def test_containers_are_read_and_their_damage_is_named(read, content, request):
    first = read(content)
    assert (first.rows, read(content, memory=first.memory).rows) == ([[1.5], [2]], [])
    with pytest.raises(ValueError, match=f"{request.node.callspec.id} file"):
        read(content[:-9])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pa.compress(CSV, "zstd", asbytes=True), "Zstandard format"),
        (zipped(a=CSV, b=CSV), "zip archive of 2 files"),
        (zipped(**{"[Content_Types].xml": b""}), "workbook"),
        (gzip.compress(feather()), "Feather data, which must be a file"),
        ('[{"v": 1}, [2]]', "not an array of objects .item 2"),
        ('{\n  "v": 1,\n  "u": 2\n}\n', "one JSON object on each line"),
        ("{'v': 1}\n{'v': 2}\n", "line 1: Expecting property name"),
    ],
    ids=range(7),
)
def test_what_is_not_read_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress])
@pytest.mark.parametrize(("header", "row"), [(b"v\n", b"%d\n"), (b"", b'{"v": %d}\n')])
def test_a_pipe_gives_each_row_as_it_arrives(monkeypatch, pack, header, row):
    output, entry = os.pipe()
    with io.FileIO(output) as file, io.FileIO(entry, "w") as pipe:
        monkeypatch.setattr(sys, "stdin", file)
        pipe.write(pack(header + row % 1))
        waits = iter(range(50))
        table = InputTable(
            Files(["-"], Dialect()), Request(), give_up=lambda: not next(waits, -1) + 1
        )
        with contextlib.closing(table.batches()) as batches:
            for value in (1, 2, 3):
                arrived = (batch for _, batch in zip(range(50), batches, strict=False) if batch)
                assert next(arrived).values.tolist() == [[value]]
                pipe.write(pack(row % (value + 1)))
        pipe.close()
        list(table.source.blocks())


def test_json_lines_have_dotted_names_and_cells_as_they_were_typed(read):
    lines = [
        '{"at": "2026-03-01", "who": {"id": 12345678901234567891}, "cpu": {"user": 1.5}}',
        '{"cpu": {"user": "2.5"}, "who": {"id": 12345678901234567892}, "at": "2026-03-02"}',
        "",
        '{"at": "2026-03-03", "who": {"id": "\\ud800"}, "cpu": null, "tags": [1, 2]}',
        '{"at": "2026-03-04", "who": {"id": 12345678901234567891}, "cpu": {"user": NaN}}',
        '{"at": "2026-03-05", "who": {"id": 1}, "cpu.user": 1, "cpu": {"user": 2}}',
        '{"at": "2026-03-06", "who": {"id": 1}, "cp',
    ]
    result = read("\ufeff" + "\r\n".join(lines), key="who.id")
    assert (result.roles.values, result.roles.time) == (["cpu.user"], "at")
    assert result.rows == [[1.5], [2.5], *[[None]] * 4]
    assert (result.keys[:4], result.lines) == ([0, 1, 2, 0], [1, 2, 4, 5, 6, 7])
    assert "2 rows of broken JSON taken as missing: lines 6, 7" in result.notes


def test_a_json_log_may_be_caught_at_any_byte(read):
    whole = "".join(f'{{"ts": {n}, "v": {n}.25}}\n' for n in range(3))
    for cut in range(whole.index("\n") + 1, len(whole)):
        first = read(whole[:cut], growing=True)
        assert first.rows + read(whole, memory=first.memory).rows == [[0.25], [1.25], [2.25]]


def reply(steps, **more):
    def series(host, code, level):
        values = [[1_770_000_000.5 + 60 * step, str(level + step)] for step in steps]
        return {"metric": {"host": host, "__name__": "hits", "code": code}, "values": values}

    data = {"resultType": "matrix", "result": [series("a", "200", 10), series("b", "500", 20)]}
    return {"status": "success", "data": data} | more


@pytest.mark.parametrize("layout", [{}, {"indent": 2, "sort_keys": True}])
def test_a_prometheus_reply_is_keyed_by_its_labels(read, piped, layout):
    result = read(json.dumps(reply(range(2), warnings=["partial"]), **layout))
    assert (result.rows, result.keys) == ([[10], [20], [11], [21]], [0, 1, 0, 1])
    assert result.names[:2] == ['hits{code="200",host="a"}', 'hits{code="500",host="b"}']
    assert result.read[0].instants.tolist()[1:3] == [1_770_000_000.5, 1_770_000_060.5]
    assert "Prometheus warns: partial" in result.notes
    assert piped(json.dumps(reply(range(1, 3)), **layout), memory=result.memory).rows == [
        [12],
        [22],
    ]
    assert read(json.dumps(reply([0]), **layout), key="host").names == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(reply([0]))[:-5], "not one whole Prometheus reply"),
        (json.dumps(reply([0])) * 2, "not one whole Prometheus reply"),
        (json.dumps(reply([])), "no rows"),
        (json.dumps(reply([0])).replace("values", "histograms"), "histogram_quantile"),
        (json.dumps(reply([0])).replace("1770000000.5", '"noon"'), "not a Prometheus range reply"),
        ('{"status":"error","errorType":"bad_data","error":"parse error"}', "Prometheus: parse"),
        (json.dumps(reply(range(100))), "passes the limit"),
    ],
    ids=range(7),
)
def test_a_reply_that_cannot_be_used_says_why(read, monkeypatch, content, message):
    monkeypatch.setattr(prometheus, "MAX_REPLY_BYTES", 2000)
    with pytest.raises(ValueError, match=message):
        read(content)


def test_what_a_server_says_of_its_reply_is_passed_on(read):
    notes = read(json.dumps({"isPartial": True} | reply([0], infos=["not a counter"]))).notes
    assert "warning: the reply is partial" in notes and "Prometheus notes: not a counter" in notes


def test_infinite_samples_are_missing_however_many(read):
    answer = reply(range(30))
    first = answer["data"]["result"][0]
    infinite = [[time, "+Inf"] for time, _ in first["values"]]
    answer["data"]["result"][1:] = [{"metric": {"le": each}, "values": infinite} for each in "12"]
    result = read(json.dumps(answer))
    assert result.rows == [row for step in range(30) for row in ([10 + step], [None], [None])]
    assert "60 infinite values taken as missing" in result.notes


@pytest.mark.parametrize("key", [None, "host"])
def test_long_labels_that_differ_only_at_the_end_stay_apart(read, key):
    answer = reply(range(2))
    for series, ending in zip(answer["data"]["result"], "12", strict=True):
        series["metric"] = {"host": "q" * 1500 + ending}
    assert read(json.dumps(answer), key=key).keys == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "page", ["# HELP up Is up.\n# TYPE up gauge\nup 1\n", 'up{job="a"} 1\nup{job="b",x="y"} 0\n']
)
def test_a_metrics_page_is_refused_by_name(read, page):
    with pytest.raises(ValueError, match="/metrics page"):
        read(page)
