"""One file's records as arrays, through the codec of the live path."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from unitybridge._protocol import describe
from unitybridge._protocol.rows import Rows, decode_rows
from unitybridge._values.actions import Actions
from unitybridge._values.errors import BridgeError, SceneError
from unitybridge._values.options import Options
from unitybridge._values.specs import ActionSpec, BehaviorSpec
from unitybridge._values.steps import Array
from unitybridge.demo._container import Contents, FormatError

# Deflate shrinks by 1032 at most, and a byte of a PNG holds at most eight RGB pixels.
_PNG_RATIO: Final = 1032 * 8 * 3
# A record need not carry a mask, so the masks that we hand out can outgrow the file.
_MASK_RATIO: Final = 256


def describe_behavior(contents: Contents, options: Options) -> BehaviorSpec:
    try:
        actions = describe.describe_actions(contents.brain)
        sensors = describe.describe_sensors(contents.records[0].agent_info, None, options)
    except BridgeError as error:
        raise FormatError(f"it describes no usable behavior. {error}") from error
    if options.raw_order == "auto" and contents.raw_order == "chw":
        sensors = tuple(
            dataclasses.replace(each, raw_order=each.declared_layout) for each in sensors
        )
    return BehaviorSpec(contents.brain.brain_name, sensors, actions)


def decode_infos(spec: BehaviorSpec, contents: Contents, size: int, options: Options) -> Rows:
    infos = [record.agent_info for record in contents.records]
    _check_sizes(spec, infos, size)
    try:
        return decode_rows(spec, infos, options.max_image_bytes)
    except SceneError as error:
        raise FormatError(f"it holds a record that cannot be used. {error}") from error


def decode_actions(spec: ActionSpec, records: Sequence[Any]) -> tuple[Actions, Array]:
    """The actions that fit the spec, and for each record the row of its action, or -1."""
    continuous: list[list[float]] = []
    discrete: list[list[float]] = []
    rows = np.full(len(records), -1)
    for index, record in enumerate(records):
        values, choices = _action(spec, record.action_info)
        if _fits(spec, values, choices):
            rows[index] = len(continuous)
            continuous.append(values)
            discrete.append(choices)
    count = len(continuous)
    return Actions(
        np.array(continuous, np.float32).reshape(count, spec.continuous),
        np.array(discrete, np.int64).reshape(count, len(spec.branches)),
    ), rows


def _action(spec: ActionSpec, action: Any) -> tuple[list[float], list[float]]:
    if action.continuous_actions or action.discrete_actions:
        return list(action.continuous_actions), list(action.discrete_actions)
    both = list(action.vector_actions_deprecated)
    return both[: spec.continuous], both[spec.continuous :]


def _fits(spec: ActionSpec, values: list[float], choices: list[float]) -> bool:
    return (
        (len(values), len(choices)) == (spec.continuous, len(spec.branches))
        and all(map(math.isfinite, values))
        and all(
            0 <= n < size and n == int(n) for n, size in zip(choices, spec.branches, strict=True)
        )
    )


def _check_sizes(spec: BehaviorSpec, infos: Sequence[Any], size: int) -> None:
    """Refuse what the file only claims to hold, before anything is allocated for it."""
    if len(infos) * sum(spec.actions.branches) > 2**20 + _MASK_RATIO * size:
        raise FormatError(
            f"it declares {sum(spec.actions.branches):,} discrete choices for each of "
            f"{len(infos):,} records, far more than its {size:,} bytes can hold. It is damaged."
        )
    for index, info in enumerate(infos):
        for sensor, observation in zip(spec.sensors, info.observations, strict=False):
            held = len(observation.compressed_data)
            if observation.compression_type and math.prod(sensor.shape) > _PNG_RATIO * held:
                raise FormatError(
                    f"record {index} declares an image of shape {sensor.declared_shape} on the "
                    f"sensor {sensor.key!r}, which its {held:,} bytes cannot hold. It is damaged."
                )
