"""The Unity package's two levels, for fake scenes. docs/unity-package.md describes both."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Final

from unitybridge._protocol.channel import MAJOR, EndReason
from unitybridge._values.errors import SceneError
from unitybridge.testing._package.arena_trackers import ArenaTracker, MemberTracker
from unitybridge.testing._package.episode import Episode
from unitybridge.testing._package.session import Session
from unitybridge.testing._package.trackers import AgentTracker, FollowingTracker, ParkingTracker
from unitybridge.testing._unity.agent import Agent
from unitybridge.testing._unity.behaviour import MonoBehaviour

_HOOKS: Final = ("on_episode_beginning", "on_episode_ended", "on_episode_start")


class EpisodeHooks(Agent):
    """An agent with the EpisodeHooks component: `class Hooked(EpisodeHooks, MyAgent)`.

    An exception in a hook reaches Python as a `SceneError`, as it does from Unity.
    """

    _agent_state: AgentTracker | None = None

    def on_episode_beginning(self, episode: Episode) -> None:
        """Runs before the agent's own reset code."""

    def on_episode_ended(self, episode: Episode) -> None:
        """Runs after the last observation and reward were taken."""

    @property
    def episode(self) -> Episode:
        """The running episode, or the last one."""
        return Episode() if self._agent_state is None else self._agent_state.series.current

    def end(self, label: str = "") -> None:
        """`end_episode`, with a word for `info["end_label"]`. Does nothing between episodes."""
        self._internals.stop(EndReason.ENDED, str(label))

    def interrupt(self, label: str = "") -> None:
        """`episode_interrupted`, with a word for `info["end_label"]`."""
        self._internals.stop(EndReason.INTERRUPTED, str(label))

    @property
    def _internals(self) -> AgentTracker:
        if self._agent_state is None:
            self._agent_state = self._new_tracker()
        return self._agent_state

    def _new_tracker(self) -> AgentTracker:
        return FollowingTracker(self, self)

    def _check_fields(self) -> None:
        super()._check_fields()
        if self.scene.new_id_each_episode:
            raise SceneError(
                f"{self.name} uses the Unity package, which needs ML-Agents 2.0.1 or later. Those "
                "keep an agent's id, so leave new_id_each_episode off."
            )
        check_hooks(self)


class EpisodeAgent(EpisodeHooks):
    """An EpisodeAgent: it begins once for each episode that Python plays, and is parked between.

    `decision_period` is that of an EpisodeDecisionRequester, so it counts from the episode's start
    and `decision_step` is not used. The log's begins and actions are those that reach your code.

    Attributes:
        decides_at_start: whether a begin requests a decision where `decision_period` is 0.
    """

    decides_at_start: bool = True

    _find_arena: Callable[[], ArenaTracker] | None = None  # set by the arena that it is a member of

    def on_episode_start(self, episode: Episode) -> None:
        """Set up an episode. By default this calls `on_episode_begin`, which nothing else does."""
        self.on_episode_begin()

    def _new_tracker(self) -> AgentTracker:
        if self._find_arena is None:
            return ParkingTracker(self, self)
        return MemberTracker(self, self, self._find_arena())


class EpisodePackage(MonoBehaviour):
    """The installed package itself. Only a scene that starts with no agent that uses it needs one.

    Attributes:
        major_version: the version of the episode channel that it claims to speak.
    """

    major_version: int = MAJOR

    def before_scene_load(self) -> None:
        """Install the package, before the handshake."""
        Session.of(self._engine, self.major_version)


def check_hooks(script: MonoBehaviour) -> None:
    for hook in _HOOKS:
        if inspect.isgeneratorfunction(getattr(script, hook, None)):
            raise SceneError(f"{script.name}.{hook} cannot yield. Use start_coroutine.")
