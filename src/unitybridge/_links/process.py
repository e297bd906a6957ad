"""A player's process: started with a log of its own, and never left behind."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import psutil

from unitybridge._links import logs
from unitybridge._links.build import explain_foreign_build
from unitybridge._links.watchdog import Watchdog
from unitybridge._values.errors import PlayerError

_CREATE_SUSPENDED: Final = 0x4
_TERMINATE_SECONDS: Final = 1.0
_SHORTAGES: Final = (errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE)


@dataclass(frozen=True)
class CommandLine:
    """How to start a build. `Player` documents the fields."""

    executable: str | os.PathLike[str]
    args: Sequence[str] = ()
    command: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    log_dir: Path | None = None


class PlayerProcess:
    def __init__(self, line: CommandLine, port: int) -> None:
        self._line = line
        self._owner = os.getpid()
        self._log: Path | None = None
        with contextlib.ExitStack() as self._cleanup:
            try:
                folder = Path(tempfile.mkdtemp(prefix="unitybridge-"))
                self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
                self._console = folder / "console.log"
                args = ["--mlagents-port", str(port), *self._args_with_log(folder)]
                self.log = logs.LogFollower(self._log or self._console)
                with self._console.open("wb") as console:
                    self._process = _start(line, args, console.fileno())
            except OSError as error:
                raise _no_log(line, error) from error
            self._cleanup.callback(self._process.wait)
            self._cleanup.callback(self._process.kill)
            self._cleanup.callback(Watchdog(self._process.pid, folder).kill)
            if sys.platform == "win32":
                psutil.Process(self._process.pid).resume()
            self._cleanup = self._cleanup.pop_all()

    def exit_code(self) -> int | None:
        return self._process.poll()

    def log_tail(self) -> str:
        tails = map(logs.read_tail, (self._log, self._console))
        return "\n".join(tail for tail in tails if tail)

    def stop(self, grace: float) -> None:
        """Give it `grace` seconds to leave by itself, then kill it and all that it started."""
        if os.getpid() != self._owner:  # a forked child
            return
        with self._cleanup:
            if not self._ends_within(grace) and self._line.command and sys.platform != "win32":
                # `docker run` and `srun` pass this signal on. A kill would orphan their player.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGTERM)
                self._ends_within(_TERMINATE_SECONDS)

    def _ends_within(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def _args_with_log(self, temporary: Path) -> list[str]:
        line, args = self._line, list(self._line.args)
        if (at := logs.find_flag(args)) is not None:
            if named := logs.named_in(args):
                self._log = self._cleanup.enter_context(logs.reserve(named))
                args[at + 1] = args[at + 1] if self._log == named else str(self._log)
            return args
        if line.command and line.log_dir is None:
            return [*args, "-logFile", "-"]  # the player may not see our files, as in a container
        self._log = logs.create_in(line.log_dir or temporary)
        return [*args, "-logFile", str(self._log)]


def _start(line: CommandLine, args: list[str], console: int) -> subprocess.Popen[bytes]:
    flags = 0
    if sys.platform == "win32":
        # Suspended until the watchdog has it, so that it starts nothing unwatched.
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | _CREATE_SUSPENDED
    try:
        return subprocess.Popen(
            [*line.command, os.fspath(line.executable), *args],
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=subprocess.STDOUT,
            env=_environment(line.env),
            # Out of the terminal's reach, so that Ctrl-C stops Python's wait and no more.
            start_new_session=True,
            creationflags=flags,
        )
    except OSError as error:
        raise _not_started(line, error) from error


def _environment(given: Mapping[str, str]) -> dict[str, str]:
    # Windows ignores the case of names, and `os.environ` has them in capitals there.
    spell = str.upper if sys.platform == "win32" else str
    merged = {**os.environ, **{spell(name): value for name, value in given.items()}}
    # Unity's gRPC client sends even localhost through `http_proxy`, and then never arrives.
    exempt = merged.get("no_proxy", merged.get("NO_PROXY", ""))
    return {**merged, spell("no_proxy"): ",".join(filter(None, [exempt, "localhost"]))}


def _not_started(line: CommandLine, error: OSError) -> PlayerError:
    if error.errno in _SHORTAGES:
        cure = "This machine is short of memory, processes or open files. Run fewer players."
    elif line.command:
        cure = "Install that program, or give its whole path in `command`."
    else:
        cure = explain_foreign_build(Path(line.executable)) or (
            f"Check that it is a whole Unity build for this system ({sys.platform}) and processor."
        )
    program = line.command[0] if line.command else line.executable
    return PlayerError(f"{program} could not be started: {error.strerror}. {cure}", fault="launch")


def _no_log(line: CommandLine, error: OSError) -> PlayerError:
    path = Path(error.filename) if error.filename else None
    if (
        path
        and line.log_dir
        and (line.log_dir in path.parents or line.log_dir.is_relative_to(path))
    ):
        cure = "pass another `log_dir`"
    else:
        cure = "name another folder in the environment variable TMPDIR and start Python again"
    return PlayerError(
        f"The player's log cannot be written: {error}. Make room there, or {cure}.", fault="launch"
    )
