"""A source that writes down all that passes between Python and another source."""

from __future__ import annotations

import json
import os
import uuid
from pathlib import Path
from typing import Any

from unitybridge._links.bell import Bell
from unitybridge._links.link import Link, Stalled, Trouble
from unitybridge._links.locks import lock_for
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

    _sped_up_frame_rate = None  # the source has settled that
    _has_drawn_seed = False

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
            seed=given.seed,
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

    def _subscribes(self) -> bool | None:
        return self._source._subscribes()

    def _first_seed(self) -> int:
        self._has_drawn_seed = self.seed is None
        return super()._first_seed()

    def _open(self, bell: Bell, max_message_bytes: int) -> Link:
        facts = {"ours": self._launches, "seed": self.seed or 0, "settings": _settings_of(self)}
        facts |= {"exact_resets": True, "subscribes": self._subscribes()}
        if self._has_drawn_seed:
            facts["picked_seed"] = True
        link = self._source._open(bell, max_message_bytes)
        self._has_drawn_seed = False
        return _RecordingLink(link, self._file, json.dumps(facts, default=float).encode())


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

    def append(self, frames: bytes) -> None:
        """Write all of these frames or none of them. The caller holds the file's lock."""
        if self._head() != self._first_line:
            self.path.write_bytes(self._first_line)
        size = self.path.stat().st_size
        try:
            with self.path.open("ab") as file:
                file.write(frames)
        except BaseException:
            os.truncate(self.path, size)
            raise

    def unwritable(self, error: OSError) -> UsageError:
        return UsageError(
            f"The recording {self.path} cannot be written: {error.strerror}. Make room there and "
            "call again, or pick another path."
        )

    def _head(self) -> bytes:
        if not self.path.exists():
            return b""
        if not self.path.is_file():
            raise UsageError(f"{self.path} is not a file. Pass the name of the file to write.")
        with self.path.open("rb") as file:
            return file.read(len(self._first_line))


class _RecordingLink(Link):
    """Writes only when it is asked for a message, since a failure there can be tried again."""

    def __init__(self, link: Link, file: _File, facts: bytes) -> None:
        self.rings, self.may_pause, self.name = link.rings, link.may_pause, link.name
        self._link = link
        self._file = file
        self._lock = lock_for(file.path)
        self._id = uuid.uuid4().bytes[:8]
        self._owner = os.getpid()
        self._unwritten = recording.frame(recording.LAUNCH, self._id, facts)
        self._has_connected = self._has_message = self._closed = False
        self._trouble: Trouble | None = None

    @property
    def message(self) -> bytes | None:  # type: ignore[override]
        message = self._link.message
        if message is not None and not self._closed:
            self._note_message(message)
            self._flush()
        return message

    def answer(self, reply: bytes) -> None:
        self._has_message = False
        self._link.answer(reply)
        self._note(recording.REPLY, reply)

    def pump(self, seconds: float) -> None:
        self._link.pump(seconds)

    def take_turn(self, seconds: float) -> None:
        self._link.take_turn(seconds)

    def trouble(self) -> Trouble | None:
        self._trouble = self._link.trouble()
        return self._trouble

    def log_tail(self) -> str:
        return self._link.log_tail()

    def read_log(self) -> str:
        return self._link.read_log()

    def explain_absence(self) -> str:
        return self._link.explain_absence()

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
        if self._closed or not self._has_connected or os.getpid() != self._owner:
            return
        self._closed = True
        if (unread := self._link.message) is not None:
            self._note_message(unread)
        self._note(recording.END, recording.ending(trouble, self.log_tail() if trouble else ""))
        self._flush()

    def _note_message(self, message: bytes) -> None:
        if not self._has_message:
            self._has_connected = self._has_message = True
            self._note(recording.MESSAGE, message)

    def _note(self, kind: bytes, body: bytes) -> None:
        self._unwritten += recording.frame(kind, self._id, body)

    def _flush(self) -> None:
        if not self._unwritten:
            return
        try:
            with self._lock.acquire(poll_interval=0.001):
                self._file.append(self._unwritten)
                self._unwritten = b""
        except OSError as error:
            raise self._file.unwritable(error) from error
