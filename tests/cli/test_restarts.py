import gzip
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import clipsgd_jax as cs
from clipsgd_jax.cli import saved
from clipsgd_jax.io import checkpoint
from clipsgd_jax.io.cells import inputs, keys

pytestmark = pytest.mark.slow

VALUES = np.random.default_rng(0).normal(100, 3, 4000).round(2)
LINES = ["ts,k,v\n"] + [f"{n},k{n % 3},{value}\n" for n, value in enumerate(VALUES)]
TRACK = [sys.executable, "-m", "clipsgd_jax", "track"]


def grow(rows, unfinished=""):
    Path("log.csv").write_text("".join(LINES[: rows + 1]) + unfinished)


def contents(name):
    path = Path(name)
    return [file.read_bytes() for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


def test_following_a_log_prints_the_header_and_the_new_rows(clipsgd):
    grow(40)
    header, *rows = clipsgd("track log.csv --by k").out.splitlines()
    grow(0)
    assert clipsgd("track log.csv --by k --state s").status == 0
    grow(20, LINES[21][:-3])
    first = clipsgd("track log.csv --by k --state s")
    assert first.out.splitlines() == [header, *rows[:20]]
    assert "line 22 is unfinished" in first.err
    assert clipsgd("track log.csv --by k --state s").out.splitlines() == [header]
    grow(30)
    assert clipsgd("track log.csv --state s").out.splitlines() == [header, *rows[20:30]]
    grow(0)
    assert clipsgd("track log.csv --state s").out.splitlines() == [header]
    Path("log.csv").write_text("".join([LINES[0], *LINES[31:41]]))
    assert clipsgd("track log.csv --state s").out.splitlines() == [header, *rows[30:]]


@pytest.mark.parametrize("out", ["o.csv", "o.csv.gz", "o.parquet"])
@pytest.mark.parametrize("command", ["track log.csv --by k", "fit log.csv --target v --columns ts"])
def test_an_output_is_continued(clipsgd, command, out):
    for rows in (20, 20, 40):
        grow(rows)
        assert clipsgd(f"{command} --state s --out {out}").status == 0
    clipsgd(f"{command} --out whole-{out}")
    read = {"o.csv": Path.read_text, "o.parquet": pq.read_table}.get(
        out, lambda path: gzip.decompress(path.read_bytes())
    )
    assert read(Path(out)) == read(Path(f"whole-{out}"))
    assert Path(out).is_dir() == (out == "o.parquet")


@pytest.mark.parametrize("out", ["o.csv", "o.csv.gz", "o.parquet"])
def test_a_stop_before_any_save_resumes_to_the_same_bytes(clipsgd, monkeypatch, out):
    """The disk is left as a kill would leave it just before each save in turn."""
    grow(300)
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", 70)
    clipsgd(f"track log.csv --by k --state whole --out whole-{out}")
    monkeypatch.setattr(saved.StateFile, "is_due", True)
    write, line = checkpoint.write, f"track log.csv --by k --state s --out {out}"
    for allowed in range(6):
        saves = iter(range(allowed))

        def failing(*arguments, saves=saves, **options):
            if next(saves, None) is None:
                raise OSError("the disk is full")
            write(*arguments, **options)

        monkeypatch.setattr(checkpoint, "write", failing)
        assert "the disk is full" in clipsgd(line).err
        monkeypatch.setattr(checkpoint, "write", write)
        if allowed and out != "o.parquet":
            with Path(out).open("ab") as file:
                file.write(b"half a ro")
        assert clipsgd(line).status == 0
        assert contents(out) == contents(f"whole-{out}")
        Path("s").unlink()
        shutil.rmtree(out) if Path(out).is_dir() else Path(out).unlink()


def test_overlapping_exports_give_each_row_and_alarm_once(clipsgd):
    lines = [*LINES[1:501], "500,k2,9000\n", *LINES[502:1101]]
    for name, rows in {"whole": lines, "a": lines[:1000], "b": lines[100:]}.items():
        Path(name).write_text("".join([LINES[0], *rows]))
    whole = clipsgd("track whole --by k")
    assert (len(whole.rows), whole.rows[500]["v_alarm"]) == (1100, "1")
    clipsgd("track a --by k --state s --out o.csv")
    assert "skipped 900 rows" in clipsgd("track b --state s --out o.csv").err
    assert Path("o.csv").read_text() == whole.out == clipsgd("track a b --by k").out


def test_a_key_that_takes_over_a_number_starts_afresh_across_restarts(clipsgd, monkeypatch):
    """Each key holds one value for six rows, so nothing but a fresh state estimates it exactly."""
    monkeypatch.setattr(keys, "SPARE_NUMBERS", 1)
    lines = ["ts,k,v\n"] + [f"{n},k{n // 6},{100 * (n // 6)}\n" for n in range(90)]
    for stop in (20, 51, 91):
        Path("log.csv").write_text("".join(lines[:stop]))
        clipsgd("track log.csv --by k --expire 8 --state s --out o.csv")
    whole = clipsgd("track log.csv --by k --expire 8")
    assert Path("o.csv").read_text() == whole.out
    np.testing.assert_array_equal(whole.column("v_estimate"), np.arange(90) // 6 * 100)
    assert "2 keys and 13 that expired" in whole.err
    assert len(cs.load("s").params) <= 4


def test_rows_that_make_a_long_run_fail_are_not_used_up(clipsgd, monkeypatch):
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", 100)
    monkeypatch.setattr(saved.StateFile, "is_due", True)
    grow(1000, "1,k0,oops\n" * 1500)
    assert "mostly unreadable" in clipsgd("track log.csv --state s --out o.csv").err
    grow(1200)
    assert clipsgd("track log.csv --state s --out o.csv").status == 0
    assert Path("o.csv").read_text() == clipsgd("track log.csv").out


def test_real_kills(tmp_path):
    lines = [f"{n - 1},k0,900\n" if n % 200 == 199 else line for n, line in enumerate(LINES)]
    (tmp_path / "log.csv").write_text("".join(lines))
    program = (
        "from clipsgd_jax.cli import main, runtime; runtime.configure()\n"
        "from clipsgd_jax.cli import saved; from clipsgd_jax.io.cells import inputs\n"
        "inputs._BLOCK_ROWS, saved._SECONDS_BETWEEN_SAVES = 20, 0.02; main.main()"
    )

    def start(name):
        line = f"track log.csv --state {name} --out {name}.csv --incidents {name}.jsonl".split()
        return subprocess.Popen(
            [sys.executable, "-c", program, *line], cwd=tmp_path, stderr=subprocess.DEVNULL
        )

    assert start("whole").wait() == 0
    whole, out, chance = (
        (tmp_path / "whole.csv").read_bytes(),
        tmp_path / "killed.csv",
        random.Random(0),
    )
    for third in range(3):
        process, size = start("killed"), len(whole) * (third + chance.random()) / 4
        while process.poll() is None and not (out.exists() and out.stat().st_size > size):
            time.sleep(0.001)
        process.kill()
        process.wait()
    assert start("killed").wait() == 0
    assert out.read_bytes() == whole
    incidents = (tmp_path / "whole.jsonl").read_bytes()
    assert (tmp_path / "killed.jsonl").read_bytes() == incidents
    assert b'"closed"' in incidents


def test_a_pipe_is_answered_row_by_row_and_saved_on_ctrl_c(clipsgd):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*TRACK, "-", "--state", "s"], text=True, bufsize=1, **pipes) as process:
        process.stdin.write("v\n5000\n")
        assert process.stdout.readline().startswith("v,v_estimate")
        assert process.stdout.readline() == "5000,5000,0,0,0\n"
        process.stdin.write("oops\n")
        assert process.stdout.readline() == ",5000,0,0,0\n"
        Path("other.csv").write_text("v\n1\n")
        assert "in use by another process" in clipsgd("track other.csv --state s").err
        while not Path("s").exists():  # A quiet pipe is saved as well.
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert "Traceback" not in process.stderr.read()
    assert cs.load("s").params.tolist() == [5000]


