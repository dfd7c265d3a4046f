import json
import tarfile

import numpy as np
import pytest

from evaluation import nab
from evaluation.scoreboards import board, nab_profile

SERIES = nab.Series("name", np.zeros(1000), [(300, 399), (800, 899)])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([], 0),
        ([300, 800], 100),
        ([149, 300, 301, 399], 50),  # Probation and repeats within a window are free.
        ([350], 25 * (1 + np.tanh(1.25) / np.tanh(2.5))),
        ([150, 799], -25 * 0.22),
        ([498], -25 * 0.11 * np.tanh(2.5)),
    ],
)
def test_the_standard_profile(rows, expected):
    assert nab.score([SERIES], [np.isin(np.arange(1000), rows)]) == pytest.approx(expected)


def test_series_that_the_defaults_never_saw_are_scored_apart(tmp_path):
    times = np.datetime64("2020-01-01T00:00:00") + np.arange(600) * np.timedelta64(300, "s")
    stamps = [str(time).replace("T", " ") for time in times]
    values = np.random.default_rng(0).normal(size=600)
    values[400] = 1000
    windows = {
        "realTraffic/speed_6005.csv": (400, 449),
        "realTraffic/speed_7578.csv": (500, 549),
        "artificialWithAnomaly/art_daily_jumpsup.csv": (400, 449),
    }
    for name in windows:
        path = tmp_path / "nab/data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("timestamp,value\n" + "".join(map("{},{}\n".format, stamps, values)))
    labels = {name: [[f"{stamps[row]}.000000" for row in span]] for name, span in windows.items()}
    (tmp_path / "nab/combined_windows.json").write_text(json.dumps(labels))
    with tarfile.open(tmp_path / "nab.tar.gz", "w:gz") as tar:
        tar.add(tmp_path / "nab", "nab")

    streams, summary = nab_profile.score(board.Request(extras=tmp_path))
    assert streams.set_index("name")["half"].to_dict() == {
        "speed_6005": "tune",
        "speed_7578": "check",
    }
    plain = summary.loc["nab", "standard profile", "plain z-score"]
    assert plain["tune"] == pytest.approx(100)
    assert plain["check"] < 100


def test_the_fitted_series_are_in_the_archive(data_dir):
    names = {series.name for series in nab.load(data_dir / "nab.tar.gz")}
    assert len(names & set(nab_profile.FITTED.split())) == 24
