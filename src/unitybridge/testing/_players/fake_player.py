"""A fake scene as a source for every front end."""

from __future__ import annotations

import contextlib
import os
import pickle
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from unitybridge._links.bell import Bell
from unitybridge._links.build import find_executable
from unitybridge._links.link import Link
from unitybridge._links.player import EDITOR_PORT, Player
from unitybridge._links.process import CommandLine, PlayerProcess
from unitybridge._values.errors import UsageError
from unitybridge.testing._players.fake_build import dump_scene, write_build
from unitybridge.testing._players.journal import Folder, JournalLog, journal_path, reserve_launch
from unitybridge.testing._players.local_link import LocalLink, subscribes
from unitybridge.testing._unity.agent import Agent
from unitybridge.testing._unity.log import GameLog
from unitybridge.testing._unity.scene import Scene, as_scene

_MOST_LOGS: Final = 100


class _Runs:
    """The logs of one FakePlayer's runs, including those that others started from its build."""

    def __init__(self, log_limit: int | None) -> None:
        self.logs: deque[GameLog] = deque(maxlen=_MOST_LOGS)
        self.count = 0
        self.build: Path | None = None
        self.cleanup: contextlib.ExitStack | None = None
        self._log_limit = log_limit
        self._folder: Folder | None = None

    def folder(self) -> Path:
        if self._folder is None:
            self._folder = Folder()
            for _ in range(self.count):
                reserve_launch(self._folder.path)
        return self._folder.path

    def catch_up(self, stop: int | None = None) -> None:
        while self._folder and self.count != stop:
            if not journal_path(self._folder.path, self.count).exists():
                return
            self.logs.append(JournalLog(self._folder, self.count, self._log_limit))
            self.count += 1

    def reserve(self) -> int:
        if self._folder is not None:
            self.catch_up(stop=reserve_launch(self._folder.path, self.count))
        return self.count


class FakePlayer(Player):
    """A source that plays a fake scene. Each launch starts the scene afresh.

    In process, the objects that you passed in are the ones that play, so a test can look at them.
    A launch that finds them busy in another run plays a copy.

    Keep state on the instance, since class attributes and globals are not rewound for a new launch.
    Create what cannot be copied, such as a file or a lock, in `awake`. A child process that has
    hung, stays silent or has no trainer ends by itself after ten minutes.

    Args:
        scene: a `Scene`, or one `Agent`.
        process: run it in a child process, over real gRPC.
        options: `Player`'s, such as `seed`, `timeout` and `side_channels`.
    """

    _sped_up_frame_rate = None  # its frames do not go by the clock

    def __init__(self, scene: Scene | Agent, *, process: bool = False, **options: Any) -> None:
        for name in options.keys() & Scene.__annotations__.keys() - {"side_channels"}:
            raise UsageError(f"{name} is a field of the scene. Pass Scene(agent, {name}=...).")
        super().__init__(None, **options)
        self.scene = as_scene(scene)
        self.process = process
        self._runs = _Runs(self.scene.log_limit)

    def __repr__(self) -> str:
        return f"FakePlayer({type(self.scene).__name__}, process={self.process}, seed={self.seed})"

    @property
    def logs(self) -> list[GameLog]:
        """What the game saw in each of the last 100 runs, oldest first."""
        self._runs.catch_up()
        return list(self._runs.logs)

    @property
    def log(self) -> GameLog:
        """What the game saw in the newest run."""
        if not (logs := self.logs):
            raise UsageError(
                "This FakePlayer has not run yet, so it has no log. Pass it to an env first. "
                "A copy in a worker process keeps its logs there."
            )
        return logs[-1]

    def build(self, path: str | os.PathLike[str]) -> Path:
        """Write an executable for `Player(path)` or the stock `UnityEnvironment`.

        It needs this Python environment. Its runs appear in `logs`.

        Returns:
            The build's path, with this system's suffix.
        """
        return write_build(Path(path), self.scene, self._runs.folder())

    @contextlib.contextmanager
    def dial(self, port: int = EDITOR_PORT) -> Iterator[None]:
        """Press Play: a child process dials this port until someone listens, as the Editor would.

        Leaving the block presses Stop.
        """
        build, args = self._prepare_child()
        line = CommandLine(find_executable(build), ["--fake-editor", *args])
        child = PlayerProcess(line, port)
        try:
            yield
        finally:
            child.stop(0.0)

    @property
    def _launches(self) -> bool:
        return True

    def _subscribes(self) -> bool:
        return subscribes(self.scene)

    @contextlib.contextmanager
    def _closing_links(self) -> Iterator[None]:
        """Stop, at the end of the block, every game that was started in it."""
        with contextlib.ExitStack() as self._runs.cleanup:
            yield

    def _open(self, bell: Bell, max_message_bytes: int) -> Link:
        link = self._start(bell, max_message_bytes)
        if self._runs.cleanup is not None:
            self._runs.cleanup.callback(link.close)
        return link

    def _start(self, bell: Bell, max_message_bytes: int) -> Link:
        if self.process:
            build, args = self._prepare_child()
            return self._listen(self._command_line(build, args), bell, max_message_bytes)
        launch = self._runs.reserve()
        link = LocalLink(self.scene, launch=launch, max_message_bytes=max_message_bytes)
        self._runs.logs.append(link.log)
        self._runs.count += 1
        return link

    def _prepare_child(self) -> tuple[Path, tuple[str, ...]]:
        built = self._runs.build = self._runs.build or self.build(self._runs.folder() / "Fake")
        return built, (*self.args, "--fake-launch", str(self._runs.reserve()))

    def __copy__(self) -> FakePlayer:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "scene": dump_scene(self.scene), "_runs": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, scene=pickle.loads(state["scene"]))
        self._runs = _Runs(self.scene.log_limit)
