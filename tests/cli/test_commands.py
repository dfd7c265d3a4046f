import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from matplotlib.image import imread

import clipsgd_jax as cs
from clipsgd_jax.jobs import limits
from clipsgd_jax.plots import chart

pytestmark = pytest.mark.slow

NOISE = np.random.default_rng(0).normal(size=(3, 1200))


def test_track_writes_a_row_for_each_row(clipsgd, write):
    write(
        "m.csv",
        when=[f"0{day}/03/2026" for day in range(1, 5)],
        v=[4, "", "oops", 4],
        note=list("abcd"),
    )
    result = clipsgd("track m.csv")
    assert result.out.splitlines() == [
        "when,v,v_estimate,v_score,v_alarm,v_shift",
        "01/03/2026,4,4,0,0,0",
        "02/03/2026,,4,0,0,0",
        "03/03/2026,,4,0,0,0",
        "04/03/2026,4,4,0,0,0",
    ]
    for note in (
        "series: v; time: when",
        "not used: note (text)",
        "'oops': line 4",
        "no incidents",
    ):
        assert note in result.err


def test_keys_are_tracked_apart_and_incidents_are_listed(clipsgd, write):
    keys = np.where(NOISE[0] > 0, "=web", "$db$")
    values = np.where(keys == "=web", 1e9, -5) + NOISE[1] / 10
    row = np.flatnonzero(keys == "=web")[400]
    values[row] = 1e9 + 50
    write("m.csv", ts=np.arange(1200), host=keys, v=values)
    result = clipsgd("track m.csv --by host --plot m.png")
    np.testing.assert_allclose(
        result.column("v_estimate"), np.where(keys == "=web", 1e9, -5), atol=0.5, rtol=0
    )
    assert result.rows[row]["host"] == "'=web"
    assert result.rows[row]["v_alarm"] == "1"
    [listed] = [line.split() for line in result.err.splitlines() if line.startswith(f"  {row} ")]
    assert listed[1:8] == [str(row), "v", "[=web]", "spike", "up", str(row), "1000000050"]
    expected, lower, upper = (float(listed[place]) - 1e9 for place in (8, 9, 11))
    assert -0.5 < lower < expected < upper < 0.5
    is_alarm_colour = (
        np.abs(imread("m.png")[..., :3] - np.array([[[213, 94, 0]]]) / 255).max(2) < 0.02
    )
    assert is_alarm_colour[: len(is_alarm_colour) * 9 // 10].any()


def test_a_key_of_several_columns_in_a_folder_that_the_command_wrote(clipsgd, write):
    write("m.csv", ts=[1, 1, 1, 2], host=list("abaa"), metric=list("xxyx"), v=[1, 20, 300, 1])
    clipsgd("track m.csv --by host --by metric --state s --out o.parquet")
    result = clipsgd("track o.parquet --by host,metric --columns v")
    assert result.out.splitlines() == [
        "ts,host,metric,v,v_estimate,v_score,v_alarm,v_shift",
        "1,a,x,1,1,0,0,0",
        "1,b,x,20,20,0,0,0",
        "1,a,y,300,300,0,0,0",
        "2,a,x,1,1,0,0,0",
    ]


def test_settings_reach_the_estimator(clipsgd, write):
    values = 10 * (np.arange(1200) % 24) + NOISE[0]
    write("m.csv", v=values)
    result = clipsgd("track m.csv --period 24 --patience 5 --false-alarm-rate 0.05")
    direct = cs.track(values, period=24, patience=5, false_alarm_rate=0.05)
    for name in ("estimate", "score", "alarm", "shift"):
        np.testing.assert_array_equal(result.column(f"v_{name}"), getattr(direct, name))


def test_a_joint_alarm_names_its_cause(clipsgd, write):
    write("m.csv", a=NOISE[0], b=1e6 * NOISE[1] + 1e8 * (np.arange(1200) == 1000))
    result = clipsgd("track m.csv --joint --bands --incidents i.jsonl")
    assert result.out.startswith("a,a_estimate,a_shift,a_expected,a_lower,a_upper,b,b_estimate,")
    assert list(result.rows[0])[-5:] == [
        "joint_score",
        "joint_alarm",
        "joint_causes",
        "joint_firing",
        "joint_outlier",
    ]
    assert result.column("joint_firing")[999:1002].tolist() == [0, 1, 1]
    assert re.search(r"line 1002 +line 1002 +b +spike in b +up", result.err)
    lines = map(json.loads, Path("i.jsonl").read_text().splitlines())
    assert [each["columns"] for each in lines if each["start"] == "line 1002"] == [["b"]] * 2
    assert clipsgd("track m.csv --joint").out.startswith(
        "a,a_estimate,a_shift,b,b_estimate,b_shift,joint_score,joint_alarm,joint_causes\n"
    )
    assert (result.rows[1000]["joint_alarm"], result.rows[1000]["joint_causes"]) == ("1", "b")
    assert all(not row["joint_causes"] for row in result.rows if row["joint_alarm"] == "0")


def test_every_output_format_holds_the_same_table(clipsgd, write):
    write("m.csv", v=[1.5, "", 2.5], v_score=[1, 2, 3])
    printed = clipsgd("track m.csv")
    for name in ("o.csv", "o.tsv", "o.csv.gz", "o.PARQUET"):
        assert clipsgd(f"track m.csv --out {name}").out == ""
    assert Path("o.csv").read_text() == printed.out
    assert Path("o.tsv").read_text() == printed.out.replace(",", "\t")
    assert gzip.decompress(Path("o.csv.gz").read_bytes()).decode() == printed.out
    stored = pq.read_table("o.PARQUET").to_pydict()
    assert list(stored) == printed.out.split()[0].split(",")
    assert (stored["v"], stored["v_score_2"]) == ([1.5, None, 2.5], [1, 2, 3])


def test_fit_learns_in_real_units(clipsgd, write):
    write("m.csv", y=2 * NOISE[0] + 50, a=1e6 + 1e3 * NOISE[0])
    result = clipsgd("fit m.csv --target Y")
    assert result.out.startswith("y,y_prediction,y_score,y_alarm\n")
    np.testing.assert_allclose(
        result.column("y_prediction")[-100:], result.column("y")[-100:], atol=0.1
    )


def test_labels_in_any_spelling(clipsgd, write):
    def predictions(no, yes, option=""):
        write("m.csv", x=NOISE[0], y=np.where(NOISE[0] > 0, yes, no))
        result = clipsgd(f"fit m.csv --target y {option}")
        return result.column("y_prediction"), result.err

    plain, _ = predictions(0, 1)
    assert np.mean((plain > 0.5) == (NOISE[0] > 0)) > 0.9
    for no, yes, option in [(-1, 1, ""), ("DOWN", "UP", ""), ("ham", "spam", "--positive SPAM")]:
        spelled, notes = predictions(no, yes, option)
        np.testing.assert_array_equal(spelled, plain)
        assert f"positive class: {yes};".lower() in notes.lower()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("track absent.csv", "absent.csv: No such file"),
        ("sweep absent.csv --target y", "No such file"),
        ("sweep empty.csv --target y", "empty.csv is empty"),
        ("sweep m.csv --target z", "no column 'z'"),
        ("sweep m.csv --target x2 --clip-norms 0", "clip_norm must be positive"),
        ("sweep m.csv --target y", "third label on line 4: 'c'"),
        ("fit m.csv --target y --columns x", "third label on line 4: 'c'"),
        ("fit m.csv --target x2 --positive 1", "--positive needs"),
        ("fit m.csv", "--target"),
        ("track m.csv --out m.csv", "same file as the input"),
        ("track m.csv --out link.csv", "same file as the input"),
        ("track m.csv --state m.csv", "same file as the input"),
        ("track m.csv --out a.csv --state a.csv", "same file as --out"),
        ("track m.csv --incidents link.csv", "same file as the input"),
        ("track m.csv --out a.csv --incidents a.csv", "same file as --out"),
        ("track m.csv --state a --incidents a", "same file as --state"),
        ("track m.csv --incidents a.parquet", ".jsonl"),
        ("track m.csv --labels z", "no column 'z'"),
        ("track m.csv --labels x --columns x", "two roles"),
        ("track m.csv --labels y --columns x", "y holds 'a' on line 2"),
        ("track m.csv --direction sideways", "invalid choice"),
        ("fit m.csv --target y --direction up", "needs a quantity"),
        ("track m.csv --out nowhere/a.csv", "does not exist"),
        ("track m.csv --out a.xlsx", ".parquet"),
        ("track m.csv --false-alarm-rate 2", "between 0 and 1"),
        ("track .", "Is a directory"),
        ("track m.csv absent.csv", "absent.csv: No such file"),
        ("track . --out o.parquet", "inside the input folder"),
        ("fit m.csv --target y --target x", "--target: is given twice"),
        ("track m.csv --by y --expire 5m", "not a duration"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(clipsgd, write, line, message):
    before = write("m.csv", x=[1, 2, 3], x2=[4, 5, 7], y=["a", "b", "c"]).read_text()
    Path("empty.csv").touch()
    Path("link.csv").symlink_to("m.csv")
    result = clipsgd(line)
    assert result.status
    assert result.err.count("error:") == 1
    assert message in result.err.splitlines()[-1]
    assert Path("m.csv").read_text() == before


def test_states_past_the_memory_limit_are_refused(clipsgd, write, monkeypatch):
    monkeypatch.setattr(limits, "MOST_STATE_BYTES", 10_000)
    write("m.csv", k=np.arange(1000), v=np.ones(1000))
    message = clipsgd("track m.csv --by k").err
    assert "of 1,000 keys would take" in message and "fewer keys or --columns" in message


def test_a_long_plot_keeps_every_extreme_and_names_stay_text(clipsgd, write, monkeypatch):
    values = np.tile(NOISE[0], 5)
    values[[4321, 5000]] = 1.7e308, -1.7e308
    charts, draw = [], chart.Chart.draw
    monkeypatch.setattr(
        chart.Chart, "draw", lambda self, *given: (charts.append(self), draw(self, *given))
    )
    write("m.csv", **{"$\\oops$ 温度": values})
    assert clipsgd("track m.csv --out o.csv --plot m.png").status == 0
    trace = charts[0].traces[0]
    np.testing.assert_array_equal(trace.high[:1000, 0], values[:4000].reshape(-1, 4).max(1))
    assert trace.high[4321 // 4, 0] > 1e299


def test_the_usual_commands_do_not_import_pandas(write, tmp_path):
    """pyarrow would, for any conversion that does not go through ``io/cells/arrays.py``."""
    times = np.arange(60).repeat(2).astype("M8[h]").astype("M8[s]").astype(str)
    values = np.where(np.arange(120) == 100, 500, np.random.default_rng(0).normal(size=120))
    write("keyed.csv", time=times, host=["a", "é,"] * 60, value=values)
    write("newest_first.csv", time=times[::-2], value=[f"{each:.2f} ms" for each in values[:60]])
    write("plain.csv", x=values, label=["up", "down", "down"] * 40)
    lines = [
        "track keyed.csv --by host --period 0 --state s --out o.parquet --incidents i.jsonl",
        "forecast --state s --steps 2",
        "track o.parquet --by host --period 0 --columns value",
        "track newest_first.csv --period 0 --bands",
        "fit plain.csv --target label",
    ]
    program = (
        "import sys; from clipsgd_jax.cli.main import execute\n"
        "print([execute(line.split()) for line in sys.argv[1:]], 'pandas' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, *lines], cwd=tmp_path)
    assert printed.splitlines()[-1] == b"[0, 0, 0, 0, 0] False"


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from clipsgd_jax.cli.main import COMMANDS, _parser\n"
        "for name in COMMANDS: _parser([name]).format_help()\n"
        "print({'jax', 'numpy', 'pyarrow', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
