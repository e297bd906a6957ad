"""From transitions to a .demo file."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from typing import Any, Final

import numpy as np
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from PIL import Image

from unitybridge._assets import files
from unitybridge._assets.behavior import find_behavior
from unitybridge._protocol.images import is_grid
from unitybridge._values.errors import UsageError
from unitybridge._values.specs import BehaviorSpec, Layout, SensorSpec
from unitybridge._values.steps import Array
from unitybridge.demo import _container
from unitybridge.demo._columns import Columns, check_columns
from unitybridge.demo._demo import ActionRecord, Demo, check_action_record

_PNG: Final = 1
_PROPERTIES: Final = {"chw": (1, 2, 2), "hwc": (2, 2, 1)}


def write(
    path: files.PathLike,
    transitions: Any,
    env: Any = None,
    *,
    behavior: str | None = None,
    action_record: ActionRecord = "same",
    overwrite: bool = False,
) -> None:
    """Write transitions as a .demo file for `mlagents-learn`.

    If they cannot be used, nothing is written.

    Args:
        transitions: a `Demo`, or any object or dict with its `obs`, `action`, `reward`, `next_obs`,
            `terminated` and `truncated`, each a batch or a list of single values. Its
            `action_mask`, `next_action_mask`, `group_reward` and `episode` are used if it has them.
            Without `episode`, the rows must be one agent's, in order.
        env: where they were played, which gives the sensors. A `Demo` needs none.
        behavior: which of the env's behaviors, if it has several.
        action_record: which record holds an observation's action. `mlagents-learn` needs it in the
            "same", and Unity's recorder puts it in the "next". The file says which, for `read`.
        overwrite: replace a file that is at `path` already. By default that is refused.
    """
    check_action_record(action_record)
    path = files.as_path(path)
    if path.is_file() and not overwrite:
        raise UsageError(
            f"{path} exists, and may be the only copy of a recording. Choose another name, or pass "
            "overwrite=True."
        )
    if env is None and not isinstance(transitions, Demo):
        raise UsageError(
            "A demo names its sensors and actions, and these transitions do not. "
            "Pass their env too: write(path, transitions, env)."
        )
    env_behavior = find_behavior(transitions if env is None else env, behavior)
    env_behavior.refuse_wrappers("A demo holds what Unity itself sees and does")
    spec = env_behavior.spec
    columns = check_columns(transitions, spec, env_behavior.flattened)
    order: Layout = "chw" if any(each.raw_order == "chw" for each in spec.sensors) else "hwc"
    records = [
        record
        for agent, rows in enumerate(columns.runs)
        for record in _run(spec, columns, rows, agent, action_record, order)
    ]
    files.save(path, _container.pack(path.stem, _brain(spec), records, action_record, order))


def _brain(spec: BehaviorSpec) -> Any:
    brain = BrainParametersProto(brain_name=spec.name)
    brain.action_spec.num_continuous_actions = spec.actions.continuous
    brain.action_spec.num_discrete_actions = len(spec.actions.branches)
    brain.action_spec.discrete_branch_sizes.extend(spec.actions.branches)
    return brain


def _run(
    spec: BehaviorSpec, columns: Columns, rows: list[int], agent: int, pairing: str, order: Layout
) -> Iterator[Any]:
    """One record for each observation of an unbroken run of transitions."""
    # There is one more record than there are actions. Under "next" it is the first, which gets
    # zeros as in Unity. Under "same" it is the last. Unity's trainer learns from that one too, so
    # it repeats the final action, which misleads less than zeros would.
    actions = [None, *rows] if pairing == "next" else [*rows, rows[-1]]
    for place, action in enumerate(actions):
        record = AgentInfoActionPairProto()
        info = record.agent_info
        info.id = agent
        info.SetInParent()
        last = place == len(rows)
        row = rows[place - last]
        obs, masks = (columns.next_obs, columns.next_mask) if last else (columns.obs, columns.mask)
        for sensor in spec.sensors:
            value = np.zeros(0) if sensor.empty else obs[sensor.key][row]
            _observe(info.observations.add(), sensor, value, order)
        if masks is not None:
            info.action_mask.extend((~masks[row]).tolist())
        if place:
            info.reward = float(columns.reward[rows[place - 1]])
            info.group_reward = float(columns.group_reward[rows[place - 1]])
        if last:
            info.done = bool(columns.terminated[row] or columns.truncated[row])
            info.max_step_reached = bool(columns.truncated[row] and not columns.terminated[row])
        for name, part in zip(("continuous", "discrete"), columns.action, strict=True):
            values = np.zeros_like(part[0]) if action is None else part[action]
            getattr(record.action_info, f"{name}_actions").extend(values.tolist())
        yield record


def _observe(observation: Any, sensor: SensorSpec, value: Array, order: Layout) -> None:
    observation.name = sensor.name
    observation.shape.extend(sensor.declared_shape)
    observation.observation_type = sensor.observation_type
    layout = sensor.declared_layout
    observation.dimension_properties.extend(
        _PROPERTIES[layout] if layout else sensor.dimension_properties
    )
    if layout and not sensor.empty:
        value = value if sensor.layout == "hwc" else value.transpose(1, 2, 0)
        if sensor.compressed:  # wrap() and RLlib's env show a PNG as floats
            levels = value if sensor.dtype == "uint8" else np.rint(value * 255).clip(0, 255)
            _compress(observation, sensor, levels)
            return
        if layout == order == "chw":
            value = value.transpose(2, 0, 1)
    observation.float_data.SetInParent()
    observation.float_data.data.extend(value.ravel().tolist())


def _compress(observation: Any, sensor: SensorSpec, image: Array) -> None:
    """RGB PNGs end to end, with each channel on the planes where Unity puts it.

    The stock trainer averages a one-channel frame's three planes. It must find in a demo what it
    finds in the game, or GAIL would tell the two apart.
    """
    height, width, channels = image.shape
    if channels == 1 or sensor.name.startswith(f"StackingSensor_size{channels}_"):
        planes = np.repeat(image.astype(np.uint8), 3, axis=2)
        if is_grid(sensor):
            planes[:, :, 1::3] = planes[:, :, 2::3] = 0
        mapping = np.repeat(range(channels), 3).tolist()
    else:
        planes = np.zeros((height, width, 3 * math.ceil(channels / 3)), np.uint8)
        planes[:, :, :channels] = image
        mapping = [*range(channels), *[-1] * (-channels % 3)]
    data = io.BytesIO()
    for start in range(0, len(mapping), 3):
        Image.fromarray(np.ascontiguousarray(planes[:, :, start : start + 3])).save(data, "PNG")
    observation.compression_type = _PNG
    observation.compressed_data = data.getvalue()
    if mapping not in ([0, 0, 0], [0, 1, 2]):
        observation.compressed_channel_mapping.extend(mapping)
