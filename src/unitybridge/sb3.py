"""`UnityVecEnv`: each agent of each player as one env of a Stable-Baselines3 `VecEnv`.

It only reshapes `UnityVectorEnv`, so it fits and refuses the same scenes.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, Literal

import numpy as np
from gymnasium import Space, Wrapper, spaces

from unitybridge._engine import Policy, Source
from unitybridge._front.gymnasium.adapter import VectorAdapter
from unitybridge._front.gymnasium.batched_infos import by_slot
from unitybridge._front.gymnasium.vector_env import UnityVectorEnv
from unitybridge._values.errors import SceneError, UsageError, needs_extra
from unitybridge._values.steps import Array, Info

with needs_extra("sb3", "unitybridge.sb3"):
    from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices
    from torch import nn

__all__ = ["UnityVecEnv"]

_KEEP_FLOATS: Final = (
    "Pass images='float32', and for a CNN also policy_kwargs={'normalize_images': False}."
)
_IMAGES: Final = ("auto", "uint8", "float32")
# A camera's values are whole levels of 255, and its grey is the mean of three of them.
_CAMERA_LEVELS: Final = 3 * 255
_SHARED_METHODS: Final = ("metrics", "set_parameters")


class UnityVecEnv(VectorAdapter, VecEnv):
    """Pass it to any algorithm as it is. With `episode_stats=True`, SB3 logs the returns.

    An episode's last info has `terminal_observation` and `TimeLimit.truncated`. `MaskablePPO` finds
    the masks by itself. A seed and options apply to the next `reset` only.

    Torch forbids some keys in a `Dict` observation, so a dot in a sensor's name becomes `_`, and a
    name that is taken, such as `keys`, gets `_` added. `metrics()` and `set_parameters()` can be
    called on any wrapper, and cover all envs at once.

    Args:
        sources, behavior, others, flatten_branches: as in `UnityVectorEnv`.
        images: "auto" gives every image as 0 to 255, which is what SB3's policies take for an
            image, and refuses floats that are finer than a camera's, such as depths. "uint8"
            rounds those too. "float32" leaves floats as they are, and gives PNGs as 0 to 1.
        **options: those of `UnityVectorEnv`, such as `render_mode` and `episode_stats`.
    """

    def __init__(
        self,
        sources: Source | list[Source],
        *,
        behavior: str | None = None,
        others: Mapping[str, Policy] | None = None,
        flatten_branches: bool = False,
        images: Literal["auto", "uint8", "float32"] = "auto",
        **options: Any,
    ) -> None:
        if images not in _IMAGES:
            raise UsageError(f"images={images!r:.80} is not one of {_IMAGES}.")
        env = self._launch(
            sources, behavior=behavior, others=others, flatten_branches=flatten_branches, **options
        )
        try:
            _refuse_hybrid(env)
            channels_first = options.get("image_layout", "chw") == "chw"
            self._sensors = _Sensors(env.single_observation_space, images, channels_first)
        except BaseException:
            env.close()
            raise
        self._opened = time.perf_counter()
        self._masks: Array | None = None
        self.render_mode = env.render_mode
        super().__init__(env.num_envs, self._sensors.space, env.single_action_space)

    def set_options(self, options: list[Info] | Info | None = None) -> None:
        """Set the options of the next `reset`. All envs get the same, since they share players."""
        if isinstance(options, list):
            if len(options) != self.num_envs or any(each != options[0] for each in options):
                raise UsageError(
                    f"Got the options {options!r:.200} for {self.num_envs} envs, which must all "
                    "have the same. Pass one dict. For options by agent, use AgentPool.restart."
                )
            options = options[0]
        super().set_options(options)

    def reset(self) -> Any:
        """Reset all envs. An episode that has not been acted in is kept, as after an autoreset."""
        seeds = self._seeds if any(each is not None for each in self._seeds) else None
        obs, info = self._unity.reset(seed=seeds, options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self._masks = info.get("action_mask")
        self.reset_infos = by_slot(info, self.num_envs)
        return self._sensors.convert(obs)

    def step_async(self, actions: Array) -> None:
        """Send the actions, on which the players start at once."""
        self._unity._step_async(actions)

    def step_wait(self) -> tuple[Any, Array, Array, list[Info]]:
        """Wait for the outcome of the actions that `step_async` sent."""
        obs, reward, terminated, truncated, info = self._unity._step_wait()
        self._masks = info.get("action_mask")
        final_obs, final_info = info.pop("final_obs", None), info.pop("final_info", {})
        infos, finals = by_slot(info, self.num_envs), by_slot(final_info, self.num_envs)
        done = terminated | truncated
        for slot in np.flatnonzero(done).tolist():
            self.reset_infos[slot], infos[slot] = infos[slot], finals[slot]
            self.reset_infos[slot].pop("group_reward", None)  # the ended episode earned it
            if self.reset_infos[slot].pop("episode", None):  # Monitor counts from its own start
                infos[slot]["episode"]["t"] = round(time.perf_counter() - self._opened, 6)
            infos[slot]["terminal_observation"] = self._sensors.convert(final_obs[slot])
        for each, cut_short in zip(infos, truncated.tolist(), strict=True):
            each["TimeLimit.truncated"] = cut_short
        return self._sensors.convert(obs), reward.astype(np.float32), done, infos

    def get_images(self) -> Sequence[Array | None]:
        """Each env's camera, which `render()` tiles into one picture."""
        return self._unity.render() or [None] * self.num_envs

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """All envs share this object's attributes, and each has `action_masks` of its own."""
        slots = self._get_indices(indices)
        if attr_name == "action_masks" and not isinstance(self.action_space, spaces.Box):
            return [functools.partial(self._mask, slot) for slot in slots]
        if callable(getattr(VecEnv, attr_name, None)):  # it would run for all envs, once for each
            raise AttributeError(f"{attr_name}() covers all envs at once. Call it on the VecEnv.")
        value = getattr(self, attr_name)
        return [value for _ in slots]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Raise an error, since the envs live in Unity. Use `set_parameters` instead."""
        raise UsageError(
            f"{attr_name!r:.80} cannot be set, since the envs live in Unity. Send it with "
            "set_parameters(), with set_options() and reset(), or through a side channel."
        )

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method that was set on this object or its subclass, once for each env.

        `metrics` and `set_parameters` run once, for all envs, and each env gets the result.
        """
        methods = self.get_attr(method_name, indices)
        if method_name not in _SHARED_METHODS:
            return [method(*args, **kwargs) for method in methods]
        if len(set(self._get_indices(indices))) < self.num_envs:
            raise UsageError(f"{method_name}() covers all envs at once. Leave `indices` out.")
        return [methods[0](*args, **kwargs)] * len(methods)

    def env_is_wrapped(
        self, wrapper_class: type[Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        """Return False for each env, since none has a Gymnasium wrapper around it."""
        return [False for _ in self._get_indices(indices)]

    def _mask(self, slot: int) -> Array:
        if self._masks is None:
            raise UsageError("There are no masks before any episode began. Call reset() first.")
        return np.array(self._masks[slot])


class _Sensors:
    """Observations in the form that SB3's policies read rightly."""

    def __init__(self, space: Space[Any], images: str, channels_first: bool) -> None:
        self._images = images
        self._channels_first = channels_first
        self._keys: dict[str, str] = {}
        self._given: dict[str, Any] = {"the sensor": space}
        if isinstance(space, spaces.Dict):
            self._keys, self._given = _module_names(space.spaces), space.spaces
        parts = [(self._keys.get(key, key), self._space(key)) for key in self._given]
        self.space: Space[Any] = spaces.Dict(parts) if self._keys else parts[0][1]

    def convert(self, obs: Any) -> Any:
        """Takes one observation or a batch."""
        if self._keys:
            return {name: self._values(key, obs[key]) for key, name in self._keys.items()}
        return self._values("the sensor", obs)

    def _space(self, key: str) -> spaces.Box:
        space: spaces.Box = self._given[key]
        if len(space.shape) != 3:
            return space
        if self._images == "float32":
            return spaces.Box(-np.inf, np.inf, space.shape, np.float32)
        if (space.shape[0] == min(space.shape)) != self._channels_first:
            raise SceneError(
                f"The image from {key} has the shape {space.shape}. SB3 takes the shortest axis "
                f"of a uint8 image for its channels, so it would misread this one. {_KEEP_FLOATS}"
            )
        return spaces.Box(0, 255, space.shape, np.uint8)

    def _values(self, key: str, values: Array) -> Array:
        dtype = "float32" if self._images == "float32" else "uint8"
        if len(self._given[key].shape) != 3 or values.dtype == dtype:
            return values
        if dtype == "float32":
            return values / np.float32(255)
        levels = np.rint(values * 255)
        if levels.min() < 0 or levels.max() > 255:
            raise SceneError(
                f"The image from {key} has values from {values.min():g} to {values.max():g}, and "
                f"only 0 to 1 can become uint8. {_KEEP_FLOATS}"
            )
        if self._images == "auto" and not _has_camera_levels(values):
            raise SceneError(
                f"The image from {key} has finer values than a camera's, which uint8 would round "
                f"to 256 levels. {_KEEP_FLOATS} To have them rounded, pass images='uint8'."
            )
        pixels: Array = levels.astype(np.uint8)
        return pixels


def _has_camera_levels(values: Array) -> bool:
    levels = values * _CAMERA_LEVELS
    return bool(np.abs(levels - np.rint(levels)).max() < 1e-3)  # float32's own error is 1e-4


def _module_names(keys: Iterable[str]) -> dict[str, str]:
    """SB3 makes each key the name of a torch module, which rules out dots and attributes."""
    holder, keys, names = nn.ModuleDict(), list(keys), dict[str, str]()
    for key in keys:
        name = key.replace(".", "_")
        while hasattr(holder, name) or name in names.values() or (name != key and name in keys):
            name += "_"
        names[key] = name
    return names


def _refuse_hybrid(env: UnityVectorEnv) -> None:
    if isinstance(env.single_action_space, spaces.Dict):
        raise SceneError(
            f"The behavior {env.behavior!r} has both continuous and discrete actions, and no "
            "Stable-Baselines3 policy can choose both. Give it one kind in its Behavior "
            "Parameters, or train it with unitybridge.rllib or your own loop on UnityVectorEnv."
        )
