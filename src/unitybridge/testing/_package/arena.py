"""The Unity package's `EpisodeArena`, for fake scenes."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, TypeVar

from unitybridge._protocol.channel import EndReason
from unitybridge._values.errors import SceneError
from unitybridge.testing._package.agents import EpisodeAgent, check_hooks
from unitybridge.testing._package.arena_trackers import ArenaTracker, MemberTracker
from unitybridge.testing._package.episode import Episode
from unitybridge.testing._package.trackers import ParkingTracker
from unitybridge.testing._unity.agent import Agent
from unitybridge.testing._unity.agent_state import float32
from unitybridge.testing._unity.behaviour import MonoBehaviour
from unitybridge.testing._unity.group import AgentGroup

_Script = TypeVar("_Script", bound=MonoBehaviour)


class EpisodeArena(MonoBehaviour):
    """One copy of the game, with one `Episode` for each game. A subclass is its own manager.

    Its members stand for the agents under its game object. They enter the scene with it, and are
    switched off and destroyed with it.

    Attributes:
        members: the `EpisodeAgent`s that it was made with, and those that it has spawned.
        max_step: interrupt a game after this many Academy steps; 0 means never.
    """

    members: Sequence[EpisodeAgent] = ()
    max_step: int = 0

    _arena_tracker: ArenaTracker | None = None

    def __init__(self, *members: EpisodeAgent, **fields: Any) -> None:
        self.members = members or self.members
        super().__init__(**fields)

    def on_episode_beginning(self, episode: Episode) -> None:
        """Set up a game, before any member begins. It may enable, spawn and register members."""

    def on_episode_ended(self, episode: Episode) -> None:
        """Runs once for each game, after its members' terminals."""

    @property
    def episode(self) -> Episode:
        """The running game, or the last one."""
        return Episode() if self._arena_tracker is None else self._arena_tracker.game

    def end(self, label: str = "") -> None:
        """End the game and every member's episode. Does nothing between games."""
        self._tracker().stop(EndReason.ENDED, str(label))

    def interrupt(self, label: str = "") -> None:
        """Like `end`, but Python sees a truncation."""
        self._tracker().stop(EndReason.INTERRUPTED, str(label))

    def add_group_reward(self, group: AgentGroup, reward: float) -> None:
        """The group's own, but a reward that no member is left to take goes into the report."""
        states = (agent._internals for agent in group.agents)
        if any(not isinstance(each, ParkingTracker) or each.running for each in states):
            group.add_group_reward(reward)
        else:
            self._tracker().add_unclaimed(group.id, float32(reward, "A group"))

    def spawn(self, script: _Script) -> _Script:
        """Add a script to the running game, and return it. An agent becomes a member."""
        if isinstance(script, Agent):
            remaining = (member for member in self.members if not member._object.destroyed)
            self.members = (*remaining, self._adopt(script))
        return super().spawn(script)

    def set_active(self, value: bool) -> None:
        """Turn the arena on or off, together with its members."""
        super().set_active(value)
        for member in self.members:
            member._object.parent_active = self.active
            member._object.wake()

    def destroy(self) -> None:
        """Remove the arena, together with its members."""
        super().destroy()
        for member in self.members:
            member.destroy()

    def _adopt(self, agent: object) -> EpisodeAgent:
        if not isinstance(agent, EpisodeAgent):
            raise SceneError(
                f"{self.name or type(self).__name__} got {agent!r} as a member. Give it instances "
                "of EpisodeAgent, one to an argument: no other agent can wait for a game to begin."
            )
        if agent._find_arena not in (None, self._tracker):
            raise SceneError(f"One {type(agent).__name__} is in two arenas. Give each its own.")
        agent._find_arena = self._tracker
        return agent

    def _children(self) -> Sequence[MonoBehaviour]:
        return [self._adopt(member) for member in self.members]

    def _tracker(self) -> ArenaTracker:
        if self._arena_tracker is None:
            self._arena_tracker = ArenaTracker(self, self._engine)
        return self._arena_tracker

    def _enabled_members(self) -> list[MemberTracker]:
        states = (member._agent_state for member in self.members)
        return [each for each in states if isinstance(each, MemberTracker) and each.present]

    def _attach(self) -> None:
        if not isinstance(self.max_step, numbers.Integral) or self.max_step < 0:
            raise SceneError(
                f"{self.name}.max_step is {self.max_step!r}. Give a whole number, 0 or more."
            )
        for member in self.members:
            if getattr(member, "_find_arena", None) != self._tracker:
                raise SceneError(
                    f"{self.name} was given members too late. Set them in __init__, or spawn them."
                )
        check_hooks(self)
        self._tracker()

    def _detach(self) -> None:
        self._tracker().stop(EndReason.DISABLED, "")
        self._tracker().destroyed = True
