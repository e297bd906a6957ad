"""A link over real gRPC, to a process that we launch or to a player that dials in."""

from __future__ import annotations

import os
import time
import weakref
from pathlib import Path
from typing import Final

from unitybridge._links import editor
from unitybridge._links.bell import Bell
from unitybridge._links.connection_watch import ConnectionWatch
from unitybridge._links.link import Explained, Gone, Link, Oversized, Trouble
from unitybridge._links.process import CommandLine, PlayerProcess
from unitybridge._links.server import Server
from unitybridge._values.errors import UsageError
from unitybridge._values.warn import warn

QUIT_SECONDS: Final = 2.0
_EXIT_CODE_SECONDS: Final = 0.4  # a process closes its connection a little before it ends
_HANDSHAKE_REPLIES: Final = 2
_BUILD_CAUSES: Final = (
    "Check that the build's first scene has an agent, and that its scripting backend is Mono, "
    "since an IL2CPP build does not connect before ML-Agents 4.1. If it only starts slowly, "
    "raise `timeout`."
)

# The open links that launched nothing, by process and port.
_editors: weakref.WeakValueDictionary[tuple[int, int], GrpcLink] = weakref.WeakValueDictionary()


class GrpcLink(Link):
    """With no command line, it waits for the Editor."""

    def __init__(
        self,
        line: CommandLine | None,
        *,
        host: str | None,
        port: int,
        bell: Bell,
        max_message_bytes: int,
    ) -> None:
        self._host = host
        self._owner = os.getpid()
        self._replies = 0
        self._watch: ConnectionWatch | None = None
        self._lost_at: float | None = None
        self._process: PlayerProcess | None = None
        self._kill_at: float | None = None
        self._closed = False
        self._replaced: Explained | None = None
        if line is None and (older := _editors.get((self._owner, port))):
            older._give_way(bell)
        self._server = Server(port, max_message_bytes, self._deliver, bell, host=host)
        if line is None:
            self.may_pause = True
            self.name = f"The Editor (or player) on port {port}"
            _editors[self._owner, port] = self
            return
        self.name = f"The player {Path(line.executable).name}"
        try:
            self._process = PlayerProcess(line, self._server.port)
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
        if self._replaced:
            return self._replaced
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

    def read_log(self) -> str:
        return self._process.log.read() if self._process else ""

    def explain_absence(self) -> str:
        return editor.explain_absence(self._host) if self._process is None else _BUILD_CAUSES

    def dismiss(self) -> None:
        if self._kill_at is None and os.getpid() == self._owner:
            # Academy subscribes to the quit command only after the handshake.
            grace = QUIT_SECONDS if self._replies >= _HANDSHAKE_REPLIES else 0.0
            self._kill_at = time.monotonic() + grace
            self._server.dismiss()

    def close(self) -> None:
        if self._closed or os.getpid() != self._owner:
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

    def _give_way(self, bell: Bell) -> None:
        """To a newer env, as when a notebook's cell runs again. There is only one Editor."""
        if self._closed:
            return
        if bell is self._server.bell:
            raise UsageError(
                f"Two sources wait for a player on port {self._server.port}, which can serve one. "
                "List the Editor once, and give each player that you start its own `port`."
            )
        self._replaced = Explained(
            "exited", "This env was closed when a newer one took its port. Use the newer one."
        )
        self.close()
        self.message = None
        warn(
            f"An older env still held port {self._server.port}, so it is closed now, which ends "
            "Play mode. To avoid this warning, call its close() first."
        )

    def _deliver(self, message: bytes) -> None:
        self.message = message
