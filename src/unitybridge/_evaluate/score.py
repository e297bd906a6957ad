"""The score of one episode, or of a group's game as its members tell it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from unitybridge._values.steps import Info


class Slot(NamedTuple):
    """A group's has the id of the first group that played in it. An env's has only an index."""

    player: int
    group: int = 0
    behavior: str = ""
    agent_index: int = 0


@dataclass(eq=False)
class Score:
    """One episode or game.

    Attributes:
        group: the id of its group, or 0.
        agent, index: Unity's id and the index of its agent, or of its first member.
        first, last: the infos of its first and its last step.
        playing: how many of its members have an open episode. `size` is the most at once.
        left: how many members' episodes have ended in it.
        is_estimate: `group_return` may lack what was paid just before a member joined.
    """

    slot: Slot
    group: int
    agent: int
    index: int
    first: Info
    last: Info = field(default_factory=dict)
    own_return: float = 0.0
    group_return: float = 0.0
    length: int = 0
    playing: int = 0
    size: int = 0
    left: int = 0
    is_estimate: bool = False

    @property
    def total(self) -> float:
        return self.own_return + self.group_return

    def join(self, *, in_step: bool) -> MemberTotals:
        """`in_step` says whether the totals are those of this very moment."""
        self.playing += 1
        self.size = max(self.size, self.playing)
        return MemberTotals(self, self.group_return, self.length, is_whole=in_step)

    def update_group_return(self, members: list[MemberTotals]) -> bool:
        """Take the group's return from the members that one message has news of.

        Each reports the group's reward until it leaves, so the last to speak counts. Returns
        whether the result is that of this very moment.
        """
        whole = [each for each in members if each.is_whole]
        last = sorted(whole or members, key=lambda each: each.is_open)[-1]
        self.is_estimate = not whole and (self.is_estimate or self.group_return != 0)
        self.group_return = last.group_return
        if in_step := last.is_whole and last.is_open:
            for each in members:
                each.group_return, each.is_whole = last.group_return, True
        return in_step


@dataclass(slots=True)
class MemberTotals:
    """A game's totals as one member tells them, carried on from where it joined.

    Attributes:
        is_whole: false if it joined between the others' decisions, and so has missed a stretch.
    """

    score: Score
    group_return: float
    length: int
    is_whole: bool
    is_open: bool = True

    def add(self, reward: float, group_reward: float, *, ends: bool) -> None:
        score = self.score
        self.group_return, self.length = self.group_return + group_reward, self.length + 1
        score.own_return, score.length = score.own_return + reward, max(score.length, self.length)
        if ends:
            self.is_open, score.playing, score.left = False, score.playing - 1, score.left + 1
