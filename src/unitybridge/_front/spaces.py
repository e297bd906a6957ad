"""Gymnasium spaces for a behavior."""

from __future__ import annotations

import math
from typing import Any, Final

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from unitybridge._front.entities import Entities
from unitybridge._values.errors import SceneError
from unitybridge._values.specs import ActionSpec, BehaviorSpec, SensorSpec

_MAX_FLATTENED: Final = 2**20


def observation_space(spec: BehaviorSpec) -> spaces.Space[Any]:
    if len(spec.observed) == 1:
        return _sensor_space(spec.observed[0])
    # As pairs, because Dict sorts a plain dict's keys, and Unity's order is the model's.
    return spaces.Dict([(sensor.key, _sensor_space(sensor)) for sensor in spec.observed])


def action_space(spec: ActionSpec, *, flattened: bool = False) -> spaces.Space[Any]:
    continuous = spaces.Box(-1.0, 1.0, (spec.continuous,), np.float32)
    if not spec.branches:
        return continuous
    discrete = _discrete_space(spec.branches, flattened)
    if not spec.continuous:
        return discrete
    return spaces.Dict({"continuous": continuous, "discrete": discrete})


def by_member(space: spaces.Space[Any], count: int) -> spaces.Space[Any]:
    """A group's space. Unlike Gymnasium's `batch_space`, it keeps discrete branches discrete."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, by_member(part, count)) for key, part in space.items()])
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(np.tile(space.nvec, (count, 1)))
    return batch_space(space, count)


def _sensor_space(sensor: SensorSpec) -> spaces.Box:
    if sensor.dtype == "uint8":
        return spaces.Box(0, 255, sensor.shape, np.uint8)
    kind = Entities if sensor.has_entities else spaces.Box
    return kind(-np.inf, np.inf, sensor.shape, np.float32)


def _discrete_space(branches: tuple[int, ...], flattened: bool) -> spaces.Space[Any]:
    if len(branches) > 1 and not flattened:
        return spaces.MultiDiscrete(list(branches))
    if math.prod(branches) > _MAX_FLATTENED:
        raise SceneError(
            f"The branches {list(branches)} have {math.prod(branches):,} combinations, too many "
            "for one Discrete space and its masks. Leave flatten_branches off."
        )
    return spaces.Discrete(math.prod(branches))
