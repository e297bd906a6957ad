"""The loop for an `AgentPool`, whose agents may decide at any time, and come and go."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Final

import numpy as np

from unitybridge._evaluate.loops import Episode, Loop, Seeds
from unitybridge._front.agent_pool import AgentPool
from unitybridge._values.errors import UsageError
from unitybridge._values.scene_reset import DueResets
from unitybridge._values.specs import without_team
from unitybridge._values.steps import Info, StepKind, Steps

# An agent counts as gone for good once the others have ended this many episodes each without it.
_ABSENCE: Final = 50


class PoolLoop(Loop):
    """Calls `policy(steps)`. A slot is (player, behavior, index), known once it has decided."""

    def __init__(self, env: AgentPool, policy: Callable[..., Any], counts: list[int]) -> None:
        super().__init__(env, policy)
        with env._pool.guard:
            scenes = env._pool.connect()
        self.slots = [
            (player, behavior, index)
            for player, scene in enumerate(scenes)
            for behavior, agents in scene.agents.items()
            for index in range(len(agents))
        ]
        self._counts, self._offsets = counts, [0, *itertools.accumulate(counts)]
        self._ends = 0
        self._away = dict.fromkeys(self.slots, 0)  # for each idle agent, `_ends` when it last ended
        self._open: dict[int, Episode] = {}
        self._first_deciders: dict[int, tuple[str, int]] = {}  # by player

    def place(self, episode: Episode) -> Hashable:
        """Find the slot whose case this episode has.

        If agents decide at different times, a player's first case goes to the agent that decides
        first, so that agent and agent 0 swap places.
        """
        player, behavior, index = episode.slot
        first_behavior, first = self._first_deciders[player]
        place = {0: first, first: 0}.get(index, index)
        fits = behavior == first_behavior and place < self._counts[player]
        return self._offsets[player] + place if fits else None

    def has_left(self, slot: Hashable) -> bool:
        return self._ends - self._away.get(slot, self._ends) > _ABSENCE * len(self.slots)

    def play(self, seeds: Seeds, options: Info | None) -> Iterator[Episode]:
        env, self._open, self._first_deciders = self.env, {}, {}
        env.reset(seeds, options)
        resets = DueResets(env.scene_reset)
        while True:
            rows, due = resets.sift(env.recv())
            batch, ended = sorted(rows.items()), list[Episode]()
            if len({*map(without_team, env.behaviors)}) > 1:
                raise UsageError(
                    f"The pool serves the behaviors {env.behaviors}, and their returns have no "
                    "common mean. Give all but one of them a function in `others`."
                )
            for behavior, steps in batch:
                self._begin(behavior, steps)
                ended += self._go_on(steps)
            yield from ended
            for _, steps in batch:
                if steps.waiting.any():
                    env.send(steps.episode[steps.waiting], self.policy(steps))
            if due:
                env.reset(players=due)

    def _begin(self, behavior: str, steps: Steps) -> None:
        rows = np.flatnonzero(steps.kind == StepKind.FIRST)
        for row in rows[steps.index[rows].argsort()].tolist():
            player, index = steps.player.item(row), steps.index.item(row)
            slot, agent = (player, behavior, index), (player, steps.agent.item(row))
            self._open[steps.episode.item(row)] = Episode(slot, steps.info[row], agent=agent)
            self._first_deciders.setdefault(player, (behavior, index))
            if self._away.pop(slot, None) is None and slot not in self.slots:
                self.slots.append(slot)

    def _go_on(self, steps: Steps) -> Iterator[Episode]:
        begun = steps.kind == StepKind.FIRST
        for row in np.flatnonzero(~begun).tolist():
            if (episode := self._open.get(steps.episode.item(row))) is None:
                continue  # it began before the reset
            episode.total += steps.reward.item(row)
            episode.length += 1
            if steps.group[row] or steps.group_reward[row]:
                earned = episode.last.get("group_return", 0.0) + steps.group_reward.item(row)
                episode.last["group_return"] = earned
            if not steps.waiting[row]:
                episode.last |= steps.info[row]
                self._ends += 1
                same = (steps.player == steps.player[row]) & (steps.index == steps.index[row])
                if not (same & begun).any():
                    self._away[episode.slot] = self._ends
                yield self._open.pop(steps.episode.item(row))
