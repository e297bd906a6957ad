"""What may be special about the start of an episode, and what its first `info` says of that."""

from __future__ import annotations

from typing import NamedTuple

from unitybridge._engine import table
from unitybridge._engine.package import Package
from unitybridge._engine.tracked_agent import TrackedAgent
from unitybridge._protocol.rows import Rows
from unitybridge._values.steps import Info


class EarlyDecision(NamedTuple):
    reward: float
    group_reward: float


class Starts:
    """What is known of the coming episodes of one behavior in one launch.

    Attributes:
        disturbed: the ids whose next episode a RESET may have disturbed.
        mid_game: that RESET came in the middle of a game whose manager never hears of it.
        discards: a reset is playing out, so no episode is wanted for now.
        early: by id, the early decisions of episodes that have not been opened yet.
        all_hooked: false once an agent without the Unity package's hooks has begun.
    """

    def __init__(self, package: Package, *, plays_out: bool) -> None:
        """With `plays_out`, an episode that a RESET has disturbed is played out with zeros."""
        self.disturbed: set[int] = set()
        self.early: dict[int, EarlyDecision] = {}
        self.mid_game = self.discards = False
        self.all_hooked = True
        self._package, self._plays_out = package, plays_out

    def note_early(self, agent_id: int, message: Rows, record: int) -> None:
        rewards = message.reward.item(record), message.group_reward.item(record)
        self.early[agent_id] = EarlyDecision(*rewards)

    def event(self, agent_id: int) -> str:
        """The table's event for the decision of an agent that has no open episode."""
        if self._package.ignores(agent_id):
            return table.PARKED_DECISION
        if self.discards or (self._plays_out and self._is_disturbed(agent_id)):
            return table.UNWANTED_DECISION
        return table.DECISION

    def describe(self, agent_id: int, agent: TrackedAgent, message: Rows) -> Info:
        """The first info of the episode that this agent has just opened."""
        in_old_game = self.mid_game and bool(message.group[agent.record])
        info: Info = {
            "clean_start": not (self._is_disturbed(agent_id) or in_old_game),
            "reward_before_start": message.reward.item(agent.record),
        }
        group_reward = message.group_reward.item(agent.record)
        self.disturbed.discard(agent_id)
        if early := self.early.pop(agent_id, None):
            info["reward_before_start"] += early.reward
            info["early_decisions"] = 1
            group_reward += early.group_reward
        if group_reward:
            info["group_reward_before_start"] = group_reward
        if agent_id in self._package.hooked:
            info |= self._package.first_info(agent_id)
        elif agent_id not in self._package.left:
            self.all_hooked = False
        return info

    def _is_disturbed(self, agent_id: int) -> bool:
        return agent_id in self.disturbed and not self._package.began_cleanly(agent_id)
