"""How a pool sleeps until one of its links has a message."""

from __future__ import annotations

import contextlib
import queue
from collections.abc import Callable
from typing import Protocol


class Poller(Protocol):
    """Brings the messages of all links that ring one bell."""

    def serve_here(self, seconds: float, done: Callable[[], bool]) -> None:
        """Work on the caller's thread, which saves waking it, until `done` or for this long."""


class Bell:
    def __init__(self) -> None:
        self.poller: Poller | None = None
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        """Wake the waiter. Any thread may call this."""
        self._rings.put(None)

    def clear(self) -> None:
        while self._has_rung():
            self._rings.get()

    def wait(self, seconds: float) -> None:
        """Until it has rung since `clear`, or for this long."""
        if self.poller is not None:
            self.poller.serve_here(seconds, self._has_rung)
        else:
            with contextlib.suppress(queue.Empty):
                self._rings.get(timeout=seconds)

    def _has_rung(self) -> bool:
        return not self._rings.empty()
