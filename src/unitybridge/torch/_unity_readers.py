"""Readers for `AgentPool` and `wrap`, which report their agents by behavior."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment

from unitybridge._values.errors import SceneError, UsageError
from unitybridge._values.scene_reset import DueResets
from unitybridge._values.steps import Array, Info, Steps, join
from unitybridge._values.warn import warn
from unitybridge.torch._parts import Parts, describe, whole_number
from unitybridge.torch._slots import Reader, SlotReader


class PoolReader(Reader):
    options = ("share_policy", "min_rows", "group_reward_weight")

    def __init__(
        self,
        pool: Any,
        *,
        share_policy: bool = False,
        min_rows: int = 1,
        group_reward_weight: float | None = None,
    ) -> None:
        super().__init__(pool)
        self._min_rows = whole_number("min_rows", min_rows)
        self._share_policy, self._group_reward = share_policy, _GroupReward(group_reward_weight)
        self._behaviors = [pool.behaviors[0]]
        self.observation_space = pool.observation_space(self._behaviors[0])
        self.action_space = pool.action_space(self._behaviors[0])
        for behavior in pool.behaviors:
            self._admit(behavior)
        self._action = Parts(self.action_space, "actions")
        self._resets = DueResets(pool.scene_reset)
        self._rows: list[Steps] = []
        self._waiting: list[Array] = []  # for each behavior, the episodes that need an action

    def reset(self, seed: int | None, options: Info | None) -> None:
        self.env.reset(seed=seed, options=options)
        self._resets.note_reset()
        self._waiting = []

    def send(self, actions: list[Array]) -> None:
        if len(self._waiting) > 1:  # one behavior must not get its actions if another's are bad
            for part, batch in zip(self._action.each, actions, strict=True):
                part.require(np.isfinite(batch), batch, "finite numbers")
        start = 0
        for episodes in self._waiting:
            rows = slice(start, start + len(episodes))
            start = rows.stop
            self.env.send(episodes, self._action.build(batch[rows] for batch in actions))
        self._waiting = []

    def read_on(self) -> None:
        while not self._waiting:
            batches, due = self._resets.sift(self.env.recv(min_rows=self._min_rows))
            for behavior in batches:
                self._admit(behavior)
            for steps in batches.values():
                self._rows.append(steps)
                if len(episodes := steps.episode[steps.waiting]):
                    self._waiting.append(episodes)
            if due:
                self.env.reset(players=due)

    def take(self) -> Steps | None:
        rows, self._rows = self._rows, []
        return self._group_reward.add_to(join(rows)) if rows else None

    def _admit(self, behavior: str) -> None:
        if behavior in self._behaviors:
            return
        if not self._share_policy:
            _only([*self._behaviors, behavior])
        found = (self.env.observation_space(behavior), self.env.action_space(behavior))
        if found != (self.observation_space, self.action_space):
            raise SceneError(
                f"The behaviors {self._behaviors[0]!r} and {behavior!r} have different spaces, so "
                "they cannot share a policy. Drive the AgentPool with one Pairing for each."
            )
        self._behaviors.append(behavior)


class WrapReader(SlotReader):
    """Observations are a tuple of the sensors' arrays, as `DecisionSteps.obs` lists them."""

    options = ("group_reward_weight",)

    def __init__(self, env: Any, *, group_reward_weight: float | None = None) -> None:
        self._group_reward = _GroupReward(group_reward_weight)
        if isinstance(env, UnityEnvironment):
            raise UsageError(
                "A stock UnityEnvironment loses and invents episode ends. Pass wrap(env) instead."
            )
        # The group's reward is this reader's to add or to warn of, so `wrap` need not.
        env.warns_of_group_reward = False
        if not env.behavior_specs:
            env.reset()
        self._behavior = _only(env.behavior_specs)
        spec = env.behavior_specs[self._behavior]
        sensors = [spaces.Box(-np.inf, np.inf, sensor.shape) for sensor in spec.observation_specs]
        super().__init__(env, spaces.Tuple(sensors), _action_space(spec.action_spec))
        self._deciding: list[int] = []

    def reset(self, seed: int | None, options: Info | None) -> None:
        if seed is not None or options is not None:
            raise UsageError(
                "wrap's reset takes no seed or options. Seed the UnityEnvironment when you make "
                "it, or use UnityEnv or AgentPool."
            )
        self.env.reset()
        self.abort_all()
        self._read()

    def send(self, actions: list[Array]) -> None:
        rows = np.searchsorted(self.waiting(), self._deciding)
        parts = {
            "continuous" if part.count is None else "discrete": batch[rows].reshape(len(rows), -1)
            for part, batch in zip(self._action.each, actions, strict=True)
        }
        self.env.set_actions(self._behavior, ActionTuple(**parts))
        self.env.step()
        self.answered()
        self._read()

    def read_on(self) -> None:
        # Nobody waits only if the player has failed or needs its `scene_reset`.
        if not self.waiting():
            self.reset(None, None)

    def take(self) -> Steps | None:
        steps = super().take()
        return None if steps is None else self._group_reward.add_to(steps)

    def _read(self) -> None:
        _only(self.env.behavior_specs)
        decisions, terminals = self.env.get_steps(self._behavior)
        self._deciding, was_playing = decisions.agent_id.tolist(), bool(self._open)
        for agent, step in terminals.items():
            cut = step.interrupted
            self.advance(int(agent), step.obs, step.reward, not cut, cut, _info_of(step))
        if was_playing and not self._open and getattr(self.env, "scene_reset", False):
            return  # the reset that is due replaces any episode that has begun
        for agent, step in decisions.items():
            self.advance(int(agent), step.obs, step.reward, False, False, _info_of(step))


class _GroupReward:
    """The pool and `wrap` report a group's reward apart, and a transition has only one reward."""

    def __init__(self, weight: float | None) -> None:
        if weight is not None and not (isinstance(weight, Real) and np.isfinite(float(weight))):
            raise UsageError(f"group_reward_weight is {describe(weight)}; expected a number.")
        self._weight: float | None = weight

    def add_to(self, steps: Steps) -> Steps:
        if self._weight:
            steps.reward = steps.reward + np.float32(self._weight) * steps.group_reward
        elif self._weight is None and steps.group_reward.any():
            self._weight = 0.0
            warn(
                "This scene pays a group reward, which the Collector's transitions leave out. Pass "
                "group_reward_weight=1 to add it, as mlagents-learn does, or 0 to go without it."
            )
        return steps


def _action_space(spec: Any) -> spaces.Space[Any]:
    """The space that `AgentPool` gives for the same actions."""
    continuous = spaces.Box(-1.0, 1.0, (spec.continuous_size,), np.float32)
    if not (branches := list(spec.discrete_branches)):
        return continuous
    discrete = spaces.MultiDiscrete(branches) if branches[1:] else spaces.Discrete(branches[0])
    both = spaces.Dict({"continuous": continuous, "discrete": discrete})
    return both if spec.continuous_size else both["discrete"]


def _info_of(step: Any) -> Info:
    info = {"group": step.group_id, "group_reward": step.group_reward}
    forbidden = getattr(step, "action_mask", None)
    return info | {"action_mask": ~np.concatenate(forbidden)} if forbidden else info


def _only(behaviors: Iterable[str]) -> str:
    names = sorted(behaviors)
    if len(names) != 1:
        raise SceneError(
            f"A Collector serves one behavior, and this scene has {names}. Give it an AgentPool "
            "and share_policy=True, or a UnityVectorEnv with behavior= and others=, or drive an "
            "AgentPool with one Pairing for each behavior."
        )
    return names[0]
