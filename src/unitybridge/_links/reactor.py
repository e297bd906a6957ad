"""One `cygrpc` completion queue for all of a pool's servers, and whose turn it is to read it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any, Final

from unitybridge._links.bell import Bell
from unitybridge._links.listener import STOP_SECONDS

_STAND_BY_SECONDS: Final = 0.1
_POLL_SECONDS: Final = 0.2


class Reactor:
    """Each request to the core has a tag, which is the function that takes its completion.

    The pool's thread reads the queue while it waits. A thread of our own steps in whenever the
    pool has been away for a moment. The reactor ends when its last server leaves.
    """

    def __init__(self, queue: Any, bell: Bell) -> None:
        self.queue = queue
        self._bell = bell
        self._servers = 0
        self._turn = threading.Lock()
        self._pool_is_here = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="unitybridge-grpc", daemon=True)

    @property
    def on_own_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def enter(self) -> None:
        self._servers += 1
        if self._servers == 1:
            self._bell.poller = self
            self._thread.start()

    def leave(self) -> None:
        self._servers -= 1
        if not self._servers:
            self._bell.poller = None
            self._closing.set()
            if not self.on_own_thread:
                self._thread.join(STOP_SECONDS)

    def serve_here(self, seconds: float, done: Callable[[], bool]) -> None:
        # Set first: our own thread then either has finished, or stands by after its next event.
        self._pool_is_here = True
        deadline = time.monotonic() + seconds
        if done() or not self._turn.acquire(timeout=seconds):
            return
        try:
            while not done() and (left := deadline - time.monotonic()) > 0:
                self._take_event(left)
            # Whatever else has come joins the same batch.
            while self._servers > 1 and time.monotonic() < deadline and self._take_event(-1):
                pass
        finally:
            self._turn.release()

    def _run(self) -> None:
        while not self._closing.is_set():
            if self._pool_is_here:
                self._pool_is_here = False
                self._closing.wait(_STAND_BY_SECONDS)
            else:
                with self._turn:
                    self._take_event(_POLL_SECONDS)
        while self._take_event(-1):  # a tag that stayed would keep its server alive
            pass
        del self.queue  # the core's own threads end with its last object

    def _take_event(self, seconds: float) -> bool:
        event = self.queue.poll(time.time() + seconds)
        if event.tag is not None:
            event.tag(event)
        return event.tag is not None
