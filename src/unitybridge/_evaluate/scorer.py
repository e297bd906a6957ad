"""Adds rows up to episodes. On a pool, the episode of a group is its game."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Final

import numpy as np

from unitybridge._evaluate.score import MemberTotals, Score, Slot
from unitybridge._front.gymnasium.group_infos import last_info
from unitybridge._readers.pool_reader import PoolReader
from unitybridge._readers.reader import Batch, Reader
from unitybridge._values.errors import SceneError, UsageError
from unitybridge._values.specs import without_team
from unitybridge._values.steps import Info, StepKind

# A slot counts as gone for good once its player has ended this many episodes for each slot
# without it. Another player's do not count, since that one may just be faster.
_ABSENCE: Final = 50
# A game counts as endless once this many episodes have ended in it for each of its members.
_RESPAWNS: Final = 200


class Scorer:
    """Resets an env once, and plays it.

    Attributes:
        slots: those that have begun an episode, each with its player's ends at its latest row.
    """

    def __init__(self, reader: Reader, policy: Callable[..., Any]) -> None:
        self.slots: dict[Slot, int] = {}
        self._reader, self._policy = reader, policy
        self._is_pool = isinstance(reader, PoolReader)
        self._open: dict[int, MemberTotals] = {}  # by episode
        self._games: dict[tuple[int, int], Score] = {}  # by player and group
        self._group_slots: dict[tuple[int, int] | Slot, Slot] = {}  # also by a member's own slot
        self._ends, self._sizes = Counter[int](), Counter[int]()  # episodes and slots, by player

    def play(self, seeds: Any, options: Info | None) -> Iterator[tuple[list[Score], list[Score]]]:
        """Yields what has begun and what has ended, after each call of the env."""
        reader = self._reader
        reader.forget()
        reader.reset(seeds, options)
        while True:
            if self._is_pool:
                _require_one_behavior(reader.env.behaviors)
            batch = reader.take()
            ended, in_step = self._advance(batch)  # a message's terminals come before its decisions
            yield self._begin(batch, in_step), ended
            if reader.ready:
                reader.play(self._policy)
            else:
                reader.read_on()

    def has_left(self, slot: Slot) -> bool:
        """It need not have begun any episode."""
        missed = self._ends[slot.player] - self.slots.get(slot, 0)
        return missed > _ABSENCE * self._sizes[slot.player]

    def _advance(self, batch: Batch) -> tuple[list[Score], set[Score]]:
        """Returns what has ended, and the games whose totals are now up to date."""
        news: dict[Score, list[MemberTotals]] = {}
        endings: dict[Score, list[Info]] = {}
        for _, steps in batch:
            columns = steps.episode, steps.kind, steps.reward, steps.group_reward, steps.group
            rows = zip(*(column.tolist() for column in columns), strict=True)
            for row, (episode, kind, reward, group_reward, group) in enumerate(rows):
                if kind == StepKind.FIRST:
                    continue
                member, ends = self._open[episode], kind != StepKind.MID
                member.add(reward, group_reward, ends=ends)
                score = member.score
                self.slots[score.slot] = self._ends[score.slot.player]
                if self._is_pool:  # an env has put the group's reward into its own already
                    news.setdefault(score, []).append(member)
                    if group != score.group and not ends:
                        raise _changed_group(steps.agent.item(row))
                if ends:
                    del self._open[episode]
                    endings.setdefault(score, []).append(steps.info[row])
        in_step = {score for score, members in news.items() if score.update_group_return(members)}
        return [score for score in endings if self._has_ended(score, endings[score])], in_step

    def _has_ended(self, score: Score, infos: list[Info]) -> bool:
        if score.playing:
            if score.left > _RESPAWNS * score.size:
                raise _endless_game(score)
            return False
        score.last = infos[0]
        if self._games.pop((score.slot.player, score.group), None):
            score.last = last_info(infos) | {"group_return": score.group_return}
        self._ends[score.slot.player] += 1
        return True

    def _begin(self, batch: Batch, in_step: set[Score]) -> list[Score]:
        firsts = [
            (steps.player.item(row), behavior, steps.index.item(row), steps, row)
            for behavior, steps in batch
            for row in np.flatnonzero(steps.kind == StepKind.FIRST).tolist()
        ]
        begun = []
        for player, behavior, index, steps, row in sorted(firsts, key=lambda each: each[:3]):
            group, info = steps.group.item(row) * self._is_pool, steps.info[row]
            slot = Slot(player, 0, behavior, index)
            slot = self._group_slot(slot, group) if group else slot
            if (score := self._games.get((player, group))) is None:
                score = Score(slot, group, steps.agent.item(row), index, dict(info))
                begun.append(score)
                in_step.add(score)
            if group:
                self._games[player, group] = score
                score.first.pop("agent_name", None)
                if not score.length:
                    score.first["clean_start"] &= info["clean_start"]
            self._open[steps.episode.item(row)] = score.join(in_step=score in in_step)
            self._sizes[player] += slot not in self.slots
            self.slots[slot] = self._ends[player]
        return begun

    def _group_slot(self, member: Slot, group: int) -> Slot:
        """A new group id, as after a scene reload, goes on in the slot of its member."""
        known, key = self._group_slots, (member.player, group)
        known[key] = known[member] = known.get(key) or known.get(member) or Slot(*key)
        return known[key]


def _require_one_behavior(names: list[str]) -> None:
    if len({*map(without_team, names)}) > 1:
        raise UsageError(
            f"The pool serves the behaviors {names}, and their returns have no common mean. Give "
            "all but one of them a function in `others`."
        )


def _changed_group(agent: int) -> SceneError:
    return SceneError(
        f"Agent {agent} has joined or left a group in the middle of an episode, so its rewards "
        "belong to no one game. Register an agent before its first decision, and disable it or end "
        "its episode when it leaves. Or score single agents, on a UnityVectorEnv."
    )


def _endless_game(score: Score) -> SceneError:
    return SceneError(
        f"The members of group {score.group} have ended {score.left:,} episodes, but never "
        "all together, so the group has no games to score. End each game with EndGroupEpisode or "
        "GroupEpisodeInterrupted. Or score single agents, on a UnityVectorEnv."
    )
