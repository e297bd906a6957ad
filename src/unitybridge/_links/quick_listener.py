"""A listener straight on `cygrpc`, the layer beneath grpcio's Python server.

It is the same gRPC core and the same bytes. A reply leaves from the thread that makes it, and that
thread reads the next call too, which more than halves the CPU time of a round trip.
"""

from __future__ import annotations

import functools
import importlib
import threading
from typing import Any, Final

import grpc

from unitybridge._links.listener import METHOD, STOP_SECONDS, TURNED_AWAY, Host, Listener
from unitybridge._links.reactor import Reactor

_METHOD: Final = METHOD.encode()
_NO_FLAGS: Final = 0
_CALLS_AT_ONCE: Final = 4  # the player's, and room to turn strangers away


class QuickListener(Listener):
    def __init__(self, host: Host, max_message_bytes: int) -> None:
        super().__init__(host, max_message_bytes)
        self._core: Any = importlib.import_module("grpc._cython.cygrpc")
        poller = host.bell.poller
        self._reactor = (
            poller
            if isinstance(poller, Reactor)
            else Reactor(self._core.CompletionQueue(), host.bell)
        )
        self._server = self._core.Server(self._options, False)
        self._server.register_completion_queue(self._reactor.queue)
        # The core crashes on a request that overlaps or follows its shutdown.
        self._lock = threading.RLock()
        self._stopping = False

    def bind(self, address: str) -> int:
        return int(self._server.add_http2_port(address.encode()))

    def start(self) -> None:
        self._server.start()
        for _ in range(_CALLS_AT_ONCE):
            self._expect_call()
        self._reactor.enter()

    def stop(self) -> None:
        reactor = self._reactor
        with self._lock:
            if self._stopping:
                return
            self._stopping = True
            self._server.shutdown(reactor.queue, self._on_shutdown)
        if reactor.on_own_thread:  # the collector closed us from there, so another must wait
            threading.Thread(target=self._see_out, daemon=True).start()
        else:
            self._see_out()

    def _see_out(self) -> None:
        self._reactor.serve_here(STOP_SECONDS, lambda: self._server is None)
        with self._lock:
            if self._server is not None:
                self._server.cancel_all_calls()
        self._reactor.serve_here(STOP_SECONDS, lambda: self._server is None)
        self._reactor.leave()

    def _expect_call(self, finished: object = None) -> None:
        with self._lock:
            if not self._stopping:
                queue = self._reactor.queue
                self._server.request_call(queue, queue, self._on_call)

    def _on_call(self, event: Any) -> None:
        if not event.success:
            return
        call = event.call
        peer = call.peer().decode()
        if event.call_details.method != _METHOD:
            self._refuse(call, grpc.StatusCode.UNIMPLEMENTED, "Method not found.")
        elif self._host.admits(peer):
            receive = (self._core.ReceiveMessageOperation(_NO_FLAGS),)
            call.start_server_batch(receive, functools.partial(self._on_message, call, peer))
        else:
            self._refuse(call, *TURNED_AWAY)

    def _on_message(self, call: Any, peer: str, event: Any) -> None:
        message = event.batch_operations[0].message()
        self._host.hear(peer, message, functools.partial(self._respond, call))

    def _on_shutdown(self, event: Any) -> None:
        with self._lock:
            self._server.destroy()
            self._server = None

    def _respond(self, call: Any, reply: bytes | None) -> None:
        if reply is None:
            self._refuse(call, *TURNED_AWAY)
        else:
            self._finish(call, 0, b"", self._core.SendMessageOperation(reply, _NO_FLAGS))

    def _refuse(self, call: Any, code: grpc.StatusCode, details: str) -> None:
        self._finish(call, code.value[0], details.encode())

    def _finish(self, call: Any, code: int, details: bytes, *message: Any) -> None:
        core = self._core
        operations = (
            core.SendInitialMetadataOperation(None, _NO_FLAGS),
            *message,
            core.SendStatusFromServerOperation(None, code, details, _NO_FLAGS),
            core.ReceiveCloseOnServerOperation(_NO_FLAGS),
        )
        with self._lock:
            if self._server is not None:
                call.start_server_batch(operations, self._expect_call)
