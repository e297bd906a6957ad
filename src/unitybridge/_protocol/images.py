"""Image observations, from either generation of the package, compressed or not."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from unitybridge._protocol import png, threads
from unitybridge._protocol.png import ImageError
from unitybridge._protocol.wire import Surprise
from unitybridge._values.specs import Layout, SensorSpec
from unitybridge._values.steps import Array


def as_chw(shape: Sequence[int], layout: Layout | None) -> tuple[int, int, int]:
    a, b, c = shape
    return (c, a, b) if layout == "hwc" else (a, b, c)


def from_floats(flat: Array, sensor: SensorSpec) -> Array:
    """`[n, size]` floats in wire order to `[n, *sensor.shape]`."""
    if sensor.layout is None or sensor.raw_order == sensor.layout:
        return flat.reshape(len(flat), *sensor.shape)
    channels, height, width = as_chw(sensor.shape, sensor.layout)
    if sensor.layout == "chw":
        return flat.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
    return flat.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)


def from_png(data: bytes, mapping: Sequence[int], sensor: SensorSpec) -> Array:
    """One observation, from one PNG or several end to end, in the sensor's layout and dtype."""
    channels, height, width = as_chw(sensor.shape, sensor.layout)
    wanted = len(mapping) or channels
    parts: list[Array] = []
    count = 0
    for file, chunks in png.split(data):
        parts.append(png.planes(file, chunks, height, width))
        count += len(parts[-1])
        if count >= wanted:
            break  # Unity pads the last PNG to three planes; more would only cost memory
    if 0 < count < wanted <= 3 * channels and sensor.name.startswith("StackingSensor_size"):
        # Before 4.1.0 a stack's blank frame is one PNG, whatever its channels. Those come first.
        parts.insert(0, np.zeros((wanted - count, height, width), np.uint8))
    elif count < wanted:
        raise ImageError(f"it holds {count} planes where {wanted} are needed")
    image: Array = _from_planes(np.concatenate(parts)[None], mapping, sensor)[0]
    return image


def from_plain_pngs(batch: Sequence[bytes], mapping: Sequence[int], sensor: SensorSpec) -> Array:
    """As `from_png` for each. A `Surprise`, unless all are whole and as Unity writes them."""
    channels, height, width = as_chw(sensor.shape, sensor.layout)
    files = math.ceil((len(mapping) or channels) / 3)
    pixels = [_plain_pixels(data, files, height, width) for data in batch]
    images = np.empty((len(batch), *sensor.shape), sensor.dtype)

    def fill(rows: slice) -> None:
        planes = png.plain_planes(list(itertools.chain(*pixels[rows])), height, width)
        images[rows] = _from_planes(planes.reshape(-1, 3 * files, height, width), mapping, sensor)

    threads.share(fill, len(batch), files * height * width)
    return images


def _plain_pixels(data: bytes, files: int, height: int, width: int) -> list[bytes]:
    found = [
        png.plain_rgb(chunks, height, width)
        for _, chunks in itertools.islice(png.split(data), files)
    ]
    if len(found) < files:
        raise Surprise
    return found


def _from_planes(planes: Array, mapping: Sequence[int], sensor: SensorSpec) -> Array:
    """`[n, planes, height, width]` bytes to `[n, *sensor.shape]`."""
    channels = as_chw(sensor.shape, sensor.layout)[0]
    if sensor.dtype == "float32":
        planes = planes.astype(np.float32) / np.float32(255)
    if not mapping and channels == 1 and planes.shape[1] >= 3:
        mapping = [0, 0, 0]  # grey comes as RGB, and is the plain mean of the three
    images = _mix(planes, mapping, channels) if mapping else planes[:, :channels]
    return images if sensor.layout == "chw" else images.transpose(0, 2, 3, 1)


def _mix(planes: Array, mapping: Sequence[int], channels: int) -> Array:
    """Each channel is the mean of the planes that map to it. -1 drops a plane."""
    sources: dict[int, list[int]] = {}
    for plane, channel in enumerate(mapping):
        if channel >= 0:
            sources.setdefault(channel, []).append(plane)
    if sorted(sources) != list(range(channels)):
        raise ImageError(f"its channel mapping does not fill exactly {channels} channels")
    if all(source == [channel] for channel, source in sources.items()):
        return planes[:, :channels]
    means = np.stack([planes[:, sources[each]].mean(axis=1) for each in range(channels)], axis=1)
    return np.rint(means).astype(np.uint8) if planes.dtype == np.uint8 else means
