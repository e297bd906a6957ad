"""Readers for the two front ends that speak of behaviors: the pool and `wrap`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment

from unitybridge._values.errors import SceneError, UsageError
from unitybridge._values.steps import Array, Info, StepKind, Steps, join
from unitybridge.torch._parts import Parts
from unitybridge.torch._slots import Reader, SlotReader


class PoolReader(Reader):
    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._behavior = _only(pool.behaviors)
        self.observation_space = pool.observation_space(self._behavior)
        self.action_space = pool.action_space(self._behavior)
        self._action = Parts(self.action_space, "actions")
        self._public = hasattr(pool, "scene_reset")  # _core
        self._scene_reset = (pool if self._public else pool._core.options).scene_reset
        self._open: Counter[int] = Counter()  # by player, how many episodes are open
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
            if self._scene_reset and steps is not None:
                self._reset_finished_players(steps)

    def _reset_finished_players(self, steps: Steps) -> None:
        """A scene whose episodes have all ended may stay silent until its next reset."""
        self._open.update(steps.player[steps.kind == StepKind.FIRST].tolist())
        self._open.subtract(steps.player[steps.kind >= StepKind.LAST].tolist())
        ended = set(steps.player[steps.kind == StepKind.LAST].tolist())
        if finished := sorted(player for player in ended if not self._open[player]):
            if self._public:
                self._pool.reset(players=finished)
            else:
                self._pool._core.reset(players=finished)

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
            f"A Collector serves one behavior, and this scene has {names}. Give it a "
            "UnityVectorEnv with behavior= and others=, or drive an AgentPool with one Pairing "
            "for each behavior."
        )
    return names[0]
