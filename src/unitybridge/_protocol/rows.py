"""Turns one behavior's protobuf records into arrays, in wire order, and checks every value."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unitybridge._protocol import images
from unitybridge._values.errors import SceneError
from unitybridge._values.specs import BehaviorSpec, SensorSpec
from unitybridge._values.steps import Array, all_finite, take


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


def png_readers(spec: BehaviorSpec) -> dict[str, images.PngReader]:
    return {sensor.key: images.PngReader(sensor) for sensor in spec.sensors if sensor.layout}


def decode_rows(
    spec: BehaviorSpec,
    records: Sequence[Any],
    max_image_bytes: int,
    pngs: Mapping[str, images.PngReader] | None = None,
) -> Rows:
    """Decode a list of `AgentInfoProto`s. Lists that follow one another share their `pngs`."""
    pngs = pngs or png_readers(spec)
    # Protobuf makes new objects on each pass unless they are held, and slices faster than it loops.
    records = records[:]
    sent = [record.observations[:] for record in records]
    for record, observations in zip(records, sent, strict=True):
        if len(observations) != len(spec.sensors):
            raise SceneError(
                f"{_who(spec, record)} sent {len(observations)} sensors, where the behavior "
                f"began with {len(spec.sensors)}. Give all agents of a behavior the same sensors."
            )
    _check_image_bytes(spec, sent, max_image_bytes)
    obs = {
        sensor.key: _observations(
            spec, sensor, records, [each[index] for each in sent], pngs.get(sensor.key)
        )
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


def _check_image_bytes(spec: BehaviorSpec, sent: Sequence[Sequence[Any]], limit: int) -> None:
    """Only compressed data can outgrow its message, so only that needs a limit of its own."""
    total = 0
    for index, sensor in enumerate(spec.sensors):
        if sensor.layout is None:
            continue
        channels, height, width = images.as_chw(sensor.shape, sensor.layout)
        planes = 0
        for observations in sent:
            if observations[index].compression_type:
                planes += max(channels, len(observations[index].compressed_channel_mapping))
        total += planes * height * width * np.dtype(sensor.dtype).itemsize
        if total > limit:
            raise SceneError(
                f"The images of {len(sent):,} records of {spec.name!r} would take {total:,} bytes "
                f"once decoded, counting up to the sensor {sensor.key!r} of shape {sensor.shape}. "
                f"That is over max_image_bytes={limit:,}. Use smaller images, or raise that option."
            )


def _observations(
    spec: BehaviorSpec,
    sensor: SensorSpec,
    records: Sequence[Any],
    observations: Sequence[Any],
    pngs: images.PngReader | None,
) -> Array:
    decoded = []
    undecided = pngs is not None and pngs.undecided
    for record, observation in zip(records, observations, strict=True):
        try:
            decoded.append(_observation(sensor, observation, pngs))
        except ValueError as error:
            if undecided and isinstance(error, images.GreyCameraError):  # none is handed out yet
                return _observations(spec, sensor, records, observations, pngs)
            raise SceneError(
                f"{_who(spec, record)} sent an observation on the sensor {sensor.key!r} that "
                f"cannot be used: {error}. {_cure(sensor, error)}"
            ) from error
    return np.array(decoded, sensor.dtype).reshape(len(decoded), *sensor.shape)


def _cure(sensor: SensorSpec, error: ValueError) -> str:
    if isinstance(error, images.GreyCameraError):
        return "Put 'Camera' in its Sensor Name."
    if sensor.compressed and sensor.layout and images.is_grid(sensor):
        _, height, width = images.as_chw(sensor.shape, sensor.layout)
        if height != width:  # GridSensorBase declares x by z, and draws z by x
            return "ML-Agents mixes up a Grid Sensor's two sides: give Grid Size equal x and z."
    return "Fix the sensor, or the values that it is given."


def _observation(sensor: SensorSpec, observation: Any, pngs: images.PngReader | None) -> Array:
    shape = tuple(observation.shape[:])
    if shape != sensor.declared_shape:
        raise ValueError(f"its shape changed from {sensor.declared_shape} to {shape[:20]}")
    if observation.compression_type:
        if pngs is None:
            raise ValueError(f"it is compressed, though its shape {shape} is no image's")
        return pngs.read(observation.compressed_data, observation.compressed_channel_mapping[:])
    if sensor.dtype != "float32":
        raise ValueError("it began as PNG, and now comes uncompressed")
    data = observation.float_data.data
    if len(data) != math.prod(shape):
        raise ValueError(f"it holds {len(data)} values, which do not fill its shape {shape}")
    flat = np.fromiter(data, np.float32, len(data))
    if not all_finite(flat):
        at = int(np.argmin(np.isfinite(flat)))
        raise ValueError(f"value {at} is {_name_of(flat[at])}")
    image: Array = images.from_floats(flat[None], sensor)[0]
    return image


def _rewards(spec: BehaviorSpec, records: Sequence[Any], field: str) -> Array:
    rewards = np.array([getattr(record, field) for record in records], np.float32)
    if not all_finite(rewards):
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
            allowed[row] = np.logical_not(forbidden[:])
        elif forbidden:
            raise SceneError(
                f"{_who(spec, record)} sent a mask of {len(forbidden)} entries for the branches "
                f"{list(spec.actions.branches)}. Give all agents of a behavior the same actions."
            )
    return allowed
