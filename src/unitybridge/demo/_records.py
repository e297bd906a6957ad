"""One file's observations, rewards and masks as arrays, decoded as a live player's are."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Final

from unitybridge._protocol import describe
from unitybridge._protocol.rows import Rows, decode_rows
from unitybridge._values.errors import BridgeError, SceneError
from unitybridge._values.options import Options
from unitybridge._values.specs import ActionSpec, BehaviorSpec
from unitybridge.demo._container import Contents, FormatError

# Deflate shrinks by 1032 at most, and a byte of a PNG holds at most eight RGB pixels.
_PNG_RATIO: Final = 1032 * 8 * 3
# A record without a mask gets one that allows everything, so masks can be larger than the file.
_MASK_RATIO: Final = 256


def describe_behavior(contents: Contents, actions: ActionSpec, options: Options) -> BehaviorSpec:
    try:
        sensors = describe.describe_sensors(contents.records[0].agent_info, None, options)
    except BridgeError as error:
        raise FormatError(f"it describes no usable behavior. {error}") from error
    if options.raw_order == "auto" and contents.raw_order == "chw":
        sensors = tuple(
            dataclasses.replace(each, raw_order=each.declared_layout) for each in sensors
        )
    return BehaviorSpec(contents.brain.brain_name, sensors, actions)


def decode_infos(spec: BehaviorSpec, contents: Contents, options: Options) -> Rows:
    infos = [record.agent_info for record in contents.records]
    _check_sizes(spec, infos, contents.size)
    try:
        return decode_rows(spec, infos, options.max_image_bytes)
    except SceneError as error:
        fault = _first_unusable(spec, infos, options.max_image_bytes)
        raise FormatError(f"{fault}. {error}") from error


def _first_unusable(spec: BehaviorSpec, infos: Sequence[Any], limit: int) -> str:
    for index, info in enumerate(infos):
        try:
            decode_rows(spec, [info], limit)
        except SceneError:
            return f"its record {index}, counted from 0, cannot be used"
    return "it is too large"  # only the limit on images is about all records together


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
