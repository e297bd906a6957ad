"""Plays any front end with actions of zero, and gathers the infos of episodes' starts and ends."""

import numpy as np
from mlagents_envs.base_env import ActionTuple

import unitybridge
from support.extras import adapter, need_pettingzoo
from unitybridge import AgentPool, StepKind, UnityEnv, UnityVectorEnv

SEVERAL = ["vector", "next_step", "disabled", "pool", "sb3", "torchrl"]
ALL = [*SEVERAL, "env", "parallel", "aec", "rllib", "wrap"]
WITH_INFO = [name for name in ALL if name not in ("wrap", "torchrl")]


class Front:
    """For scenes with one agent in each player. `firsts` has (observation, info) for each start."""

    def __init__(self, name, players, **options):
        self.name, self.firsts, self.lasts = name, [], []
        self.env = _open(name, players, options)
        loops = {"next_step": self._vector, "disabled": self._vector, "rllib": self._parallel}
        self._steps = (loops.get(name) or getattr(self, f"_{name}"))()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.env.close()

    def play(self, steps):
        for _ in range(steps):
            next(self._steps)

    def _env(self):
        while True:
            self.firsts.append(self.env.reset())
            while not any((outcome := self.env.step([0]))[2:4]):
                yield
            self.lasts.append(outcome[4])
            yield

    def _vector(self):
        obs, info = self.env.reset()
        while True:
            for slot in np.flatnonzero(info.get("_clean_start", ())):
                self.firsts.append((obs[slot], _of_slot(info, slot)))
            obs, _, terminated, truncated, info = self.env.step(obs[:, :1] * 0)
            ended = terminated | truncated
            self.lasts += [_of_slot(info.get("final_info", info), at) for at in ended.nonzero()[0]]
            yield
            if self.name == "disabled" and ended.any():
                obs, info = self.env.reset(options={"reset_mask": ended})

    def _sb3(self):
        obs, ended = self.env.reset(), np.ones(self.env.num_envs, bool)
        while True:
            self.firsts += [(obs[at], self.env.reset_infos[at]) for at in ended.nonzero()[0]]
            obs, _, ended, infos = self.env.step(obs[:, :1] * 0)
            self.lasts += [infos[at] for at in ended.nonzero()[0]]
            yield

    def _torchrl(self):
        rows = self.env.reset()
        while True:
            played, rows = self.env.step_and_maybe_reset(
                rows.update(self.env.full_action_spec.zero())
            )
            self.lasts += [each.to_dict() for each in played["next"] if each["done"]]
            yield

    def _pool(self):
        self.env.reset()
        while True:
            for steps in self.env.recv().values():
                first = steps.kind == StepKind.FIRST
                self.firsts += zip(steps.obs[first], steps.info[first], strict=True)
                self.lasts += list(steps.info[~steps.waiting])
                if steps.waiting.any():
                    self.env.send(steps.episode[steps.waiting], steps.obs[steps.waiting, :1] * 0)
            yield

    def _parallel(self):
        while True:
            obs, infos = self.env.reset()
            [name], ended = obs, False
            self.firsts.append((obs[name], infos[name]))
            while not ended:
                *_, terminated, truncated, infos = self.env.step({name: np.zeros(1, "f")})
                ended = any([*terminated.values(), *truncated.values()])
                self.lasts += [infos[name]] * ended
                yield

    def _aec(self):
        while True:
            self.env.reset()
            self.firsts.append(self.env.last()[::4])
            while self.env.agents:
                self.env.step(np.zeros(1, "f"))
                if any(self.env.last()[2:4]):
                    self.lasts.append(self.env.last()[4])
                    self.env.step(None)
                yield

    def _wrap(self):
        self.env.reset()
        [behavior] = self.env.behavior_specs
        while True:
            self.env.set_actions(behavior, ActionTuple(np.zeros((1, 1), "f")))
            self.env.step()
            yield


def _of_slot(info, slot):
    return {
        key: _of_slot(column, slot) if isinstance(column, dict) else column[slot]
        for key, column in info.items()
        if f"_{key}" in info and info[f"_{key}"][slot]
    }


def _open(name, players, options):
    if name in ("vector", "next_step", "disabled"):
        mode = "SAME_STEP" if name == "vector" else name.upper()
        return UnityVectorEnv(players, autoreset_mode=mode, **options)
    if name == "pool":
        return AgentPool(players, **options)
    if name == "sb3":
        return adapter("sb3").UnityVecEnv(players, **options)
    if name == "torchrl":
        return adapter("torchrl").UnityTorchRLEnv(players, **options)
    [player] = players
    if name == "rllib":
        config = {"source": player, **options}
        return adapter("rllib").UnityMultiAgentEnv(config)
    if name in ("parallel", "aec"):
        need_pettingzoo()
        kind = unitybridge.UnityAECEnv if name == "aec" else unitybridge.UnityParallelEnv
        return kind(player, **options)
    return (UnityEnv if name == "env" else unitybridge.wrap)(player, **options)
