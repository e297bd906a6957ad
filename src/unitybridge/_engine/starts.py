"""What may be special about the start of an episode, and what its first `info` says of that."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from unitybridge._engine import table
from unitybridge._engine.agents import Agent
from unitybridge._engine.package import Package
from unitybridge._protocol.rows import Rows
from unitybridge._values.steps import Info


class Starts:
    """What is known of the coming episodes of one behavior in one launch.

    Attributes:
        suspects: the ids whose next episode a RESET may have disturbed.
        early: by id, the rewards and the parameters that came with an early decision.
        hooked: false once an agent without the Unity package's hooks has begun.
    """

    def __init__(self, package: Package, *, drains: bool) -> None:
        """With `drains`, an episode that a RESET has disturbed is played out with zeros."""
        self.suspects: set[int] = set()
        self.early: dict[int, tuple[float, float, Any]] = {}
        self.hooked = True
        self._package, self._drains = package, drains

    def note_early(self, rows: Rows, agents: Collection[int], parameters: Any) -> None:
        for record, agent in enumerate(rows.agent.tolist()):
            if agent in agents and not rows.done[record]:
                rewards = rows.reward.item(record), rows.group_reward.item(record)
                self.early[agent] = *rewards, parameters

    def event(self, agent: int) -> str:
        """The table's event for the decision of an agent that has no open episode."""
        if self._package.ignores(agent):
            return table.PARKED_DECISION
        return table.SPOILT_DECISION if self._drains and self._is_spoilt(agent) else table.DECISION

    def describe(self, agent: int, own: Agent, group_reward: float, info: Info) -> None:
        """Complete the first info of an episode that has just been opened."""
        info["clean_start"] = not self._is_spoilt(agent)
        self.suspects.discard(agent)
        if agent in self.early:
            early_reward, early_group_reward, own.parameters = self.early.pop(agent)
            info["reward_before_start"] += early_reward
            info["early_decisions"], group_reward = 1, group_reward + early_group_reward
        if group_reward:
            info["group_reward_before_start"] = group_reward
        if member := self._package.members.get(agent):
            info |= self._package.first_info(agent)
            own.parameters = own.parameters if member.parameters is None else member.parameters
        self.hooked &= member is not None or agent in self._package.left

    def _is_spoilt(self, agent: int) -> bool:
        return agent in self.suspects and not self._package.began_cleanly(agent)
