"""How to launch a build, or wait for the Editor."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from unitybridge._links import player_checks as checks
from unitybridge._links.assemblies import subscribes_to_reset
from unitybridge._links.bell import Bell
from unitybridge._links.build import find_executable, find_for_command
from unitybridge._links.link import Link
from unitybridge._links.process import CommandLine
from unitybridge._protocol import side
from unitybridge._values import seeds
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options

EDITOR_PORT: Final = 5004
ENGINE_SETTINGS: Final = (
    "time_scale",
    "capture_frame_rate",
    "target_frame_rate",
    "quality_level",
    "width",
    "height",
)


class Player:
    """How to get a player. It starts nothing by itself, so it can be pickled and used many times.

    Args:
        path: a build (`.x86_64`, `.exe` or `.app`, with or without the suffix) or its folder.
            With no path, wait for the Editor, or for a player that you start yourself.
        args: more command-line arguments for the build.
        seed: for `UnityEngine.Random`. Sources of one pool that share a seed get the next ones up.
            Without one, each env draws one at random, and shows it in `player_seeds`.
        port: the port to listen on. By default the system picks one for a build, and
            the Editor's is 5004.
        no_graphics: run the build without rendering. Camera sensors then see nothing.
        time_scale: Unity's `Time.timeScale`, or None to leave it alone. ML-Agents takes none
            below 1, and in the Editor it stops at 100.
        capture_frame_rate: Unity's `Time.captureFramerate`. It gives every frame the same game
            time, however slow Python is. With a `time_scale` above 1 it is 60 by default, as under
            `mlagents-learn`. 0 turns it off.
        target_frame_rate: Unity's `Application.targetFrameRate`, or -1 for no limit. None leaves
            this and the next three alone.
        quality_level: an index into the project's quality levels.
        width: of the window, in pixels. It needs `height` too.
        height: of the window, in pixels.
        num_areas: for ML-Agents' Training Area Replicator.
        timeout: seconds to wait for the connection, and then for each step of a build.
            A connected Editor may stay silent for any time.
        side_channels: stock `mlagents_envs` side channels.
        command: a program and its arguments, which go before the build's command line, such as
            `["xvfb-run", "-a"]`.
        env: environment variables for the build, in addition to Python's own.
        log_dir: a folder in which each launch writes a new log, which is kept.
        host: an IP address to listen on besides loopback, for Python inside a container. The
            protocol has no authentication, so whoever reaches that address can pose as the player.
    """

    capture_frame_rate: int | None
    target_frame_rate: int | None
    quality_level: int | None
    width: int | None
    height: int | None
    command: Sequence[str]
    env: Mapping[str, str]
    log_dir: Path | None
    host: str | None

    # Without a capture frame rate a frame lasts as long as it takes, so a slow Python stretches it.
    _sped_up_frame_rate: int | None = 60

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        args: Iterable[str] = (),
        seed: int | None = None,
        port: int | None = None,
        no_graphics: bool = False,
        time_scale: float | None = 20.0,
        num_areas: int = 1,
        timeout: float = 60.0,
        side_channels: Iterable[Any] = (),
        capture_frame_rate: int | None = None,
        target_frame_rate: int | None = None,
        quality_level: int | None = None,
        width: int | None = None,
        height: int | None = None,
        command: Iterable[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        log_dir: str | os.PathLike[str] | None = None,
        host: str | None = None,
    ) -> None:
        checks.require(
            path is None or checks.is_path(path),
            f"path={path!r}",
            "a build's path, or None for the Editor",
        )
        checks.require(
            port is None or checks.is_whole(port, 1, 65535), f"port={port!r}", "1 to 65535, or None"
        )
        checks.require(
            checks.is_whole(num_areas, 1, checks.INT_MAX), f"num_areas={num_areas!r}", "1 or more"
        )
        checks.require(
            checks.is_positive(timeout), f"timeout={timeout!r}", "a positive number of seconds"
        )
        checks.require(
            time_scale is None or (checks.is_positive(time_scale) and 1 <= time_scale < math.inf),
            f"time_scale={time_scale!r}",
            "1 or more, or None. ML-Agents runs anything less at 1, so slow down in the scene",
        )
        checks.require(
            (width is None) == (height is None),
            f"width={width!r} and height={height!r}",
            "both or neither",
        )
        self.path = path
        self.args = checks.words("args", args)
        # Academy.ReadPortFromArgs takes the last one, so the build would dial where nobody listens.
        checks.require(
            "--mlagents-port" not in self.args, f"args={self.args!r}", "the port as `port`"
        )
        self.seed = seed
        self.port = port
        self.no_graphics = no_graphics
        self.time_scale = time_scale
        self.num_areas = num_areas
        self.timeout = timeout
        self.side_channels = checks.side_channels(side_channels)
        if capture_frame_rate is None and time_scale is not None and time_scale > 1:
            capture_frame_rate = self._sped_up_frame_rate
        self.capture_frame_rate = checks.engine_setting("capture_frame_rate", capture_frame_rate, 0)
        self.target_frame_rate = checks.engine_setting("target_frame_rate", target_frame_rate, -1)
        self.quality_level = checks.engine_setting("quality_level", quality_level, 0)
        self.width = checks.engine_setting("width", width, 1)
        self.height = checks.engine_setting("height", height, 1)
        self.command = checks.words("command", command)
        self.env = checks.variables(env)
        self.log_dir = checks.log_dir(log_dir, self.args)
        self.host = checks.host(host)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path!r}, seed={self.seed})"

    @property
    def seed(self) -> int | None:
        """The seed that was given, if any."""
        return self._seed

    @seed.setter
    def seed(self, seed: int | None) -> None:
        self._seed = None if seed is None else seeds.check_seed(seed)

    def _first_seed(self) -> int:
        """The seed for a new env's first launch."""
        return seeds.draw_seed() if self._seed is None else self._seed

    @property
    def _renders(self) -> bool:
        """Whether camera sensors can see anything, as far as the launch options tell."""
        return not self.no_graphics and renders_with(self.args)

    def _engine_settings(self) -> list[side.SideMessage]:
        """What to send to each launch before its first action, in `mlagents-learn`'s order."""
        messages = []
        if self.width is not None and self.height is not None:
            messages.append(side.resolution(self.width, self.height))
        if self.quality_level is not None:
            messages.append(side.quality_level(self.quality_level))
        if self.time_scale is not None:
            messages.append(side.time_scale(self.time_scale))
        if self.target_frame_rate is not None:
            messages.append(side.target_frame_rate(self.target_frame_rate))
        if self.capture_frame_rate is not None:
            messages.append(side.capture_frame_rate(self.capture_frame_rate))
        return messages

    @property
    def _launches(self) -> bool:
        """Whether the player is ours, so that it can be launched again."""
        return self.path is not None

    @property
    def _can_reconnect(self) -> bool:
        """Whether another player can take a lost one's place, launched by us or by the user."""
        return True

    def _subscribes(self) -> bool | None:
        """Whether the game subscribes to `OnEnvironmentReset`, or None if its files do not tell."""
        return None if self.path is None else subscribes_to_reset(self.path)

    def _settle(self, options: Options) -> Options:
        """The options that this source has to be played with."""
        return options

    def _open(self, bell: Bell, max_message_bytes: int) -> Link:
        if self.path is None and (self.command or self.env or self.log_dir):
            raise UsageError(
                "`command`, `env` and `log_dir` are for a build that Player launches, and this "
                "Player has no path. Pass the build's path, or leave them out."
            )
        line = None if self.path is None else self._command_line(self.path, self.args)
        return self._listen(line, bell, max_message_bytes)

    def _command_line(self, path: str | os.PathLike[str], args: Sequence[str]) -> CommandLine:
        return CommandLine(
            find_for_command(path) if self.command else find_executable(path),
            ["-nographics", "-batchmode", *args] if self.no_graphics else args,
            self.command,
            self.env,
            self.log_dir,
        )

    def _listen(self, line: CommandLine | None, bell: Bell, max_message_bytes: int) -> Link:
        # Here, so that `import unitybridge` does not load grpcio into processes that will fork.
        from unitybridge._links.grpc_link import GrpcLink

        port = self.port or (EDITOR_PORT if line is None else 0)
        return GrpcLink(
            line, host=self.host, port=port, bell=bell, max_message_bytes=max_message_bytes
        )


def renders_with(args: Iterable[str]) -> bool:
    return "-nographics" not in (str(arg).lower() for arg in args)
