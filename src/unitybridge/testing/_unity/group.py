"""Agents that share a reward, after `SimpleMultiAgentGroup`."""

from __future__ import annotations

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
        # C#'s HashSet gives a newcomer the slot that was freed last, which orders the terminals.
        self._slots: list[Agent | None] = []
        self._free: list[int] = []

    @property
    def agents(self) -> list[Agent]:
        """The agents that are registered now."""
        return [agent for agent in self._slots if agent is not None]

    def register_agent(self, agent: Agent) -> None:
        """Add an agent to the group."""
        state = agent._internals
        if state.group_id == self.id:
            return
        if state.group_id:
            raise SceneError(f"{agent.name} is in another group. Unregister it there first.")
        state.group_id, state.leave_group = self.id, lambda: self.unregister_agent(agent)
        if self._free:
            self._slots[self._free.pop()] = agent
        else:
            self._slots.append(agent)

    def unregister_agent(self, agent: Agent) -> None:
        """Take an agent out of the group."""
        for slot, member in enumerate(self._slots):
            if member is agent:
                agent._internals.group_id, self._slots[slot] = 0, None
                self._free.append(slot)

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
        for agent in self.agents:
            agent.end_episode()

    def group_episode_interrupted(self) -> None:
        """Like `end_group_episode`, but Python sees truncations."""
        for agent in self.agents:
            agent.episode_interrupted()
