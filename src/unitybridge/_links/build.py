"""Finds the executable that a user means by a build's path."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from pathlib import Path
from typing import Final

from unitybridge._protocol.wire import RECORDING_MAGIC
from unitybridge._values.errors import UsageError

_SUFFIXES: Final = (".x86_64", ".x86", ".exe", ".app")
_NATIVE: Final = {"win32": ".exe", "darwin": ".app"}.get(sys.platform, ".x86_64")
_SYSTEM: Final = {"win32": "Windows", "darwin": "macOS"}.get(sys.platform, "Linux")
_MAGIC: Final = {
    b"MZ": "Windows",
    b"\x7fELF": "Linux",
    b"\xcf\xfa\xed\xfe": "macOS",
    b"\xca\xfe\xba\xbe": "macOS",  # for both Intel and Apple silicon
}


def find_executable(path: str | os.PathLike[str]) -> Path:
    """Takes a build with or without its suffix, or the folder that holds one build."""
    try:
        executable = _find(path)
    except OSError as error:
        raise UsageError(
            f"The build's path {os.fspath(path)!r:.200} cannot be read: {error.strerror}. Pass the "
            "path of a Unity build that you may read."
        ) from None
    if _head(executable).startswith(RECORDING_MAGIC):
        raise UsageError(
            f"{executable} is a recording, not a build. Pass testing.ReplayPlayer(path)."
        )
    if not os.access(executable, os.X_OK):
        raise UsageError(f"The build {executable} cannot be run. {_explain_denial(executable)}")
    return executable


def find_for_command(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """A path that is no build here stays as typed, since the command may look elsewhere."""
    try:
        return _find(path)
    except (UsageError, OSError):  # such as a folder that only the container's user may read
        return path


def explain_foreign_build(executable: Path) -> str | None:
    """The cause and cure, if it was built for another system."""
    head = _head(executable)
    its = next((system for magic, system in _MAGIC.items() if head.startswith(magic)), _SYSTEM)
    if its == _SYSTEM:
        return None
    return f"It is a build for {its}, and this is {_SYSTEM}. In Unity, build it for {_SYSTEM}."


def _explain_denial(executable: Path) -> str:
    if foreign := explain_foreign_build(executable):
        return foreign
    if sys.platform == "linux" and os.statvfs(executable).f_flag & os.ST_NOEXEC:
        return "Its drive is mounted with noexec. Copy the build's folder to another drive."
    return (
        "It is not marked as executable, which copying and unzipping often lose. "
        f"Run: chmod +x {shlex.quote(str(executable))}"
    )


def _find(path: str | os.PathLike[str]) -> Path:
    given = Path(path).expanduser().absolute()
    build = next(filter(_is_build, _spellings(given)), None) or _only_build_in(given)
    return _inside_bundle(build) if build.is_dir() else build


def _head(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(len(RECORDING_MAGIC))
    return b""


def _spellings(given: Path) -> list[Path]:
    # Not `with_suffix`: a build's name may hold dots of its own.
    stem = str(given).removesuffix(given.suffix) if given.suffix in _SUFFIXES else str(given)
    return [given, *(Path(stem + suffix) for suffix in (_NATIVE, *_SUFFIXES))]


def _is_build(path: Path) -> bool:
    return path.is_file() or (path.suffix == ".app" and path.is_dir())


def _builds_in(folder: Path) -> list[Path]:
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    named = [
        entry
        for entry in entries
        if entry.suffix in _SUFFIXES and not entry.name.startswith("UnityCrashHandler")
    ]
    # The data folder tells a player from a tool beside it, and finds one that has no suffix.
    players = [entry for entry in named if entry.suffix == ".app" or _has_data(entry, entry.stem)]
    return players or [entry for entry in entries if _has_data(entry, entry.name)] or named


def _has_data(file: Path, name: str) -> bool:
    return file.is_file() and file.with_name(f"{name}_Data").is_dir()


def _only_build_in(given: Path) -> Path:
    inside = _builds_in(given)
    if len(inside) == 1:
        return inside[0]
    nearby = inside or _builds_in(given.parent)
    found = f" Builds nearby: {', '.join(map(str, nearby))}." if nearby else ""
    raise UsageError(
        f"There is no Unity build at {given!s:.260}, as it stands or with any of "
        f"{', '.join(_SUFFIXES)}.{found} Pass the path of the file that Unity's Build wrote, "
        "or Player() with no path to wait for the Editor."
    )


def _inside_bundle(bundle: Path) -> Path:
    folder = bundle / "Contents" / "MacOS"
    # The executable carries the product's name, which need not be the bundle's.
    visible = sorted(folder.glob("[!.]*")) if folder.is_dir() else []
    for candidate in (folder / bundle.stem, *visible):
        if candidate.is_file():
            return candidate
    raise UsageError(f"{bundle} has no executable in Contents/MacOS. Copy or build it again.")
