"""What each slot of a vector env has been told so far. It knows nothing of autoreset modes."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from unitybridge._engine import Pool
from unitybridge._front import refusals
from unitybridge._front.gymnasium.batched_infos import add_final, batched
from unitybridge._values.actions import CheckedActions, flatten_mask
from unitybridge._values.errors import SceneError
from unitybridge._values.infos import row_info
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Array, Info, StepKind, Steps, blank, copy, put, take


class Slots:
    """Collects the pool's rows until every slot has its own. They go by player, then by index.

    Attributes:
        of_player: each player's slots.
        starts: the first info of each slot whose episode has not been acted in.
        reward, truncated, ended: by slot, the outcome of the current step. New for each step.
        more_advice: what the env has to add when slots cannot share a step.
    """

    more_advice = ""

    def __init__(
        self, pool: Pool, spec: BehaviorSpec, agents: Sequence[list[int]], flattened: bool
    ) -> None:
        bounds = [0, *itertools.accumulate(map(len, agents))]
        self.of_player = list(map(slice, bounds, bounds[1:]))
        self.count = count = bounds[-1]
        self.player = np.repeat(np.arange(len(agents)), np.diff(bounds))
        self.starts: dict[int, Info] = {}
        self._pool, self._spec, self._flattened = pool, spec, flattened
        self._first, self._sizes = np.array(bounds[:-1]), list(map(len, agents))
        self._agent = [agent for own in agents for agent in own]
        self._everyone = np.ones(count, bool)
        self._episode = np.zeros(count, np.int64)
        self._waiting = np.zeros(count, bool)
        self._grouped: Array | None = None  # None until some agent has a group
        self._obs, self._mask = blank(spec, count)  # each slot's newest
        self.clear_outcomes()

    @property
    def begun(self) -> Array:
        begun = np.zeros(self.count, bool)
        begun[list(self.starts)] = True
        return begun

    def clear_outcomes(self) -> None:
        self.reward, self._group_reward = np.zeros(self.count), np.zeros(self.count)
        self.truncated, self.ended = np.zeros(self.count, bool), np.zeros(self.count, bool)
        self._ends: dict[int, tuple[Steps, int]] = {}  # each ended slot's last row

    def send(self, actions: CheckedActions, slots: Array | None) -> None:
        """Send the actions of the slots that this mask names, or of all."""
        if slots is None:
            episodes, self.starts = self._episode, {}
            self._waiting[:] = False
        else:
            episodes, actions = self._episode[slots], actions.take(slots)
            self.starts = {slot: info for slot, info in self.starts.items() if not slots[slot]}
            self._waiting[slots] = False
        self._pool.send(episodes, actions)

    def drain(self) -> None:
        """Take in the rows that have arrived already, such as a reset's ABORTs."""
        while self._absorb(()):
            pass

    def fill(self, slots: Array | None, *, ends_suffice: bool = False) -> None:
        """Wait until these slots, or all, want an action."""
        while True:
            ready = self._waiting | self.ended if ends_suffice else self._waiting
            if slots is not None:
                ready = ready | ~slots
            if (count := np.count_nonzero(ready)) == self.count:
                return
            players = set(self.player[~ready].tolist()) if count else None
            for player in players or ():
                self._refuse_if_blocked(self.of_player[player], ready)
            self._absorb(players)

    def observe(self, slots: Array | None, *, show_ends: bool = False) -> tuple[Any, Info]:
        """Each slot's newest observation, or with `show_ends` the last of an episode that ended."""
        obs, mask = copy(self._obs), copy(self._mask)
        infos = self.starts
        if slots is not None or show_ends:
            infos = {slot: each for slot, each in infos.items() if slots is None or slots[slot]}
        if show_ends:
            for slot, (steps, row) in self._ends.items():
                put((obs, mask), slot, take((steps.obs, steps.action_mask), row))
                infos[slot] = steps.info_by_row[row]
        info = batched(infos, self.count)
        if mask is not None:
            branches = self._spec.actions.branches
            info["action_mask"] = flatten_mask(mask, branches) if self._flattened else mask
            info["_action_mask"] = self._everyone.copy()
        if self._grouped is not None and self._grouped.any():
            info["group_reward"], info["_group_reward"] = self._group_reward, self._grouped.copy()
        return obs, info

    def add_final(self, info: Info) -> None:
        """Add the ended episodes' last observations and infos, as SAME_STEP has them."""
        if not self._ends:
            return
        final, infos, actions = np.empty(self.count, object), {}, self._spec.actions
        for slot, (steps, row) in self._ends.items():
            final[slot] = take(steps.obs, row)
            infos[slot] = steps.info_by_row[row]
            if actions.branches or self._grouped is not None or self._group_reward.item(slot):
                infos[slot] = row_info(steps, row, actions, flattened=self._flattened)
        add_final(info, final, infos, self.ended)

    def _absorb(self, players: Collection[int] | None) -> bool:
        if (steps := self._pool.peek(players).get(self._spec.name)) is None:
            return False
        self._refuse_extra_agents(steps)
        self._pool.drop()
        slots, rows = self._first[steps.player] + steps.index, steps.waiting.nonzero()[0]
        self._note(steps, slots)
        slots = slots[rows]
        put((self._obs, self._mask), slots, take((steps.obs, steps.action_mask), rows))
        self._episode[slots], self._waiting[slots] = steps.episode[rows], True
        self.reward[slots] += steps.reward[rows]  # added, since a FIRST's 0 follows a LAST's reward
        if self._grouped is None and np.count_nonzero(steps.group):
            self._grouped = np.zeros(self.count, bool)
        if self._grouped is not None:
            ended_in_one = self.ended[slots] & self._grouped[slots]
            self._grouped[slots] = (steps.group[rows] != 0) | ended_in_one
            self._group_reward[slots] += steps.group_reward[rows]
        return True

    def _note(self, steps: Steps, slots: Array) -> None:
        """Take in the starts and ends of episodes, which are the rows that have an info."""
        kinds = steps.kind.tolist()
        for row, info in steps.info_by_row.items():
            slot = slots.item(row)
            if kinds[row] == StepKind.FIRST:
                self.starts[slot], self._agent[slot] = info, steps.agent.item(row)
            elif slot in self.starts:  # one that was never played just vanishes
                del self.starts[slot]
                self._waiting[slot] = False
            else:
                self._ends[slot] = steps, row
                self.ended[slot], self.reward[slot] = True, steps.reward.item(row)
                if kinds[row] == StepKind.ABORT or steps.truncated[row]:
                    self.truncated[slot] = True
                if self._grouped is not None or steps.group_reward.item(row):
                    self._group_reward[slot] = steps.group_reward.item(row)
                self._waiting[slot] = False

    def _refuse_extra_agents(self, steps: Steps) -> None:
        for row in steps.info_by_row:
            if steps.index.item(row) >= self._sizes[steps.player.item(row)]:
                agents = self._agent[self.of_player[steps.player[row]]]
                raise SceneError(
                    f"Agent {steps.agent[row]} of {self._spec.name!r} wants an action, but its "
                    f"player's slots belong to the agents {agents[:20]}. It was spawned late, or "
                    "decides on other steps than they do. Give all agents the same Decision "
                    "Period and Decision Step from the start, or if they ask in FixedUpdate, a "
                    "Script Execution Order below 0. If agents join later, or come from "
                    f"another behavior, use {_for_changing_agents(steps.group.item(row))}."
                )

    def _refuse_if_blocked(self, own: slice, ready: Array) -> None:
        if self._waiting[own].any():
            agents = np.array(self._agent[own])
            asking, late = agents[self._waiting[own]].tolist(), agents[~ready[own]].tolist()
            cure = f"{refusals.SAME_PERIOD}, or use AgentPool."
            slots = np.arange(self.count)[own][~ready[own]].tolist()
            if not self.more_advice and self._ends.keys() >= {*slots}:
                steps, row = self._ends[slots[0]]
                cure = (
                    "Those have ended and not begun again, as when an agent is disabled or moves "
                    f"to another behavior. Use {_for_changing_agents(steps.group.item(row))}."
                )
            raise refusals.out_of_step(
                f"Agents {asking[:20]} of {self._spec.name!r}",
                f"agents {late[:20]}",
                cure + self.more_advice,
            )


def _for_changing_agents(group: int) -> str:
    return "UnityGroupEnv, in which members may come and go, or AgentPool" if group else "AgentPool"
