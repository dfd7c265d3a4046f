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
    assert "step: 1 hour; cycles: 1 day; 2 gaps" in err
    for incident in ("18T12:00  requests [web]", "23T00:00  latency_ms [db]", "29T00:00  latency"):
        assert incident in err
    assert out.splitlines()[1].startswith("2026-03-29T00:00,db,71.2,")
    assert len(Path("followed.csv").read_text().splitlines()) == 1334
    assert "\n2026-03-29 03:00:00,db,3," in out
    assert {path.stem for path in Path().glob("*.png")} == {"tracked", "forecast", "fitted", "grid"}
