"""A link over real gRPC, to a process that we launch or to a player that dials in."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from unitybridge._links.connection import ConnectionWatch
from unitybridge._links.link import Bell, Gone, Link, Oversized, Trouble
from unitybridge._links.process import PlayerProcess
from unitybridge._links.server import Server

QUIT_SECONDS: Final = 2.0
_EXIT_CODE_SECONDS: Final = 0.4  # a process closes its connection a little before it ends
_HANDSHAKE_REPLIES: Final = 2


class GrpcLink(Link):
    def __init__(
        self,
        executable: Path | None,
        args: Sequence[str],
        *,
        port: int,
        bell: Bell,
        max_message_bytes: int,
    ) -> None:
        self._bell = bell
        self._replies = 0
        self._watch: ConnectionWatch | None = None
        self._lost_at: float | None = None
        self._process: PlayerProcess | None = None
        self._closed = False
        self._server = Server(port, max_message_bytes, self._deliver)
        port = self._server.port
        self.patient = executable is None
        self.name = f"The Editor (or player) on port {port}"
        if executable is not None:
            self.name = f"The player {executable.name}"
            try:
                self._process = PlayerProcess(executable, ["--mlagents-port", str(port), *args])
            except BaseException:
                self._server.stop()
                raise

    def answer(self, reply: bytes) -> None:
        if self._watch is None:
            peer_port = int((self._server.peer or "0").rpartition(":")[2])
            self._watch = ConnectionWatch(self._server.port, peer_port)
        self.message = None
        self._replies += 1
        self._server.answer(reply)

    def trouble(self) -> Trouble | None:
        code = self._process.exit_code() if self._process else None
        # Unity quits in good order when its message is refused. A crash can cut one short too.
        if self._server.dropped and (code is None or 0 <= code < 128):
            return Oversized()
        if code is not None:
            return Gone(code)
        if self._lost_at is None and self._watch is not None and self._watch.lost():
            self._lost_at = time.monotonic()
        if self._lost_at is None:
            return None
        if self._process and time.monotonic() < self._lost_at + _EXIT_CODE_SECONDS:
            return None
        return Gone()

    def log_tail(self) -> str:
        return self._process.log_tail() if self._process else ""

    def close(self) -> None:
        # Academy subscribes to the quit command only after the handshake, and misses one before.
        self._close(QUIT_SECONDS if self._replies >= _HANDSHAKE_REPLIES else 0.0)

    def kill(self) -> None:
        self._close(0.0)

    def _close(self, grace: float) -> None:
        if self._closed:
            return
        self._closed = True
        self._server.dismiss()
        try:
            if self._process is not None:
                self._process.stop(grace)
        finally:
            self._server.stop()

    def _deliver(self, message: bytes) -> None:
        self.message = message
        self._bell.put(None)
