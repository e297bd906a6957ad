"""Observation wrappers for a vector env in any autoreset mode, `info["final_obs"]` included.

Gymnasium's own refuse SAME_STEP, which is what a scene with many arenas needs. `onnx.export` puts
these into the model, and `evaluate` freezes their statistics.
"""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import vector
from gymnasium.wrappers.utils import RunningMeanStd

from unitybridge._front.entities import NOT_PADDING, Entities
from unitybridge._front.gymnasium.group_env import UnityGroupEnv
from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Array, Info, concatenate, view

__all__ = ["FlattenObservation", "NormalizeObservation"]


class FlattenObservation(vector.FlattenObservation):
    """Gymnasium's wrapper of this name, which joins all sensors into one vector."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        _check(env, "FlattenObservation")
        # Its step() flattens final observations. Only its constructor refuses SAME_STEP.
        stand_in: VectorEnv[Any, Any, Any] = VectorEnv()
        stand_in.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        stand_in.num_envs, stand_in.observation_space = env.num_envs, env.observation_space
        stand_in.single_observation_space = env.single_observation_space
        super().__init__(stand_in)
        self.env, self.autoreset_mode = env, _autoreset_mode(env)


class NormalizeObservation(VectorWrapper):
    """Standardizes each value of each sensor by its running mean and variance, as float32.

    Each observation counts once, an episode's last one too. A Buffer Sensor's entities share their
    statistics, and its padding is not counted and stays zero.

    Args:
        env: a vector env whose observation is a `Box`, or a `Dict` of them.
        epsilon: added to the variance.
        clip: the most deviations that a value can be from the mean. It may be `math.inf`.

    Attributes:
        obs_rms: Gymnasium's `RunningMeanStd`, or a dict of them by sensor. Assign it to another
            env's wrapper to share the statistics.
        update_running_mean: set it to False to freeze the statistics.
    """

    def __init__(
        self, env: VectorEnv[Any, Any, Any], epsilon: float = 1e-8, *, clip: float = 10.0
    ) -> None:
        _check(env, "NormalizeObservation")
        for name, value in (("epsilon", epsilon), ("clip", clip)):
            if isinstance(value, bool) or not isinstance(value, numbers.Real) or not value > 0:
                raise UsageError(f"{name}={value!r:.80} cannot be used. Pass a number above 0.")
        inner = env.single_observation_space
        outer = _each_sensor(lambda space: _standardized_space(space, clip), inner)
        super().__init__(env)
        pairs = list(outer.items()) if isinstance(outer, dict) else None  # Dict would sort a dict
        self.single_observation_space = outer if pairs is None else spaces.Dict(pairs)
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self.obs_rms: Any = _each_sensor(_statistics_for, inner)
        self.epsilon, self.clip, self.update_running_mean = epsilon, clip, True
        self._mode = _autoreset_mode(env)
        self._latest: Any = None  # the observations as the env gave them
        self._ended = np.zeros(env.num_envs, bool)
        # The slots whose latest observation is an episode's first, and has been counted.
        self._unplayed = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Only the slots in `options["reset_mask"]` bring a new observation."""
        mask = options.get("reset_mask") if isinstance(options, dict) else None
        obs, info = self.env.reset(seed=seed, options=options)
        begun = np.ones(self.num_envs, bool) if mask is None else np.array(mask)
        new = begun.copy()
        # Our envs do not begin an episode again that nobody has played, but show it again.
        for slot in np.flatnonzero(begun & self._unplayed).tolist():
            new[slot] = not data_equivalence(view(obs, slot), view(self._latest, slot), exact=True)
        self._latest, self._ended = obs, self._ended & ~begun
        self._unplayed = np.where(new, self.update_running_mean, self._unplayed)
        self._count(view(obs, new))
        return self._standardized(obs), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        """An episode's last observation gets the same statistics as the rest of its step."""
        obs, reward, terminated, truncated, info = self.env.step(actions)
        ended = np.logical_or(terminated, truncated)
        begun = ended if self._mode is AutoresetMode.SAME_STEP else self._ended
        self._unplayed = np.logical_and(begun, self.update_running_mean)
        self._latest, self._ended = obs, ended
        if "final_obs" not in info:
            self._count(view(obs, ~self._aborted(info)))
            return self._standardized(obs), reward, terminated, truncated, info
        final = info["final_obs"].copy()
        real = final[ended & ~self._aborted(info["final_info"])]
        rows = (_each_sensor(_as_batch, self.single_observation_space, each) for each in real)
        self._count(concatenate([obs, *rows]))
        for slot in np.flatnonzero(ended):
            final[slot] = self._standardized(final[slot])
        return self._standardized(obs), reward, terminated, truncated, info | {"final_obs": final}

    def _aborted(self, info: Info) -> Array:
        """The slots whose episode a relaunch cut off. They repeat their observation before it."""
        return np.asarray(info.get("aborted", np.zeros(self.num_envs)), bool)

    def _count(self, batch: Any) -> None:
        if self.update_running_mean:
            rows = _each_sensor(_real_rows, self.single_observation_space, batch)
            _each_sensor(_update, self.single_observation_space, rows, self.obs_rms)

    def _standardized(self, obs: Any) -> Any:
        def standardize(space: spaces.Box, values: Array, statistics: RunningMeanStd) -> Array:
            scaled = (values - statistics.mean) / np.sqrt(statistics.var + self.epsilon)
            if isinstance(space, Entities):
                scaled = (scaled + NOT_PADDING) * values.any(-1, keepdims=True)
            return np.asarray(scaled.clip(-self.clip, self.clip), np.float32)

        return _each_sensor(standardize, self.single_observation_space, obs, self.obs_rms)


