"""A child process's game log, kept in a file so that it outlives a crash or a kill.

Each line is JSON: the counts, the facts, and the events since the line before.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import tempfile
import weakref
from collections import Counter
from pathlib import Path
from typing import Any, Final

from unitybridge.testing._unity.log import GameLog

_SLACK_BYTES: Final = 1 << 20


class Folder:
    """A temporary folder that lasts as long as anything that refers to it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="unitybridge-fake-"))
        weakref.finalize(self, _remove, self.path, os.getpid())


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # not a forked worker
        shutil.rmtree(path, ignore_errors=True)


def journal_path(folder: Path, launch: int) -> Path:
    return folder / f"run-{launch}.jsonl"


def reserve_launch(folder: Path, start: int = 0) -> int:
    """The first launch number that no process has taken."""
    launch = start
    while True:
        try:
            journal_path(folder, launch).touch(exist_ok=False)
        except FileExistsError:
            launch += 1
        else:
            return launch


class JournalWriter:
    def __init__(self, log: GameLog, path: Path) -> None:
        self._log = log
        self._path = path
        self._saved = self._size = 0
        self._rewrite_at = _SLACK_BYTES

    def flush(self) -> None:
        fresh, self._saved = self._log._written - self._saved, self._log._written
        with contextlib.suppress(OSError):  # the folder goes when its FakePlayer does
            if fresh:
                with self._path.open("ab") as file:
                    self._size += file.write(self._line(fresh))
            if self._size > self._rewrite_at:
                self._rewrite()

    def _rewrite(self) -> None:
        """Drop what the log has dropped, so that the file is bounded too."""
        spare = self._path.with_suffix(".new")
        size = spare.write_bytes(self._line(len(self._log._events)))
        spare.replace(self._path)
        self._size, self._rewrite_at = size, 2 * size + _SLACK_BYTES

    def _line(self, count: int) -> bytes:
        log = self._log
        events = list(itertools.islice(reversed(log._events), count))[::-1]
        line = json.dumps([log._counts, log._facts, events], default=_plain, skipkeys=True)
        return line.encode() + b"\n"


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


class JournalLog(GameLog):
    """A child's log, as of its last message to Python or its end."""

    def __init__(self, folder: Folder, launch: int, limit: int | None) -> None:
        super().__init__(limit)
        self._folder = folder
        self._path = journal_path(folder.path, launch)
        self._read = b""

    def _refresh(self) -> None:
        data = self._path.read_bytes()
        data = data[: data.rfind(b"\n") + 1]  # a kill can cut the last line short
        if not data.startswith(self._read):
            self._read = b""
            self._events.clear()
        for line in data[len(self._read) :].splitlines():
            counts, self._facts, events = json.loads(line)
            self._counts = Counter(counts)
            for kind, frame, agent, details in events:
                if kind == "action":
                    details = {name: tuple(values) for name, values in details.items()}
                self._events.append((kind, frame, agent, details))
        self._read = data
