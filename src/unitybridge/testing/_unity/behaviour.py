"""The base of everything that is placed in a fake scene."""

from __future__ import annotations

import difflib
import inspect
import numbers
import os
import re
import reprlib
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from unitybridge._values.errors import SceneError
from unitybridge.testing._unity.academy import Academy
from unitybridge.testing._unity.coroutines import Routine
from unitybridge.testing._unity.log import KINDS
from unitybridge.testing._unity.world import GameObject, World

_Script = TypeVar("_Script", bound="MonoBehaviour")


class MonoBehaviour:
    """A script on a game object of its own: a manager, a spawner, an agent.

    Class attributes are its Inspector fields, and the constructor takes any of them by name. A
    subclass with its own `__init__` need not call this one.

    No hook needs to call `super()`. A frame runs its fixed updates, each with an Academy step, and
    then every `update`, the timeline, the coroutines and destruction.

    Attributes:
        name: how the log names it. The class's name by default; made unique as Unity does.
        execution_order: scripts with a lower one wake and update first. Below 0, `fixed_update`
            runs before the Academy's step. ML-Agents 3.0.0 gives its Agent class -50.
    """

    name: str = ""
    execution_order: int = 0
    _game_object: GameObject | None = None
    _home: MonoBehaviour | None = None  # the scene that was made for it, if it was passed alone

    def __init__(self, **fields: Any) -> None:
        kind = type(self)
        known = {*dir(kind), *(n for c in kind.__mro__ for n in getattr(c, "__annotations__", ()))}
        for name, value in fields.items():
            if name not in known:
                close = difflib.get_close_matches(name, [n for n in known if n[0] != "_"], 1)
                cure = f"Did you mean {close[0]!r}?" if close else "Declare it on the class."
                raise SceneError(f"{kind.__name__} has no field {name!r}. {cure}")
            setattr(self, name, value)

    def __init_subclass__(cls) -> None:
        for name, value in vars(cls).items():
            ours = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
            in_pascal_case = name[0].isupper() and not name.isupper()
            if in_pascal_case and hasattr(cls, ours) and not isinstance(value, type):
                raise SceneError(f"{cls.__name__}.{name} would never be used. Name it {ours}.")

    def before_scene_load(self) -> None:
        """Runs before the handshake, for scripts that the scene starts with."""

    def awake(self) -> None:
        """Runs once, as the script enters the game."""

    def on_enable(self) -> None:
        """Runs each time that it is enabled; on an agent, after ML-Agents has set it up."""

    def start(self) -> Routine | None:
        """Runs once, before its first frame. A generator runs as a coroutine."""

    def fixed_update(self) -> Routine | None:
        """Runs in each fixed update, after the Academy's step unless `execution_order` < 0."""

    def update(self) -> Routine | None:
        """Runs once in each frame, before the coroutines."""

    def on_environment_reset(self) -> None:
        """The Academy's OnEnvironmentReset: runs on each RESET, before the agents begin."""

    def on_disable(self) -> None:
        """Runs each time that it is disabled; on an agent, before its terminal is queued."""

    @property
    def _object(self) -> GameObject:
        if self._game_object is None:
            raise SceneError(
                f"This {type(self).__name__} is not in a running scene. Put it in a Scene or spawn "
                "it, and move set-up that needs the game from __init__ to awake."
            )
        return self._game_object

    @property
    def _engine(self) -> World:
        return self._object.world

    @property
    def scene(self) -> Any:
        """The `Scene` that it is in, which is usually of your own class."""
        return self._engine.scene

    @property
    def academy(self) -> Academy:
        """The running game's `Academy`."""
        return self._engine.academy

    @property
    def random(self) -> np.random.Generator:
        """Like `UnityEngine.Random`: one generator for the scene, seeded by the handshake."""
        return self._engine.random

    @property
    def enabled(self) -> bool:
        """The component's checkbox. Turning it off leaves coroutines running."""
        return self._object.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        self._object.switch(active=self._object.active_self, enabled=value)

    @property
    def active(self) -> bool:
        """Whether the game object is active."""
        return self._object.active

    def set_active(self, value: bool) -> None:
        """Turn the game object on or off. Turning it off stops its coroutines."""
        self._object.switch(active=value, enabled=self._object.enabled)

    def spawn(self, script: _Script) -> _Script:
        """Add an agent or another script to the running game, and return it."""
        check_is_script(script)
        family: list[MonoBehaviour] = [script, *script._children()]
        for game_object in [each._enter(self._engine) for each in family]:
            game_object.wake()
        return script

    def destroy(self) -> None:
        """Disable this script at once. It and its coroutines are removed as the frame ends."""
        self._object.destroy()

    def start_coroutine(self, routine: Routine) -> None:
        """Run a generator up to its first `yield` now, and the rest in later frames.

        `yield` waits one frame, `yield 3` three, and yielding a generator runs it to its end.
        """
        self._engine.coroutines.start(self, routine)

    def stop_all_coroutines(self) -> None:
        """Stop the coroutines that this script has started."""
        self._engine.coroutines.stop(self)

    def print(self, text: str) -> None:
        """`Debug.Log`: write a line to the player's log."""
        self._engine.say(str(text))

    def record(self, kind: str, /, **data: Any) -> None:
        """Add an event of your own to the game's log. Keep `data` to what JSON can hold."""
        if kind in KINDS:
            raise SceneError(f"The fake logs events of the kind {kind!r} itself. Pick another.")
        self._engine.log._add(kind, self._engine.frame, self.name, data)

    def _children(self) -> Sequence[MonoBehaviour]:
        """The scripts that enter a scene along with it."""
        return ()

    def _enter(self, world: World) -> GameObject:
        if self._game_object is not None:
            raise SceneError(
                f"{self.name} is in a scene already, or has played in one. "
                f"Make a new {type(self).__name__} for each place that needs one."
            )
        _check_script(self)
        self._game_object = world.add(self)
        return self._game_object

    def _overrides(self, hook: str) -> bool:
        return getattr(getattr(self, hook), "__func__", None) is not getattr(MonoBehaviour, hook)

    def _attach(self) -> None:
        """ML-Agents' share of Awake."""

    def _enable(self) -> None:
        self.on_enable()

    def _disable(self) -> None:
        self.on_disable()

    def _detach(self) -> None:
        """ML-Agents' share of OnDestroy."""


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
