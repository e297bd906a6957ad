"""The reader for `wrap`. An observation is a tuple of the sensors' arrays, as it lists them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from gymnasium import spaces

from unitybridge._readers.keyed import AgentReport, KeyedReader
from unitybridge._readers.pool_reader import several_behaviors
from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Info, take


class WrapReader(KeyedReader):
    options = ("group_reward_weight",)

    def __init__(self, env: Any) -> None:
        from mlagents_envs.environment import UnityEnvironment

        if isinstance(env, UnityEnvironment):
            raise UsageError(
                "A stock UnityEnvironment loses and invents episode ends. Pass wrap(env) instead."
            )
        if not env.behavior_specs:
            env.reset()
        self._behavior = _only(env.behavior_specs)
        spec = env.behavior_specs[self._behavior]
        sensors = [spaces.Box(-np.inf, np.inf, sensor.shape) for sensor in spec.observation_specs]
        super().__init__(env, spaces.Tuple(sensors), _action_space(spec.action_spec))
        self._deciding: list[int] = []

    def read_on(self) -> None:
        """Nobody waits only if the player has failed or needs its `scene_reset`."""
        self._reset(None, None)

    def _reset(self, seed: Any, options: Info | None) -> None:
        if seed is not None or options is not None:
            raise UsageError(
                "wrap's reset takes no seed or options. Seed the UnityEnvironment when you make "
                "it, or use UnityEnv or AgentPool."
            )
        self.env.reset()
        self._abort_all()
        self._read()

    def _send(self, actions: Any) -> None:
        from mlagents_envs.base_env import ActionTuple

        if not isinstance(actions, dict):
            is_box = isinstance(self.action_space, spaces.Box)
            actions = {"continuous" if is_box else "discrete": actions}
        rows = np.searchsorted(self._waiting, self._deciding)
        parts = {key: part.reshape(len(rows), -1) for key, part in take(actions, rows).items()}
        self.env.set_actions(self._behavior, ActionTuple(**parts))
        self.env.step()
        self._read()

    def _read(self) -> None:
        _only(self.env.behavior_specs)
        decisions, terminals = self.env.get_steps(self._behavior)
        self._deciding = decisions.agent_id.tolist()
        self._note(
            _report(step, not step.interrupted, step.interrupted) for step in terminals.values()
        )
        if getattr(self.env, "due_for_reset", False):
            return  # the reset that is due replaces any episode that has begun
        self._note(_report(step, False, False) for step in decisions.values())


def _report(step: Any, terminated: bool, truncated: bool) -> AgentReport:
    info = {"group": step.group_id, "group_reward": step.group_reward}
    if forbidden := getattr(step, "action_mask", None):
        info["action_mask"] = ~np.concatenate(forbidden)
    return AgentReport(int(step.agent_id), step.obs, step.reward, terminated, truncated, info)


def _action_space(spec: Any) -> spaces.Space[Any]:
    """The space that `AgentPool` gives for the same actions."""
    continuous = spaces.Box(-1.0, 1.0, (spec.continuous_size,), np.float32)
    if not (branches := list(spec.discrete_branches)):
        return continuous
    discrete = spaces.MultiDiscrete(branches) if branches[1:] else spaces.Discrete(branches[0])
    both = spaces.Dict({"continuous": continuous, "discrete": discrete})
    return both if spec.continuous_size else both["discrete"]


def _only(behaviors: Collection[str]) -> str:
    if len(behaviors) != 1:
        raise several_behaviors(behaviors)
    return next(iter(behaviors))
