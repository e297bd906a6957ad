"""Things that tests need and the repository does not hold."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TRACES = Path(os.environ.get("UNITYBRIDGE_TRACES", ROOT / "tests" / "traces"))
DATA = Path(os.environ.get("UNITYBRIDGE_DATA", ROOT.parent / "shared" / "data"))


def missing(reason):
    """Skip, or fail under CI, where nothing may be left out."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def data_file(name):
    """A real .demo or .onnx file that other people made with Unity."""
    if not (DATA / name).exists():
        missing(f"{name} is not in the repository; point UNITYBRIDGE_DATA at its folder")
    return DATA / name
