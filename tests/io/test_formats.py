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

from clipsgd_jax.io import prometheus
from clipsgd_jax.io.columns import Request
from clipsgd_jax.io.files import Files
from clipsgd_jax.io.inputs import Dialect
from clipsgd_jax.io.table import Table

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
        ('[{"v": 1}, {"v": 2}]', "it is an array"),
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
        table = Table(Files(["-"], Dialect()), Request(), give_up=lambda: not next(waits, -1) + 1)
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


def test_fields_may_come_late_or_stay_away(read):
    first = read('{"a": 1, "b": 2}\n' * 1001 + '{"a": 3, "c": 4}\n')
    assert first.rows[-1] == [3, None]
    assert "the first rows lack them: c" in first.notes
    assert read('{"b": 5}\n', memory=first.memory).rows == [[None, 5]]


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
