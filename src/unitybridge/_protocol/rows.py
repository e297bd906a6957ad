"""One behavior's records as arrays, in wire order: the plain decoder, which checks everything."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from unitybridge._protocol import images, threads
from unitybridge._values.errors import SceneError
from unitybridge._values.specs import BehaviorSpec, SensorSpec
from unitybridge._values.steps import Array, take

_WORTH_SHARING: Final = 2**16  # values in a batch of PNGs: about half a millisecond of decoding


@dataclass(eq=False, slots=True)
class Rows:
    """Decisions and terminals as they came. Users get only copies of the arrays.

    `obs` is an array, or a dict of them by sensor. `allowed` is the action mask, true for allowed.
    """

    agent: Array
    done: Array
    interrupted: Array
    reward: Array
    group_reward: Array
    group: Array
    obs: Any
    allowed: Array | None

    def take(self, index: Array) -> Rows:
        fields = (self.agent, self.done, self.interrupted, self.reward, self.group_reward)
        return Rows(*take((*fields, self.group, self.obs, self.allowed), index))


def decode_rows(spec: BehaviorSpec, records: Sequence[Any], max_image_bytes: int) -> Rows:
    """From `AgentInfoProto`s."""
    for record in records:
        if len(record.observations) != len(spec.sensors):
            raise SceneError(
                f"{_who(spec, record)} sent {len(record.observations)} sensors, where the behavior "
                f"began with {len(spec.sensors)}. Give all agents of a behavior the same sensors."
            )
    _check_image_bytes(spec, records, max_image_bytes)
    obs = {
        sensor.key: _observations(spec, index, records)
        for index, sensor in enumerate(spec.sensors)
        if not sensor.empty
    }
    return Rows(
        agent=np.array([record.id for record in records], np.int32),
        done=np.array([record.done for record in records], bool),
        interrupted=np.array([record.max_step_reached for record in records], bool),
        reward=_rewards(spec, records, "reward"),
        group_reward=_rewards(spec, records, "group_reward"),
        group=np.array([record.group_id for record in records], np.int32),
        obs=next(iter(obs.values())) if len(obs) == 1 else obs,
        allowed=_allowed(spec, records) if spec.actions.branches else None,
    )


def _who(spec: BehaviorSpec, record: Any) -> str:
    return f"Agent {record.id} of {spec.name!r}"


def _check_image_bytes(spec: BehaviorSpec, records: Sequence[Any], limit: int) -> None:
    """Only compressed data can outgrow its message, so only that needs a limit of its own."""
    total = 0
    for index, sensor in enumerate(spec.sensors):
        if sensor.layout is None:
            continue
        channels, height, width = images.as_chw(sensor.shape, sensor.layout)
        for record in records:
            observation = record.observations[index]
            if observation.compression_type:
                planes = max(channels, len(observation.compressed_channel_mapping))
                total += planes * height * width * np.dtype(sensor.dtype).itemsize
        if total > limit:
            raise SceneError(
                f"The images in one message of {spec.name!r} would take {total:,} bytes once "
                f"decoded, counting up to the sensor {sensor.key!r} of shape {sensor.shape}. That "
                f"is over max_image_bytes={limit:,}. Use smaller images, or raise that option."
            )


def _observations(spec: BehaviorSpec, index: int, records: Sequence[Any]) -> Array:
    sensor = spec.sensors[index]

    def one(row: int) -> Array:
        try:
            return _observation(sensor, observations[row])
        except ValueError as error:
            raise SceneError(
                f"{_who(spec, records[row])} sent an observation on the sensor {sensor.key!r} that "
                f"cannot be used: {error}. Fix the sensor, or the values that it is given."
            ) from error

    observations = [record.observations[index] for record in records]
    if sensor.compressed and len(records) * math.prod(sensor.shape) >= _WORTH_SHARING:
        each = threads.shared_map(one, len(records))
    else:
        each = [one(row) for row in range(len(records))]
    return np.array(each) if each else np.zeros((0, *sensor.shape), sensor.dtype)


def _observation(sensor: SensorSpec, observation: Any) -> Array:
    shape = tuple(observation.shape)
    if shape != sensor.declared_shape:
        raise ValueError(f"its shape changed from {sensor.declared_shape} to {shape[:20]}")
    if observation.compression_type:
        if sensor.layout is None:
            raise ValueError(f"it is compressed, though its shape {shape} is no image's")
        mapping = list(observation.compressed_channel_mapping)
        return images.from_png(observation.compressed_data, mapping, sensor)
    if sensor.dtype != "float32":
        raise ValueError("it began as PNG, and now comes uncompressed")
    data = observation.float_data.data
    if len(data) != math.prod(shape):
        raise ValueError(f"it holds {len(data)} values, which do not fill its shape {shape}")
    flat = np.fromiter(data, np.float32, len(data))
    if not np.isfinite(flat).all():
        at = int(np.argmin(np.isfinite(flat)))
        raise ValueError(f"value {at} is {_name_of(flat[at])}")
    image: Array = images.from_floats(flat[None], sensor)[0]
    return image


def _rewards(spec: BehaviorSpec, records: Sequence[Any], field: str) -> Array:
    rewards = np.array([getattr(record, field) for record in records], np.float32)
    if not np.isfinite(rewards).all():
        at = int(np.argmin(np.isfinite(rewards)))
        raise SceneError(
            f"{_who(spec, records[at])} sent a {field.replace('_', ' ')} that is "
            f"{_name_of(rewards[at])}, which would ruin any training. Look for a division by "
            "zero, or exploded physics, where the scene adds rewards."
        )
    return rewards


def _name_of(value: float) -> str:
    return "NaN" if math.isnan(value) else "infinite"


def _allowed(spec: BehaviorSpec, records: Sequence[Any]) -> Array:
    allowed = np.ones((len(records), sum(spec.actions.branches)), bool)
    for row, record in enumerate(records):
        forbidden = record.action_mask
        if len(forbidden) == allowed.shape[1]:
            allowed[row] = np.logical_not(list(forbidden))
        elif forbidden:
            raise SceneError(
                f"{_who(spec, record)} sent a mask of {len(forbidden)} entries for the branches "
                f"{list(spec.actions.branches)}. Give all agents of a behavior the same actions."
            )
    return allowed
