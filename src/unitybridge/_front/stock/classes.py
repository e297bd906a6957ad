"""Our specs, rows and errors as the stock library's classes."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from mlagents_envs import base_env, exception

from unitybridge._values.actions import by_branch
from unitybridge._values.errors import BridgeError, PlayerError, UsageError
from unitybridge._values.specs import BehaviorSpec, Layout, SensorSpec
from unitybridge._values.steps import Array, Steps


# People's loops catch the stock exceptions, so each of these is both ours and stock.
class StockActionError(UsageError, exception.UnityActionException):  # type: ignore[misc]
    pass


class StockAgentError(UsageError, IndexError):
    pass


class StockTimeoutError(PlayerError, exception.UnityTimeOutException):  # type: ignore[misc]
    pass


class StockStoppedError(
    PlayerError,
    exception.UnityCommunicatorStoppedException,  # type: ignore[misc]
    exception.UnityEnvironmentException,  # type: ignore[misc]
):
    pass


def stock_error(error: BridgeError) -> BridgeError:
    if not isinstance(error, PlayerError):
        return error
    timed_out = error.fault in ("never_connected", "no_decision", "silent")
    return (StockTimeoutError if timed_out else StockStoppedError)(
        str(error), fault=error.fault, exit_code=error.exit_code, log_tail=error.log_tail
    )


def stock_spec(spec: BehaviorSpec, layout: Layout | None) -> Any:
    actions = base_env.ActionSpec(spec.actions.continuous, spec.actions.branches)
    return base_env.BehaviorSpec([_sensor_spec(each, layout) for each in spec.sensors], actions)


def in_layout(spec: BehaviorSpec, steps: Any, layout: Layout) -> Any:
    """A copy of stock steps whose images have this layout, in place of the declared one."""
    moved = copy.copy(steps)
    moved.obs = [
        np.ascontiguousarray(obs.transpose(0, *(axis + 1 for axis in _axes(sensor, layout))))
        for sensor, obs in zip(spec.sensors, steps.obs, strict=True)
    ]
    return moved


def is_reordered(sensor: SensorSpec) -> bool:
    """Whether it is an image whose floats, if it sends any, are not in the order it declares."""
    if sensor.declared_layout is None or sensor.raw_order == sensor.declared_layout:
        return False
    return sensor.declared_shape[sensor.declared_layout.index("c")] > 1


def _axes(sensor: SensorSpec, layout: Layout | None) -> list[int]:
    """For each axis that is handed out, the declared axis that it is."""
    if layout is None or sensor.declared_layout is None:
        return list(range(len(sensor.declared_shape)))
    return [sensor.declared_layout.index(letter) for letter in layout]


def _sensor_spec(sensor: SensorSpec, layout: Layout | None) -> Any:
    shape, axes = sensor.declared_shape, _axes(sensor, layout)
    properties = sensor.dimension_properties or (0,) * len(shape)
    if axes != sorted(axes):
        shape = tuple(shape[axis] for axis in axes)
        properties = tuple(properties[axis] for axis in axes if axis < len(properties))
    return base_env.ObservationSpec(
        shape=shape,
        dimension_property=tuple(map(base_env.DimensionProperty, properties)),
        observation_type=base_env.ObservationType(sensor.observation_type),
        name=sensor.name,
    )


def decision_steps(spec: BehaviorSpec, steps: Steps, rows: Array) -> Any:
    reward, group_reward = steps.reward[rows], steps.group_reward[rows]
    for row, info in steps.info_by_row.items():
        early = info.get("reward_before_start", 0.0), info.get("group_reward_before_start", 0.0)
        if any(early):  # the stock interface shows rewards as they were sent
            reward[rows == row], group_reward[rows == row] = early
    masks = None
    if steps.action_mask is not None:
        masks = by_branch(~steps.action_mask[rows], spec.actions.branches)
    return base_env.DecisionSteps(
        _observations(spec, steps, rows),
        reward,
        steps.agent[rows],
        masks,
        steps.group[rows].tolist(),
        group_reward,
    )


def terminal_steps(spec: BehaviorSpec, steps: Steps, rows: Array) -> Any:
    return base_env.TerminalSteps(
        _observations(spec, steps, rows),
        steps.reward[rows],
        steps.truncated[rows],
        steps.agent[rows],
        steps.group[rows].tolist(),
        steps.group_reward[rows],
    )


def _observations(spec: BehaviorSpec, steps: Steps, rows: Array) -> list[Array]:
    by_key = steps.obs if isinstance(steps.obs, dict) else {spec.observed[0].key: steps.obs}
    return [
        np.zeros((len(rows), *sensor.shape), np.float32)
        if sensor.empty
        else by_key[sensor.key].take(rows, axis=0)
        for sensor in spec.sensors
    ]
