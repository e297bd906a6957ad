"""The package compiles as Unity would compile it, and passes its own console tests."""

import re
import subprocess

from support import dotnet
from support.outside import ROOT


def test_the_console_tests_pass():
    command = [dotnet.program("Tests", "UnityBridge.Tests"), ROOT / "tests/package/golden.json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert re.fullmatch(r"[1-9]\d* passed, 0 failed\n", done.stdout), done.stdout + done.stderr


def test_the_package_and_its_sample_are_built_for_netstandard():
    for project in ("Core", "Glue", "Sample"):
        [listing] = (dotnet.build() / project / "release").glob("*.deps.json")
        assert ".NETStandard,Version=v2.1" in listing.read_text()
        assert ("UnityEngine" in listing.read_text()) == (project != "Core")
