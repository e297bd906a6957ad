"""The loops of the envs. Each resets its env once, and then yields the episodes as they end."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from unitybridge._front.gymnasium.batched_infos import batched, by_slot
from unitybridge._front.gymnasium.group_env import UnityGroupEnv
from unitybridge._values.steps import Info

Seeds = Sequence[int | None] | None


@dataclass
class Episode:
    slot: Any
    first: Info
    total: float = 0.0
    length: int = 0
    last: Info = field(default_factory=dict)
    agent: Hashable = None  # Unity's id for it, where an agent's slot can change


class Loop:
    """Plays one kind of env. `slots` are those that have had episodes, or will."""

    def __init__(self, env: Any, policy: Callable[..., Any]) -> None:
        self.env, self.policy = env, policy
        self.slots: list[Hashable] = list(range(getattr(env, "num_envs", 1)))

    def play(self, seeds: Seeds, options: Info | None) -> Iterator[Episode]:
        raise NotImplementedError

    def place(self, episode: Episode) -> Any:
        """The number of the slot whose case this episode has, if any."""
        return episode.slot

    def has_left(self, slot: Hashable) -> bool:
        return False


class SingleLoop(Loop):
    def play(self, seeds: Seeds, options: Info | None) -> Iterator[Episode]:
        obs, info = self.env.reset(seed=seeds[0] if seeds else None, options=options)
        while True:
            episode, ended = Episode(0, info), False
            while not ended:
                obs, reward, terminated, truncated, info = self.env.step(self.policy(obs, info))
                episode.total, episode.length = episode.total + float(reward), episode.length + 1
                episode.last, ended = info, terminated or truncated
            yield episode
            obs, info = self.env.reset()


class VectorLoop(Loop):
    """Plays a Gymnasium vector env in any autoreset mode. A group may be empty between games."""

    def play(self, seeds: Seeds, options: Info | None) -> Iterator[Episode]:
        env, count = self.env, len(self.slots)
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        groups = isinstance(env.unwrapped, UnityGroupEnv)
        with env.unwrapped._allowing_mid_game_reset() if groups else contextlib.nullcontext():
            obs, info = env.reset(seed=seeds, options=options)
        totals, lengths = np.zeros(count), np.zeros(count, int)
        firsts: dict[int, Info] = {}
        due = list(range(count))
        while True:
            infos = _each(info, count) if due else []
            for slot in due:
                if not groups or "clean_start" in infos[slot]:
                    firsts[slot], totals[slot], lengths[slot] = _of_start(infos[slot]), 0, 0
            obs, reward, terminated, truncated, info = env.step(self.policy(obs, info))
            totals, lengths = totals + np.asarray(reward), lengths + 1
            ended = np.asarray(terminated | truncated)
            # Under NEXT_STEP, a slot that ends now begins only in the next step.
            due = [slot for slot in range(count) if slot not in firsts]
            infos = _each(info, count) if ended.any() else []
            for slot in (each for each in np.flatnonzero(ended).tolist() if each in firsts):
                last = infos[slot].get("final_info", {}) | _of_step(infos[slot], mode)
                yield Episode(slot, firsts.pop(slot), totals.item(slot), lengths.item(slot), last)
                if mode is not AutoresetMode.NEXT_STEP:
                    due.append(slot)
            if mode is AutoresetMode.DISABLED and ended.any():
                obs, info = env.reset(options={"reset_mask": ended})


class Sb3Loop(Loop):
    """The policy gets its info as a Gymnasium vector env would give it."""

    def play(self, seeds: Seeds, options: Info | None) -> Iterator[Episode]:
        env, core, count = self.env, self.env.unwrapped, len(self.slots)
        if seeds:
            core._seeds = list(seeds)  # SB3's seed() gives only consecutive seeds
        env.set_options(options)
        obs, infos = env.reset(), list(core.reset_infos)
        episodes = list(map(Episode, self.slots, infos))
        while True:
            info = batched(dict(enumerate(infos)), count)
            obs, rewards, ended, infos = env.step(self.policy(obs, info))
            infos = list(infos)
            for slot, episode in enumerate(episodes):
                episode.total += float(rewards[slot])
                episode.length += 1
                if ended[slot]:
                    episode.last, infos[slot] = dict(infos[slot]), core.reset_infos[slot]
                    episode.last.pop("terminal_observation", None)
                    episodes[slot] = Episode(slot, infos[slot])
                    yield episode


def _each(info: Any, count: int) -> list[Info]:
    """An info for each slot. Gymnasium's `DictInfoToList` may have made that list already."""
    return info if isinstance(info, list) else by_slot(info, count)


def _of_start(info: Info) -> Info:
    """Leave out the keys that, under SAME_STEP, belong to the episode before."""
    return {k: v for k, v in info.items() if k not in ("final_obs", "final_info", "episode")}


def _of_step(info: Info, mode: AutoresetMode) -> Info:
    if mode is AutoresetMode.SAME_STEP:
        return {"episode": info["episode"]} if "episode" in info else {}
    return info
