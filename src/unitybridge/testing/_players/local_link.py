"""A game in the caller's own thread. It runs only while someone waits for its next message."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from typing import Final

from unitybridge._links.link import MAX_REPLY_BYTES, Gone, Link, Oversized, Stalled, Trouble
from unitybridge.testing._unity.engine import Engine, Hung
from unitybridge.testing._unity.log import GameLog
from unitybridge.testing._unity.scene import Scene, borrow

_TAIL_LINES: Final = 20
_LAST_REPLY_SECONDS: Final = 1.0
_FRAMES_IN_A_TURN: Final = 20


class LocalLink(Link):
    """One run of a scene. An exception in the scene's own code comes out of `pump`."""

    rings = False
    name = "The fake player"

    def __init__(self, scene: Scene, *, launch: int = 0, max_message_bytes: float = math.inf):
        self.scene = borrow(scene)
        self.log = GameLog(self.scene.log_limit)
        self._lines: deque[str] = deque(maxlen=_TAIL_LINES)
        self._unread: list[str] = []
        self._engine = Engine(self.scene, self.log, launch=launch, write_line=self._write_line)
        self._game = self._engine.play()
        self._max_message_bytes = max_message_bytes
        self._reply: bytes | None = None
        self._trouble: Trouble | None = None
        self._silent_frames = 0
        self._closed = False

    def answer(self, reply: bytes) -> None:
        self.message, self._reply = None, reply
        self._silent_frames = 0
        if len(reply) > MAX_REPLY_BYTES:
            self._engine.say(
                "GRPC Exception: Received message larger than max "
                f"({len(reply)} vs. {MAX_REPLY_BYTES}). Disconnecting from trainer."
            )
            self._reply = None

    def pump(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.message is None and self._trouble is None:
            self._advance()
            if time.monotonic() > deadline:
                return

    def take_turn(self, seconds: float) -> None:
        # By frames and not by the clock, so that a seeded run has the same batches every time.
        for _ in range(_FRAMES_IN_A_TURN):
            if self.message is None and self._trouble is None:
                self._advance()

    def _advance(self) -> None:
        """Run to the next message or the end of the frame."""
        reply, self._reply = self._reply, None
        try:
            message = self._game.send(reply)
        except StopIteration:
            self._trouble = Gone(self.log.exit_code)
        except Hung as hung:
            self._trouble = Stalled(str(hung))
        else:
            if message is None:
                self._count_silence()
            elif len(message) > self._max_message_bytes:
                self._trouble = Oversized()
            else:
                self.message = message

    def _count_silence(self) -> None:
        self._silent_frames += 1
        if self._silent_frames > self.scene.max_silent_frames:
            self._trouble = Stalled(
                f"no agent asked for a decision in {self.scene.max_silent_frames} frames, "
                "the scene's max_silent_frames"
            )

    def trouble(self) -> Trouble | None:
        return self._trouble

    def log_tail(self) -> str:
        return "\n".join(self._lines)

    def read_log(self) -> str:
        lines, self._unread = self._unread, []
        return "".join(f"{line}\n" for line in lines)

    def _write_line(self, line: str) -> None:
        self._lines.append(line)
        self._unread.append(line)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            if self._reply is not None:
                self.pump(_LAST_REPLY_SECONDS)
            if self.message is not None and self._engine.frame:
                self._hang_up()
        finally:
            self._game.close()
            self.message, self._trouble = None, Gone(self.log.exit_code)
            self.scene._in_use = False

    def _hang_up(self) -> None:
        """Let a game that is waiting for Python finish its frame and quit, as a player does."""
        with contextlib.suppress(StopIteration, Hung):
            while self._game.send(None):
                pass


def subscribes(scene: Scene) -> bool:
    """Whether any script that the scene starts with has an `on_environment_reset`."""
    return any(script._overrides("on_environment_reset") for script in (scene, *scene.scripts))
