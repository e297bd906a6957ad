"""The names, shapes and operators that ML-Agents expects of a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

from unitybridge._protocol.images import as_chw
from unitybridge._values.specs import SensorSpec

OPSET: Final = 9
VERSION: Final = 3
MASKS: Final = "action_masks"
MEMORY_IN: Final = "recurrent_in"
MEMORY_OUT: Final = "recurrent_out"
OLD_VECTOR: Final = "vector_observation"
OLD_ACTION: Final = "action"


class Head(NamedTuple):
    """The three outputs for one kind of action."""

    plain: str
    deterministic: str
    shape: str


CONTINUOUS, DISCRETE = HEADS = tuple(
    Head(f"{kind}_actions", f"deterministic_{kind}_actions", f"{kind}_action_output_shape")
    for kind in ("continuous", "discrete")
)


def input_shape(sensor: SensorSpec) -> tuple[int, ...]:
    """One agent's share of the sensor's input. Images are channel-first in every version."""
    return as_chw(sensor.shape, sensor.layout) if sensor.layout else sensor.shape


def sensor_inputs(shapes: Sequence[tuple[int, ...]], version: int | None) -> dict[str, list[int]]:
    """For each observation input, the sensors that fill it, as in TensorGenerator."""
    inputs: dict[str, list[int]] = {}
    images = 0
    for index, shape in enumerate(shapes):
        name = f"obs_{index}"
        if version == 2 and len(shape) == 1:
            name = OLD_VECTOR
        elif version == 2 and len(shape) == 3:
            name, images = f"visual_observation_{images}", images + 1
        inputs.setdefault(name, []).append(index)
    return inputs
