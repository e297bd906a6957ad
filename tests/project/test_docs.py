"""The Python in the README and the docs runs, and their links lead somewhere."""

import re
import subprocess
import sys

import pytest

from support.outside import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- needs-unity -->\n)?```python\n(.*?)```", re.DOTALL)
EXTRAS = ("torch", "stable_baselines3", "sb3_contrib", "ray", "torchrl", "onnx", "onnxruntime")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_a_pages_python_runs(page, tmp_path):
    for _, code in blocks(page):
        compile(code, page.name, "exec")
    script = "\n".join(code for needs_unity, code in blocks(page) if not needs_unity)
    for extra in EXTRAS:
        if re.search(rf"^(from|import) (unitybridge\.)?{extra}\b", script, re.MULTILINE):
            pytest.importorskip(extra)
    if re.search("Unity(Parallel|AEC)Env", script):
        pytest.importorskip("pettingzoo", minversion="1.24")
    (tmp_path / "test_page.py").write_text(script, encoding="utf-8")
    runner = ["-m", "pytest", "-q"] if "\ndef test_" in script else []

    result = subprocess.run(
        [sys.executable, *runner, "test_page.py"], cwd=tmp_path, capture_output=True, text=True
    )

    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")

    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_double_reset_example_prints_both_tallies():
    command = [sys.executable, ROOT / "examples" / "double_reset.py"]
    lines = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]

    assert ["stock", "0", "of", "8", "17", "9"] in lines
    assert ["wrapped", "8", "of", "8", "9", "1"] in lines
