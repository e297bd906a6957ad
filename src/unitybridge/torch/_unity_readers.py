"""Readers for the two front ends that speak of behaviors: the pool and `wrap`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment

from unitybridge._pool.spaces import action_space
from unitybridge._values.actions import check_actions
from unitybridge._values.errors import SceneError, UsageError
from unitybridge._values.specs import ActionSpec
from unitybridge._values.steps import Array, Info, Steps, join
from unitybridge.torch._parts import Parts
from unitybridge.torch._slots import Reader, SlotReader


class PoolReader(Reader):
    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._behavior = _only(pool.behaviors)
        self.observation_space = pool.observation_space(self._behavior)
        self.action_space = pool.action_space(self._behavior)
        self._action = Parts(self.action_space, "actions")
        self._scene_reset = pool._core.options.scene_reset
        self._rows: list[Steps] = []
        self._waiting: Array = np.empty(0, np.int64)

    def reset(self, seed: int | None, options: Info | None) -> None:
        self._pool.reset(seed=seed, options=options)
        self._waiting = self._waiting[:0]

    def send(self, actions: list[Array]) -> None:
        self._pool.send(self._waiting, self._action.build(actions))
        self._waiting = self._waiting[:0]

    def read_on(self) -> None:
        while not len(self._waiting):
            batches = self._pool.recv()
            if (steps := batches.get(self._behavior)) is not None:
                self._rows.append(steps)
                self._waiting = steps.episode[steps.waiting]
            _only({self._behavior, *batches})
            stats = self._pool.stats
            if self._scene_reset and stats.begun == stats.finished + stats.aborted:
                self._pool.reset()  # such a scene may stay silent until then

    def take(self) -> Steps | None:
        rows, self._rows = self._rows, []
        return join(rows) if rows else None


class WrapReader(SlotReader):
    """Observations are a tuple of the sensors' arrays, as `DecisionSteps.obs` lists them."""

    def __init__(self, env: Any) -> None:
        if isinstance(env, UnityEnvironment):
            raise UsageError(
                "A stock UnityEnvironment loses and invents episode ends. Pass wrap(env) instead."
            )
        if not env.behavior_specs:
            env.reset()
        self._behavior = _only(env.behavior_specs)
        spec = env.behavior_specs[self._behavior]
        self._spec = ActionSpec(
            spec.action_spec.continuous_size, spec.action_spec.discrete_branches
        )
        sensors = [spaces.Box(-np.inf, np.inf, sensor.shape) for sensor in spec.observation_specs]
        super().__init__(env, spaces.Tuple(sensors), action_space(self._spec))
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
        checked = check_actions(self._spec, self._action.build(actions), len(rows)).take(rows)
        self.env.set_actions(self._behavior, ActionTuple(*checked))
        self.env.step()
        self.answered()
        self._read()

    def read_on(self) -> None:
        # `step` shows no decision only if the player has failed or needs its `scene_reset`.
        if not self.waiting():
            self.reset(None, None)

    def _read(self) -> None:
        _only(self.env.behavior_specs)
        decisions, terminals = self.env.get_steps(self._behavior)
        self._deciding = decisions.agent_id.tolist()
        for agent, step in terminals.items():
            cut = step.interrupted
            self.advance(int(agent), step.obs, step.reward, not cut, cut, _info_of(step))
        for agent, step in decisions.items():
            self.advance(int(agent), step.obs, step.reward, False, False, _info_of(step))


def _info_of(step: Any) -> Info:
    info = {"group": step.group_id, "group_reward": step.group_reward}
    forbidden = getattr(step, "action_mask", None)
    return info | {"action_mask": ~np.concatenate(forbidden)} if forbidden else info


def _only(behaviors: Iterable[str]) -> str:
    names = sorted(behaviors)
    if len(names) != 1:
        raise SceneError(
            f"A Collector serves one behavior, and this scene has {names}. Give it a "
            "UnityVectorEnv with behavior= and others=, or drive an AgentPool with one Pairing "
            "for each behavior."
        )
    return names[0]
