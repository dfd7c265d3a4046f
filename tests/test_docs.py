"""The manual's examples run, its links lead somewhere, and the API page is complete."""

import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import clipsgd_jax as cs

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [
    page for each in ("*.md", "results/**/*.md", "docs/*.md") for page in sorted(ROOT.glob(each))
]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if any('"cpu.csv"' in example for example in examples(page)):  # The walk-through's download.
        request.getfixturevalue("quick_pure_programs")
        name = re.search(r"data/real\S+\.csv", (ROOT / "docs/walkthrough.md").read_text("utf-8"))[0]
        with tarfile.open(request.getfixturevalue("data_dir") / "nab.tar.gz") as archive:
            Path("cpu.csv").write_bytes(archive.extractfile(f"nab/{name}").read())
    names = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_every_public_name_is_on_the_api_page():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    for name in cs.__all__:
        for each in [name, *getattr(getattr(cs, name), "__all__", [])]:
            assert re.search(rf"[`.]{each}\b", text), each


def test_importing_changes_no_jax_setting():
    program = (
        "import jax; before = dict(jax.config.values); import clipsgd_jax as cs;"
        "[getattr(cs, name) for name in cs.__all__];"
        "assert all(jax.config.values[name] == value for name, value in before.items())"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
