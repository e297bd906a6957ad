"""Keeps `fork()` safe while a gRPC server is open, as with a DataLoader's workers."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
import weakref
from collections.abc import Iterator
from typing import Any, Final

import _unitybridge_compat
from unitybridge._values.errors import UsageError

_STOCK_MODULE: Final = "mlagents_envs.environment"
_WIND_DOWN_SECONDS: Final = 0.1  # gRPC's threads outlive their server by a few milliseconds

_serving: dict[object, int] = {}  # the open servers, each with its process
_quiet_at = 0.0
_stock_servers: weakref.WeakSet[object] = weakref.WeakSet()
_inherited: list[object] = []


@contextlib.contextmanager
def safe_settings() -> Iterator[None]:
    """Set gRPC's variables around a block that may start it, since it reads them only then."""
    import grpc

    # grpcio's fork handlers are made for clients. Recent releases run them by default, and beside
    # a server they crash about one child in three.
    wanted = {"GRPC_ENABLE_FORK_SUPPORT": "0"}
    if sys.platform == "linux" and int(grpc.__version__.split(".")[1]) < 60:
        # These releases keep one epoll descriptor for good. Forked workers would share it, and
        # take each other's events.
        wanted["GRPC_POLL_STRATEGY"] = "poll"
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def cover_stock_servers() -> None:
    """Give the stock server those settings too. It opens before `wrap` can see it."""
    if _STOCK_MODULE in sys.modules:
        _cover_stock_class()
    else:  # importing it now would load grpcio into processes that will fork
        _unitybridge_compat.install()  # first, so that our finder is asked ahead of that one
        sys.meta_path.insert(0, _StockImportWatcher())


class _StockImportWatcher:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == _STOCK_MODULE:
            _cover_stock_class()


@functools.cache
def _cover_stock_class() -> None:
    from mlagents_envs.rpc_communicator import RpcCommunicator

    create = RpcCommunicator.create_server

    @functools.wraps(create)
    def create_server(communicator: Any) -> None:
        with safe_settings():
            create(communicator)
        _stock_servers.add(communicator.server)

    RpcCommunicator.create_server = create_server


def refuse_if_inherited() -> None:
    """Without gRPC's threads, which a fork does not copy, a new server would hang."""
    if any(owner != os.getpid() for owner in _serving.values()):
        raise UsageError(
            "This process was forked while another env was open, and gRPC cannot run in it. Start "
            "the workers first, or start them with 'spawn', as in AsyncVectorEnv(..., "
            "context='spawn'). UnityVectorEnv([build] * n) needs no workers."
        )


def server_opened(server: object) -> None:
    _serving[server] = os.getpid()


def server_closed(server: object) -> None:
    global _quiet_at
    _serving.pop(server, None)
    _quiet_at = time.monotonic() + _WIND_DOWN_SECONDS


def _wait_for_quiet() -> None:
    """AsyncVectorEnv closes an env and forks at once. A lock held then stays held in the child."""
    if (left := _quiet_at - time.monotonic()) > 0:
        time.sleep(left)


def _keep_stock_servers() -> None:
    """A child hangs if it frees one, as Python 3.13's workers do by clearing the exit handlers."""
    _inherited.extend(_stock_servers)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_quiet, after_in_child=_keep_stock_servers)
