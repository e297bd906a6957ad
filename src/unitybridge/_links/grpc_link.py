"""A link over real gRPC, to a process that we launch or to a player that dials in."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from unitybridge._links.bell import Bell
from unitybridge._links.connection import ConnectionWatch
from unitybridge._links.link import Gone, Link, Oversized, Trouble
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
        self._replies = 0
        self._watch: ConnectionWatch | None = None
        self._lost_at: float | None = None
        self._process: PlayerProcess | None = None
        self._kill_at: float | None = None
        self._closed = False
        self._server = Server(port, max_message_bytes, self._deliver, bell)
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
        dropped = self._server.dropped
        code = self._process.exit_code() if self._process else None
        if code is None:
            if not dropped and not (self._watch is not None and self._watch.lost()):
                return None
            self._lost_at = self._lost_at or time.monotonic()
            if self._process and time.monotonic() < self._lost_at + _EXIT_CODE_SECONDS:
                return None
        # Unity quits in good order when its message is refused. A crash can cut one short too.
        return Oversized() if self._server.dropped and not code else Gone(code)

    def log_tail(self) -> str:
        return self._process.log_tail() if self._process else ""

    def dismiss(self) -> None:
        if self._kill_at is None:
            # Academy subscribes to the quit command only after the handshake.
            grace = QUIT_SECONDS if self._replies >= _HANDSHAKE_REPLIES else 0.0
            self._kill_at = time.monotonic() + grace
            self._server.dismiss()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            self.dismiss()
            if self._process is not None:
                self._process.stop(max(0.0, (self._kill_at or 0.0) - time.monotonic()))
        finally:
            self._server.stop()

    def kill(self) -> None:
        self.dismiss()
        self._kill_at = 0.0
        self.close()

    def _deliver(self, message: bytes) -> None:
        self.message = message
