import csv
import errno
import fcntl
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clipsgd_jax.io import checkpoint
from clipsgd_jax.io.resuming.journal import Journal
from clipsgd_jax.io.writers import csv_header, csv_rows, numbers, open_output


def written(texts, values):
    batch = pa.record_batch([pa.array(texts, pa.string()), numbers(np.array(values))], ["k", "v"])
    return list(csv.reader(io.StringIO(csv_rows(batch, ",").decode(), newline="")))


def test_formulas_are_text_and_negative_numbers_are_numbers():
    risky = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", '=HYPERLINK("x","y")', "-1+1"]
    rows = written([*risky, "-5", "-1.5e3", "a=b"], [-2.5] * 10)
    assert [row[0] for row in rows] == [f"'{text}" for text in risky] + ["-5", "-1.5e3", "a=b"]
    assert {row[1] for row in rows} == {"-2.5"}
    assert csv_header(["=a", "b,c"], ",") == b'\'=a,"b,c"\n'


@given(st.lists(st.tuples(st.text('a,"\n\ré '), st.floats(allow_infinity=False)), min_size=1))
def test_the_csv_module_reads_back_every_cell(table):
    texts, values = zip(*table, strict=True)
    rows = written([f"x{text}" for text in texts], values)
    assert [row[0][1:] for row in rows] == list(texts)
    np.testing.assert_equal([float(row[1] or "nan") for row in rows], list(values))


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failed_run_leaves_the_earlier_output(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(KeyError), open_output(tmp_path / name, ["v"]) as writer:
        writer.write(pa.record_batch([[1.0]], ["v"]))
        raise KeyError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def append(out, job, values, undo=None):
    """Write each value as a job would, and return where the output ended before them."""
    with open_output(out, ["v"], journal=Journal(out.with_name(job)), undo=undo) as writer:
        undo = writer.commit()
        for value in values:
            writer.write(pa.record_batch([[value]], ["v"]))
    return undo


def stored(out):
    read = pyarrow.parquet.read_table if out.is_dir() else pyarrow.csv.read_csv
    return read(out)["v"].to_pylist()


@pytest.mark.parametrize("name", ["o.csv", "o.csv.gz", "o.parquet"])
@pytest.mark.parametrize("unsaved", [[], [2, 3]])
def test_a_killed_job_cuts_off_its_own_rows_but_never_anothers(tmp_path, name, unsaved):
    append(out := tmp_path / name, "a", [1])
    undo = append(out, "a", [7, 8])
    append(out, "a", unsaved, undo)
    append(out, "b", [4])
    with pytest.raises(ValueError, match="something else has written"):
        append(out, "a", [5], undo)
    assert stored(out) == [1, *unsaved, 4]


def test_a_write_that_a_kill_cut_short_is_told_from_anothers(tmp_path):
    append(out := tmp_path / "o.csv", "a", [1])
    undo = append(out, "a", [123456789])
    out.write_text("v\n1\n123")
    append(out, "a", [123456789], undo)
    out.write_text("v\n1\n123")
    append(out, "b", [4])
    with pytest.raises(ValueError, match="something else has written"):
        append(out, "a", [], undo)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("name", ["o.csv", "o.parquet"])
def test_a_write_error_names_its_file(tmp_path, name):
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(OSError, match=f"No space.*{name}"):
        append(tmp_path / name, "a", [1])


def test_a_full_sync_is_used_where_it_exists_and_its_failure_names_the_file(tmp_path, monkeypatch):
    calls = []

    def refuse(_, *command):
        calls.append(command)
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(OSError, match=r"job\.state'"):
        checkpoint.write(tmp_path / "job.state", {}, [])
    assert calls == [(51,), ()]


def test_control_codes_do_not_reach_a_terminal():
    ours, theirs = os.openpty()
    with open_output(Path(os.ttyname(theirs)), ["k\x07"]) as writer:
        writer.write(pa.record_batch([["\x1b[2J\x9bé"]], ["k\x07"]))
    shown = b""
    while shown.count(b"\n") < 2:
        shown += os.read(ours, 100)
    os.close(ours), os.close(theirs)
    assert shown.decode().split() == [r"k\x07", r"\x1b[2J\x9bé"]


@pytest.mark.parametrize("name", ["o.csv", "o.parquet"])
@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("fsync", errno.EINVAL),
        ("fsync", errno.ENOTSUP),
        ("chmod", errno.EINVAL),
        ("chmod", errno.EPERM),
        ("fchmod", errno.EINVAL),
    ],
)
def test_a_file_system_may_lack_syncs_and_permissions(tmp_path, monkeypatch, name, call, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, call, refuse)
    for value in (1, 2):
        with checkpoint.locked(state := tmp_path / "s"):
            append(tmp_path / name, "s", [value])
            checkpoint.write(state, {"value": value}, [], locked=True)
    assert (stored(tmp_path / name), checkpoint.read(state)[0]["value"]) == ([1, 2], 2)


def test_a_state_is_locked_and_saved_without_fcntl(tmp_path):
    program = (
        "import sys; sys.modules['fcntl'] = None\n"
        "from pathlib import Path; from clipsgd_jax.io import checkpoint\n"
        "with checkpoint.locked(state := Path(sys.argv[1])):\n"
        "    checkpoint.write(state, {'value': 1}, [], locked=True)\n"
        "    checkpoint.locked(state).__enter__()"
    )
    line = [sys.executable, "-c", program, tmp_path / "s"]
    assert b"in use by another process" in subprocess.run(line, capture_output=True).stderr
    assert checkpoint.read(tmp_path / "s")[0]["value"] == 1
