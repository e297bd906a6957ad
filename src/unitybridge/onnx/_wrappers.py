"""What the wrappers around an env do to observations and actions, as tensor operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeAlias

import numpy as np
import torch
from gymnasium import spaces

from unitybridge._assets.behavior import library_name
from unitybridge._front.entities import NOT_PADDING, Entities
from unitybridge._values.errors import UsageError
from unitybridge.wrappers import NormalizeObservation

Stage: TypeAlias = Callable[[Any], Any]


class Wrappers:
    """Repeats the wrappers that it knows, with their statistics as they stand, and refuses others.

    Attributes:
        bounds: of the continuous actions that the policy's own env takes.
    """

    def __init__(self, wrappers: tuple[Any, ...]) -> None:
        self._observations: list[Stage] = []
        self._actions: list[Stage] = []
        self.bounds: tuple[Any, Any] = (-1.0, 1.0)
        for wrapper in wrappers:
            name = library_name(type(wrapper))
            if name in _OBSERVATIONS:
                self._observations.append(_OBSERVATIONS[name](wrapper))
            elif name in _ACTIONS:
                self._actions.insert(0, _ACTIONS[name](wrapper))
                outer = _space(wrapper, "action")
                self.bounds = (outer.low, outer.high)
            else:
                raise UsageError(
                    f"The wrapper {type(wrapper).__name__} may change observations or actions in a "
                    "way that cannot be put in the model, and Unity will not run it. Do its work "
                    "in the policy and pass the env under it, or pass that env if it changes "
                    "neither. Unity's sensors can stack frames themselves. These wrappers go in "
                    f"the model: {', '.join([*_OBSERVATIONS, *_ACTIONS])}."
                )

    def observation(self, obs: Any) -> Any:
        for stage in self._observations:
            obs = stage(obs)
        return obs

    def action(self, action: torch.Tensor) -> torch.Tensor:
        for stage in self._actions:
            action = stage(action)
        return action


def clamp(values: torch.Tensor, low: Any, high: Any) -> torch.Tensor:
    """Opset 9's Clip takes only one pair of bounds."""
    if np.all(low == np.min(low)) and np.all(high == np.max(high)):
        limit = float(np.finfo(np.float32).max)
        return values.clamp(max(float(np.min(low)), -limit), min(float(np.max(high)), limit))
    return torch.minimum(torch.maximum(values, _constant(low)), _constant(high))


def to_bytes(image: torch.Tensor) -> torch.Tensor:
    return torch.floor(image * 255 + 0.5).clamp(0, 255).to(torch.uint8)


def _constant(array: Any) -> torch.Tensor:
    return torch.tensor(np.asarray(array, np.float32))


def _space(env: Any, kind: str) -> Any:
    """One agent's space. Gymnasium's wrappers hand no unknown attribute on."""
    single = getattr(env, f"single_{kind}_space", None)
    return getattr(env, f"{kind}_space") if single is None else single


def _standardize(statistics: Any, epsilon: float) -> Stage:
    mean, deviation = _constant(statistics.mean), _constant(np.sqrt(statistics.var + epsilon))
    return lambda obs: (obs.float() - mean) / deviation


def _normalize(wrapper: Any) -> Stage:
    if not isinstance(wrapper, NormalizeObservation):  # Gymnasium's
        return _standardize(wrapper.obs_rms, wrapper.epsilon)

    def sensor(space: Any, statistics: Any) -> Stage:
        stage, limit = _standardize(statistics, wrapper.epsilon), wrapper.clip

        def entities(obs: torch.Tensor) -> torch.Tensor:
            present = obs.abs().sum(2, keepdim=True) > 0
            return torch.mul(stage(obs) + NOT_PADDING, present.float())

        scale = entities if isinstance(space, Entities) else stage
        return lambda obs: clamp(scale(obs), -limit, limit)

    outer = wrapper.single_observation_space
    if not isinstance(outer, spaces.Dict):
        return sensor(outer, wrapper.obs_rms)
    stages = {key: sensor(space, wrapper.obs_rms[key]) for key, space in outer.items()}
    return lambda obs: {key: stage(obs[key]) for key, stage in stages.items()}


def _vec_normalize(wrapper: Any) -> Stage:
    if not wrapper.norm_obs:
        return lambda obs: obs

    def clipped(statistics: Any) -> Stage:
        stage, limit = _standardize(statistics, wrapper.epsilon), float(wrapper.clip_obs)
        return lambda obs: clamp(stage(obs), -limit, limit)

    if not isinstance(wrapper.obs_rms, dict):
        return clipped(wrapper.obs_rms)
    stages = {key: clipped(statistics) for key, statistics in wrapper.obs_rms.items()}
    return lambda obs: obs | {key: stage(obs[key]) for key, stage in stages.items()}


def _flatten(wrapper: Any) -> Stage:
    inner = _space(wrapper.env, "observation")
    whole = _space(wrapper, "observation").dtype == np.uint8

    def flat(batch: torch.Tensor, space: Any) -> torch.Tensor:
        return (batch if whole else batch.float()).reshape(-1, spaces.flatdim(space))

    if not isinstance(inner, spaces.Dict):
        return lambda obs: flat(obs, inner)
    return lambda obs: torch.cat([flat(obs[key], space) for key, space in inner.items()], 1)


def _filter(wrapper: Any) -> Stage:
    keys = list(_space(wrapper, "observation").keys())
    return lambda obs: {key: obs[key] for key in keys}


def _for_sb3(env: Any) -> Stage:
    """`UnityVecEnv` keeps the sensors' order, and may change their names and an image's dtype."""

    def convert(batch: torch.Tensor, space: Any) -> torch.Tensor:
        if space.dtype == np.uint8:
            return batch if batch.dtype == torch.uint8 else to_bytes(batch)
        return batch.float() / 255 if batch.dtype == torch.uint8 else batch

    outer = env.observation_space
    if not isinstance(outer, spaces.Dict):
        return lambda obs: convert(obs, outer)
    return lambda obs: dict(zip(outer, map(convert, obs.values(), outer.values()), strict=True))


def _vec_transpose(wrapper: Any) -> Stage:
    def turn(batch: torch.Tensor, space: Any) -> torch.Tensor:
        is_image = len(space.shape) == 3 and space.dtype == np.uint8
        return batch.permute(0, 3, 1, 2) if is_image and not wrapper.skip else batch

    inner = wrapper.venv.observation_space
    if not isinstance(inner, spaces.Dict):
        return lambda obs: turn(obs, inner)
    return lambda obs: {key: turn(batch, inner[key]) for key, batch in obs.items()}


def _clip(wrapper: Any) -> Stage:
    inner = _space(wrapper.env, "action")
    return lambda action: clamp(action, inner.low, inner.high)


def _rescale(wrapper: Any) -> Stage:
    function = getattr(wrapper, "wrapper", wrapper).func  # a vector wrapper holds a single one
    zero, one = (function(np.full(_space(wrapper, "action").shape, at)) for at in (0.0, 1.0))
    slope, offset = _constant(one - zero), _constant(zero)
    return lambda action: action * slope + offset


_OBSERVATIONS: Final[dict[str, Callable[[Any], Stage]]] = {
    "NormalizeObservation": _normalize,
    "VecNormalize": _vec_normalize,
    "VecTransposeImage": _vec_transpose,
    "UnityVecEnv": _for_sb3,
    "FlattenObservation": _flatten,
    "FilterObservation": _filter,
}
_ACTIONS: Final[dict[str, Callable[[Any], Stage]]] = {
    "ClipAction": _clip,
    "RescaleAction": _rescale,
}
