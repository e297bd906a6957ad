"""A player's process: started with a log of its own, and never left behind."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Final

import psutil

from unitybridge._protocol.channel import CHANNEL_ID
from unitybridge._values.errors import PlayerError

_TAIL_BYTES: Final = 4096
_TAIL_LINES: Final = 20
_WATCH: Final = 'read _; kill -s KILL -- "-$1"; [ -z "$2" ] || rm -rf -- "$2"'
_lifelines: set[int] = set()


class PlayerProcess:
    def __init__(self, executable: Path, args: Sequence[str]) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="unitybridge-"))
        self._console = self._folder / "console.log"
        self._log = log_named_in(args)
        if self._log is None:
            self._log = self._folder / "player.log"
            args = [*args, "-logFile", str(self._log)]
        try:
            with self._console.open("wb") as console:
                self._process = subprocess.Popen(
                    [str(executable), *args],
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=subprocess.STDOUT,
                    env=_environment(),
                    # Out of the terminal's reach, so that Ctrl-C stops Python's wait and no more.
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
        except OSError as error:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise PlayerError(
                f"{executable} could not be started: {error.strerror}. Check that it is a whole "
                f"Unity build for this system ({sys.platform}) and processor.",
                fault="launch",
            ) from error
        self._watchdog = Watchdog(self._process.pid, self._folder)

    def exit_code(self) -> int | None:
        return self._process.poll()

    def log_tail(self) -> str:
        tails = map(read_tail, (self._log, self._console))
        return "\n".join(tail for tail in tails if tail)

    def stop(self, grace: float) -> None:
        """Give it `grace` seconds to leave by itself, then kill it and all that it started."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
        finally:
            self._kill_tree()
            self._process.wait()
            self._watchdog.dismiss()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _kill_tree(self) -> None:
        if sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        elif self._process.poll() is None:
            _kill_children(self._process.pid)
        self._process.kill()


def _kill_children(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):  # one that has just left must not save the rest
                child.kill()


class Watchdog:
    """A shell that kills a process group when our end of its pipe closes, however we die.

    Linux's parent-death signal would not do: it fires when the launching *thread* ends, and it
    misses the children of a launch script. Where there is no shell, as on Windows, it does nothing.

    Args:
        folder: to remove after the kill.
    """

    def __init__(self, group: int, folder: Path | None = None) -> None:
        self._shell: subprocess.Popen[bytes] | None = None
        self._lifeline = -1
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                self._start(str(group), str(folder or ""))

    def dismiss(self) -> None:
        if self._shell is not None:
            self._shell.kill()
            self._shell.wait()
        if self._lifeline in _lifelines:
            _lifelines.remove(self._lifeline)
            os.close(self._lifeline)
        self._lifeline = -1

    def _start(self, group: str, folder: str) -> None:
        theirs, self._lifeline = os.pipe()
        _lifelines.add(self._lifeline)
        try:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH, "unitybridge", group, folder],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        finally:
            os.close(theirs)


def _drop_lifelines() -> None:
    # A forked worker that kept them open would keep its dead parent's players alive.
    while _lifelines:
        os.close(_lifelines.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_lifelines)


def _environment() -> dict[str, str]:
    # Unity's gRPC client sends even localhost through `http_proxy`, and then never arrives.
    exempt = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    # On Windows `os.environ` has its names in capitals, and one in both cases would be a duplicate.
    name = "NO_PROXY" if sys.platform == "win32" else "no_proxy"
    return {**os.environ, name: ",".join(filter(None, [exempt, "localhost"]))}


def log_named_in(args: Sequence[str]) -> Path | None:
    for flag, value in zip(args, [*args[1:], "-"], strict=False):
        if flag.lower() == "-logfile":
            return Path(value)
    return None


def read_tail(path: Path | None) -> str:
    if path is None or not path.is_file():
        return ""
    with contextlib.suppress(OSError), path.open("rb") as log:
        log.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        lines = log.read(_TAIL_BYTES).decode(errors="replace").strip().splitlines()
        # A build without our Unity package logs our greeting as unknown, which looks like a cause.
        return "\n".join([line for line in lines if str(CHANNEL_ID) not in line][-_TAIL_LINES:])
    return ""
