"""The Python in the README and the docs runs, and their links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from support.extras import adapter, need_pettingzoo
from support.outside import ROOT
from support.stock import free_port
from unitybridge.testing import FakePlayer, scenes

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
EXTRAS = ("torch", "stable_baselines3", "sb3_contrib", "ray", "torchrl", "onnx", "onnxruntime")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def python_in(page):
    return "\n".join(BLOCK.findall(page.read_text(encoding="utf-8")))


@pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
@pytest.mark.parametrize("page", list(filter(python_in, PAGES)), ids=lambda page: page.name)
def test_a_pages_python_runs_with_no_warning(page, tmp_path, monkeypatch):
    """Pages run in this process, so that torch and Ray are imported only once."""
    script = python_in(page)
    for extra in EXTRAS:
        if re.search(rf"^(from|import) (unitybridge\.)?{extra}\b", script, re.MULTILINE):
            pytest.importorskip(extra)
    for name in re.findall(r"^from unitybridge\.(rllib|sb3) ", script, re.MULTILINE):
        adapter(name)
    if re.search("Unity(Parallel|AEC)Env", script):
        need_pettingzoo()
    if "RecordVideo" in script:
        pytest.importorskip("moviepy")
    monkeypatch.chdir(tmp_path)
    arm = FakePlayer(scenes.make("arm"))

    if page.name == "README.md":
        run(script.replace('"Arm.x86_64"', repr(str(arm.build("Arm"))))).pop("env").close()
    elif page.name == "editor.md":
        port = free_port()  # another test may hold the Editor's own
        with arm.dial(port):
            run(script.replace("Player(", f"Player(port={port}, "))
    elif "\ndef test_" in script:
        Path("test_page.py").write_text(script, encoding="utf-8")
        result = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-3000:]
    else:
        run(script)


def run(script):
    Path("page.py").write_text(script, encoding="utf-8")
    return runpy.run_path("page.py")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor and target.parent.name != "api":  # building the site checks generated anchors
            assert anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    written = [page.relative_to(ROOT) for page in PAGES[1:] if page.parent.name != "api"]

    assert [page for page in written if f"({page.as_posix()})" not in readme] == []


def test_the_double_reset_example_prints_both_tallies():
    command = [sys.executable, ROOT / "examples" / "double_reset.py"]
    lines = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]

    assert ["stock", "0", "of", "8", "17", "9"] in lines
    assert ["wrapped", "8", "of", "8", "9", "1"] in lines
