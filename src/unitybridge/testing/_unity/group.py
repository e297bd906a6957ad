"""Agents that share a reward, after `SimpleMultiAgentGroup`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from unitybridge._values.errors import SceneError
from unitybridge.testing._unity.academy import Academy
from unitybridge.testing._unity.agent import Agent
from unitybridge.testing._unity.agent_state import float32


class AgentGroup:
    """Make one in a running scene: `AgentGroup(self.academy)`. A disabled agent drops out.

    Attributes:
        id: its id on the wire, counted from 1.
    """

    def __init__(self, academy: Academy) -> None:
        self.id = next(academy._group_ids)
        # C#'s HashSet gives a newcomer the slot that was freed last, and starts afresh once it is
        # empty. That orders the terminals.
        self._slots: list[Agent | None] = []
        self._free: list[int] = []
        self._version = 0

    @property
    def agents(self) -> list[Agent]:
        """The agents that are registered now."""
        return [agent for agent in self._slots if agent is not None]

    def register_agent(self, agent: Agent) -> None:
        """Add an agent to the group."""
        state = agent._internals
        if state.group is self:
            return
        if state.group:
            raise SceneError(f"{agent.name} is in another group. Unregister it there first.")
        state.group = self
        self._version += 1
        if self._free:
            self._slots[self._free.pop()] = agent
        else:
            self._slots.append(agent)

    def unregister_agent(self, agent: Agent) -> None:
        """Take an agent out of the group."""
        for slot, member in enumerate(self._slots):
            if member is agent:
                agent._internals.group = self._slots[slot] = None
                self._free.append(slot)
                self._version += 1
        if not self.agents:
            self._slots.clear()
            self._free.clear()

    def add_group_reward(self, reward: float) -> None:
        """Add to the group reward of each registered agent."""
        reward = float32(reward, "A group")
        for agent in self.agents:
            agent._internals.group_reward = float32(
                agent._internals.group_reward + reward, agent.name
            )

    def set_group_reward(self, reward: float) -> None:
        """Replace the group reward of each registered agent."""
        for agent in self.agents:
            agent._internals.group_reward = float32(reward, "A group")

    def end_group_episode(self) -> None:
        """End each registered agent's episode."""
        for agent in self._walk():
            agent.end_episode()

    def group_episode_interrupted(self) -> None:
        """Like `end_group_episode`, but Python sees truncations."""
        for agent in self._walk():
            agent.episode_interrupted()

    def _walk(self) -> Iterator[Agent]:
        version = self._version
        for agent in filter(None, self._slots):
            yield agent
            if self._version != version:
                raise SceneError(
                    f"As {agent.name} ended, its group gained or lost a member. Unity throws on "
                    "that, and the other members play on. Enable, disable and register members "
                    "after the group has ended, or in a hook of the Unity package."
                )

    @contextlib.contextmanager
    def _allowing_changes(self) -> Iterator[None]:
        """What the Unity package's `GroupWalk` does around its hooks."""
        version = self._version
        try:
            yield
        finally:
            self._version = version
