"""The player loop: load, then frames of fixed updates, updates, coroutines and destruction."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from types import GeneratorType
from typing import Final

import numpy as np

from unitybridge._values.errors import SceneError
from unitybridge.testing._unity.academy import STEP
from unitybridge.testing._unity.communicator import Exchanges
from unitybridge.testing._unity.log import GameLog
from unitybridge.testing._unity.release import Release
from unitybridge.testing._unity.scene import Scene
from unitybridge.testing._unity.world import Crashed, GameObject, Hung, World, execution_order

__all__ = ["Engine", "Hung"]

_FIXED_SECONDS: Final = 0.02  # Unity's default Time.fixedDeltaTime
# People give Python the same seed, and a sampled action must not be the game's own draw.
_SALT: Final = int.from_bytes(b"Unity", "big")


class Engine(World):
    """One run of one scene."""

    scene: Scene

    def __init__(
        self, scene: Scene, log: GameLog, *, launch: int, write_line: Callable[[str], object]
    ) -> None:
        super().__init__(log, Release.of(scene.package_version), launch, write_line)
        self.scene = scene
        self.academy.automatic_stepping_enabled = scene.automatic_stepping
        self._fixed_updates_due = 0.0

    def play(self) -> Exchanges[None]:
        """The whole run. It yields each message for Python, and None after each frame.

        Unless it raises `Hung`, the log has an exit code when it ends.
        """
        code = 0
        try:
            yield from self._load()
            while not self._quitting:
                yield from self._run_frame()
                if not self._quitting:
                    yield None
            yield from self._shut_down()
        except Crashed as crash:
            code = crash.args[0]
        except (Exception, KeyboardInterrupt):
            self._exit(1)
            raise
        self._exit(code)

    def _exit(self, code: int) -> None:
        self.log._facts["exit_code"] = code
        self.record("exit", code=code)

    def _load(self) -> Exchanges[None]:
        placed = [script._enter(self) for script in (self.scene, *self.scene.scripts)]
        for channel in self.scene.side_channels:
            self.academy.register_side_channel(channel)
        for game_object in placed:
            game_object.script.before_scene_load()
        if not self.scene.connects:
            raise Hung("it never connects, since the scene has connects=False")
        seed = yield from self.academy._connect(self.release.version)
        if seed is not None:
            self.random = np.random.default_rng([seed % 2**32, _SALT])
            self.log._facts["seed"] = seed
            self.record("seed", seed=seed)
        for game_object in sorted(placed, key=execution_order):
            game_object.wake()
        self._start_scripts()

    def _start_scripts(self) -> None:
        while self.starting:
            game_object = self.starting.pop(0)
            if game_object.on and not game_object.started:
                game_object.started = True
                if (routine := game_object.script.start()) is not None:
                    self.coroutines.start(game_object.script, routine)

    def _run_frame(self) -> Exchanges[None]:
        scene, academy = self.scene, self.academy
        self.frame += 1
        if seconds := max(scene.frame_seconds, self._frame_length("target_frame_rate")):
            time.sleep(seconds)
        self._fixed_updates_due += self._fixed_updates_per_frame()
        while self._fixed_updates_due > 1 - 1e-9:
            self._fixed_updates_due -= 1
            if self._before_step:
                yield from self._call_all("fixed_update", self._before_step)
            if academy.automatic_stepping_enabled:
                yield from academy._step()
            if self.starting or self._after_step:
                yield from self._call_all("fixed_update", self._after_step)
        if self.starting or self._updating:
            yield from self._call_all("update", self._updating)
        if self.frame in scene.timeline:
            scene.timeline[self.frame](scene)
        if self.coroutines.running:
            yield from self.coroutines.run_due()
        academy._check_step_was_yielded()
        while self.doomed:
            self._remove(self.doomed.pop())

    def _frame_length(self, setting: str) -> float:
        """The seconds in a frame at the rate that this setting names, or 0 if it is not set."""
        rate: int = self.log._facts.get(setting, 0)
        return 1 / rate if rate > 0 else 0.0

    def _fixed_updates_per_frame(self) -> float:
        if self.scene.fixed_updates_per_frame is not None:
            return self.scene.fixed_updates_per_frame
        # With neither rate set, Unity's frames are as long as they take, which no model can know.
        seconds = self._frame_length("capture_frame_rate") or self._frame_length(
            "target_frame_rate"
        )
        return seconds * self.log.time_scale / _FIXED_SECONDS if seconds else 1

    def _call_all(self, hook: str, hooked: Iterable[GameObject]) -> Exchanges[None]:
        self._start_scripts()
        for game_object in tuple(hooked):
            if not (game_object.on and game_object.started):
                continue
            routine = getattr(game_object.script, hook)()
            for asked in routine if isinstance(routine, GeneratorType) else ():
                if asked is not STEP:
                    raise SceneError(
                        f"{game_object.script.name}.{hook} yielded {asked!r}, but it may yield "
                        "only self.academy.environment_step(). To wait, use start_coroutine."
                    )
                self.academy._step_asked = False
                yield from self.academy._step()

    def _shut_down(self) -> Exchanges[None]:
        yield from self.academy._communicator.dispose()
        self.academy._disposed = True
        for game_object in tuple(self._objects):
            game_object.destroy()
