"""A scene, and how each run gets it in its pristine state."""

from __future__ import annotations

import copy
import numbers
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, NoReturn, SupportsIndex

from mlagents_envs.side_channel import SideChannel

from unitybridge._values.errors import SceneError
from unitybridge.testing._unity.agent import Agent
from unitybridge.testing._unity.behaviour import MonoBehaviour, check_is_script
from unitybridge.testing._unity.release import Release
from unitybridge.testing._unity.world import Crashed, Hung, give_name

_NUMBERS: Final = {
    "fixed_updates_per_frame": numbers.Real,
    "frame_seconds": numbers.Real,
    "max_silent_frames": numbers.Integral,
    "log_limit": numbers.Integral,
}
_MAY_BE_NONE: Final = ("fixed_updates_per_frame", "log_limit")


class Scene(MonoBehaviour):
    """Agents and other scripts, and the settings of the player that runs them.

    A scene is a script too, the first to wake and update, so a subclass can be its own manager.

    Under a frame rate, a frame lasts `time_scale / rate` seconds, with a fixed update every 0.02.
    Stock `mlagents-envs` 0.28.0 reads PNGs only with a `package_version` of 2.x.

    Attributes:
        scripts: what it starts with.
        package_version: the ML-Agents release to behave as.
        new_id_each_episode: give an agent a new id after each terminal, as old packages do.
        automatic_stepping: false if a script steps the Academy by hand.
        fixed_updates_per_frame: may be a fraction. With None it follows from the time scale and the
            capture or target frame rate that Python sets, and is 1 if Python sets no frame rate.
        side_channels: the game's own, registered before Python's first message.
        timeline: by frame, a function to call with the scene after that frame's updates.
        frame_seconds: how long each frame sleeps.
        connects: false for a player that starts and never dials.
        max_silent_frames: in process, how many frames without a message count as a hang.
        log_limit: how many of the newest events the log keeps. None keeps all.
    """

    scripts: Sequence[MonoBehaviour] = ()
    package_version: str = "3.0.0"
    new_id_each_episode: bool = False
    automatic_stepping: bool = True
    fixed_updates_per_frame: float | None = None
    side_channels: Sequence[SideChannel] = ()
    timeline: Mapping[int, Callable[[Any], object]] = {}
    frame_seconds: float = 0.0
    connects: bool = True
    max_silent_frames: int = 10_000
    log_limit: int | None = 20_000

    _pristine: Scene | Exception | None = None
    _originals: Sequence[object] = ()
    _in_use = False

    def __init__(self, *scripts: MonoBehaviour, **fields: Any) -> None:
        self.scripts = scripts or self.scripts
        super().__init__(**fields)
        self._prepare()

    def _prepare(self) -> None:
        self._check_fields()
        for script in self.scripts:
            check_is_script(script)
        listed = set(map(id, self.scripts))
        if children := [
            c for each in self.scripts for c in each._children() if id(c) not in listed
        ]:
            self.scripts = (*self.scripts, *children)
        taken: Counter[str] = Counter()
        seen: set[int] = set()
        for script in (self, *self.scripts):
            if id(script) in seen:
                raise SceneError(
                    f"{script.name} is in a scene already: it was given twice, as by [agent] * n. "
                    f"Make each anew: Scene(*({type(script).__name__}() for _ in range(n)))."
                )
            seen.add(id(script))
            give_name(script, taken)  # now, so that a child process's log knows them by these names

    def _check_fields(self) -> None:
        Release.of(self.package_version)
        for name, kind in _NUMBERS.items():
            value = getattr(self, name)
            if value is None and name in _MAY_BE_NONE:
                continue
            if not isinstance(value, kind) or value < 0:
                raise SceneError(f"The scene's {name} is {value!r}. Give a number, 0 or more.")
        if not isinstance(self.timeline, Mapping) or not all(
            isinstance(frame, int) and frame > 0 and callable(call)
            for frame, call in self.timeline.items()
        ):
            raise SceneError(
                f"The scene's timeline is {self.timeline!r}. Map frames, from 1, to functions "
                "of the scene, as in {37: lambda scene: scene.crash(3)}."
            )

    @property
    def agents(self) -> list[Agent]:
        """The agents that it starts with."""
        return [script for script in self.scripts if isinstance(script, Agent)]

    @property
    def frame(self) -> int:
        """`Time.frameCount`. Loading is frame 0."""
        return self._engine.frame

    @property
    def launch(self) -> int:
        """How many runs its FakePlayer had started before this one."""
        return self._engine.launch

    @property
    def time_scale(self) -> float:
        """`Time.timeScale`, as Python last set it."""
        return self._engine.log.time_scale

    def quit(self) -> None:
        """`Application.Quit`: finish the frame, tell Python and exit with code 0."""
        self._engine.quit()

    def crash(self, exit_code: int = 1) -> NoReturn:
        """Die at once, without a word to Python. Call it from inside the game."""
        self._engine.record("crash", code=exit_code)
        raise Crashed(exit_code)

    def hang(self) -> NoReturn:
        """Freeze. Call it from inside the game."""
        self._engine.record("hang")
        raise Hung(f"the scene called hang() in frame {self.frame}")

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # A running game cannot be copied, and a copy is only ever wanted for a new run.
        if self._pristine is None:
            return super().__reduce_ex__(protocol)
        return _same, (self._as_it_was(),)

    def _as_it_was(self) -> Scene:
        if isinstance(self._pristine, Scene):
            return self._pristine
        raise SceneError(
            f"The scene cannot run again, since it could not be copied ({self._pristine}). "
            "Create files, locks and generators in awake, not in __init__."
        )


def _same(scene: Scene) -> Scene:
    return scene


def as_scene(given: Scene | Agent) -> Scene:
    """The scene itself, or the one that a bare agent gets and keeps."""
    if isinstance(given, Scene):
        given._prepare()  # a subclass need not have called __init__
        return given
    check_is_script(given)
    if not isinstance(given._home, Scene):
        given._home = Scene(given)
    return given._home


def borrow(scene: Scene) -> Scene:
    """The scene as it was before its first run, to be handed back by clearing `_in_use`.

    These are the user's own objects, rewound, so that a test can look at the agent it made.
    Only while they are busy in another run is it a copy.
    """
    if scene._in_use:
        return copy.deepcopy(scene)
    if scene._pristine is None:
        scene._prepare()
        scene._pristine = _snapshot(scene)
    else:
        _rewind(scene, scene._as_it_was())
    scene._in_use = True
    return scene


def _snapshot(scene: Scene) -> Scene | Exception:
    scene._originals = [scene, *scene.scripts, *scene.side_channels]
    try:
        return copy.deepcopy(scene)
    except Exception as error:  # only a second run needs the copy
        return error


def _rewind(scene: Scene, pristine: Scene) -> None:
    pairs = list(zip(scene._originals, pristine._originals, strict=True))
    memo = {id(saved): original for original, saved in pairs}
    for original, saved in pairs:
        original.__dict__ = copy.deepcopy(vars(saved), memo)
    scene._pristine = pristine
