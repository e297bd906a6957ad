"""A source that writes down all that passes between Python and another source."""

from __future__ import annotations

import contextlib
import json
import os
import uuid
from pathlib import Path
from typing import Any, BinaryIO

from unitybridge._links.bell import Bell
from unitybridge._links.link import Link, Stalled, Trouble
from unitybridge._links.player import ENGINE_SETTINGS, Player
from unitybridge._values.errors import UsageError
from unitybridge.testing._recordings import recording


class RecordingPlayer(Player):
    """A source that plays `source` and records it, for `ReplayPlayer`.

    Every launch goes into the one file, so relaunches and `[recorder] * 4` can be replayed too.

    Args:
        source: a build's path, or a `Player` or `FakePlayer`, whose options are kept.
        path: the file to write. An earlier recording there is replaced once the player has
            connected. Any other file is left alone, and refused.
    """

    def __init__(
        self, source: Player | str | os.PathLike[str], path: str | os.PathLike[str]
    ) -> None:
        if not isinstance(source, Player | str | os.PathLike):
            raise UsageError(
                f"{source!r} cannot be recorded. Pass a build's path, a Player, or "
                "FakePlayer(scene). A live UnityEnvironment has had its handshake already, which a "
                "recording needs."
            )
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"RecordingPlayer got path={path!r}. Pass the file to write.")
        self._source = given = source if isinstance(source, Player) else Player(source)
        super().__init__(
            seed=given.seed if given._is_seeded else None,
            num_areas=given.num_areas,
            timeout=given.timeout,
            side_channels=given.side_channels,
            **_settings_of(given),
        )
        self._file = _File(Path(path).expanduser().absolute())

    def __repr__(self) -> str:
        return f"RecordingPlayer({self._source!r}, {str(self._file.path)!r})"

    @property
    def _launches(self) -> bool:
        return self._source._launches

    @property
    def _renders(self) -> bool:
        return self._source._renders

    def _open(self, bell: Bell, max_message_bytes: int) -> Link:
        facts = {"ours": self._launches, "seed": self.seed, "settings": _settings_of(self)}
        link = self._source._open(bell, max_message_bytes)
        return _Tap(link, self._file, json.dumps(facts, default=float).encode())


def _settings_of(player: Player) -> dict[str, Any]:
    return {name: getattr(player, name) for name in ENGINE_SETTINGS}


class _File:
    """Holds nothing open, so it can be pickled. Its token tells its own file from an older one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._first_line = recording.first_line(uuid.uuid4().hex)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            head = self._head()
        except OSError as error:
            raise self.unwritable(error) from error
        if not recording.MAGIC.startswith(head[: len(recording.MAGIC)]):
            raise UsageError(f"{path} exists and is no recording. Remove it, or pick another path.")

    def open(self) -> BinaryIO:
        if self._head() != self._first_line:
            self.path.write_bytes(self._first_line)
        return self.path.open("ab")

    def unwritable(self, error: OSError) -> UsageError:
        return UsageError(
            f"The recording {self.path} cannot be written: {error.strerror}. Pick another path, "
            "or make room there."
        )

    def _head(self) -> bytes:
        if not self.path.exists():
            return b""
        if not self.path.is_file():
            raise UsageError(f"{self.path} is not a file. Pass the name of the file to write.")
        with self.path.open("rb") as file:
            return file.read(len(self._first_line))


class _Tap(Link):
    def __init__(self, link: Link, file: _File, facts: bytes) -> None:
        self.rings, self.patient, self.name = link.rings, link.patient, link.name
        self._link = link
        self._file = file
        self._facts = facts
        self._id = uuid.uuid4().bytes[:8]
        self._out: BinaryIO | None = None
        self._written = self._closed = False
        self._trouble: Trouble | None = None

    @property
    def message(self) -> bytes | None:  # type: ignore[override]
        message = self._link.message
        if message is not None and not self._written and not self._closed:
            self._write(recording.MESSAGE, message)
            self._written = True
        return message

    def answer(self, reply: bytes) -> None:
        self._written = False
        self._link.answer(reply)
        self._write(recording.REPLY, reply)

    def pump(self, seconds: float) -> None:
        self._link.pump(seconds)

    def take_turn(self, seconds: float) -> None:
        self._link.take_turn(seconds)

    def trouble(self) -> Trouble | None:
        self._trouble = self._link.trouble()
        return self._trouble

    def log_tail(self) -> str:
        return self._link.log_tail()

    def dismiss(self) -> None:
        self._link.dismiss()

    def close(self) -> None:
        try:
            self._finish(self._trouble)
        finally:
            self._link.close()

    def kill(self) -> None:
        try:
            self._finish(self._trouble or Stalled("as in the recording"))
        finally:
            self._link.kill()

    def _finish(self, trouble: Trouble | None) -> None:
        if self._out is None or self._closed:
            return
        try:
            _ = self.message  # one that has come and was never read
            tail = self.log_tail() if trouble else ""
            self._write(recording.END, recording.ending(trouble, tail))
        finally:
            self._closed = True
            with contextlib.suppress(OSError):  # a full disk, which `_write` has reported
                self._out.close()

    def _write(self, kind: bytes, body: bytes) -> None:
        try:
            if self._out is None:
                self._out = self._file.open()
                self._out.write(recording.frame(recording.LAUNCH, self._id, self._facts))
            self._out.write(recording.frame(kind, self._id, body))
            self._out.flush()
        except OSError as error:
            raise self._file.unwritable(error) from error
