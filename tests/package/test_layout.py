"""What Unity demands of a package that is installed from git."""

import json
import re
import runpy
import shutil

import pytest

from support.outside import ROOT

PACKAGE = ROOT / "unity_package"
METAS = runpy.run_path(str(ROOT / "csharp" / "metas.py"))


def load(path):
    return json.loads((PACKAGE / path).read_text(encoding="utf-8"))


def test_no_meta_file_is_missing_orphaned_or_duplicated():
    assert METAS["faults"](PACKAGE) == [], "python csharp/metas.py writes the missing ones"


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda at: (at / "Runtime.meta").unlink(), "Runtime.meta is missing"),
        (lambda at: (at / "Samples~/Arm/New.cs").touch(), "Samples~/Arm/New.cs.meta is missing"),
        (lambda at: (at / "README.md").unlink(), "README.md.meta is orphaned"),
        (lambda at: (at / "Runtime.meta").write_text(""), "Runtime.meta is without one guid"),
        (
            lambda at: shutil.copy(at / "README.md.meta", at / "LICENSE.md.meta"),
            "LICENSE.md.meta is duplicated",
        ),
    ],
)
def test_the_check_finds_each_kind_of_fault(tmp_path, damage, fault):
    damage(shutil.copytree(PACKAGE, tmp_path / "copy"))

    assert fault in METAS["faults"](tmp_path / "copy")


def test_the_manifest_needs_only_ml_agents_and_lists_every_sample():
    manifest = load("package.json")
    samples = {f"Samples~/{path.name}" for path in (PACKAGE / "Samples~").iterdir()}

    assert manifest["dependencies"] == {"com.unity.ml-agents": "2.0.1"}
    assert {sample["path"] for sample in manifest["samples"]} == samples
    assert f'\nversion = "{manifest["version"]}"' in (ROOT / "pyproject.toml").read_text()


def test_the_assemblies_are_those_that_the_tests_compile():
    core = load("Runtime/Core/UnityBridge.Core.asmdef")
    glue = load("Runtime/Unity/UnityBridge.asmdef")

    assert core["noEngineReferences"]
    assert glue["references"] == [core["name"], "Unity.ML-Agents"]
    for project, assembly in (("Core", core), ("Glue", glue)):
        text = (ROOT / "csharp" / project / f"{project}.csproj").read_text()
        assert f"<AssemblyName>{assembly['name']}<" in text
    folders = {path.parent.name for path in (PACKAGE / "Runtime").rglob("*.cs")}
    assert folders == {"Core", "Unity"}


def test_each_component_is_in_a_file_of_its_own_name():
    component = r"class (\w+) : (?:MonoBehaviour|ActuatorComponent|Agent|EpisodeAgent)\b"
    found = {p.stem: re.findall(component, p.read_text("utf-8")) for p in PACKAGE.rglob("*.cs")}

    package = ("EpisodeAgent", "EpisodeArena", "EpisodeDecisionRequester", "EpisodeHooks")

    assert {stem: names for stem, names in found.items() if names} == {
        name: [name] for name in (*package, "VSyncSwitch", "ArmAgent", "Dungeon", "Explorer")
    }
