"""Public names and signatures are pinned in api.txt, and each is in the API reference.

Programs written against a release must keep working, so lines there are added and never changed.
After adding a name, run this file as a script to write the list again.
"""

import dataclasses
import enum
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import unitybridge
from unitybridge.testing import FakePlayer, scenes

PINNED = Path(__file__).with_name("api.txt")
# Each with the library that it needs.
MODULES = {
    "unitybridge": None,
    "unitybridge.demo": None,
    "unitybridge.testing": None,
    "unitybridge.testing.scenes": None,
    "unitybridge.testing.scenes.arm": None,
    "unitybridge.wrappers": None,
    "unitybridge.onnx": "onnxruntime",
    "unitybridge.rllib": "ray",
    "unitybridge.sb3": "stable_baselines3",
    "unitybridge.torch": "torch",
    "unitybridge.torchrl": "torchrl",
}
BEYOND_ALL = {"UnityAECEnv", "UnityParallelEnv"}


def signature(function):
    def default(value):
        return value.name if isinstance(value, enum.Enum) else value

    parameters = [
        each.replace(annotation=each.empty, default=default(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]
    return str(inspect.Signature(parameters))


def public_bases(cls):
    """Those whose members are pinned under their own names."""
    exported = importlib.import_module("unitybridge.testing").__all__ + unitybridge.__all__
    return [base for base in cls.__mro__[1:] if is_ours(base) and base.__name__ in exported]


def is_ours(cls):
    return cls.__module__.startswith("unitybridge")


def members(cls):
    inherited = {each for base in public_bases(cls) for each in base.__mro__}
    ours = [base for base in cls.__mro__ if is_ours(base) and base not in inherited]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for name in sorted(name for name in names if not name.startswith("_")):
        value = getattr(cls, name, None)
        is_method = inspect.isfunction(value) or inspect.ismethod(value)
        yield f".{name}{signature(value) if is_method else ''}"


def describe(path, value):
    if not inspect.isclass(value):
        return [path + (signature(value) if callable(value) else "")]
    built_by_us = dataclasses.is_dataclass(value) or inspect.isfunction(value.__init__)
    takes = signature(value.__init__) if built_by_us and not issubclass(value, enum.Enum) else ""
    bases = "".join(f" < {base.__name__}" for base in public_bases(value))
    return [path + takes + bases, *(path + member for member in members(value))]


def surface(module_name):
    module = importlib.import_module(module_name)
    lines = [
        line
        for name in sorted(module.__all__)
        for line in describe(f"{module_name}:{name}", getattr(module, name))
    ]
    return lines + (returned_classes() if module_name == "unitybridge" else [])


def returned_classes():
    with unitybridge.wrap(FakePlayer(scenes.make("arm"))) as env:
        named = {"wrap()": type(env), "AgentPool.stats": type(env.stats)}
    return [f"unitybridge:{path}{each}" for path, cls in named.items() for each in members(cls)]


def pettingzoo_surface():
    return [
        line
        for name in sorted(BEYOND_ALL)
        for line in describe(f"unitybridge[pettingzoo]:{name}", getattr(unitybridge, name))
    ]


def pinned(prefix):
    return [line for line in PINNED.read_text().splitlines() if line.startswith(f"{prefix}:")]


@pytest.mark.parametrize("module", MODULES)
def test_a_modules_surface_is_as_pinned(module):
    if MODULES[module]:
        pytest.importorskip(MODULES[module])

    assert surface(module) == pinned(module)


def test_the_pettingzoo_envs_are_as_pinned():
    from support.extras import need_pettingzoo  # here, since this file also runs as a script

    need_pettingzoo()

    assert pettingzoo_surface() == pinned("unitybridge[pettingzoo]")


def test_no_other_module_is_public():
    package = PINNED.parents[2] / "src"
    paths = (path.relative_to(package).with_suffix("").parts for path in package.rglob("*.py"))
    names = {".".join(part for part in parts if part != "__init__") for parts in paths}

    assert {name for name in names if not re.search(r"(^|\.)_", name)} == set(MODULES)


@pytest.mark.parametrize("module", MODULES)
def test_a_modules_names_and_their_methods_have_docstrings(module):
    if MODULES[module]:
        pytest.importorskip(MODULES[module])
    imported = importlib.import_module(module)
    values = {name: getattr(imported, name) for name in imported.__all__}
    methods = {
        f"{name}.{member}": getattr(values[name], member)
        for name, member in re.findall(r":(\w+)\.(\w+)\(", "\n".join(pinned(module)))
    }

    assert [name for name, value in values.items() if not value.__doc__] == []
    assert [name for name, method in methods.items() if not inspect.getdoc(method)] == []


def test_the_site_builds_with_every_name_and_no_broken_link(tmp_path):
    pytest.importorskip("mkdocstrings")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=PINNED.parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    pages = "".join(page.read_text(encoding="utf-8") for page in tmp_path.glob("api/*/index.html"))
    anchors = set(re.findall(r'id="(unitybridge[\w.]*)"', pages))
    listed = (
        PINNED.read_text()
        .replace("wrap().", "_front.stock.wrapped_env.WrappedEnv.")
        .replace("AgentPool.stats.", "_values.stats.Stats.")
        .replace("[pettingzoo]", "")
    )
    names = {name.replace(":", ".") for name in re.findall(r"^[\w.:]+", listed, re.MULTILINE)}

    assert sorted(names - anchors) == []


if __name__ == "__main__":
    lines = [line for module in MODULES for line in surface(module)] + pettingzoo_surface()
    PINNED.write_text("\n".join(lines) + "\n")
