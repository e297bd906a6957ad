"""Gives each launch a log file of its own, and reads its end."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from unitybridge._links.locks import lock_for
from unitybridge._protocol.channel import CHANNEL_ID
from unitybridge._values.warn import warn

_TAIL_BYTES: Final = 4096
_TAIL_LINES: Final = 20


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
    if path is None or not path.is_file():
        return ""
    with contextlib.suppress(OSError), path.open("rb") as log:
        log.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        lines = log.read(_TAIL_BYTES).decode(errors="replace").strip().splitlines()
        # A build without our Unity package logs our greeting as unknown, which looks like a cause.
        return "\n".join([line for line in lines if str(CHANNEL_ID) not in line][-_TAIL_LINES:])
    return ""
