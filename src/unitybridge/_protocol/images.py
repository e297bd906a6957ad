"""Image observations, from either generation of the package, compressed or not."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Final

import numpy as np

from unitybridge._protocol import png
from unitybridge._protocol.png import ImageError
from unitybridge._values.specs import Layout, SensorSpec
from unitybridge._values.steps import Array

# GridSensorComponent adds the suffix. A subclass names its own sensors, mostly after the default.
_GRID_NAME: Final = re.compile(r"-OneHot$|Grid ?Sensor")
_CAMERA_NAME: Final = re.compile(r"camera|render", re.IGNORECASE)


class GreyCameraError(ImageError):
    """A sensor that was taken for a grid has shown green or blue."""


def as_chw(shape: Sequence[int], layout: Layout | None) -> tuple[int, int, int]:
    a, b, c = shape
    return (c, a, b) if layout == "hwc" else (a, b, c)


def from_floats(flat: Array, sensor: SensorSpec) -> Array:
    """`[n, size]` floats in wire order to `[n, *sensor.shape]`."""
    if len(sensor.shape) == 1:
        return flat
    if sensor.layout is None or sensor.raw_order == sensor.layout:
        return flat.reshape(len(flat), *sensor.shape)
    channels, height, width = as_chw(sensor.shape, sensor.layout)
    if sensor.layout == "chw":
        return flat.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
    return flat.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)


def is_grid(sensor: SensorSpec) -> bool:
    """Whether it is a Grid Sensor, as far as its name tells."""
    return _GRID_NAME.search(sensor.name) is not None


class PngReader:
    """Decodes a sensor's observations, each of which is one PNG or several end to end.

    A grey camera and a grid with one value in each cell are declared alike. In Unity a model gets
    the mean of the camera's three planes, and the red plane of the grid, which fills no other.
    """

    def __init__(self, sensor: SensorSpec) -> None:
        self._channels, self._height, self._width = as_chw(sensor.shape, sensor.layout)
        self._stacked = sensor.name.startswith("StackingSensor_size")
        self._sensor = sensor
        self._named = is_grid(sensor) or _CAMERA_NAME.search(sensor.name) is not None
        self._grid = is_grid(sensor) if self._named else None

    @property
    def undecided(self) -> bool:
        """Whether nothing has shown yet if it is a grid or a camera."""
        return self._grid is None

    def read(self, data: bytes, mapping: Sequence[int]) -> Array:
        """One observation, in the sensor's layout and dtype."""
        channels = self._channels
        planes = self._planes(data, len(mapping) or channels)
        if self._sensor.dtype == "float32":
            planes = planes.astype(np.float32) / np.float32(255)
        if not mapping and channels == 1 and len(planes) >= 3:
            mapping = (0, 0, 0)  # a camera's grey comes as RGB
        if not self._named and len(mapping) == 3 * channels:
            self._tell_grid_from_camera(planes)
        sources = _sources(tuple(mapping), channels, bool(self._grid)) if mapping else None
        image = planes[:channels] if sources is None else _mix(planes, sources)
        return image if self._sensor.layout == "chw" else image.transpose(1, 2, 0)

    def _tell_grid_from_camera(self, planes: Array) -> None:
        """The first picture that is not black decides, since a black one reads alike either way."""
        if self._grid is False:
            return
        if planes[1::3].any() or planes[2::3].any():
            was_grid, self._grid = self._grid, False
            if was_grid:
                raise GreyCameraError(
                    "its pictures were pure red so far, as a Grid Sensor's are, so they were read "
                    "as that, and three times too bright for the grey camera that it proves to be"
                )
        elif planes.any():
            self._grid = True

    def _planes(self, data: bytes, wanted: int) -> Array:
        parts: list[Array] = []
        count = start = 0
        while count < wanted and start < len(data):  # any further PNG would only cost memory
            end = png.find_end(data, start)
            parts.append(png.planes(data[start:end], self._height, self._width))
            count, start = count + len(parts[-1]), end
        if self._stacked and 0 < count < wanted <= 3 * self._channels:
            # Before 4.1.0 a stack's blank frame is one PNG, whatever its channels. They come first.
            parts.insert(0, np.zeros((wanted - count, self._height, self._width), np.uint8))
        elif count < wanted:
            raise ImageError(f"it holds {count} planes where {wanted} are needed")
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


@functools.lru_cache(maxsize=64)
def _sources(mapping: tuple[int, ...], channels: int, grid: bool) -> list[list[int]] | None:
    """The planes that make each channel, or None if each plane is its own channel."""
    by_channel: dict[int, list[int]] = {}
    for plane, channel in enumerate(mapping):
        if channel >= 0:  # -1 drops a plane
            by_channel.setdefault(channel, []).append(plane)
    if sorted(by_channel) != list(range(channels)):
        raise ImageError(f"its channel mapping does not fill exactly {channels} channels")
    # A one-tag grid is declared like a grey camera, but GridSensorBase.GridValuesToTexture fills
    # only the red plane. That plane is what a model gets in Unity.
    sources = [by_channel[channel][: 1 if grid else None] for channel in range(channels)]
    return None if sources == [[channel] for channel in range(channels)] else sources


def _mix(planes: Array, sources: list[list[int]]) -> Array:
    """Each channel is the mean of its planes."""
    means = np.empty((len(sources), *planes.shape[1:]), np.float32)
    for mean, (first, *others) in zip(means, sources, strict=True):
        mean[:] = planes[first]
        for plane in others:
            mean += planes[plane]
        mean /= 1 + len(others)
    return np.rint(means).astype(np.uint8) if planes.dtype == np.uint8 else means
