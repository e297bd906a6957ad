"""Keeps `fork()` safe while a gRPC server is open, as with a DataLoader's workers."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import sys
import time
from typing import Final

from unitybridge._values.errors import UsageError

# grpcio's fork handlers are made for clients. Recent releases run them by default, and beside a
# server they crash about one child in three. It reads this when its first server or channel opens.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

# Older releases, such as the one that mlagents-envs 1.1.0 pins, keep one epoll descriptor for good.
# Forked workers would share it, and take each other's events.
with contextlib.suppress(importlib.metadata.PackageNotFoundError):
    if sys.platform == "linux" and int(importlib.metadata.version("grpcio").split(".")[1]) < 60:
        os.environ.setdefault("GRPC_POLL_STRATEGY", "poll")

_WIND_DOWN_SECONDS: Final = 0.1  # gRPC's threads outlive their server by a few milliseconds

_serving: dict[object, int] = {}  # the open servers, each with its process
_quiet_at = 0.0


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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_quiet)
