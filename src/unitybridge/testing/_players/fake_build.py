"""A fake build: one script that starts this Python on the scene in its own last line."""

from __future__ import annotations

import base64
import io
import json
import shlex
import sys
import tempfile
import types
import zipfile
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Final

import cloudpickle

from unitybridge._values.errors import SceneError, UsageError
from unitybridge.testing._unity.scene import Scene

VERSION: Final = 1
_CHILD: Final = "unitybridge.testing._players.child"
_INSTALLED: Final = {"site-packages", "dist-packages"}
_MARK: Final = "unitybridge fake build"
_MARK_WITHIN_BYTES: Final = 2**18  # on Windows, a launcher comes before the script


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes out the code of test modules, which another process could not import by name."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.inlined: list[types.ModuleType] = []
        self._judged = set(cloudpickle.list_registry_pickle_by_value())

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | types.FunctionType) and obj.__module__ not in self._judged:
            self._judged.add(obj.__module__)
            module = sys.modules.get(obj.__module__)
            if module is not None and _is_out_of_reach(module):
                cloudpickle.register_pickle_by_value(module)
                self.inlined.append(module)
        return super().reducer_override(obj)


def _is_out_of_reach(module: types.ModuleType) -> bool:
    name, file = module.__name__, getattr(module, "__file__", None)
    if file is None or name.startswith("unitybridge.") or _INSTALLED & set(Path(file).parts):
        return False
    # A test module's name depends on pytest's import mode, and importing it would be slow.
    if "AssertionRewriting" in type(getattr(module, "__loader__", None)).__name__:
        return True
    is_lone_file = "." not in name and Path(file).name != "__init__.py"
    return is_lone_file and PathFinder.find_spec(name) is None


def dump_scene(scene: Scene) -> bytes:
    data = io.BytesIO()
    pickler = _Pickler(data)
    try:
        pickler.dump(scene)
    except SceneError:
        raise
    except Exception as error:
        raise SceneError(
            f"The scene cannot go to another process ({error}). "
            "Create files, locks and generators in awake, not in __init__."
        ) from error
    finally:
        for module in pickler.inlined:
            cloudpickle.unregister_pickle_by_value(module)
    return data.getvalue()


def write_build(path: Path, scene: Scene, journals: Path) -> Path:
    """Write a build that is named as Unity would name it here, and return its path."""
    suffix = {"win32": ".exe", "darwin": ".app"}.get(sys.platform, ".x86_64")
    build = path.expanduser().absolute()
    if build.suffix in (".x86_64", ".exe", ".app", ".cmd"):
        build = build.with_suffix("")
    build = build.with_name(build.name + suffix)
    script = build / "Contents" / "MacOS" / build.stem if suffix == ".app" else build
    if script.exists() and not _is_ours(script):
        raise UsageError(f"{script} exists and is no fake build. Remove it, or pick another path.")
    payload = {
        "version": VERSION,
        "sys_path": [str(Path(entry).absolute()) for entry in sys.path],
        "journals": str(journals),
        "scene": base64.b64encode(dump_scene(scene)).decode(),
    }
    try:
        script.parent.mkdir(parents=True, exist_ok=True)
        script.write_bytes(_program(json.dumps(payload)))
        script.chmod(0o755)
    except OSError as error:
        raise UsageError(
            f"The fake build {script} cannot be written: {error.strerror}. Pick another path, or "
            "make room there."
        ) from error
    return build


def read_payload(build: str) -> dict[str, Any]:
    data = Path(build).read_bytes()
    if data.startswith(b"MZ"):
        data = zipfile.ZipFile(io.BytesIO(data)).read("__main__.py")
    payload: dict[str, Any] = json.loads(data.rpartition(b"\n")[2].removeprefix(b"#"))
    return payload


def _is_ours(script: Path) -> bool:
    if not script.is_file():
        return False
    with script.open("rb") as file:
        return _MARK.encode() in file.read(_MARK_WITHIN_BYTES)


def _program(payload: str) -> bytes:
    if sys.platform == "win32":
        # The launcher names the build as the script, and `run` wants it as the first argument.
        run = f"import sys, {_CHILD} as child; sys.argv.insert(0, ''); child.run()"
        return windows_program(f"# {_MARK}\n{run}\n#{payload}")
    command = f'exec {shlex.quote(sys.executable)} -m {_CHILD} "$0" "$@"'
    return f"#!/bin/sh\n# {_MARK}\n{command}\n{payload}".encode()


def windows_program(code: str) -> bytes:
    """An `.exe` that runs this code, as pip makes them. A batch file would mangle arguments."""
    from distlib.scripts import ScriptMaker

    with tempfile.TemporaryDirectory() as folder:
        maker = ScriptMaker(None, folder)
        maker.script_template, maker.variants = code.replace("%", "%%"), {""}
        [written] = maker.make("program = unused:unused")
        return Path(written).read_bytes()
