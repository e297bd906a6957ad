"""A layer imports only from the layers before it, and importing the package loads no extra."""

import ast
import subprocess
import sys

import pytest

from support.outside import ROOT

PACKAGE = ROOT / "src" / "unitybridge"
LAYERS = ["_values", "_protocol", "_episodes", "_links", "_pool", "_front"]
FRONT_ENDS = ["wrap", "gym_env", "vector_env", "parallel_env", "aec_env"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_by(folder):
    return {name for path in (PACKAGE / folder).rglob("*.py") for name in imports(path)}


def ours(names):
    return {name.split(".")[1] for name in names if name.startswith("unitybridge.")}


@pytest.mark.parametrize("depth", range(len(LAYERS)), ids=LAYERS)
def test_a_layer_imports_only_earlier_ones(depth):
    assert ours(imported_by(LAYERS[depth])) <= set(LAYERS[: depth + 1])


def test_values_need_only_numpy():
    libraries = {name.split(".")[0] for name in imported_by("_values")}

    assert libraries - sys.stdlib_module_names == {"numpy", "unitybridge"}


def test_the_state_machine_has_no_io_clock_or_thread():
    libraries = {name.split(".")[0] for name in imported_by("_episodes")}

    assert not libraries & {"io", "os", "socket", "grpc", "time", "threading", "queue", "warnings"}


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_no_front_end_imports_another(name):
    used = {
        each.split(".")[2]
        for each in imports(PACKAGE / "_front" / f"{name}.py")
        if "._front." in each
    }

    assert not used & set(FRONT_ENDS)


def test_the_fake_knows_nothing_of_the_code_that_it_tests():
    used = imported_by("testing")

    assert not ours(used) & {"_episodes", "_pool", "_front"}
    assert not [name for name in used if name.startswith("unitybridge._protocol.decoder")]


def test_nothing_imports_the_stock_modules_that_go_to_the_network():
    paths = [
        path
        for folder in ("src", "tests", "examples", "benchmarks")
        for path in (ROOT / folder).rglob("*.py")
    ]
    forbidden = ("mlagents_envs.envs", "mlagents_envs.registry")

    assert not [path for path in paths if any(name.startswith(forbidden) for name in imports(path))]


def test_importing_the_package_loads_no_optional_or_slow_library():
    script = "import sys, unitybridge; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    slow = "torch ray stable_baselines3 pettingzoo onnx onnxruntime matplotlib grpc mlagents_envs"
    assert "gymnasium" in loaded
    assert not set(loaded) & set(slow.split())
