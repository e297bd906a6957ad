"""Takes ML-Agents' one gRPC method off the network, and passes each call to a host."""

from __future__ import annotations

import abc
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Final, Protocol, TypeAlias, cast

import grpc

from unitybridge._links.bell import Bell

# Ends a call with this reply, from any thread. None turns the caller away.
Respond: TypeAlias = Callable[[bytes | None], None]

SERVICE: Final = "communicator_objects.UnityToExternalProto"
METHOD: Final = f"/{SERVICE}/Exchange"
# Unity takes UNAVAILABLE to mean "no trainer here", and runs on by itself.
TURNED_AWAY: Final = grpc.StatusCode.UNAVAILABLE, "This port already serves another player."
STOP_SECONDS: Final = 1.0
_PROBE_SECONDS: Final = 5.0


class Host(Protocol):
    """Called on whichever thread serves. It must not wait."""

    bell: Bell

    def admits(self, peer: str) -> bool:
        """Asked before the message is read."""

    def hear(self, peer: str, message: bytes | None, respond: Respond) -> None:
        """`message` is None if it did not arrive whole, as when grpcio drops it for its size."""


class Listener(abc.ABC):
    def __init__(self, host: Host, max_message_bytes: int) -> None:
        self._host = host
        self._options = (
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", max_message_bytes),
            # ML-Agents never compresses, and grpcio 1.48 inflates before it checks the size.
            ("grpc.compression_enabled_algorithms_bitset", 1),
        )

    @abc.abstractmethod
    def bind(self, address: str) -> int:
        """Before `start`. Returns the port, or 0 if it cannot be had."""

    @abc.abstractmethod
    def start(self) -> None: ...

    @abc.abstractmethod
    def stop(self) -> None:
        """After `start`. Replies that are on their way get a moment to arrive."""


class StandardListener(Listener):
    """On grpcio's public server, which passes each call through three threads."""

    def __init__(self, host: Host, max_message_bytes: int) -> None:
        super().__init__(host, max_message_bytes)
        self._workers = _Workers()
        # On the wire a unary call is a stream of one. Taking it as a stream shows who calls before
        # the body is read, and shows a body that grpcio dropped for its size.
        method: Any = grpc.stream_unary_rpc_method_handler(self._exchange)
        self._server = grpc.server(
            cast(ThreadPoolExecutor, self._workers),
            handlers=[grpc.method_handlers_generic_handler(SERVICE, {"Exchange": method})],
            options=self._options,
        )

    def bind(self, address: str) -> int:
        try:
            return self._server.add_insecure_port(address)
        except RuntimeError:
            return 0

    def start(self) -> None:
        self._server.start()

    def stop(self) -> None:
        self._workers.stop()  # first, so that the goodbye is on its way
        self._server.stop(STOP_SECONDS).wait(2 * STOP_SECONDS)

    def _exchange(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        peer, reply = context.peer(), None
        if self._host.admits(peer):
            try:
                message = next(requests)
            except (grpc.RpcError, StopIteration):
                message = None
            replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
            self._host.hear(peer, message, replies.put)
            reply = replies.get()
        return context.abort(*TURNED_AWAY) if reply is None else reply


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
                thread.join(STOP_SECONDS)

    def _work(self) -> None:
        while job := self._jobs.get():
            future, function, args = job
            try:
                function(*args)
            finally:
                future.set_result(None)
            del job, future, function, args  # a call that is kept alive delays grpcio's shutdown


class _Echo:
    def __init__(self) -> None:
        self.bell = Bell()

    def admits(self, peer: str) -> bool:
        return True

    def hear(self, peer: str, message: bytes | None, respond: Respond) -> None:
        respond(message)


def round_trips(kind: type[Listener]) -> bool:
    """Whether this kind of listener answers a call on loopback, with the installed grpcio."""
    try:
        listener = kind(_Echo(), 64)
        address = f"127.0.0.1:{listener.bind('127.0.0.1:0')}"
        listener.start()
        try:
            with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                call: Any = channel.unary_unary(METHOD)
                return bool(call(b"probe", timeout=_PROBE_SECONDS) == b"probe")
        finally:
            listener.stop()
    except Exception:  # a private layer can change in any way
        return False
