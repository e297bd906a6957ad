"""Finds the players under the user's wrappers, and refuses an env that cannot be evaluated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium

from unitybridge._assets.behavior import library_classes
from unitybridge._engine import Baseline, Pool
from unitybridge._front.agent_pool import AgentPool
from unitybridge._front.base import FrontEnd
from unitybridge._front.gymnasium.group_env import UnityGroupEnv
from unitybridge._readers.reader import front_ends, unwrapped
from unitybridge._values.errors import UsageError


class PlayerSlots(NamedTuple):
    """One player's part of the env.

    Its slots are divided into arenas, whose slots can only begin together and so play one case.
    An agent that can begin alone is an arena, and so is the whole of an unmodified build.
    """

    pool: Pool
    baseline: Baseline
    slots: range
    arenas: list[list[int]]


@dataclass
class EnvLayout:
    """An env, as far as it can be seen into.

    Attributes:
        count: its number of slots.
        players: empty if they are in other processes, or the env is not ours.
        direct: whether the env is one of ours, and not a library's batch of single envs.
        remote: whether its envs are in other processes.
    """

    count: int = 1
    players: list[PlayerSlots] = field(default_factory=list)
    direct: bool = False
    remote: bool = False

    @property
    def scene_reset(self) -> bool:
        return any(each.pool.options.scene_reset for each in self.players)

    @property
    def time_scale(self) -> float | None:
        scales = {each.baseline.time_scale for each in self.players}
        return scales.pop() if len(scales) == 1 else None


def layout_of(env: Any) -> EnvLayout:
    if not (
        isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv | AgentPool)
        or "VecEnv" in library_classes(env)
    ):
        raise UsageError(
            f"evaluate() cannot play a {type(env).__name__}. Open the scene as a UnityEnv or a "
            "UnityVectorEnv, as a UnityGroupEnv for teams, or as an AgentPool, which fits any "
            "scene. Gymnasium's and Stable-Baselines3's wrappers may go around an env."
        )
    players: list[PlayerSlots] = []
    for each in front_ends(env):
        players += _players_of(each, players[-1].slots.stop if players else 0)
    return EnvLayout(
        count=players[-1].slots.stop if players else getattr(env, "num_envs", 1),
        players=players,
        direct=isinstance(unwrapped(env), FrontEnd),
        remote=bool(library_classes(unwrapped(env)) & {"SubprocVecEnv", "AsyncVectorEnv"}),
    )


def _players_of(env: FrontEnd, first: int) -> list[PlayerSlots]:
    pool, players = env._pool, []
    with pool.guard:
        baselines = pool.baselines()
    members: Sequence[Sequence[tuple[str, int]]] = [()] * len(baselines)
    if isinstance(env, UnityGroupEnv):
        members = env._first_members()
        counts = list(map(len, members))
    elif isinstance(env, gymnasium.Env):
        counts = [1]
    else:
        counts = [baseline.population for baseline in baselines]
    for baseline, own, count in zip(baselines, members, counts, strict=True):
        arenas = [[first + slot for slot in arena] for arena in baseline.units(own, count)]
        players.append(PlayerSlots(pool, baseline, range(first, first + count), arenas))
        first += count
    return players
