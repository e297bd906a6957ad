"""A listener straight on `cygrpc`, the layer beneath grpcio's Python server.

It is the same gRPC core and the same bytes. A reply leaves from the thread that makes it, and that
thread can read the next call too, which more than halves the CPU time of a round trip.
"""

from __future__ import annotations

import functools
import importlib
import threading
import time
from collections.abc import Callable
from typing import Any, Final

import grpc

from unitybridge._links.listener import METHOD, STOP_SECONDS, TURNED_AWAY, Host, Listener

_METHOD: Final = METHOD.encode()
_NO_FLAGS: Final = 0
_CALLS_AT_ONCE: Final = 4  # the player's, and room to turn strangers away
_STAND_BY_SECONDS: Final = 0.1


class QuickListener(Listener):
    """Each request to the core has a tag, which is the function that takes its completion."""

    def __init__(self, host: Host, max_message_bytes: int) -> None:
        super().__init__(host, max_message_bytes)
        self._core: Any = importlib.import_module("grpc._cython.cygrpc")
        self._queue = self._core.CompletionQueue()
        self._server = self._core.Server(self._options, False)
        self._server.register_completion_queue(self._queue)
        self._thread = threading.Thread(target=self._serve, name="unitybridge-grpc", daemon=True)
        # The core crashes on a request that overlaps or follows its shutdown.
        self._lock = threading.RLock()
        self._give_up_at: float | None = None
        self._running = True
        self._turn = threading.Lock()  # to take events
        self._caller_takes_over = False
        self._stopping = threading.Event()

    def bind(self, address: str) -> int:
        return int(self._server.add_http2_port(address.encode()))

    def start(self) -> None:
        self._server.start()
        for _ in range(_CALLS_AT_ONCE):
            self._expect_call()
        self._thread.start()

    def serve_here(self, seconds: float, done: Callable[[], object]) -> bool:
        # Set first: our own thread then either has finished, or stands by after its next event.
        self._caller_takes_over = True
        deadline = time.monotonic() + seconds
        if not done() and self._turn.acquire(timeout=seconds):
            try:
                while self._running and not done() and (left := deadline - time.monotonic()) > 0:
                    self._take_event(left)
            finally:
                self._turn.release()
        return True

    def stop(self) -> None:
        with self._lock:
            if self._give_up_at is None:
                self._give_up_at = time.monotonic() + STOP_SECONDS
                self._server.shutdown(self._queue, self._on_shutdown)
        self._stopping.set()
        if self._thread is not threading.current_thread():  # the collector can close us from there
            self._thread.join(2 * STOP_SECONDS)

    def _serve(self) -> None:
        while self._running:
            while self._caller_takes_over and not self._stopping.is_set():
                self._caller_takes_over = False
                self._stopping.wait(_STAND_BY_SECONDS)
            with self._turn:
                if self._running:
                    self._take_event(STOP_SECONDS / 5)
            if self._running and self._give_up_at and time.monotonic() > self._give_up_at:
                self._server.cancel_all_calls()
        self._server.destroy()
        self._queue.shutdown()
        while self._take_event(STOP_SECONDS):
            pass
        del self._server, self._queue  # the core's own threads end with its last object

    def _take_event(self, seconds: float) -> bool:
        event = self._queue.poll(time.time() + seconds)
        if event.tag is not None:
            event.tag(event)
        return event.tag is not None

    def _expect_call(self, finished: object = None) -> None:
        with self._lock:
            if self._give_up_at is None:
                self._server.request_call(self._queue, self._queue, self._on_call)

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
            self._running = False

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
            if self._running:
                call.start_server_batch(operations, self._expect_call)
