"""The player loop: load, then frames of fixed updates, updates, coroutines and destruction."""

from __future__ import annotations

import bisect
import inspect
import numbers
import os
import reprlib
import time
from collections import Counter
from collections.abc import Callable, Iterable
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from unitybridge._values.errors import SceneError
from unitybridge.testing._unity.academy import STEP, Academy
from unitybridge.testing._unity.behaviour import MonoBehaviour
from unitybridge.testing._unity.communicator import Talk
from unitybridge.testing._unity.coroutines import Coroutines
from unitybridge.testing._unity.log import GameLog
from unitybridge.testing._unity.release import Package

if TYPE_CHECKING:
    from unitybridge.testing._unity.scene import Scene

_FIXED_SECONDS: Final = 0.02  # Unity's default Time.fixedDeltaTime
# People give Python the same seed, and a sampled action must not be the game's own draw.
_SALT: Final = int.from_bytes(b"Unity", "big")


class Hung(BaseException):
    """The game has frozen. No `Exception`, so that a scene's own handlers let it through."""


class Crashed(BaseException):
    """The game has died without a word to Python. The argument is its exit code."""


class GameObject:
    """Whether one script is awake, on, or gone."""

    def __init__(self, engine: Engine, script: MonoBehaviour) -> None:
        self.engine = engine
        self.script = script
        self.active = self.enabled = True
        self.awake = self.on = self.started = self.destroyed = False

    def wake(self) -> None:
        self.switch(active=self.active, enabled=self.enabled)

    def switch(self, *, active: bool, enabled: bool) -> None:
        self.active, self.enabled = active and not self.destroyed, enabled
        if self.active and not self.awake:
            self.awake = True
            self.script.awake()
            self.script._attach()
        if not self.active:
            self.engine.coroutines.stop(self)
        if self.on == (self.active and self.enabled):
            return
        self.on = not self.on
        if self.on:
            if not self.started:
                self.engine.starting.append(self)
            self.script._enable()
        else:
            self.script._disable()

    def destroy(self) -> None:
        if not self.destroyed:
            self.destroyed = True
            self.engine.doomed.append(self)
            self.wake()


