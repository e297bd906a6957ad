"""A running game as its scripts see it: its objects, its Academy, its clock and its log."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from unitybridge.testing._unity.academy import Academy
from unitybridge.testing._unity.coroutines import Coroutines, Owner, Routine
from unitybridge.testing._unity.log import GameLog, Named
from unitybridge.testing._unity.release import Release


class Hung(BaseException):
    """The game has frozen. It is no `Exception`, so that a scene's own handlers let it through."""


class Crashed(BaseException):
    """The game has died without a word to Python. The argument is its exit code."""


class Script(Owner, Protocol):
    """The calls that the engine makes on a MonoBehaviour."""

    execution_order: int

    def before_scene_load(self) -> None: ...
    def awake(self) -> None: ...
    def start(self) -> Routine | None: ...
    def on_environment_reset(self) -> None: ...
    def _overrides(self, hook: str) -> bool: ...
    def _attach(self) -> None: ...
    def _enable(self) -> None: ...
    def _disable(self) -> None: ...
    def _detach(self) -> None: ...


class GameObject:
    """Whether one script is awake, on, or gone."""

    def __init__(self, world: World, script: Script) -> None:
        self.world = world
        self.script = script
        self.active = self.active_self = self.parent_active = self.enabled = True
        self.awake = self.on = self.started = self.destroyed = False

    def wake(self) -> None:
        self.switch(active=self.active_self, enabled=self.enabled)

    def switch(self, *, active: bool, enabled: bool) -> None:
        self.active_self, self.enabled = active, enabled
        self.active = active and self.parent_active
        if self.active and not self.awake and not self.destroyed:
            self.awake = True
            self.script.awake()
            self.script._attach()
        if not self.active:
            self.world.coroutines.stop(self.script)
        if self.on == (self.active and self.enabled and not self.destroyed):
            return
        self.on = not self.on
        if self.on:
            if not self.started:
                self.world.starting.append(self)
            self.script._enable()
        else:
            self.script._disable()

    def destroy(self) -> None:
        if not self.destroyed:
            self.destroyed = True
            self.world.doomed.append(self)
            self.wake()


class World:
    """The state of one run. `Engine` adds the loop that moves it."""

    scene: Any  # a script of the user's own class

    def __init__(
        self, log: GameLog, release: Release, launch: int, write_line: Callable[[str], object]
    ) -> None:
        self.log = log
        self.launch = launch
        self.release = release
        self.frame = 0
        self.random = np.random.default_rng(0)
        self.listens_for_resets = False  # whether some script overrides on_environment_reset
        self.starting: list[GameObject] = []
        self.doomed: list[GameObject] = []
        self.academy = Academy(self)
        self.coroutines = Coroutines(self.academy, lambda: self.frame)
        self._write_line = write_line
        self._objects: list[GameObject] = []
        # Those that override fixed_update or update, in execution order.
        self._before_step: list[GameObject] = []
        self._after_step: list[GameObject] = []
        self._updating: list[GameObject] = []
        self._names: Counter[str] = Counter()
        self._quitting = False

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

    def add(self, script: Script) -> GameObject:
        give_name(script, self._names)
        game_object = GameObject(self, script)
        self._objects.append(game_object)
        self.listens_for_resets |= script._overrides("on_environment_reset")
        fixed = self._before_step if script.execution_order < 0 else self._after_step
        for hook, hooked in (("fixed_update", fixed), ("update", self._updating)):
            if script._overrides(hook):
                bisect.insort(hooked, game_object, key=execution_order)
        return game_object

    def _remove(self, game_object: GameObject) -> None:
        game_object.script._detach()
        game_object.switch(active=False, enabled=False)
        for objects in (self._objects, self._before_step, self._after_step, self._updating):
            if game_object in objects:
                objects.remove(game_object)


def execution_order(game_object: GameObject) -> int:
    return game_object.script.execution_order


def give_name(script: Named, taken: Counter[str]) -> None:
    base = name = script.name or type(script).__name__
    while taken[name]:
        name = f"{base} ({taken[base]})"
        taken[base] += 1
    taken[base] = taken[base] or 1
    script.name = name
