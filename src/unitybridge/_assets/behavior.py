"""Finds the behavior behind an env or a demo, and checks values against it."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Final

import gymnasium
import numpy as np

from unitybridge._engine import Pool
from unitybridge._values.actions import CheckedActions
from unitybridge._values.errors import UsageError
from unitybridge._values.specs import ActionSpec, BehaviorSpec, Layout, SensorSpec, without_team
from unitybridge._values.steps import FLOAT32_MAX, Array
from unitybridge._values.tensors import without_tensors

# The classes whose reset and step pass observations and actions on as they are.
_TRANSPARENT: Final = frozenset(
    """Wrapper RewardWrapper TimeLimit Autoreset PassiveEnvChecker OrderEnforcing NormalizeReward
    RecordEpisodeStatistics RenderCollection RecordVideo HumanRendering ArrayConversion NumpyToTorch
    VectorWrapper VectorRewardWrapper DictInfoToList
    Monitor VecEnv VecEnvWrapper VecMonitor VecCheckNan VecVideoRecorder""".split()  # noqa: SIM905
)
_LIBRARIES: Final = (
    "gymnasium.",
    "stable_baselines3.",
    "unitybridge.sb3",
    "unitybridge.rllib",
    "unitybridge.wrappers",
)


@dataclass(frozen=True)
class EnvBehavior:
    """A behavior as some env shows it.

    Attributes:
        wrappers: those that may change observations or actions, innermost first.
        source: the env or demo under all wrappers.
        teams: the spec of each team that shares a model with it. Sensors may differ in name.
        trainer_clips: whether the env is for a trainer that clips actions before it sends them.
        began_with_zeros: whether the env has seen an episode begin with zeros for every sensor.
    """

    spec: BehaviorSpec
    flattened: bool
    wrappers: tuple[Any, ...]
    source: Any
    teams: tuple[BehaviorSpec, ...] = ()
    trainer_clips: bool = False
    began_with_zeros: bool = False

    def team_with(self, obs: Any) -> BehaviorSpec:
        """The spec of the team whose sensors have these names, or else the first."""
        names = set(obs) if isinstance(obs, Mapping) else None
        fitting = (team for team in self.teams if {each.key for each in team.observed} == names)
        return replace(self.spec, sensors=_renamed(self.spec, next(fitting, self.spec)))

    def refuse_wrappers(self, why: str) -> None:
        if self.wrappers:
            raise UsageError(
                f"{why}, and the wrapper {type(self.wrappers[0]).__name__} may change observations "
                "or actions. Use the env without it. If it changes neither, pass env.unwrapped."
            )


def find_behavior(env: Any, behavior: str | None) -> EnvBehavior:
    wrappers: list[Any] = []
    trainer_clips = bool(library_classes(env) & {"VecEnv", "UnityMultiAgentEnv"})
    while (inner := _inner(env)) is not None:
        if not _is_transparent(env):
            wrappers.insert(0, env)
        env = inner
    own = getattr(env, "_spec", None)
    pool: Any = getattr(env, "_pool", None)
    if not isinstance(own, BehaviorSpec) and not isinstance(pool, Pool):
        raise UsageError(
            f"env is a {type(env).__name__}, which does not say what sensors the agent has in "
            "Unity. Pass a UnityEnv, a UnityVectorEnv, an AgentPool or a Demo of the same scene."
        )
    specs = {own.name: own} if isinstance(own, BehaviorSpec) else pool.behaviors.specs
    spec = _choose(specs, behavior)
    teams = tuple(each for each in specs.values() if _share_a_model(each, spec))
    if layout := getattr(env, "_layout", None):  # `wrap` moves the channels by itself
        spec = replace(spec, sensors=tuple(_in_layout(each, layout) for each in spec.sensors))
    settings = env
    if "UnityMultiAgentEnv" in library_classes(env):  # RLlib gets PNGs as floats
        floats = tuple(replace(sensor, dtype="float32") for sensor in spec.sensors)
        spec, settings = replace(spec, sensors=floats), env._settings
    return EnvBehavior(
        spec,
        bool(getattr(settings, "flatten_branches", False)),
        tuple(wrappers),
        env,
        teams,
        trainer_clips,
        pool is not None and any(team.name in pool.behaviors.began_with_zeros for team in teams),
    )


def deciding_episodes(env: Any) -> dict[int, int] | None:
    """The episode of each agent that `wrap` shows as deciding, or None for another env."""
    if not hasattr(env, "get_steps"):
        return None
    return {
        agent: episode
        for name, episodes in env._waiting.items()
        for agent, episode in zip(env.get_steps(name)[0].agent_id, episodes.tolist(), strict=True)
    }


def library_name(kind: type) -> str | None:
    """The name of a class of Gymnasium, SB3 or our adapters, so that none need be imported."""
    return kind.__name__ if kind.__module__.startswith(_LIBRARIES) else None


def library_classes(env: Any) -> set[str | None]:
    """The `library_name` of each class that the env is an instance of."""
    return set(map(library_name, type(env).__mro__))


def wrapped_env(env: Any) -> Any:
    """The env inside a wrapper of Gymnasium's or SB3's, or None if this is no wrapper."""
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        return env.env
    return env.venv if "VecEnvWrapper" in library_classes(env) else None


def summary(spec: BehaviorSpec) -> str:
    sensors = ", ".join(f"{each.key} {each.dtype}{list(each.shape)}" for each in spec.observed)
    return (
        f"the sensors ({sensors}), {spec.actions.continuous} continuous actions and the branches "
        f"{list(spec.actions.branches)}"
    )


def env_actions(spec: ActionSpec, actions: CheckedActions, flattened: bool) -> Any:
    """A batch of actions, shaped like the action space."""
    if not spec.branches:
        return actions.continuous
    discrete = actions.discrete.astype(np.int64)
    if flattened or len(spec.branches) == 1:
        discrete = np.asarray(np.ravel_multi_index(tuple(discrete.T), spec.branches), np.int64)
    return {"continuous": actions.continuous, "discrete": discrete} if spec.continuous else discrete


def branch_mask(flat: Array, branches: tuple[int, ...]) -> Array:
    """The reverse of `flatten_mask`, for a batch."""
    grid = flat.reshape(len(flat), *branches)
    axes = range(1, grid.ndim)
    each = [grid.any(axis=tuple(other for other in axes if other != axis)) for axis in axes]
    return np.concatenate(each, axis=1)


def numbers(value: Any, name: str) -> Array:
    """An array, a tensor or a list of those, as an array whose values are finite as float32."""
    try:
        array = np.asarray(without_tensors(value))
    except (TypeError, ValueError, Warning):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{name} is {reprlib.repr(value)}, not a regular array of numbers.")
    if array.dtype.kind == "f" and not float(np.abs(array).max(initial=0)) <= FLOAT32_MAX:
        raise UsageError(f"{name} holds a NaN, or a value that is infinite as float32.")
    return array


def sensor_batches(spec: BehaviorSpec, obs: Any, name: str) -> dict[str, Array]:
    """A batch of observations, checked, and by sensor even if there is only one."""
    keys = [sensor.key for sensor in spec.observed]
    if len(keys) == 1:
        return {keys[0]: _batch(spec.observed[0], obs, name)}
    if not isinstance(obs, Mapping) or obs.keys() != set(keys):
        found = f"has the keys {list(obs)}" if isinstance(obs, Mapping) else "is not a dict"
        raise UsageError(f"{name} {found}. Pass a dict with the keys {keys}, as the env gives it.")
    return {
        each.key: _batch(each, obs[each.key], f"{name}[{each.key!r}]") for each in spec.observed
    }


def _batch(sensor: SensorSpec, value: Any, name: str) -> Array:
    array = numbers(value, name)
    if array.shape[1:] != sensor.shape:
        raise UsageError(
            f"{name} has shape {array.shape}. Pass a batch of observations of shape {sensor.shape}."
        )
    if (array.dtype == np.uint8) != (sensor.dtype == "uint8"):
        raise UsageError(f"{name} is {array.dtype}. Pass it as the env gives it: {sensor.dtype}.")
    return array.astype(sensor.dtype, copy=False)


def _inner(env: Any) -> Any:
    if (inner := wrapped_env(env)) is not None:
        return inner
    names = library_classes(env)
    if "UnityVecEnv" in names:
        return env._unity
    return env.envs[0] if names & {"DummyVecEnv", "SyncVectorEnv"} else None


def _is_transparent(wrapper: Any) -> bool:
    if library_name(type(wrapper)) in ("DummyVecEnv", "SyncVectorEnv"):
        return True
    if library_name(type(wrapper)) == "UnityVecEnv":  # it may convert images and rename sensors
        return bool(wrapper.observation_space == wrapper._unity.single_observation_space)
    kinds = type(wrapper).__mro__
    owners = (
        next((kind for kind in kinds if method in vars(kind)), None)
        for method in ("reset", "step", "step_async", "step_wait")
    )
    return all(owner is None or library_name(owner) in _TRANSPARENT for owner in owners)


def _renamed(spec: BehaviorSpec, like: BehaviorSpec) -> tuple[SensorSpec, ...]:
    pairs = zip(spec.sensors, like.sensors, strict=True)
    return tuple(replace(sensor, key=other.key) for sensor, other in pairs)


def _in_layout(sensor: SensorSpec, layout: Layout) -> SensorSpec:
    if sensor.layout is None:
        return sensor
    shape = tuple(sensor.shape[sensor.layout.index(axis)] for axis in layout)
    return replace(sensor, shape=shape, layout=layout)


def _share_a_model(one: BehaviorSpec, other: BehaviorSpec) -> bool:
    """Unity feeds a model by the sensors' order, whatever their names."""

    def outline(spec: BehaviorSpec) -> object:
        return (
            without_team(spec.name),
            [replace(each, key="") for each in spec.sensors],
            spec.actions,
        )

    return outline(one) == outline(other)


def _choose(specs: Mapping[str, BehaviorSpec], behavior: str | None) -> BehaviorSpec:
    if not specs:
        raise UsageError("The env knows no behavior yet. Call its reset() first.")
    names = [name for name in specs if behavior in (None, name, without_team(name))]
    if not names or not all(_share_a_model(specs[name], specs[names[0]]) for name in names):
        raise UsageError(f"behavior={behavior!r} does not name one. Pass one of {list(specs)}.")
    return specs[names[0]]
