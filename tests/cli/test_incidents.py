"""Incidents in the summary, in ``--incidents`` and in the plot, on programs that others compile."""

import contextlib
import csv
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import clipsgd_jax as cs
from clipsgd_jax.cli import incident_file, saved, streaming
from clipsgd_jax.io import checkpoint, writers
from clipsgd_jax.io.cells import inputs, keys

pytestmark = pytest.mark.slow

TIMES = np.arange(1500)
HOSTS = np.array(["=a", "b\x1b[2J", "c"])[TIMES % 3]
# The noise is bounded and has no long runs, so that only what is planted alarms.
NOISE = np.random.default_rng(0).uniform(0, 1, len(TIMES)).round(3) * (-1) ** TIMES
VALUES = 100 + NOISE
VALUES[[600, 603, 606, 901, 1499]] = 120, 9000, 160, 20, 300


@pytest.fixture
def log(write):
    def log(rows=slice(None), **more):
        columns = {"ts": TIMES, "k": HOSTS, "v": VALUES} | more
        return write("m.csv", **{name: column[rows] for name, column in columns.items()})

    return log


def lines(name, *fields):
    with Path(name).open(newline="") as file:
        rows = map(json.loads, file) if name.endswith(".jsonl") else csv.DictReader(file)
        return [tuple(row[field] for field in fields) for row in rows]


def listed(result):
    return [re.split("  +", line.strip()) for line in result.err.splitlines() if line[:2] == "  "]


def test_an_incident_is_told_as_it_opens_and_closes(clipsgd, log):
    log()
    result = clipsgd("track m.csv --by k --bands --incidents i.jsonl")
    assert lines("i.jsonl", "status", "k", "start", "peak", "end", "reason", "value") == [
        ("opened", "=a", "600", "600", None, "spike", 120),
        ("closed", "=a", "600", "603", "603", "spike", 9000),
        ("opened", "b\x1b[2J", "901", "901", None, "drop", 20),
        ("closed", "b\x1b[2J", "901", "901", "901", "drop", 20),
        ("opened", "c", "1499", "1499", None, "spike", 300),
    ]
    header, *rows = listed(result)
    assert " ".join(header) == "start end series reason direction peak value expected band score"
    assert [row[:7] for row in rows] == [
        ["600", "603", "v [=a]", "spike", "up", "603", "9000"],
        ["901", "901", r"v [b\x1b[2J]", "drop", "down", "901", "20"],
        ["1499", "still open", "v [c]", "spike", "up", "1499", "300"],
    ]
    for *_, value, expected, band, _ in rows:
        lower, upper = map(float, band.split(" to "))
        assert lower < float(expected) < upper and not lower <= float(value) <= upper
    direct = cs.track(VALUES[:, None], time=TIMES, keys=TIMES % 3)
    np.testing.assert_array_equal(result.column("v_firing"), direct.firing[:, 0])
    assert result.column("v_firing")[[597, 600, 601, 603, 606, 897]].tolist() == [0, 1, 0, 1, 1, 0]


def test_a_change_starts_at_its_own_typed_time_in_any_run(clipsgd, write):
    stamps = np.array(
        [
            f"{day + 13}.01.2024 {hour:02}:{minute:02}"
            for day in range(2)
            for hour in range(24)
            for minute in range(60)
        ]
    )[:1500]
    values = 100 + NOISE + 0.8 * (TIMES >= 1000)
    write("m.csv", ts=stamps, v=values)
    found = clipsgd("track m.csv --incidents whole.csv").column("v_alarm").argmax()
    [_, (start, before, after, recovered)] = lines(
        "whole.csv", "start", "before", "after", "recovered"
    )
    assert start in stamps[995:1004] and found > 1006 and recovered == "0"
    assert (float(before), float(after)) == pytest.approx((100, 100.8), abs=0.15)
    for rows in (1005, found + 1, 1500):
        write("m.csv", ts=stamps[:rows], v=values[:rows])
        clipsgd("track m.csv --state s --incidents parts.csv")
    assert Path("parts.csv").read_text() == Path("whole.csv").read_text()


@pytest.mark.parametrize("out", ["o.csv", "o.parquet"])
def test_a_running_job_keeps_the_columns_that_it_began_with(clipsgd, log, monkeypatch, out):
    line = f"track m.csv --by k --bands --state s --out {out} --incidents i.csv"
    log(slice(800))
    with monkeypatch.context() as patch:
        former = {"v_outlier", "before", "after", "slope", "recovered"}
        for module in (streaming, incident_file):
            patch.setattr(module, "open_output", without(former))
        clipsgd(line)
    log()
    clipsgd(line)
    table = (pd.read_csv if out == "o.csv" else pd.read_parquet)(out)
    assert len(table) == 1500 and table.columns[-1] == "v_firing"
    assert pd.read_csv("i.csv").shape == (5, 14)


def without(columns):
    """An ``open_output`` that leaves some columns out."""

    @contextlib.contextmanager
    def opened(path, names, **options):
        names = [name for name in names if name not in columns]
        with writers.open_output(path, names, **options) as writer:
            yield writer

    return opened


