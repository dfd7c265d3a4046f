"""Exports that overlap what a state from an earlier release has read."""

import zipfile
from pathlib import Path

import pytest

from clipsgd_jax.io import checkpoint

RELEASES = Path(__file__).parents[1] / "release"


@pytest.mark.parametrize("job", ["dated", "dated_fit", "dated_forecast"])
def test_a_job_of_format_2_skips_its_rows_although_the_last_was_revised(read, piped, tmp_path, job):
    with zipfile.ZipFile(RELEASES / "a4147d0" / f"command_{job}.zip") as archive:
        archive.extractall(tmp_path)
    memory = checkpoint.read(tmp_path / "job.state")[0]["input"]
    header, *rows = (tmp_path / "export-1.csv").read_text().splitlines(keepends=True)
    rows[39] = rows[39].rpartition(",")[0] + ",0.5\n"
    for feed in (read, piped):
        result = feed("".join([header, *rows]), memory=memory)
        assert result.lines == list(range(42, 142))
        assert "skipped 40 rows that earlier input also held; 1 revised" in result.notes
    assert not read(tmp_path / "export-0.csv", memory=result.memory).batches


def test_a_job_of_format_1_skips_its_rows(read):
    folder = RELEASES / "e15db01"
    memory = checkpoint.read(folder / "command_track.state")[0]["input"]
    header, *rows = (folder / "log.csv").read_text().splitlines(keepends=True)
    assert read("".join([header, *rows[600:]]), memory=memory).lines == list(range(102, 202))


@pytest.mark.parametrize(
    ("times", "cell"),
    [
        ({"iso": 1773446400e9}, "2026-03-{}"),
        ({"zoned": 1773446400e9}, "2026-03-{}T01:00:00+01:00"),
        ({"%d/%m/%Y": 1773446400}, "{}/03/2026"),
        ({"number": 20260314}, "202603{}"),
    ],
)
def test_format_1_kept_one_time_in_the_units_of_its_spelling(read, times, cell):
    """That time is 14 March 2026."""
    text = "date,v\n" + "".join(f"{cell.format(day)},{day}\n" for day in range(12, 17))
    memory = {"roles": read(text).memory["roles"], "keys": [], "times": times, "files": []}
    assert read(text, memory=memory).rows == [[15], [16]]
