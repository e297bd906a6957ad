"""Works out a behavior's spec from its brain parameters and its first record."""

from __future__ import annotations

import math
import re
from typing import Any, Final

from unitybridge._protocol import images, png
from unitybridge._values.errors import PlayerError
from unitybridge._values.options import Options
from unitybridge._values.specs import ActionSpec, Layout, SensorSpec

# Far above real use. They keep a garbled number from becoming an allocation.
MAX_ACTIONS: Final = 2**16
_MAX_RANK: Final = 8
_CONTINUOUS: Final = 1
_LAYOUTS: Final[dict[tuple[int, ...], Layout]] = {(1, 2, 2): "chw", (2, 2, 1): "hwc"}
_FIRST_CHW: Final = (3, 0, 0)
# From 3.0.0-exp.1 to this, ObservationWriter fills a channel-first image in channel-last order.
_LAST_SCRAMBLED: Final = (4, 0, 0)


def parse_version(text: str) -> tuple[int, ...] | None:
    found = re.match(r"(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?", text)
    return tuple(int(part or 0) for part in found.groups()) if found else None


def describe_actions(brain: Any) -> ActionSpec:
    """Read the actions from a `BrainParametersProto` of any ML-Agents release."""
    continuous = brain.action_spec.num_continuous_actions
    branches = tuple(brain.action_spec.discrete_branch_sizes)
    if not continuous and not branches:
        sizes = tuple(brain.vector_action_size_deprecated)
        if brain.vector_action_space_type_deprecated == _CONTINUOUS:
            continuous = sizes[0] if sizes else 0
        else:
            branches = sizes
    if continuous < 0 or min(branches, default=1) < 1 or continuous + sum(branches) > MAX_ACTIONS:
        raise PlayerError(
            f"The behavior {brain.brain_name!r} declares {continuous} continuous actions and the "
            f"branches {list(branches[:20])}. Each branch needs a size of 1 or more, and the total "
            f"may be {MAX_ACTIONS} at most. Check its Behavior Parameters."
        )
    return ActionSpec(continuous, branches)


def describe_sensors(
    record: Any, package: tuple[int, ...] | None, options: Options
) -> tuple[SensorSpec, ...]:
    """From an `AgentInfoProto`. `package` is ML-Agents' version, where that is known."""
    sensors: list[SensorSpec] = []
    keys: set[str] = set()
    for index, observation in enumerate(record.observations):
        key = observation.name or f"obs_{index}"
        while key in keys:
            key = f"{key}_{index}"
        keys.add(key)
        sensors.append(_describe_sensor(observation, key, package, options))
    return tuple(sensors)


def may_be_scrambled(sensor: SensorSpec, package: tuple[int, ...] | None) -> bool:
    """Whether this sensor's floats may come in another order than it declares."""
    if sensor.declared_layout != "chw" or sensor.compressed or sensor.empty:
        return False
    if package and package > _LAST_SCRAMBLED:
        return False
    return 1 < sensor.declared_shape[0] < math.prod(sensor.declared_shape)


def _describe_sensor(
    observation: Any, key: str, package: tuple[int, ...] | None, options: Options
) -> SensorSpec:
    declared = tuple(observation.shape)
    compressed = bool(observation.compression_type)
    if min(declared, default=0) < 0 or len(declared) > _MAX_RANK:
        raise PlayerError(
            f"The sensor {key!r} declares the shape {declared[:20]}, which no array can have. "
            "Check its GetObservationSpec."
        )
    declared_layout = _declared_layout(observation, package) if len(declared) == 3 else None
    shape, layout = declared, declared_layout
    if declared_layout and not options.stock_images:
        channels, height, width = images.as_chw(declared, declared_layout)
        layout = options.image_layout
        shape = (channels, height, width) if layout == "chw" else (height, width, channels)
    return SensorSpec(
        key=key,
        shape=shape,
        dtype="uint8" if compressed and layout and not options.stock_images else "float32",
        layout=layout,
        name=observation.name,
        declared_shape=declared,
        declared_layout=declared_layout,
        raw_order=_raw_order(declared_layout, package, options),
        dimension_properties=tuple(observation.dimension_properties),
        observation_type=observation.observation_type,
        compressed=compressed,
    )


def _declared_layout(observation: Any, package: tuple[int, ...] | None) -> Layout | None:
    properties = tuple(observation.dimension_properties)
    if properties in _LAYOUTS:
        return _LAYOUTS[properties]
    shape = tuple(observation.shape)
    if size := png.size(observation.compressed_data):
        if (size == shape[:2]) != (size == shape[1:]):
            return "hwc" if size == shape[:2] else "chw"
    elif any(properties):
        return None  # a 3-D sensor that says it is no picture
    # Packages before 1.8 declare no properties, and all of those are channel-last.
    return "chw" if package and package >= _FIRST_CHW else "hwc"


def _raw_order(
    declared: Layout | None, package: tuple[int, ...] | None, options: Options
) -> Layout | None:
    if declared is None:
        return None
    if options.raw_order != "auto":
        return options.raw_order
    if package and package > _LAST_SCRAMBLED:
        return declared
    return "hwc"