def test_a_closed_output_ends_cleanly(tmp_path):
    (tmp_path / "log.csv").write_text("v\n" + "7\n" * 30_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": tmp_path}
    with subprocess.Popen([*TRACK, "log.csv", "--state", "s"], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert b"rror" not in process.stderr.read()
    assert process.returncode == 0
    assert cs.load(tmp_path / "s").params.tolist() == [7]


@pytest.mark.parametrize("closing", ["2>&-", "2> >(true)"])
def test_the_rows_come_although_standard_error_is_closed(tmp_path, closing):
    (tmp_path / "log.csv").write_text("v\n7\n")
    line = ["bash", "-c", f'"$@" {closing}', "bash", *TRACK, "log.csv"]
    assert subprocess.check_output(line, cwd=tmp_path).splitlines()[1:] == [b"7,7,0,0,0"]


def damage(how):
    document, arrays = checkpoint.read(Path("s"))
    if how == "newer":
        checkpoint.write(Path("s"), document | {"version": checkpoint.VERSION + 1}, arrays)
    elif how == "misfit":
        checkpoint.write(Path("s"), document, [array[..., None] for array in arrays])
    elif how == "cut":
        Path("s").write_bytes(Path("s").read_bytes()[:-30])
    elif how == "output":
        Path("o.csv").write_text("something,else\n")
    elif how == "wider":
        grow(20, "1,k0,5,6\n" * 110)
    elif how == "unreadable":
        grow(20, "1,k0,oops\n" * 110)
    elif how == "columns":
        Path("log.csv").write_text("ts,k,w\n1,a,2\n")


@pytest.mark.parametrize(
    ("how", "command", "message"),
    [
        ("newer", "track", "newer"),
        ("misfit", "track", "do not fit"),
        ("cut", "track", "damaged"),
        ("output", "track", "o.csv has other columns"),
        ("columns", "track", "other columns"),
        ("wider", "track", "from line 22, rows have 4 cells"),
        ("unreadable", "track", "mostly unreadable"),
        (None, "track --patience 7", "patience"),
        (None, "track --joint", "joint"),
        (None, "track --direction up", "direction"),
        (None, "track --labels v", "cannot be --labels"),
        (None, "track --incidents o.csv", "same file as --out"),
        (None, "track --by k", "no --by"),
        (None, "fit --target v", "made by clipsgd track"),
    ],
)
def test_a_refusal_overwrites_nothing(clipsgd, how, command, message):
    grow(20)
    clipsgd("track log.csv --state s --out o.csv")
    grow(40)
    damage(how)
    before = contents("s"), contents("o.csv")
    result = clipsgd(f"{command} log.csv --state s --out o.csv")
    assert result.status == 1
    assert len(result.err.splitlines()) == 1 or how in ("wider", "unreadable")
    assert message in result.err.splitlines()[-1]
    assert (contents("s"), contents("o.csv")) == before


def test_an_ambiguous_number_can_be_settled_and_the_run_finished(clipsgd, monkeypatch):
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", 500)
    Path("log.csv").write_text("v\n" + "900\n" * 2000 + '"1,200"\n')
    assert "line 2,002 is ambiguous" in clipsgd("track log.csv --state s --out o.csv").err
    assert clipsgd("track log.csv --state s --out o.csv --decimal .").status == 0
    assert np.loadtxt("o.csv", delimiter=",", skiprows=1)[:, 0].tolist() == [900] * 2000 + [1200]


def test_a_version_1_state_continues(clipsgd):
    """The fixture has read ``log.csv`` but for its last two rows; see ``make_state_v1.py``."""
    fixtures = Path(__file__).parent / "fixtures"
    shutil.copy(fixtures / "state-v1.npz", "s")
    assert checkpoint.read(Path("s"))[0]["version"] == 1
    result = clipsgd(f"track {fixtures}/log.csv --state s")
    assert [(row["host"], row["load_alarm"]) for row in result.rows] == [("web", "0"), ("db", "1")]
    np.testing.assert_allclose(result.column("load_estimate"), [5000.5, 7], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "output", ["--out o.csv", "--out o.csv.gz", "--incidents o.csv", "--incidents o.jsonl"]
)
def test_a_new_state_does_not_write_an_output_a_second_time(clipsgd, output):
    grow(300, "300,k0,9000\n")
    clipsgd(f"track log.csv {output}")
    before = contents(name := output.split()[1])
    for _ in range(2):
        result = clipsgd(f"track log.csv {output} --state s")
        assert (result.status, contents(name)) == (1, before)
        assert f"{name} already has rows" in result.err


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("out", ["", "--out o.csv"])
def test_exports_without_a_final_newline_lose_no_row(clipsgd, size, out):
    printed = []
    for start in (1, 1 + size, 1 + 2 * size):
        Path("export.csv").write_text("".join([LINES[0], *LINES[start : start + size]]).rstrip())
        for _ in range(2):
            printed += clipsgd(f"track export.csv --by k --state s {out}").out.splitlines()[1:]
    grow(3 * size)
    written = Path("o.csv").read_text().splitlines()[1:] if out else printed
    assert written == clipsgd("track log.csv --by k").out.splitlines()[1:]
    Path("s").unlink()
    assert clipsgd(f"track export.csv --by k --state s {out}").status == (1 if out else 0)


@pytest.mark.parametrize("out", ["o.csv", "o.parquet"])
@pytest.mark.parametrize("cut", [1, 2, 5, 8])
def test_half_a_line_that_was_taken_for_a_row_is_taken_back(clipsgd, out, cut):
    line = "track log.csv --by k --state {} --out {} --incidents {}.jsonl"
    for rows, unfinished in [(200, LINES[201][:-cut])] * 2 + [(210, LINES[211][:-cut]), (220, "")]:
        grow(rows, unfinished)
        assert clipsgd(line.format("s", out, "s")).status == 0
    clipsgd(line.format("whole", f"whole-{out}", "whole"))
    read = pq.read_table if out == "o.parquet" else Path.read_text
    assert read(Path(out)) == read(Path(f"whole-{out}"))
    assert contents("s.jsonl") == contents("whole.jsonl")
    assert not Path(".s.before").exists()


@pytest.mark.parametrize(("age", "rows"), [(0, 20), (3600, 21)])
def test_a_line_that_is_plainly_cut_waits_while_its_file_is_being_written(clipsgd, age, rows):
    grow(20, "20,k2,10")
    os.utime("log.csv", (time.time() - age,) * 2)
    clipsgd("track log.csv --by k --state s --out o.csv")
    assert len(Path("o.csv").read_text().splitlines()) == 1 + rows


def test_half_a_line_is_not_learned_although_it_was_printed(clipsgd):
    grow(20, "20,k2,100.1")
    assert len(clipsgd("track log.csv --by k --state s").rows) == 21
    grow(20, "20,k2,100.15\n21,k0,100.2")
    whole = clipsgd("track log.csv --by k").rows
    assert clipsgd("track log.csv --state s").rows == whole[20:21]
