import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "walkthrough.md").read_text(encoding="utf-8")


def blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL))


def test_the_walkthrough_does_what_it_says(clipsgd, monkeypatch):
    exec(blocks("python"), {})
    out = err = ""
    for line in blocks("sh").splitlines():
        shell, _, command = line.partition("clipsgd ")
        Path("piped").write_bytes(subprocess.check_output(shell.rstrip("| "), shell=True))
        if command:
            with Path("piped").open() as piped:
                monkeypatch.setattr(sys, "stdin", piped)
                result = clipsgd(command)
            assert result.status == 0, result.err
            out, err = out + result.out, err + result.err
    for time, host in [("01T10:00", "web"), ("01T16:40", "db"), ("02T00:00", "web")]:
        assert f"{time}  latency_ms [{host}]" in err
    assert out.splitlines()[1].startswith("2026-03-02T00:01,db,70.2,")
    assert len(Path("followed.csv").read_text().splitlines()) == 2882
    assert {path.name for path in Path().glob("*.png")} == {"tracked.png", "fitted.png", "grid.png"}
