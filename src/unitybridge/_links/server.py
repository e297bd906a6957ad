"""The gRPC server that one player dials: for one client, in raw bytes."""

from __future__ import annotations

import functools
import ipaddress
import socket
import sys
import threading
from collections.abc import Callable
from typing import Final

from unitybridge._links import forks
from unitybridge._links.bell import Bell
from unitybridge._links.listener import Listener, Respond, StandardListener, round_trips
from unitybridge._links.quick_listener import QuickListener
from unitybridge._protocol import replies
from unitybridge._values.errors import PlayerError

_HEAP_BYTES: Final = 16 * 2**20


class Server:
    """Hands each of the player's messages to `deliver`, rings, and holds the call until `answer`.

    Attributes:
        peer: the one client that is served, once it has spoken.
        dropped: true once a message from that client failed to arrive whole.
    """

    def __init__(
        self,
        port: int,
        max_message_bytes: int,
        deliver: Callable[[bytes], None],
        bell: Bell,
        kind: type[Listener] | None = None,
        *,
        host: str | None = None,
    ) -> None:
        self.peer: str | None = None
        self.dropped = False
        self.bell = bell
        self._deliver = deliver
        self._held: Respond | None = None
        self._leaving = False
        self._lock = threading.RLock()  # the collector can close us from anywhere, even from here
        if host is not None and not _is_free(host, 0):
            raise PlayerError(
                f"host={host!r} is no address of this machine. Pass the one to listen on, such as "
                "'0.0.0.0' for all of them, and not the Editor's.",
                fault="launch",
            )
        first, *others = _addresses(host)
        if port and not _is_free(first, port):
            raise _port_taken(port)
        forks.refuse_if_inherited()
        _keep_the_heap()
        with forks.safe_settings():
            self._listener = (kind or best_listener())(self, max_message_bytes)
        self.port = self._listener.bind(_with_port(first, port))
        for other in others:
            if self.port and _is_free(other, self.port):
                self._listener.bind(_with_port(other, self.port))
        self._listener.start()
        forks.server_opened(self)
        if not self.port:
            self.stop()
            raise _port_taken(port)

    def admits(self, peer: str) -> bool:
        return self.peer is None or self.peer == peer

    def hear(self, peer: str, message: bytes | None, respond: Respond) -> None:
        with self._lock:
            if message is None:
                self.dropped |= self.peer == peer
                respond(replies.GOODBYE)
            elif self._held is not None or not self.admits(peer):
                respond(None)
            elif self._leaving:
                respond(replies.GOODBYE)
            else:
                self.peer, self._held = peer, respond
                self._deliver(message)
                self.bell.ring()

    def answer(self, reply: bytes) -> None:
        with self._lock:
            respond, self._held = self._held, None
        if respond is not None:
            respond(reply)

    def dismiss(self) -> None:
        """Answer the held call, and any later one, with the request to quit."""
        self._leaving = True
        self.answer(replies.GOODBYE)

    def stop(self) -> None:
        self.dismiss()
        self._listener.stop()
        forks.server_closed(self)


@functools.cache
def best_listener() -> type[Listener]:
    """The quick one rests on grpcio's private layer, so it must first pass a call of our own."""
    return QuickListener if round_trips(QuickListener) else StandardListener


def _keep_the_heap() -> None:
    """Freeing one large block teaches glibc to reuse such memory, not map it for each message."""
    bytes(_HEAP_BYTES)


def _addresses(host: str | None) -> list[str]:
    """Unity dials "localhost", which may mean either loopback address."""
    if host is not None and ipaddress.ip_address(host).is_unspecified:
        return [host]  # gRPC then listens on every address of both families
    return list(dict.fromkeys([host or "127.0.0.1", "127.0.0.1", "::1"]))


def _with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _is_free(host: str, port: int) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            if sys.platform != "win32":  # there, this option would allow stealing the port
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except OSError:
        return False
    return True


def _port_taken(port: int) -> PlayerError:
    return PlayerError(
        f"Port {port} is in use or not open to us, perhaps because another run or notebook "
        "still holds it. Close that env or process, or pass another `port`. A launched build "
        "needs none: leave `port` out and the system picks one.",
        fault="launch",
    )