def _check(env: Any, name: str) -> None:
    """Call it before the wrapper has its env, which Gymnasium would close along with it."""
    if not isinstance(env, VectorEnv):
        raise UsageError(
            f"{name} takes a vector env, such as a UnityVectorEnv, and this is a "
            f"{type(env).__name__}. For a UnityEnv, use gymnasium.wrappers.{name}."
        )
    if isinstance(env.unwrapped, UnityGroupEnv):
        raise UsageError(
            f"{name} cannot tell a group's members from its empty places. Give the living members' "
            "observations to Encoder(env.member_observation_space, normalize=True)."
        )
    while isinstance(env, VectorWrapper):
        if isinstance(env, vector.DictInfoToList):
            raise UsageError(
                f"DictInfoToList hides the final observations from {name}. Put it on last."
            )
        env = env.env


def _autoreset_mode(env: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def _each_sensor(function: Any, space: spaces.Space[Any], *values: Any) -> Any:
    """Call the function with each sensor's space and values. The results are shaped like those."""
    if not isinstance(space, spaces.Dict):
        return function(space, *values)
    return {key: function(part, *(each[key] for each in values)) for key, part in space.items()}


def _standardized_space(space: spaces.Space[Any], clip: float) -> spaces.Box:
    if not isinstance(space, spaces.Box):
        raise UsageError(
            f"NormalizeObservation takes a Box or a Dict of them, and this has {space!s:.200}. "
            "Put FlattenObservation on first."
        )
    kind = Entities if isinstance(space, Entities) else spaces.Box
    return kind(-clip, clip, space.shape, np.float32)


def _statistics_for(space: spaces.Box) -> RunningMeanStd:
    shape = space.shape[-1:] if isinstance(space, Entities) else space.shape
    return RunningMeanStd(shape=shape)  # type: ignore[no-untyped-call]


def _as_batch(_: spaces.Box, values: Array) -> Array:
    return values[None]


def _real_rows(space: spaces.Box, batch: Array) -> Array:
    if not np.isfinite(batch).all():
        raise UsageError(
            "An observation holds a NaN or an infinity, which would spoil the statistics for good. "
            "Find it in the agent's CollectObservations."
        )
    return batch[batch.any(-1)] if isinstance(space, Entities) else batch


def _update(_: spaces.Box, rows: Array, statistics: RunningMeanStd) -> None:
    if len(rows):
        statistics.update(rows.astype(np.float64))  # type: ignore[no-untyped-call]
