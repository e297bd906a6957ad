"""`UnityGroupEnv`: each group of agents is a slot of a Gymnasium vector env."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import numbers
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from unitybridge._engine import Behaviors, Level, Policy, Pool, Source
from unitybridge._front import camera, refusals, spaces
from unitybridge._front.gymnasium.batched_infos import add_final, batched
from unitybridge._front.gymnasium.episode_statistics import refuse_faulty_recorder
from unitybridge._front.gymnasium.games import Games, member_of
from unitybridge._front.gymnasium.group_infos import first_info, last_info
from unitybridge._front.gymnasium.places import Member, Places
from unitybridge._front.gymnasium.vector_front_end import Outcome, VectorFrontEnd
from unitybridge._values.actions import CheckedActions, check_member_actions, flatten_mask
from unitybridge._values.errors import UsageError
from unitybridge._values.metrics import Metrics
from unitybridge._values.options import Options
from unitybridge._values.specs import without_team
from unitybridge._values.steps import Array, Info, take


class UnityGroupEnv(VectorFrontEnd):
    """For agents that share a reward in a `SimpleMultiAgentGroup`, and may drop out or join.

    Slots go by player and then by group id, and reset in `SAME_STEP` mode. An observation is
    `{"members": (groups, members, ...), "alive": (groups, members)}`. A slot's reward is its
    group's plus its members' own, which `info` has as `group_reward` and `member_reward`.

    Each slot has `max_members` places. Actions for empty places are neither checked nor sent.
    `info["action_mask"]` is all true there. `info["joined"]` marks the places where a member's
    episode begins, so that a recurrent policy can clear its state, and
    `info["reward_before_start"]` has the same shape.

    - A member that drops out has its last reward in that step, and then its place is not alive.
    - A member that joins or comes back takes a free place and keeps it for its episode. With the
      Unity package its name fixes the place, and is in `info["agent_name"]`.
    - The game ends with its last member's episode. It is truncated if all members that ended in
      that message were interrupted, and `info["final_obs"]` has just those members.
    - While a group stands empty between games, its slot has no living member, reward 0 and no flag.
      `info["_clean_start"]` marks the step in which its next game begins.
    - A new group id, as after a scene reload, takes an empty slot of its team.
    - Unity does not say who is in a group. So if only new agents decide after a game's end, and
      they are fewer than that game had at once, their decisions are taken to be early.
    - With an `EpisodeArena`, a game's first step has `info["arena"]`, and its `final_info` has
      `arena`, `end_label` and `report`. Where members report different values under one key, the
      report has their mean.

    A `SceneError` names the agents and the cure if some have no group, if members decide on
    different steps, if one leaves its group and plays on, or if there is no place or slot for a
    newcomer.

    Args:
        sources: a build's path, a `Player`, a `testing.FakePlayer` or a live `UnityEnvironment`,
            or a list of those, such as `[path] * 4`.
        behavior: the one to serve, if there are several. Without `?team=` it takes every team.
            Where teams differ only in their sensors' names, all have the first served team's keys.
        others, flatten_branches, render_mode: as in `UnityEnv`.
        max_members: the places in each slot. By default, the largest group's at the first step.
        **options: those of `AgentPool`, and `group_reward_weight`, which is 1 by default.

    Attributes:
        member_observation_space: one agent's observations.
        member_action_space: one agent's actions.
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
        is_count = isinstance(max_members, numbers.Integral) and max_members > 0
        if max_members is not None and not is_count:
            raise UsageError(f"max_members={max_members!r:.80} cannot be used. Pass 1 or more.")
        given = Options.from_keywords(options)
        self._weight = given.group_reward_weight
        self.autoreset_mode = AutoresetMode.SAME_STEP
        self.render_mode = camera.check_mode(render_mode)
        self.flatten_branches = flatten_branches
        behaviors = Behaviors(others, behavior, single=True, teams=True)
        own = dataclasses.replace(given, group_reward_weight=0, by_group=True)
        with self._open_pool(sources, own, behaviors) as pool:
            self._places = places = _find_places(pool, max_members)
            self._spec = spec = behaviors.specs[behaviors.served[0]]
            self.member_observation_space = spaces.observation_space(spec)
            self.member_action_space = spaces.action_space(spec.actions, flattened=flatten_branches)
        self._games = Games(pool, spec, places)
        self.metadata = camera.metadata(render_mode, [spec])
        self.metadata["autoreset_mode"] = self.autoreset_mode
        self.num_envs, self.max_members = places.count, places.width
        self.single_observation_space = gym_spaces.Dict(
            members=spaces.by_member(self.member_observation_space, places.width),
            alive=gym_spaces.Box(0, 1, (places.width,), np.bool_),  # type: ignore[arg-type]
        )
        self.single_action_space = spaces.by_member(self.member_action_space, places.width)
        self.observation_space = batch_space(self.single_observation_space, places.count)
        self.action_space = batch_space(self.single_action_space, places.count)
        self._started = False
        self._all, self._metrics = np.ones(places.count, bool), Metrics()
        self._return, self._group_return, self._began = np.zeros((3, places.count))
        self._length = np.zeros(places.count, np.int64)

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
            options = dict(options)
            if not np.array_equal(options.pop("reset_mask"), self._all):
                raise UsageError(
                    "UnityGroupEnv resets all slots together, and a group that ends begins again "
                    "by itself. Leave reset_mask out, or use AgentPool.restart with EpisodeArena."
                )
        games, places = self._games, self._places
        refuse_faulty_recorder(self.autoreset_mode)
        with self._pool.guard:
            self._pool.reset(seed, options, slots=self._first_members())
            if isinstance(seed, int):
                super().reset(seed=seed)
            self._retry.forget()
            self._started = False
            games.start_over()
            played = (places.sizes > 0) & (self._length > 0)
            games.fill(stepping=False)
            places.sizes[:] = 0
            starts, chosen = self._starts(), self._pool.options
            for slot, start in starts.items():
                # The package begins each agent cleanly, but only an arena begins the game anew.
                in_old_game = played[slot] and "episode_seed" in start and "arena" not in start
                if in_old_game and chosen.quick_reset and not chosen.scene_reset:
                    start["clean_start"] = False
            self._started = True
            return self._observe(starts)

    def step(self, actions: Any) -> Outcome:
        """Send an action for each place; only living members' count. Retry after a timeout."""
        if not self._started:
            raise refusals.needs_reset("step")
        if self._retry.sent is None:
            self._acting = self._places.alive.reshape(self.num_envs, -1).copy()
        checked = check_member_actions(
            self._spec.actions, actions, self._acting, flattened=self.flatten_branches
        )
        send = functools.partial(self._send, checked)
        outcome: Outcome = self._retry.step([checked], send, self._outcome)
        return outcome

    def render(self) -> tuple[Any, ...] | None:
        """One frame for each slot: the camera of its first living member, or black if none is."""
        if self.render_mode is None:
            return None
        first = self._places.alive.reshape(self.num_envs, -1).argmax(1)
        obs, _ = self._games.observe()
        obs = take(obs, first + np.arange(self.num_envs) * self.max_members)
        return tuple(camera.frames(self._spec, obs if self._started else None))

    def metrics(self) -> dict[str, float]:
        """As for the other envs, but each `episode/` figure is about a group's games."""
        with self._pool.guard:
            several = len(self._pool.behaviors.served) > 1
            return self._pool.metrics() | self._metrics.take(by_behavior=several)

    def _first_members(self) -> list[list[tuple[str, int]]]:
        """For each player, one member for each slot, as `Pool.reset` takes them."""
        return self._places.first_members()

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        kept, self._metrics = self._metrics, Metrics()
        try:
            with self._pool.evaluating():
                yield
        finally:
            self._metrics = kept

    def _send(self, actions: CheckedActions) -> None:
        self._games.send(actions)
        self._length += self._places.sizes > 0

    def _outcome(self) -> Outcome:
        games, count = self._games, self.num_envs
        games.fill(stepping=True)
        member_reward = games.member_reward.reshape(count, -1)
        reward = member_reward.sum(1) + self._weight * games.group_reward
        self._return += reward
        self._group_return += games.group_reward
        final = self._final() if games.lasted else {}
        obs, info = self._observe(self._starts())
        info["group_reward"], info["_group_reward"] = games.group_reward, self._all.copy()
        info["member_reward"], info["_member_reward"] = member_reward, self._all.copy()
        return obs, reward, games.terminated, games.truncated, info | final

    def _starts(self) -> dict[int, Info]:
        """Note the members that have joined, and return the first info of their slots."""
        places, width, starts = self._places, self.max_members, {}
        for slot, members in self._games.joined.items():
            size = places.sizes.item(slot)
            starts[slot] = first_info(members, width, new_game=not size)
            places.sizes[slot] = max(size, places.living(slot))
            if not size:
                self._return[slot] = self._group_return[slot] = self._length[slot] = 0
                self._began[slot] = time.perf_counter()
        return starts

    def _observe(self, starts: dict[int, Info]) -> tuple[Any, Info]:
        members, mask = self._games.observe()
        shape = self.num_envs, self.max_members
        info = batched(starts, self.num_envs)
        info["joined"], info["_joined"] = np.zeros(shape, bool), self._all.copy()
        for slot, columns in self._games.joined.items():
            for column in columns:
                info["joined"][slot, column] = True
        if mask is not None:
            info["action_mask"] = self._mask(mask).reshape(*shape, -1)
            info["_action_mask"] = self._all.copy()
        if isinstance(members, dict):
            members = {key: each.reshape(shape + each.shape[1:]) for key, each in members.items()}
        else:
            members = members.reshape(shape + members.shape[1:])
        return {"members": members, "alive": self._places.alive.reshape(shape).copy()}, info

    def _final(self) -> Info:
        """The last observations and infos of the games that have ended, as SAME_STEP has them."""
        games, final, infos = self._games, np.empty(self.num_envs, object), {}
        for slot, rows in games.lasted.items():
            members, mask = games.observe_end(slot)
            alive = np.array([column in rows for column in range(self.max_members)])
            final[slot] = {"members": members, "alive": alive}
            infos[slot] = last_info([steps.info_by_row[row] for steps, row in rows.values()])
            if "aborted" not in infos[slot]:
                self._count(slot, infos[slot])
            if mask is not None:
                infos[slot]["action_mask"] = self._mask(mask)
            self._places.sizes[slot] = 0
        info: Info = {}
        add_final(info, final, infos, games.terminated | games.truncated)
        return info

    def _count(self, slot: int, info: Info) -> None:
        """Add a finished game to the metrics, and its totals to its last info."""
        total, length = self._return.item(slot), self._length.item(slot)
        team = f"{without_team(self._spec.name)}?team={self._places.team[slot]}"
        self._metrics.finished[team].add(total, length, self._group_return.item(slot))
        if self._pool.options.episode_stats:
            seconds = round(time.perf_counter() - self._began.item(slot), 6)
            info["episode"] = {"r": total, "l": length, "t": seconds}

    def _mask(self, mask: Array) -> Array:
        return flatten_mask(mask, self._spec.actions.branches) if self.flatten_branches else mask


def _find_places(pool: Pool, width: int | None) -> Places:
    """Read the groups off the first step, and set the players' pace."""
    scenes = pool.connect()
    members = [
        Member(player, scene.groups[agent], agent, behavior, index)
        for player, scene in enumerate(scenes)
        for behavior, agents in scene.agents.items()
        for index, agent in enumerate(agents)
    ]
    parking = [Level.EPISODE_AGENT in (scene.levels or {}).values() for scene in scenes]
    if any(parking) and not all(each.group for each in members):
        # An arena may register its members only as its first game begins.
        for player, parks in enumerate(parking):
            pool.pace(player, lockstep=parks)
        members = [
            member_of(behavior, steps, row)
            for behavior, steps in pool.peek(min_rows=sys.maxsize if scenes[1:] else 1).items()
            for row in range(len(steps))
        ]
    places = Places(members, width)
    for player, parks in enumerate(parking):
        size_of = functools.partial(places.size_of, player)
        pool.pace(player, ahead=parks, lockstep=parks, together=True, group_size=size_of)
    return places
