"""Takes over the calls that the stock library's gRPC server gets.

Stock answers whoever calls as if it were the player, and passes each message through a pipe that
pickles it. This serves the player alone, through two queues, which saves about as much time as
tracking the episodes costs.
"""

from __future__ import annotations

import contextlib
import queue
import threading
from typing import Any

import grpc
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from unitybridge._links.connection_watch import client_ports
from unitybridge._links.listener import SERVICE, TURNED_AWAY


class StockPipe:
    """What `RpcCommunicator` uses of a `multiprocessing` connection."""

    def __init__(self, pipe: Any, port: int) -> None:
        self.closed = False
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._pipe = pipe  # the call that is held now waits on this
        self._polled: list[Any] = []
        self._answered = False
        self._ports = client_ports(port)
        self._player: str | None = None
        self._lock = threading.Lock()

    def send(self, reply: Any) -> None:
        if self._answered:
            self._replies.put(reply)
        else:
            self._answered = True
            self._pipe.send(reply)
            self._pipe.close()

    def poll(self, seconds: float) -> bool:
        if not self._polled:
            with contextlib.suppress(queue.Empty):
                self._polled.append(self._requests.get(timeout=seconds))
        return bool(self._polled)

    def recv(self) -> Any:
        return self._polled.pop() if self._polled else self._requests.get()

    def close(self) -> None:
        self.closed = True
        self._replies.put(None)

    def exchange(self, request: Any, context: grpc.ServicerContext) -> Any:
        """One call, on a thread of the server."""
        if not self._admits(context.peer()):
            context.abort(*TURNED_AWAY)
        self._requests.put(request)
        reply = self._replies.get()
        if reply is None:
            self._replies.put(None)  # for any later call, which would else keep Python alive
            raise EOFError
        return reply

    def _admits(self, peer: str) -> bool:
        """Stock has not kept who the player is.

        But the player was connected when we took over, and cannot call until it has its answer.
        """
        with self._lock:
            if self._player is None and self._answered:
                was_connected = any(peer.endswith(f":{port}") for port in self._ports)
                if was_connected or not self._ports:  # some sandboxes hide the connections
                    self._player = peer
            return peer == self._player


def replace_pipe(communicator: Any) -> StockPipe:
    """While the player's call is held. The stock class goes on working, through the stand-in."""
    servicer = communicator.unity_to_external
    pipe = servicer.parent_conn = StockPipe(servicer.parent_conn, communicator.port)
    method = grpc.unary_unary_rpc_method_handler(
        pipe.exchange, UnityMessageProto.FromString, UnityMessageProto.SerializeToString
    )
    # The first handler that knows a method serves it, and grpcio's public way adds only a last.
    handlers = communicator.server._state.generic_handlers
    handlers.insert(0, grpc.method_handlers_generic_handler(SERVICE, {"Exchange": method}))
    return pipe
