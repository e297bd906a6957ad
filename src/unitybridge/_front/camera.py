"""What `render()` gives on every front end: the picture that an agent's own camera has sent."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, Final

import numpy as np

from unitybridge._front import refusals
from unitybridge._front.named_rows import Row
from unitybridge._values.errors import SceneError, UsageError
from unitybridge._values.specs import BehaviorSpec, SensorSpec
from unitybridge._values.steps import Array

# Unity does not say how much game time a step takes, so the rate is the video recorders' default.
METADATA: Final[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 30}
_STACKED: Final = re.compile(r"StackingSensor_size([1-9]\d{0,8})_")


def check_mode(mode: str | None) -> str | None:
    if mode is not None and not (isinstance(mode, str) and mode == "rgb_array"):
        raise UsageError(
            f"render_mode={mode!r:.80} is not offered. Pass 'rgb_array' for the agent's camera, or "
            "leave it out: a build draws its own window, unless its Player has no_graphics=True."
        )
    return mode


def metadata(mode: str | None, specs: Iterable[BehaviorSpec]) -> dict[str, Any]:
    """Checkers try every mode that an env declares, so a scene with no camera declares none.

    It still accepts the mode, because SB3 asks for it whenever it makes an env by id.
    """
    offered = mode is not None or any(map(_camera, specs))
    return METADATA | {"render_modes": ["rgb_array"] if offered else []}


def frames(spec: BehaviorSpec, obs: Any) -> Array:
    """The RGB frame in one observation, or the frames in a batch. `obs` is None before a reset."""
    _require([spec], started=obs is not None)
    sensor = _camera(spec)
    assert sensor is not None
    pixels = obs[sensor.key] if isinstance(obs, dict) else obs
    if sensor.layout == "chw":
        pixels = np.moveaxis(pixels, -3, -1)
    # A stack ends with its newest picture, and a fourth channel holds depth.
    channels = _channels(sensor)
    pixels = pixels[..., -channels:][..., [0, 0, 0] if channels == 1 else [0, 1, 2]]
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels.clip(0, 1) * 255)
    return np.ascontiguousarray(pixels, np.uint8)


def first_frame(specs: Mapping[str, BehaviorSpec], rows: list[Row]) -> Array:
    """The frame of the first of these agents that has a camera."""
    _require([specs[row.behavior] for row in rows] or specs.values(), started=bool(rows))
    row = next(row for row in rows if _camera(specs[row.behavior]))
    return frames(specs[row.behavior], row.obs)


def _require(specs: Iterable[BehaviorSpec], *, started: bool) -> None:
    by_name = {spec.name: spec for spec in specs}
    if not any(map(_camera, by_name.values())):
        raise SceneError(
            f"render() shows an agent's camera, and the agents of {list(by_name)[:20]} have none. "
            "Add a Camera Sensor component to the agent in Unity."
        )
    if not started:
        raise refusals.needs_reset("render")


def _camera(spec: BehaviorSpec) -> SensorSpec | None:
    """Only a sensor's name and shape tell a camera from other images, such as a grid."""
    cameras = [each for each in spec.observed if each.is_camera and _channels(each) in (1, 3, 4)]
    return min(cameras, key=lambda each: "camera" not in each.key.lower(), default=None)


def _channels(sensor: SensorSpec) -> int:
    """The number of channels in one picture of a stack."""
    stacked = _STACKED.match(sensor.name)
    return sensor.shape[0 if sensor.layout == "chw" else -1] // (int(stacked[1]) if stacked else 1)
