"""Each kind of env's own loop. It resets the env once, and then yields the episodes as they end."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from unitybridge._front.agent_pool import AgentPool
from unitybridge._front.gymnasium.infos import batched, by_slot
from unitybridge._values.errors import UsageError
from unitybridge._values.specs import without_team
from unitybridge._values.steps import Info, StepKind, Steps

Seeds = Sequence[int | None] | None
# A pool's agent has left for good when this many episodes for each agent have ended without it.
_ABSENCE: Final = 50


@dataclass
class Episode:
    slot: Hashable
    first: Info
    total: float = 0.0
    length: int = 0
    last: Info = field(default_factory=dict)


class Loop:
    """`slots` are those that have had episodes, or will."""

    def __init__(self, env: Any, policy: Callable[..., Any]) -> None:
        self.env, self.policy = env, policy
        self.slots: list[Hashable] = list(range(getattr(env, "num_envs", 1)))

    def play(self, seeds: Seeds, options: Info | None) -> Iterator[Episode]:
        raise NotImplementedError

    def key(self, slot: int, player: int, place: int) -> Hashable:
        """What this loop calls a slot, which has that place in that player."""
        return slot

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
    """For Gymnasium's three autoreset modes. A group may stand empty between two games."""

    def play(self, seeds: Seeds, options: Info | None) -> Iterator[Episode]:
        env, count = self.env, len(self.slots)
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        groups = hasattr(env.unwrapped, "teams")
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
                due += [slot] * (mode is not AutoresetMode.NEXT_STEP)
            if mode is AutoresetMode.DISABLED and ended.any():
                obs, info = env.reset(options={"reset_mask": ended})


class Sb3Loop(Loop):
    """The policy gets its info as a Gymnasium vector env would give it."""

    def play(self, seeds: Seeds, options: Info | None) -> Iterator[Episode]:
        env, core, count = self.env, self.env.unwrapped, len(self.slots)
        if seeds:
            core._seeds = list(seeds)  # `seed` can only count up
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


class PoolLoop(Loop):
    """A slot is an agent, known once it has decided. The policy is called as `policy(steps)`."""

    env: AgentPool

    def __init__(self, env: AgentPool, policy: Callable[..., Any]) -> None:
        super().__init__(env, policy)
        self.slots = []
        self._ends = 0
        self._away: dict[Hashable, int] = {}  # the count of ends when each idle agent last ended

    def key(self, slot: int, player: int, place: int) -> Hashable:
        return player, min(self.env._pool.connect()[player].agents), place

    def has_left(self, slot: Hashable) -> bool:
        return self._ends - self._away.get(slot, self._ends) > _ABSENCE * len(self.slots)

    def play(self, seeds: Seeds, options: Info | None) -> Iterator[Episode]:
        pool, episodes = self.env, dict[int, Episode]()
        playing: dict[int, int] = {}  # the player of each open episode
        pool.reset(seeds, options)  # type: ignore[arg-type]
        while True:
            batch, ended = pool.recv(), list[Episode]()
            self._refuse_several()
            for behavior, steps in batch.items():
                ended += self._take_in(behavior, steps, episodes, playing)
            yield from ended
            for steps in batch.values():
                if steps.waiting.any():
                    pool.send(steps.episode[steps.waiting], self.policy(steps))
            if pool.scene_reset:
                last = [each.player[each.kind == StepKind.LAST] for each in batch.values()]
                if idle := {*np.concatenate(last).tolist()} - {*playing.values()}:
                    pool.reset(players=idle)

    def _take_in(
        self, behavior: str, steps: Steps, episodes: dict[int, Episode], playing: dict[int, int]
    ) -> Iterator[Episode]:
        columns = steps.episode, steps.kind, steps.player, steps._index, steps.reward
        for row, fields in enumerate(zip(*(each.tolist() for each in columns), strict=True)):
            number, kind, player, index, reward = fields
            if kind == StepKind.FIRST:
                slot = player, behavior, index
                episodes[number], playing[number] = Episode(slot, steps.info[row]), player
                if self._away.pop(slot, None) is None and slot not in self.slots:
                    self.slots.append(slot)
            elif episode := episodes.get(number):  # the others began before the reset
                episode.total, episode.length = episode.total + reward, episode.length + 1
                if steps.group[row] or steps.group_reward[row]:
                    earned = episode.last.get("group_return", 0.0) + steps.group_reward.item(row)
                    episode.last["group_return"] = earned
                if kind != StepKind.MID:
                    episode.last |= steps.info[row]
                    self._away[episode.slot] = self._ends = self._ends + 1
                    del playing[number]
                    yield episodes.pop(number)

    def _refuse_several(self) -> None:
        if len({*map(without_team, self.env.behaviors)}) > 1:
            raise UsageError(
                f"The pool serves the behaviors {self.env.behaviors}, and their returns have no "
                "common mean. Give all but one of them a function in `others`."
            )


def loop_for(env: Any, policy: Callable[..., Any]) -> Loop:
    if isinstance(env, AgentPool):
        return PoolLoop(env, policy)
    if isinstance(env, gymnasium.Env):
        return SingleLoop(env, policy)
    return (VectorLoop if isinstance(env, gymnasium.vector.VectorEnv) else Sb3Loop)(env, policy)


def _each(info: Any, count: int) -> list[Info]:
    """Gymnasium's `DictInfoToList` has made a list already."""
    return info if isinstance(info, list) else by_slot(info, count)


def _of_start(info: Info) -> Info:
    """Under SAME_STEP, an info also has these keys of the episode before."""
    return {k: v for k, v in info.items() if k not in ("final_obs", "final_info", "episode")}


def _of_step(info: Info, mode: AutoresetMode) -> Info:
    if mode is AutoresetMode.SAME_STEP:
        return {"episode": info["episode"]} if "episode" in info else {}
    return info
