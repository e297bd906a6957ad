"""Stands in for the pipe between the stock library's gRPC thread and its caller.

That pipe pickles each message, though both ends are in one process. Two queues save about as much
time as tracking the episodes costs.
"""

from __future__ import annotations

import contextlib
import queue
from typing import Any


class CallerEnd:
    """What `RpcCommunicator` uses of a `multiprocessing` connection."""

    def __init__(self, pipe: Any) -> None:
        self.closed = False
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._pipe = pipe  # the call that is held now waits on this
        self._polled: list[Any] = []

    def send(self, reply: Any) -> None:
        if self._pipe.closed:
            self.replies.put(reply)
        else:
            self._pipe.send(reply)
            self._pipe.close()

    def poll(self, seconds: float) -> bool:
        if not self._polled:
            with contextlib.suppress(queue.Empty):
                self._polled.append(self.requests.get(timeout=seconds))
        return bool(self._polled)

    def recv(self) -> Any:
        return self._polled.pop() if self._polled else self.requests.get()

    def close(self) -> None:
        self.closed = True
        self.replies.put(None)


class _ServerEnd:
    def __init__(self, pipe: Any, caller: CallerEnd) -> None:
        self._pipe = pipe
        self._caller = caller
        self._heard = False

    def send(self, request: Any) -> None:
        self._heard = True
        self._caller.requests.put(request)

    def recv(self) -> Any:
        if not self._heard:  # the held call had not reached the old pipe yet
            return self._pipe.recv()
        reply = self._caller.replies.get()
        if reply is None:
            self._caller.replies.put(None)  # for any later call, which would else keep Python alive
            raise EOFError
        return reply


def replace_pipe(servicer: Any) -> CallerEnd:
    """While a call is held. The stock class goes on working, through the stand-in."""
    caller = CallerEnd(servicer.parent_conn)
    servicer.parent_conn, servicer.child_conn = caller, _ServerEnd(servicer.child_conn, caller)
    return caller