def test_min_change_and_outliers(clipsgd, log):
    log()
    result = clipsgd("track m.csv --by k --bands --min-change 100%")
    assert np.flatnonzero(result.column("v_alarm")).tolist() == [603, 1499]
    assert result.column("v_outlier")[[600, 603, 606, 901, 1499]].all()
    assert result.column("v_outlier").mean() < 0.01


def test_a_users_text_stays_text(clipsgd, write):
    write("m.csv", ts=TIMES, status=HOSTS, **{"@v": VALUES})
    for name in ("i.csv", "i.jsonl"):
        assert "\x1b" not in clipsgd(f"track m.csv --by status --incidents {name}").err
    assert lines("i.csv", "status", "status_2", "series")[0] == ("opened", "'=a", "'@v")
    assert b"\x1b" not in Path("i.jsonl").read_bytes()


@pytest.mark.parametrize(("direction", "alarms"), [("up", [600, 1499]), ("down", [901])])
def test_a_direction_is_kept_by_the_state(clipsgd, log, direction, alarms):
    log(slice(100))
    clipsgd(f"track m.csv --by k --direction {direction} --state s")
    log()
    result = clipsgd("track m.csv --state s")
    assert result.column("ts")[result.column("v_alarm") > 0].tolist() == alarms


def test_fit_takes_a_direction(clipsgd, write):
    x = np.random.default_rng(1).normal(size=1200)
    write("m.csv", x=x, y=3 * x + VALUES[:1200])
    clipsgd("fit m.csv --target y --direction down --incidents i.csv")
    assert lines("i.csv", "series", "start", "reason") == [("y", "line 903", "drop")] * 2


def test_a_wrong_label_is_told_by_its_name(clipsgd, write):
    write("m.csv", x=NOISE[:1200], y=np.where(TIMES[:1200] == 1000, "=up", "down"))
    result = clipsgd("fit m.csv --target y --incidents i.csv")
    told = lines("i.csv", "start", "reason", "value", "expected")
    assert told[0] == ("line 1002", "unexpected label", "'=up", "down")
    assert listed(result)[1][3] == "unexpected label"
    assert set(listed(result)[1][-3:-1]) == {"=up", "down"}


GAP = ~((HOSTS == "=a") & (TIMES > 300) & (TIMES < 450))
STOP = ~((HOSTS == "c") & (TIMES > 1202))


def test_silences_are_listed_and_raise_no_alarm(clipsgd, log):
    log(GAP & STOP, v=100 + NOISE)
    result = clipsgd("track m.csv --by k --bands --incidents i.csv")
    assert not result.column("v_alarm").any() and not result.column("v_firing").any()
    assert lines("i.csv", "status", "k", "start", "end", "reason") == [
        ("opened", "'=a", "300", "", "silence"),
        ("closed", "'=a", "300", "450", "silence"),
        ("opened", "c", "1202", "", "silence"),
    ]
    assert listed(result)[1:] == [
        ["300", "450", "v [=a]", "silence"],
        ["1202", "still open", "v [c]", "silence"],
    ]


@pytest.mark.parametrize("name", ["i.csv", "i.jsonl"])
def test_restarts_give_the_same_bytes(clipsgd, log, monkeypatch, name):
    """Runs end inside a silence, an incident and its lull, and after a key has stopped."""
    log(GAP & STOP)
    clipsgd(f"track m.csv --by k --incidents whole-{name}")
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", 70)
    for stop in (100, 400, 420, 602, 605, 650, 650, 902, 1400, 1500):
        log(GAP & STOP & (stop > TIMES))
        assert clipsgd(f"track m.csv --by k --state s --incidents {name}").status == 0
    assert Path(name).read_bytes() == Path(f"whole-{name}").read_bytes()
    assert len(lines(name, "status")) == 7


