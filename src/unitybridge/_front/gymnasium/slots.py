"""What each slot of a vector env has been told so far. It knows nothing of autoreset modes."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from unitybridge._engine import Pool
from unitybridge._front.gymnasium.infos import add_column, batched
from unitybridge._values.actions import Actions, flatten_mask
from unitybridge._values.errors import SceneError
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Array, Info, StepKind, Steps, copy, put, take


class Slots:
    """Collects the pool's rows until every slot has its own. They go by player, then by index.

    Attributes:
        of_player: each player's slots.
        starts: the first info of each slot whose episode has not been acted in.
        reward, truncated, ended: by slot, the outcome of the current step. New for each step.
    """

    def __init__(
        self, pool: Pool, spec: BehaviorSpec, agents: Sequence[list[int]], flattened: bool
    ) -> None:
        bounds = [0, *itertools.accumulate(map(len, agents))]
        self.of_player = list(map(slice, bounds, bounds[1:]))
        self.count = count = bounds[-1]
        self.player = np.repeat(np.arange(len(agents)), np.diff(bounds))
        self.starts: dict[int, Info] = {}
        self._pool, self._spec, self._flattened = pool, spec, flattened
        self._first, self._sizes = np.array(bounds[:-1]), np.diff(bounds)
        self._agent = np.concatenate(agents)
        self._episode = np.zeros(count, np.int64)
        self._waiting = np.zeros(count, bool)
        self._grouped: Array | None = None  # None until some agent has a group
        obs = {each.key: np.zeros((count, *each.shape), each.dtype) for each in spec.observed}
        mask = np.ones((count, sum(spec.actions.branches)), bool) if spec.actions.branches else None
        self._newest = next(iter(obs.values())) if len(obs) == 1 else obs, mask
        self.clear_outcomes()

    @property
    def begun(self) -> Array:
        begun = np.zeros(self.count, bool)
        begun[list(self.starts)] = True
        return begun

    def clear_outcomes(self) -> None:
        self.reward, self._group_reward = np.zeros(self.count), np.zeros(self.count)
        self.truncated, self.ended = np.zeros(self.count, bool), np.zeros(self.count, bool)
        self._ends: list[tuple[Array, Steps, Array]] = []  # slots, and their rows in some Steps

    def send(self, actions: Actions, slots: Array | None) -> None:
        episodes, chosen = self._episode, slice(None) if slots is None else slots
        if slots is not None:
            episodes, actions = episodes[slots], actions.take(slots)
        self.starts = (
            {} if slots is None else {k: v for k, v in self.starts.items() if not slots[k]}
        )
        self._waiting[chosen] = False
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
            if 0 not in (flags := ready.tobytes()):
                return
            players = set(self.player[~ready].tolist()) if 1 in flags else None
            for player in players or ():
                self._refuse_if_blocked(self.of_player[player], ready)
            self._absorb(players)

    def observe(self, slots: Array | None, *, show_ends: bool = False) -> tuple[Any, Info]:
        """Each slot's newest observation, or with `show_ends` the last of an episode that ended."""
        obs, mask = seen = copy(self._newest)
        infos = self.starts
        if slots is not None or show_ends:
            infos = {slot: each for slot, each in infos.items() if slots is None or slots[slot]}
        for ended, steps, rows in self._ends if show_ends else ():
            put(seen, ended, take((steps.obs, steps.action_mask), rows))
            infos.update(
                zip(ended.tolist(), map(steps._notes.__getitem__, rows.tolist()), strict=True)
            )
        info = batched(list(infos), infos.values(), self.count) if infos else {}
        if mask is not None:
            info["action_mask"], info["_action_mask"] = self._mask(mask), np.ones(self.count, bool)
        if self._grouped is not None and 1 in self._grouped.tobytes():
            info["group_reward"], info["_group_reward"] = self._group_reward, self._grouped.copy()
        return obs, info

    def add_final(self, info: Info) -> None:
        """Add the ended episodes' last observations and infos, as SAME_STEP has them."""
        if not self._ends:
            return
        final, slots, masks, groups = np.empty(self.count, object), [], [], []
        notes: list[Info] = []
        for ended, steps, rows in self._ends:
            final[ended] = _one_by_one(take(steps.obs, rows), len(rows))
            slots += ended.tolist()
            notes += map(steps._notes.__getitem__, rows.tolist())
            masks.append(take(steps.action_mask, rows))
            groups += ended[(steps.group[rows] != 0) | (steps.group_reward[rows] != 0)].tolist()
        infos = batched(slots, notes, self.count)
        if self._spec.actions.branches:
            add_column(infos, "action_mask", slots, self._mask(np.concatenate(masks)), self.count)
        if groups:
            add_column(infos, "group_reward", groups, self._group_reward[groups], self.count)
        info["final_obs"], info["_final_obs"] = final, self.ended.copy()
        info["final_info"], info["_final_info"] = infos, self.ended.copy()

    def _mask(self, mask: Array) -> Array:
        return flatten_mask(mask, self._spec.actions.branches) if self._flattened else mask

    def _absorb(self, players: Collection[int] | None) -> bool:
        if (steps := self._pool.peek(players).get(self._spec.name)) is None:
            return False
        slots, rows = steps._index, steps.waiting.nonzero()[0]
        if len(self.of_player) > 1:
            slots = slots + self._first.take(steps.player)
        if steps._notes:  # those are exactly the rows that are not MID
            self._refuse_extra_agents(steps)
        self._pool.drop()
        if steps._notes:
            self._note(steps, slots)
        seen = steps.episode, steps.reward, steps.obs, steps.action_mask
        if len(rows) < len(slots):
            slots, seen = slots.take(rows), take(seen, rows)
        self._episode[slots], self._waiting[slots] = seen[0], True
        self.reward[slots] += seen[1]  # added, since a FIRST's 0 follows a LAST's reward
        put(self._newest, slots, seen[2:])
        if self._grouped is None and steps.group.tobytes() != bytes(steps.group.nbytes):
            self._grouped = np.zeros(self.count, bool)
        if self._grouped is not None:
            ended_in_one = self.ended[slots] & self._grouped[slots]
            self._grouped[slots] = (steps.group[rows] != 0) | ended_in_one
            self._group_reward[slots] += steps.group_reward[rows]
        return True

    def _note(self, steps: Steps, slots: Array) -> None:
        """Take in the ends of episodes, and then their starts."""
        ends = (steps.kind >= StepKind.LAST).nonzero()[0]
        self._waiting[slots.take(ends)] = False
        if self.starts:  # an episode that was never played just vanishes
            ends = ends[[self.starts.pop(slot, None) is None for slot in slots[ends].tolist()]]
        if len(ends):
            ended = slots.take(ends)
            self._ends.append((ended, steps, ends))
            self.ended[ended], self.reward[ended] = True, steps.reward.take(ends)
            self.truncated[ended] = (steps.truncated | (steps.kind == StepKind.ABORT)).take(ends)
            self._group_reward[ended] = steps.group_reward.take(ends)
        firsts = (steps.kind == StepKind.FIRST).nonzero()[0]
        begun = slots.take(firsts)
        self._agent[begun] = steps.agent.take(firsts)
        notes = map(steps._notes.__getitem__, firsts.tolist())
        self.starts.update(zip(begun.tolist(), notes, strict=True))

    def _refuse_extra_agents(self, steps: Steps) -> None:
        extra = (steps._index >= self._sizes.take(steps.player)).tobytes().find(1)
        if extra >= 0:
            agents = self._agent[self.of_player[steps.player[extra]]]
            raise SceneError(
                f"Agent {steps.agent[extra]} of {self._spec.name!r} wants an action, but its "
                f"player's slots belong to the agents {agents.tolist()[:20]}. It was spawned late, "
                "or decides on other steps than they do. Give all agents the same Decision "
                "Period and Decision Step from the start, or use AgentPool."
            )

    def _refuse_if_blocked(self, own: slice, ready: Array) -> None:
        if self._waiting[own].any():
            agents = self._agent[own]
            asking, late = agents[self._waiting[own]].tolist(), agents[~ready[own]].tolist()
            raise SceneError(
                f"Agents {asking[:20]} of {self._spec.name!r} want an action, "
                f"but agents {late[:20]} have not asked yet. "
                "Unity cannot go on without an answer, so they cannot share one step(). Give "
                "them the same Decision Period and Decision Step (with single_step, also "
                "episodes of one length), or use AgentPool."
            )


def _one_by_one(batch: Any, count: int) -> Array:
    """An array that holds one observation in each entry."""
    if isinstance(batch, dict):
        batch = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    return np.fromiter(batch, object, count)
