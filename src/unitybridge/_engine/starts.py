"""What may be special about the start of an episode, and what its first `info` says of that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from unitybridge._engine import table
from unitybridge._engine.package import Package
from unitybridge._engine.tracked_agent import TrackedAgent
from unitybridge._protocol.rows import Rows
from unitybridge._values.steps import Info


class EarlyDecision(NamedTuple):
    reward: float
    group_reward: float
    parameters: Mapping[str, Any]


class Starts:
    """What is known of the coming episodes of one behavior in one launch.

    Attributes:
        disturbed: the ids whose next episode a RESET may have disturbed.
        early: by id, the early decisions of episodes that have not been opened yet.
        all_hooked: false once an agent without the Unity package's hooks has begun.
    """

    def __init__(self, package: Package, *, plays_out: bool) -> None:
        """With `plays_out`, an episode that a RESET has disturbed is played out with zeros."""
        self.disturbed: set[int] = set()
        self.early: dict[int, EarlyDecision] = {}
        self.all_hooked = True
        self._package, self._plays_out = package, plays_out

    def note_early(
        self, agent_id: int, message: Rows, record: int, parameters: Mapping[str, Any]
    ) -> None:
        rewards = message.reward.item(record), message.group_reward.item(record)
        self.early[agent_id] = EarlyDecision(*rewards, parameters)

    def event(self, agent_id: int) -> str:
        """The table's event for the decision of an agent that has no open episode."""
        if self._package.ignores(agent_id):
            return table.PARKED_DECISION
        if self._plays_out and self._is_disturbed(agent_id):
            return table.UNWANTED_DECISION
        return table.DECISION

    def describe(self, agent_id: int, agent: TrackedAgent, message: Rows) -> Info:
        """The first info of the episode that this agent has just opened."""
        info: Info = {
            "clean_start": not self._is_disturbed(agent_id),
            "reward_before_start": message.reward.item(agent.record),
        }
        group_reward = message.group_reward.item(agent.record)
        self.disturbed.discard(agent_id)
        if early := self.early.pop(agent_id, None):
            info["reward_before_start"] += early.reward
            info["early_decisions"] = 1
            group_reward += early.group_reward
            agent.parameters = early.parameters
        if group_reward:
            info["group_reward_before_start"] = group_reward
        if hooked := self._package.hooked.get(agent_id):
            info |= self._package.first_info(agent_id)
            if hooked.parameters is not None:
                agent.parameters = hooked.parameters
        elif agent_id not in self._package.left:
            self.all_hooked = False
        return info

    def _is_disturbed(self, agent_id: int) -> bool:
        return agent_id in self.disturbed and not self._package.began_cleanly(agent_id)