def test_a_stop_before_any_save_resumes_to_the_same_bytes(clipsgd, log, monkeypatch):
    log(GAP & STOP)
    clipsgd("track m.csv --by k --incidents whole.csv")
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", 400)
    monkeypatch.setattr(saved.StateFile, "is_due", True)
    line = "track m.csv --by k --state s --incidents i.csv"
    for allowed in range(6):
        saves, write = iter(range(allowed)), checkpoint.write

        def failing(*arguments, saves=saves, write=write, **options):
            if next(saves, None) is None:
                raise OSError("the disk is full")
            write(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(checkpoint, "write", failing)
            assert "the disk is full" in clipsgd(line).err
        assert clipsgd(line).status == 0
        assert Path("i.csv").read_bytes() == Path("whole.csv").read_bytes()
        Path("s").unlink()
        Path("i.csv").unlink()


@pytest.mark.parametrize("name", ["i.csv", "i.jsonl"])
def test_a_job_does_not_add_to_another_table(clipsgd, log, name):
    log()
    Path(name).write_text('{"mine": 1}\n')
    result = clipsgd(f"track m.csv --by k --state s --incidents {name}")
    assert f"{name} has other columns" in result.err
    assert Path(name).read_text() == '{"mine": 1}\n' and not Path("s").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_write_error_names_the_file_and_uses_up_no_row(clipsgd, log):
    log()
    Path("i.jsonl").symlink_to("/dev/full")
    result = clipsgd("track m.csv --by k --state s --out o.csv --incidents i.jsonl")
    assert result.err.endswith("error: i.jsonl: No space left on device\n")
    Path("i.jsonl").unlink()
    clipsgd("track m.csv --by k --state s --out o.csv --incidents i.jsonl")
    assert (len(lines("o.csv", "ts")), len(lines("i.jsonl", "status"))) == (1500, 5)


def test_labels_are_judged_as_in_python(clipsgd, log, monkeypatch):
    marks = np.isin(TIMES, [597, 600, 603, 1000, 1001])  # One real incident, and two of nothing.
    values = VALUES + np.random.default_rng(1).standard_t(3, len(TIMES))
    log(v=values, paged=marks.astype(int))
    monkeypatch.setattr(inputs, "_BLOCK_ROWS", 601)
    result = clipsgd("track m.csv --by k --labels paged")
    assert "paged marks 3 incidents" in result.err
    table = [[float(cell) for cell in row[:4]] for row in listed(result)[-5:]]
    direct = cs.judge_alarms(values[:, None], marks, time=TIMES, keys=TIMES % 3)
    assert table == [list(each) for each in direct]
    assert table[0] != table[-1]
    assert result.out == clipsgd("track m.csv --by k --columns v").out


def test_labels_judge_a_jobs_new_rows_and_leave_its_state_alone(clipsgd, log):
    marks = np.isin(TIMES, [100, 600, 901, 1200])
    log(paged=marks)
    whole = clipsgd("track m.csv --by k").out.splitlines()
    for stop in (500, 1000):
        log(slice(stop), paged=marks)
        judged = clipsgd("track m.csv --by k --labels paged --state s")
    assert ["0.001", "2", "0", "0", "(this job)"] in listed(judged)
    log(paged=marks)
    assert clipsgd("track m.csv --state s").out.splitlines()[1:] == whole[1001:]


def test_a_time_of_day_in_its_own_column_is_part_of_the_start(clipsgd, write):
    times = np.datetime64("2026-03-01T00:00") + np.timedelta64(1, "h") * TIMES[:672]
    days, hours = zip(*(time.split("T") for time in times.astype(str)), strict=True)
    write("m.csv", day=days, hour=hours, v=VALUES[:672])
    assert listed(clipsgd("track m.csv"))[-1][:2] == ["2026-03-26 00:00", "2026-03-26 06:00"]


def shaded(axes, name):
    paths = [
        path for each in axes.collections if each.get_label() == name for path in each.get_paths()
    ]
    return [tuple(path.get_extents().intervalx) for path in paths]


def test_the_plot_shades_incidents_and_draws_the_score(clipsgd, log, drawn):
    log(GAP)
    result = clipsgd("track m.csv --by k --plot p.svg")
    series, score, *_, last, _ = drawn[0].axes
    assert shaded(series, "incident") == shaded(score, "incident") == [(600, 603)]
    assert shaded(last, "incident") == [(1499, 1499)]
    curve, threshold = (each.get_ydata() for each in score.lines)
    np.testing.assert_array_equal(
        curve[~np.isnan(curve)], result.column("v_score")[HOSTS[GAP] == "=a"]
    )
    assert threshold[0] == 3


def test_keys_that_share_a_number_are_kept_apart(clipsgd, log, drawn, monkeypatch):
    """Five keys follow one another on three numbers. The first expires during an incident."""
    monkeypatch.setattr(keys, "SPARE_NUMBERS", 1)
    values = 1000 * (TIMES // 300) + NOISE
    values[[299, 1100]] += 50
    log(k=TIMES // 300, v=values)
    clipsgd("track m.csv --by k --expire 8 --state s --plot p.svg --incidents i.csv")
    assert len(cs.load("s").params) == 3
    for key, axes in enumerate(drawn[0].axes[::2]):
        assert axes.get_title("left").startswith(f"v [{key}]: {int(key in (0, 3))} incident")
        np.testing.assert_array_equal(axes.lines[0].get_ydata(), values[key == TIMES // 300])
    assert key == 4
    assert lines("i.csv", "status", "k", "start") == [
        (status, *each) for each in [("0", "299"), ("3", "1100")] for status in ("opened", "closed")
    ]


def test_a_silence_keeps_its_times_when_a_run_ends_with_its_first_row_back(clipsgd, log):
    for stop in (451, 700):
        log(GAP & (stop > TIMES), v=100 + NOISE)
        clipsgd("track m.csv --by k --state s --incidents i.csv")
    assert lines("i.csv", "status", "start", "end")[-1] == ("closed", "300", "450")


def test_an_incident_does_not_end_at_a_wrong_stamp(clipsgd, write):
    at, rise = 1000.0 + TIMES[:600], 50 * ((TIMES[:600] >= 500) & (TIMES[:600] < 503))
    at[502] = 7
    write("m.csv", t=at, v=100 + NOISE[:600] + rise)
    clipsgd("track m.csv --time t --incidents i.csv")
    assert [float(each) for each in lines("i.csv", "start", "end")[-1]] == [1500, 1502]
