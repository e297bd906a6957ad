"""Gives each launch a log file of its own, and reads what the game has written there."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from unitybridge._links import log_text
from unitybridge._links.locks import lock_for
from unitybridge._values.warn import warn

_TAIL_BYTES: Final = 4 * 2**20  # a game that throws in each frame soon buries the first cause


def find_flag(args: Sequence[str]) -> int | None:
    """Where `-logFile` stands. Unity takes it in any case."""
    return next((at for at, arg in enumerate(args) if str(arg).lower() == "-logfile"), None)


def named_in(args: Sequence[str]) -> Path | None:
    """The file after `-logFile`. A dash, or no name, means the console."""
    at = find_flag(args)
    if at is None or at + 1 == len(args) or str(args[at + 1]).startswith("-"):
        return None
    path = Path(args[at + 1])
    return None if path.exists() and not path.is_file() else path


def create_in(folder: Path) -> Path:
    """A new, empty `player-<n>.log`, with the first number that no run has used."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        path = folder / f"player-{number}.log"
        with contextlib.suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
    return path


@contextlib.contextmanager
def reserve(wanted: Path) -> Iterator[Path]:
    """That path, or one with a number added while a player of any process is writing to it."""
    for number in itertools.count(1):
        path = wanted if number == 1 else wanted.with_stem(f"{wanted.stem}-{number}")
        with contextlib.suppress(TimeoutError):
            held = lock_for(path).acquire(blocking=False)
            break
    with held:
        if number == 2:
            warn(
                f"Several players were given the log file {wanted}, so the others write "
                f"{path.name} and so on. Pass log_dir= instead, for a new file at each launch."
            )
        yield path


def read_tail(path: Path | None) -> str:
    """The game's last lines in this log, for an error to quote."""
    if path is None or not path.is_file():
        return ""
    with contextlib.suppress(OSError), path.open("rb") as log:
        log.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return log_text.tail(log.read(_TAIL_BYTES).decode(errors="replace"))
    return ""


class LogFollower:
    """Reads a log as it grows. It keeps no file open, which Windows could then not delete."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._position = 0

    def read(self) -> str:
        """What has been written since the last call."""
        if self.path is None:
            return ""
        with contextlib.suppress(OSError), self.path.open("rb") as log:
            log.seek(self._position)
            data = log.read()
            self._position += len(data)
            return data.decode(errors="replace")
        return ""
