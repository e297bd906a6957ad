"""A layer imports only the layers before it, and front ends stay outside the pool's interface."""

import ast
import importlib.util
import subprocess
import sys

import pytest

from support.outside import ROOT
from unitybridge import _engine

PACKAGE = ROOT / "src" / "unitybridge"
LAYERS = ["_values", "_protocol", "_links", "_engine", "_front"]
CONVENTIONS = ["stock", "gymnasium", "pettingzoo", "agent_pool"]
PURE = ["table", "tracker", "tracked_agent", "exchange", "starts", "identity", "package", "plan"]


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


def imports(tree, module):
    """Every dotted name that a module reaches, by any form of import or through the package."""
    package = module.rpartition(".")[0]
    roots = {"unitybridge"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            roots |= {each.asname for each in node.names if each.name == "unitybridge"}
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("import_module", "__import__")
        ):
            if isinstance(node.args[0], ast.Constant):
                yield importlib.util.resolve_name(node.args[0].value, package)
        elif isinstance(node, ast.Attribute) and (name := ast.unparse(node)).split(".")[0] in roots:
            yield "unitybridge." + name.partition(".")[2]


def violations(module, source):
    tree, (_, own, *inner) = ast.parse(source), module.split(".")
    for name in imports(tree, module):
        library, *parts = name.split(".")
        if own == "_values" and library not in {*sys.stdlib_module_names, "numpy", "unitybridge"}:
            yield f"{name}: the values need only numpy"
        does_io = library in (
            "io",
            "os",
            "socket",
            "grpc",
            "time",
            "threading",
            "queue",
            "warnings",
        )
        if own == "_engine" and inner[0] in PURE and does_io:
            yield f"{name}: the state machine has no I/O, clock or thread"
        if library == "unitybridge":
            yield from (f"{name}: {rule}" for rule in broken_rules(own, inner, parts or ["*"]))
    for node in ast.walk(tree) if own != "_engine" else ():
        if isinstance(node, ast.Attribute):
            on_pool = ast.unparse(node.value).rpartition(".")[2] in ("pool", "_pool")
            if own == "torch" and node.attr in ("_pool", "_unity", "_spec"):
                if ast.unparse(node.value) != "self":
                    yield f".{node.attr}: the Collector uses only public interfaces"
            elif on_pool and node.attr.startswith("_"):
                yield f".{node.attr} is private to the pool"


def broken_rules(own, inner, parts):
    layer = parts[0]
    if own in LAYERS and layer not in LAYERS[: LAYERS.index(own) + 1]:
        yield "a layer imports only earlier ones"
    if own != "_engine" and layer == "_engine" and parts[1:] and parts[1] not in _engine.__all__:
        yield "only the names that `_engine` exports may be used"
    if own == "_front" and layer in ("_protocol", "_links"):
        yield "front ends stand on the pool alone"
    if own == layer == "_front" and parts[1] in CONVENTIONS and parts[1] != inner[0]:
        yield "no front end imports another"
    if own == "testing" and (layer in LAYERS[3:] or parts[:2] == ["_protocol", "decoder"]):
        yield "the fake knows nothing of the code that it tests"
    if own == "torch" and layer in LAYERS[1:]:
        yield "the Collector uses only public interfaces"


def test_the_source_keeps_to_its_layers():
    found = [
        f"{path.relative_to(PACKAGE)}: {each}"
        for path in PACKAGE.rglob("*.py")
        for each in violations(module_name(path), path.read_bytes())
    ]

    assert found == []


@pytest.mark.parametrize(
    ("module", "planted"),
    [
        ("_engine.pool", "import unitybridge._front.base"),
        ("_engine.pool", "from unitybridge._front.base import FrontEnd"),
        ("_engine.pool", "from unitybridge import _front"),
        ("_engine.pool", "from unitybridge import UnityEnv"),
        ("_engine.pool", "from .._front import base"),
        ("_engine.pool", "import unitybridge"),
        ("_engine.pool", "def late():\n    from unitybridge._front import base"),
        ("_engine.pool", "importlib.import_module('unitybridge._front.base')"),
        ("_engine.pool", "__import__('unitybridge._front.base')"),
        ("_engine.tracker", "from time import monotonic"),
        ("_values.steps", "import gymnasium"),
        ("_front.stock.wrapped_env", "from unitybridge._engine.tracker import Tracker"),
        ("_front.stock.wrapped_env", "from unitybridge._engine import tracker"),
        ("_front.stock.wrapped_env", "from unitybridge._protocol.channel import Pace"),
        ("_front.stock.wrapped_env", "from ..gymnasium import env"),
        ("_front.stock.wrapped_env", "from unitybridge._front import agent_pool"),
        ("_front.stock.wrapped_env", "self._pool._players[0]"),
        ("rllib._env", "pool._context.backlog"),
        ("sb3", "import unitybridge as ub\nub._engine.tracker"),
        ("testing._unity.agent", "from unitybridge._protocol import decoder"),
        ("testing._unity.agent", "from unitybridge._engine import Pool"),
        ("torch._collector", "from unitybridge._front import spaces"),
        ("torch._collector", "env._pool.options"),
    ],
)
def test_a_planted_import_or_reach_is_found(module, planted):
    assert list(violations(f"unitybridge.{module}", planted))


def test_nothing_imports_the_stock_modules_that_go_to_the_network():
    forbidden = ("mlagents_envs.envs", "mlagents_envs.registry")
    found = [
        path
        for folder in ("src", "tests", "examples", "benchmarks")
        for path in (ROOT / folder).rglob("*.py")
        if any(name.startswith(forbidden) for name in imports(ast.parse(path.read_bytes()), "a.b"))
    ]

    assert found == []


def test_importing_the_package_loads_no_optional_or_slow_library():
    script = "import sys, unitybridge; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    slow = "torch ray stable_baselines3 pettingzoo onnx onnxruntime matplotlib grpc mlagents_envs"
    assert "gymnasium" in loaded
    assert not set(loaded) & set(slow.split())
