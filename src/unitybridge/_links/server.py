"""The gRPC server that one player dials: on loopback, for one client, in raw bytes."""

from __future__ import annotations

import queue
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Final, cast

import grpc

from unitybridge._links import forks
from unitybridge._protocol import replies
from unitybridge._values.errors import PlayerError

_SERVICE: Final = "communicator_objects.UnityToExternalProto"
_STOP_SECONDS: Final = 1.0
_HEAP_BYTES: Final = 16 * 2**20


class Server:
    """Hands each of the player's messages to `deliver`, and holds the call until `answer`.

    Attributes:
        peer: the one client that is served, once it has spoken.
        dropped: true once a message from that client failed to arrive whole.
    """

    def __init__(self, port: int, max_message_bytes: int, deliver: Callable[[bytes], None]) -> None:
        self.peer: str | None = None
        self.dropped = False
        self._deliver = deliver
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._in_call = threading.Lock()
        self._leaving = False
        if port and not _is_free("127.0.0.1", port):
            raise _port_taken(port)
        forks.server_opens(self)
        _keep_the_heap()
        self._workers = _Workers()
        # On the wire a unary call is a stream of one. Taking it as a stream shows who calls before
        # the body is read, and shows a body that grpcio dropped for its size.
        method: Any = grpc.stream_unary_rpc_method_handler(self._exchange)
        self._server = grpc.server(
            cast(ThreadPoolExecutor, self._workers),
            handlers=[grpc.method_handlers_generic_handler(_SERVICE, {"Exchange": method})],
            options=[
                ("grpc.so_reuseport", 0),
                ("grpc.max_receive_message_length", max_message_bytes),
                # ML-Agents never compresses, and grpcio 1.48 inflates before it checks the size.
                ("grpc.compression_enabled_algorithms_bitset", 1),
            ],
        )
        try:
            self.port = self._bind(port)
        except RuntimeError as error:
            self._workers.stop()
            forks.server_closed(self)
            raise _port_taken(port) from error
        self._server.start()

    def answer(self, reply: bytes) -> None:
        self._replies.put(reply)

    def dismiss(self) -> None:
        """Answer the held call, and any later one, with the request to quit."""
        self._leaving = True
        self._replies.put(replies.GOODBYE)

    def stop(self) -> None:
        self.dismiss()
        self._workers.stop()  # first, so that the goodbye is on its way
        self._server.stop(_STOP_SECONDS).wait(2 * _STOP_SECONDS)
        forks.server_closed(self)

    def _bind(self, port: int) -> int:
        port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        # Unity dials "localhost". Where that tries IPv6 first, it should find us there too.
        if _is_free("::1", port):
            self._server.add_insecure_port(f"[::1]:{port}")
        return port

    def _exchange(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        peer = context.peer()
        if self.peer not in (None, peer):
            _turn_away(context)
        try:
            message = next(requests)
        except (grpc.RpcError, StopIteration):
            self.dropped |= self.peer == peer
            return replies.GOODBYE
        if not self._in_call.acquire(blocking=False):
            _turn_away(context)
        try:
            if self.peer not in (None, peer):
                _turn_away(context)
            self.peer = peer
            if self._leaving:
                return replies.GOODBYE
            self._deliver(message)
            return self._replies.get()
        finally:
            self._in_call.release()


class _Workers:
    """An executor of daemon threads. Python joins the standard one's at exit, and would hang."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # One holds the player's call; the other turns strangers away.
        self._threads = [
            threading.Thread(target=self._work, name="unitybridge-grpc", daemon=True)
            for _ in range(2)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, function: Callable[..., None], *args: Any) -> Future[None]:
        future: Future[None] = Future()
        self._jobs.put((future, function, args))
        return future

    def stop(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():  # the collector can close us from anywhere
                thread.join(_STOP_SECONDS)

    def _work(self) -> None:
        while job := self._jobs.get():
            future, function, args = job
            try:
                function(*args)
            finally:
                future.set_result(None)
            del job, future, function, args  # a call that is kept alive delays grpcio's shutdown


def _keep_the_heap() -> None:
    """Freeing one large block teaches glibc to reuse such memory, not map it for each message."""
    bytes(_HEAP_BYTES)


def _turn_away(context: grpc.ServicerContext) -> None:
    # Unity takes UNAVAILABLE to mean "no trainer here", and runs on by itself.
    context.abort(grpc.StatusCode.UNAVAILABLE, "This port already serves another player.")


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
        f"Port {port} is in use or not open to us, perhaps because an earlier run or notebook "
        "still holds it. Close that env or process, or pass another `port`. A launched build "
        "needs none: leave `port` out and the system picks one.",
        fault="launch",
    )
