"""How to launch a build, or wait for the Editor."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Iterable
from typing import Any, Final

from unitybridge._links.bell import Bell
from unitybridge._links.build import find_executable
from unitybridge._links.link import Link
from unitybridge._values.errors import UsageError
from unitybridge._values.seeds import check_seed

EDITOR_PORT: Final = 5004


class Player:
    """How to get a player. It starts nothing by itself, so it can be pickled and used many times.

    Args:
        path: a build (`.x86_64`, `.exe` or `.app`, with or without the suffix) or its folder.
            With no path, wait for the Editor, or for a player that you start yourself.
        args: more command-line arguments for the build.
        seed: for `UnityEngine.Random`. Sources of one pool that share a seed get the next ones up.
        port: the loopback port to listen on. By default the system picks one for a build, and
            the Editor's is 5004.
        no_graphics: run the build without rendering. Camera sensors then see nothing.
        time_scale: Unity's `Time.timeScale`, or None to leave it alone. ML-Agents takes none
            below 1, and in the Editor it stops at 100.
        num_areas: for ML-Agents' Training Area Replicator.
        timeout: seconds to wait for the connection, and then for each step of a build.
            A connected Editor may stay silent for any time.
        side_channels: stock `mlagents_envs` side channels.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        args: Iterable[str] = (),
        seed: int = 0,
        port: int | None = None,
        no_graphics: bool = False,
        time_scale: float | None = 20.0,
        num_areas: int = 1,
        timeout: float = 60.0,
        side_channels: Iterable[Any] = (),
    ) -> None:
        _require(
            path is None or (isinstance(path, str | os.PathLike) and bool(os.fspath(path))),
            f"path={path!r}",
            "the path of a build, or None for the Editor",
        )
        _require(not isinstance(args, str), f"args={args!r}", "a list with one string for each")
        _require(port is None or _whole(port, 1, 65535), f"port={port!r}", "1 to 65535, or None")
        _require(_whole(num_areas, 1, 2**31 - 1), f"num_areas={num_areas!r}", "1 or more")
        _require(_positive(timeout), f"timeout={timeout!r}", "a positive number of seconds")
        _require(
            time_scale is None or (_positive(time_scale) and 1 <= time_scale < math.inf),
            f"time_scale={time_scale!r}",
            "1 or more, or None. ML-Agents runs anything less at 1, so slow down in the scene",
        )
        self.path = path
        self.args = tuple(str(arg) for arg in args)
        # Academy.ReadPortFromArgs takes the last one, so the build would dial where nobody listens.
        _require("--mlagents-port" not in self.args, f"args={self.args!r}", "the port as `port`")
        self.seed = check_seed(seed)
        self.port = port
        self.no_graphics = no_graphics
        self.time_scale = time_scale
        self.num_areas = num_areas
        self.timeout = timeout
        self.side_channels = _checked_channels(side_channels)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path!r}, seed={self.seed})"

    @property
    def _launches(self) -> bool:
        """Whether the player is ours, so that it can be launched again."""
        return self.path is not None

    def _open(self, bell: Bell, max_message_bytes: int) -> Link:
        # Here, so that `import unitybridge` does not load grpcio into processes that will fork.
        from unitybridge._links.grpc_link import GrpcLink

        return GrpcLink(
            None if self.path is None else find_executable(self.path),
            ["-nographics", "-batchmode", *self.args] if self.no_graphics else self.args,
            port=self.port or (EDITOR_PORT if self.path is None else 0),
            bell=bell,
            max_message_bytes=max_message_bytes,
        )


def _checked_channels(given: Iterable[Any]) -> tuple[Any, ...]:
    cure = "a list of mlagents_envs side channels with different ids"
    _require(isinstance(given, Iterable), f"side_channels={given!r}", cure)
    channels = tuple(given)
    ids = {each.channel_id for each in channels if hasattr(each, "message_queue")}
    _require(len(ids) == len(channels), f"side_channels={channels!r}", cure)
    return channels


def _require(holds: bool, given: str, wanted: str) -> None:
    if not holds:
        raise UsageError(f"Player got {given}. Pass {wanted}.")


def _whole(value: Any, low: int, high: int) -> bool:
    return isinstance(value, numbers.Integral) and low <= int(value) <= high


def _positive(value: Any) -> bool:
    return isinstance(value, numbers.Real) and float(value) > 0
