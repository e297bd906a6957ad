"""Finds the players under the user's wrappers, and refuses an env that cannot be evaluated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

import gymnasium

from unitybridge._assets.behavior import library_classes, wrapped_env
from unitybridge._engine import Baseline, Pool
from unitybridge._front.agent_pool import AgentPool
from unitybridge._front.base import FrontEnd
from unitybridge._front.gymnasium.group_env import UnityGroupEnv
from unitybridge._values.errors import UsageError

_NORMALIZED: Final = (
    "The returns are normalized, by the wrapper {}. For the game's own, evaluate without it, or "
    "set VecNormalize's norm_reward to False."
)


class Share(NamedTuple):
    """One player's part of the env.

    Its slots are divided into units. The slots of a unit, such as an arena's agents, can only begin
    together, so they play one case.
    """

    pool: Pool
    baseline: Baseline
    units: list[list[int]]

    @property
    def slots(self) -> list[int]:
        return sorted(slot for unit in self.units for slot in unit)


@dataclass
class Target:
    """An env, as far as it can be seen into.

    Attributes:
        shares: by player. Empty if the players are in other processes, or the env is not ours.
        direct: whether the env is one of ours, and not a library's batch of single envs.
        remote: whether its envs are in other processes.
    """

    shares: list[Share] = field(default_factory=list)
    direct: bool = False
    remote: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def count(self) -> int:
        return sum(len(each.slots) for each in self.shares)

    @property
    def scene_reset(self) -> bool:
        return any(each.pool.options.scene_reset for each in self.shares)


def look_into(env: Any) -> Target:
    if not (
        isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv | AgentPool)
        or "VecEnv" in library_classes(env)
    ):
        raise UsageError(
            f"evaluate() cannot play a {type(env).__name__}. Open the scene as a UnityEnv or a "
            "UnityVectorEnv, as a UnityGroupEnv for teams, or as an AgentPool, which fits any "
            "scene. Gymnasium's and Stable-Baselines3's wrappers may go around an env."
        )
    target = Target()
    core = _unwrap(env, target)
    batched = library_classes(core) & {"DummyVecEnv", "SyncVectorEnv"}
    cores = [_unwrap(each, target) for each in core.envs] if batched else [core]
    if all(isinstance(each, FrontEnd) for each in cores):
        for each in cores:
            _add_players(each, target)
    target.direct = bool(target.shares) and not batched
    target.remote = bool(library_classes(core) & {"SubprocVecEnv", "AsyncVectorEnv"})
    return target


def _unwrap(env: Any, target: Target) -> Any:
    while (inner := wrapped_env(env)) is not None:
        names = library_classes(env)
        if "NormalizeReward" in names or ("VecNormalize" in names and env.norm_reward):
            target.notes = [_NORMALIZED.format(type(env).__name__)]
        env = inner
    return env


def _add_players(env: FrontEnd, target: Target) -> None:
    pool = env._pool
    with pool.guard:
        baselines = pool.baselines()
    members: Sequence[Sequence[int]] = [()] * len(baselines)
    if isinstance(env, UnityGroupEnv):
        members = env._first_members()
        counts = list(map(len, members))
    elif isinstance(env, gymnasium.Env):
        counts = [1]
    else:
        counts = [baseline.population for baseline in baselines]
    for baseline, own, count in zip(baselines, members, counts, strict=True):
        first = target.count
        units = [[first + slot for slot in unit] for unit in baseline.units(own, count)]
        target.shares.append(Share(pool, baseline, units))