class Engine:
    """One run of one scene."""

    def __init__(
        self, scene: Scene, log: GameLog, *, launch: int, write_line: Callable[[str], object]
    ) -> None:
        self.scene = scene
        self.log = log
        self.launch = launch
        self.package = Package.of(scene.package_version)
        self.frame = 0
        self.random = np.random.default_rng(0)
        self.starting: list[GameObject] = []
        self.doomed: list[GameObject] = []
        self.coroutines = Coroutines(self)
        self.academy = Academy(self)
        self._write_line = write_line
        self._objects: list[GameObject] = []
        # Those that override fixed_update or update, in execution order.
        self._before_step: list[GameObject] = []
        self._after_step: list[GameObject] = []
        self._updating: list[GameObject] = []
        self._names: Counter[str] = Counter()
        self._quitting = False
        self._fixed_updates_owed = 0.0

    def record(self, kind: str, **data: Any) -> None:
        self.log._add(kind, self.frame, None, data)

    def say(self, text: str) -> None:
        self.record("print", text=text)
        self._write_line(text)

    def configure(self, key: str, value: Any) -> None:
        self.log._facts[key] = value
        self.record("engine_config", key=key, value=value)

    def quit(self) -> None:
        """`Application.Quit`, which lets the frame finish."""
        if not self._quitting:
            self._quitting = True
            self.record("quit")

    def environment_reset(self) -> None:
        self.record("environment_reset")
        for game_object in tuple(self._objects):
            if game_object.awake and not game_object.destroyed:
                game_object.script.on_environment_reset()

    def add(self, script: MonoBehaviour) -> GameObject:
        check_is_script(script)
        if script._game_object is not None:
            raise SceneError(
                f"{script.name} is in a scene already, or has played in one. "
                f"Make a new {type(script).__name__} for each place that needs one."
            )
        _check_script(script)
        give_name(script, self._names)
        game_object = script._game_object = GameObject(self, script)
        self._objects.append(game_object)
        fixed = self._before_step if script.execution_order < 0 else self._after_step
        for hook, hooked in (("fixed_update", fixed), ("update", self._updating)):
            if getattr(getattr(script, hook), "__func__", None) is not getattr(MonoBehaviour, hook):
                bisect.insort(hooked, game_object, key=_execution_order)
        return game_object

    def play(self) -> Talk[None]:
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

    def _load(self) -> Talk[None]:
        placed = [self.add(script) for script in (self.scene, *self.scene.scripts)]
        for channel in self.scene.side_channels:
            self.academy.register_side_channel(channel)
        for game_object in placed:
            game_object.script.before_scene_load()
        if not self.scene.connects:
            raise Hung("it never connects, since the scene has connects=False")
        seed = yield from self.academy._connect()
        if seed is not None:
            self.random = np.random.default_rng([seed % 2**32, _SALT])
            self.log._facts["seed"] = seed
            self.record("seed", seed=seed)
        for game_object in sorted(placed, key=_execution_order):
            game_object.wake()
        self._start_scripts()

    def _start_scripts(self) -> None:
        while self.starting:
            game_object = self.starting.pop(0)
            if game_object.on and not game_object.started:
                game_object.started = True
                if (routine := game_object.script.start()) is not None:
                    self.coroutines.start(game_object, routine)

    def _run_frame(self) -> Talk[None]:
        scene, academy = self.scene, self.academy
        self.frame += 1
        if seconds := max(scene.frame_seconds, self._frame_length("target_frame_rate")):
            time.sleep(seconds)
        self._fixed_updates_owed += self._fixed_updates_per_frame()
        while self._fixed_updates_owed > 1 - 1e-9:
            self._fixed_updates_owed -= 1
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
        """In seconds, under this frame rate of Python's. 0 if Python has set none."""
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

    def _call_all(self, hook: str, hooked: Iterable[GameObject]) -> Talk[None]:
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

    def _remove(self, game_object: GameObject) -> None:
        game_object.script._detach()
        for objects in (self._objects, self._before_step, self._after_step, self._updating):
            if game_object in objects:
                objects.remove(game_object)

    def _shut_down(self) -> Talk[None]:
        yield from self.academy._communicator.dispose()
        self.academy._disposed = True
        for game_object in tuple(self._objects):
            game_object.destroy()


def give_name(script: MonoBehaviour, taken: Counter[str]) -> None:
    base = name = script.name or type(script).__name__
    while taken[name]:
        name = f"{base} ({taken[base]})"
        taken[base] += 1
    taken[base] = taken[base] or 1
    script.name = name


def _execution_order(game_object: GameObject) -> int:
    return game_object.script.execution_order


def _check_script(script: MonoBehaviour) -> None:
    if not isinstance(script.execution_order, numbers.Integral):
        raise SceneError(
            f"{type(script).__name__}.execution_order is {script.execution_order!r}. "
            "Give a whole number."
        )
    for hook, value in vars(script).items():
        if inspect.isfunction(getattr(type(script), hook, None)) and not callable(value):
            raise SceneError(
                f"{type(script).__name__} has set self.{hook} to {value!r}, which hides the "
                f"method {hook}. Give that attribute another name."
            )


def check_is_script(script: object) -> None:
    if isinstance(script, MonoBehaviour):
        return
    if isinstance(script, type) and issubclass(script, MonoBehaviour):
        raise SceneError(f"{script.__name__} is a class. Pass an instance: {script.__name__}().")
    cure = ""
    if isinstance(script, list | tuple):
        cure = " Unpack them: Scene(*agents)."
    elif isinstance(script, str | os.PathLike):
        cure = " For a built-in scene pass scenes.make(name), and for a build use Player(path)."
    raise SceneError(
        "A scene holds Agents and other MonoBehaviours, one to an argument, but got "
        f"{reprlib.repr(script)}.{cure}"
    )
