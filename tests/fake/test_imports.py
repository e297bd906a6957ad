"""The testing package has no import circle, not even among the imports for type checkers."""

import ast
import graphlib
import shutil

import pytest

from support.outside import ROOT

TESTING = ROOT / "src" / "unitybridge" / "testing"


def imported_names(node, package):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = package[: len(package) + 1 - node.level] if node.level else ()
        yield from (".".join(filter(None, (*base, node.module, a.name))) for a in node.names)


def circle(folder):
    """The modules of one circle, or None."""
    imports = {}
    for path in folder.rglob("*.py"):
        *package, stem = "unitybridge", "testing", *path.relative_to(folder).with_suffix("").parts
        module = ".".join(package if stem == "__init__" else [*package, stem])
        nodes = ast.walk(ast.parse(path.read_bytes()))
        imports[module] = [name for node in nodes for name in imported_names(node, package)]
    graph = {
        module: {name if name in imports else name.rpartition(".")[0] for name in names}
        for module, names in imports.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_no_module_imports_itself_through_others():
    assert circle(TESTING) is None


@pytest.mark.parametrize(
    "planted",
    [
        "import unitybridge.testing._unity.agent",
        "from unitybridge.testing._unity import agent",
        "from unitybridge.testing import Agent",
        "from .agent import Agent",
        "from .._package import agents",
        "if TYPE_CHECKING:\n    from . import agent",
        "def later():\n    from . import agent",
    ],
)
def test_a_planted_circle_is_found(tmp_path, planted):
    copy = shutil.copytree(TESTING, tmp_path / "testing", ignore=shutil.ignore_patterns("*.pyc"))
    with (copy / "_unity" / "release.py").open("a") as file:
        file.write(planted)

    assert "unitybridge.testing._unity.release" in circle(copy)
