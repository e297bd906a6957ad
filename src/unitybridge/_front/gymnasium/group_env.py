"""`UnityGroupEnv`: each group of agents is a slot of a Gymnasium vector env."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np
from gymnasium import spaces as gym_spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from unitybridge._engine import Behaviors, Level, Policy, Pool, Source
from unitybridge._front import camera, spaces
from unitybridge._front.base import FrontEnd
from unitybridge._front.gymnasium.games import Games, members_of
from unitybridge._front.gymnasium.group_infos import by_group, first_info, last_info
from unitybridge._front.gymnasium.infos import batched
from unitybridge._front.gymnasium.places import Member, Places
from unitybridge._front.gymnasium.vector_env import Outcome
from unitybridge._values.actions import check_member_actions, flatten_mask
from unitybridge._values.errors import UsageError
from unitybridge._values.metrics import Metrics
from unitybridge._values.options import Options
from unitybridge._values.specs import without_team
from unitybridge._values.steps import Array, Info, take

_MID_GAME: Final = (
    "reset() came in the middle of a game. ML-Agents' RESET reaches the agents but not their "
    "manager, so the game may run on from where it was, and info['clean_start'] is false. Reset "
    "only once, since groups that end begin again by themselves. Or put the Unity package's "
    "EpisodeArena on each arena, or pass scene_reset=True if the scene uses OnEnvironmentReset."
)


class UnityGroupEnv(VectorEnv[Any, Any, Any], FrontEnd):
    """For agents that share a reward in a `SimpleMultiAgentGroup`, and may drop out or join.

    Slots go by player and then by group id, and reset in `SAME_STEP` mode. An observation is
    `{"members": (groups, members, ...), "alive": (groups, members)}`. A slot's reward is its
    group's plus its members' own, which `info` has as `group_reward` and `member_reward`.

    Args:
        sources: a build's path, a `Player`, a `testing.FakePlayer` or a live `UnityEnvironment`,
            or a list of those, such as `[path] * 4`.
        behavior: the one to serve, if there are several. Without `?team=` it takes every team.
        others, flatten_branches, render_mode: as in `UnityEnv`.
        max_members: the places in each slot. By default, the largest group's at the first step.
        **options: those of `AgentPool`, and `group_reward_weight`, which is 1 by default.

    Attributes:
        member_observation_space, member_action_space: those of one agent.
    """

    def __init__(
        self,
        sources: Source | list[Source],
        *,
        behavior: str | None = None,
        others: Mapping[str, Policy] | None = None,
        max_members: int | None = None,
        flatten_branches: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        if max_members is not None and not (
            isinstance(max_members, numbers.Integral) and max_members > 0
        ):
            raise UsageError(f"max_members={max_members!r} cannot be used. Pass 1 or more.")
        given = Options.from_keywords(options)
        self._weight = 1 if given.group_reward_weight is None else given.group_reward_weight
        self.autoreset_mode = AutoresetMode.SAME_STEP
        self.render_mode = camera.check_mode(render_mode)
        self.flatten_branches = flatten_branches
        behaviors = Behaviors(others, behavior, single=True, teams=True)
        own = dataclasses.replace(given, group_reward_weight=0, by_group=True)
        with self._opening(sources, own, behaviors) as pool:
            self._places = places = _find_places(pool, max_members)
            self._spec = spec = behaviors.specs[behaviors.served[0]]
            self.member_observation_space = spaces.observation_space(spec)
            self.member_action_space = spaces.action_space(spec.actions, flattened=flatten_branches)
        self._games = Games(pool, spec, places)
        self.metadata = camera.metadata(render_mode, [spec])
        self.metadata["autoreset_mode"] = self.autoreset_mode
        self.num_envs, self.max_members = places.count, int(places.width)
        self.single_observation_space = gym_spaces.Dict(
            members=batch_space(self.member_observation_space, places.width),
            alive=gym_spaces.Box(0, 1, (places.width,), np.bool_),  # type: ignore[arg-type]
        )
        self.single_action_space = batch_space(self.member_action_space, places.width)
        self.observation_space = batch_space(self.single_observation_space, places.count)
        self.action_space = batch_space(self.single_action_space, places.count)
        self._started = False
        # Of each slot's game: its return, its group's return, its length, and when it began.
        self._totals, self._metrics = np.zeros((4, places.count)), Metrics()

    @property
    def behavior(self) -> str:
        """The name of the behavior that this env serves. With one team, it is the full name."""
        several = len(self._pool.behaviors.served) > 1
        return without_team(self._spec.name) if several else self._spec.name

    @property
    def teams(self) -> Array:
        """Each slot's team id."""
        return self._places.team.copy()

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, Info]:
        """Slot i gets `seed + i`. An arena takes the seed of its first slot."""
        if isinstance(options, Mapping) and "reset_mask" in options:
            raise UsageError(
                "UnityGroupEnv resets all slots together, and a group that ends begins again by "
                "itself. Leave reset_mask out."
            )
        games, places = self._games, self._places
        with self._pool.guard:
            seeds = self._pool.reset(seed, options, slots=places.first_members())
            if isinstance(seed, int):
                super().reset(seed=seed)
            self._retry.forget()
            self._started = False
            games.drain()
            games.clear_outcomes()
            places.sizes[:] = 0
            games.fill(stepping=False)
            played, self._totals[:3] = self._totals[2] > 0, 0
            obs, info, starts = self._observe(cut_off=played)
            self._started = True
            if seed is not None:
                firsts = places.player.searchsorted(places.player)
                took = {
                    slot: seeds.took(places.player.item(slot), slot - int(firsts[slot]), start)
                    for slot, start in starts.items()
                }
                info |= batched({slot: {"seeded": took[slot]} for slot in took}, self.num_envs)
            if not (self._pool.options.scene_reset or info["clean_start"][list(starts)].all()):
                self._pool.warn(_MID_GAME, once="mid-game reset")
        return obs, info

    def step(self, actions: Any) -> Outcome:
        """Send an action for each place; only living members' count. Retry after a timeout."""
        if not self._started:
            raise UsageError("step() was called before any episode began. Call reset() first.")
        if self._retry.sent is None:
            self._acting = self._places.alive.reshape(self.num_envs, -1).copy()
        checked = check_member_actions(
            self._spec.actions, actions, self._acting, flattened=self.flatten_branches
        )
        send = functools.partial(self._games.send, checked)
        outcome: Outcome = self._retry.step([checked], send, self._outcome)
        return outcome

    def render(self) -> tuple[Any, ...]:
        """One frame for each slot: the camera of its first living member, or black if none is."""
        first = self._places.alive.reshape(self.num_envs, -1).argmax(1)
        obs, _ = self._games.observe(self._games.asking)
        obs = take(obs, first + np.arange(self.num_envs) * self.max_members)
        return tuple(camera.frames(self.render_mode, self._spec, obs if self._started else None))

    def metrics(self) -> dict[str, float]:
        """As for the other envs, but each `episode/` figure is about a group's games."""
        with self._pool.guard:
            return self._pool.metrics() | self._metrics.take()

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self, "_pool"):  # Gymnasium also closes an env whose constructor failed
            self._pool.close()

    def _outcome(self) -> Outcome:
        games, count = self._games, self.num_envs
        games.fill(stepping=True)
        member_reward = games.member_reward.reshape(count, -1)
        reward = member_reward.sum(1) + self._weight * games.group_reward
        self._totals[0] += reward
        self._totals[1] += games.group_reward
        self._totals[2] += self._places.sizes > 0
        final = self._final() if games.lasted else {}
        obs, info, _ = self._observe()
        info["group_reward"], info["_group_reward"] = games.group_reward, np.ones(count, bool)
        info["member_reward"], info["_member_reward"] = member_reward, np.ones(count, bool)
        return obs, reward, games.terminated, games.ended & ~games.terminated, info | final

    def _observe(self, cut_off: Array | None = None) -> tuple[Any, Info, dict[int, Info]]:
        """Also returns the first info of each slot that members join."""
        games, places, count = self._games, self._places, self.num_envs
        members, mask = self._by_slot(games.observe(games.asking))
        alive, joined = places.alive.reshape(count, -1).copy(), np.zeros(len(places.alive), bool)
        starts, info = {}, {}
        if games.joined:
            new = places.sizes == 0
            for slot, own in by_group(games.joined, places.width).items():
                starts[slot] = start = first_info(own, places.width, new_game=new[slot])
                # The package begins each agent cleanly, but only an arena begins the game anew.
                if cut_off is not None and cut_off[slot] and "episode_seed" in start:
                    start["clean_start"] &= "arena" in start or self._pool.options.scene_reset
            info = batched(starts, count)
            for part in games.joined:
                joined[part.places] = True
            self._totals[3, new] = time.perf_counter()
            np.maximum(places.sizes, alive.sum(1), out=places.sizes)
        info["joined"], info["_joined"] = joined.reshape(count, -1), np.ones(count, bool)
        if mask is not None:
            info["action_mask"], info["_action_mask"] = mask, np.ones(count, bool)
        return {"members": members, "alive": alive}, info, starts

    def _final(self) -> Info:
        """The last observations and infos of the games that have ended, as SAME_STEP has them."""
        games, count, width = self._games, self.num_envs, self.max_members
        members, mask = self._by_slot(games.observe(games.lasted))
        alive, final = np.zeros((count, width), bool), np.empty(count, object)
        for part in games.lasted:
            alive.flat[part.places] = True
        infos = {slot: last_info(own) for slot, own in by_group(games.lasted, width).items()}
        for slot in infos:
            final[slot] = {"members": take(members, slot), "alive": alive[slot]}
        self._sum_up(infos)
        columns = batched(infos, count)
        if mask is not None:
            columns["action_mask"], columns["_action_mask"] = mask, games.ended.copy()
        info: Info = {"final_obs": final, "_final_obs": games.ended.copy()}
        info |= {"final_info": columns, "_final_info": games.ended.copy()}
        return info | {key: columns[key] for key in ("episode", "_episode") if key in columns}

    def _sum_up(self, infos: dict[int, Info]) -> None:
        """Count the games that have ended. One that a relaunch cut off does not count."""
        ended, teams = self._games.ended, self._places.team
        slots, now = (ended & ~self._games.aborted).nonzero()[0], time.perf_counter()
        by_team = len(self._pool.behaviors.served) > 1
        for slot, totals in zip(slots.tolist(), self._totals.T[slots].tolist(), strict=True):
            total, group_total, length, began = totals
            self._metrics.add("episode/return", total)
            self._metrics.add("episode/group_return", group_total)
            self._metrics.add("episode/length", length)
            if by_team:
                self._metrics.add(f"episode/return/{self.behavior}?team={teams[slot]}", total)
            if self._pool.options.episode_stats:
                infos[slot]["episode"] = {"r": total, "l": int(length), "t": round(now - began, 6)}
        self._totals[:, ended] = self._places.sizes[ended] = 0

    def _by_slot(self, seen: tuple[Any, Array | None]) -> tuple[Any, Array | None]:
        def split(array: Array) -> Array:
            return array.reshape(self.num_envs, self.max_members, *array.shape[1:])

        obs, mask = seen
        if mask is not None and self.flatten_branches:
            mask = flatten_mask(mask, self._spec.actions.branches)
        obs = {key: split(obs[key]) for key in obs} if isinstance(obs, dict) else split(obs)
        return obs, None if mask is None else split(mask)


def _find_places(pool: Pool, width: int | None) -> Places:
    """Read the groups off the first step, and set the players' pace."""
    scenes = pool.connect()
    members = [
        Member(player, scene.groups[agent], agent, behavior)
        for player, scene in enumerate(scenes)
        for behavior, agents in scene.agents.items()
        for agent in agents
    ]
    parking = [Level.EPISODE_AGENT in (scene.levels or {}).values() for scene in scenes]
    if any(parking) and not all(each.group for each in members):
        # An arena may register its members only as its first game begins.
        for player, parks in enumerate(parking):
            pool.pace(player, lockstep=parks)
        members = [
            member
            for behavior, steps in pool.peek(min_rows=sys.maxsize).items()
            for member in members_of(behavior, steps, np.arange(len(steps)))
        ]
    places = Places(members, width)
    for player, parks in enumerate(parking):
        size_of = functools.partial(places.size_of, player)
        pool.pace(player, ahead=parks, lockstep=parks, together=True, group_size=size_of)
    return places
