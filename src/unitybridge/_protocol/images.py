"""Images, from either generation of the package, compressed or not."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np
from PIL import PngImagePlugin

from unitybridge._values.specs import Layout, SensorSpec
from unitybridge._values.steps import Array

_SIGNATURE: Final = b"\x89PNG\r\n\x1a\n"
_HEADER: Final = struct.Struct(">8s8xIIBB")
_CHUNK_OVERHEAD: Final = 12
_PLANES: Final = {0: 1, 2: 3, 4: 2, 6: 4}  # by PNG colour type: grey, RGB, and each with alpha


class ImageError(ValueError):
    """What is wrong with an image. The caller knows whose it is."""


def as_chw(shape: Sequence[int], layout: Layout | None) -> tuple[int, int, int]:
    a, b, c = shape
    return (c, a, b) if layout == "hwc" else (a, b, c)


def png_size(data: bytes) -> tuple[int, int] | None:
    """Height and width, read from the header alone."""
    if len(data) < _HEADER.size or not data.startswith(_SIGNATURE):
        return None
    _, width, height, _, _ = _HEADER.unpack_from(data)
    return height, width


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
    for png in _split(data):
        parts.append(_planes(png, height, width))
        count += len(parts[-1])
        if count >= wanted:
            break  # Unity pads the last PNG to three planes; more would only cost memory
    if count < wanted:
        raise ImageError(f"it holds {count} planes where {wanted} are needed")
    planes = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if sensor.dtype == "float32":
        planes = planes.astype(np.float32) / np.float32(255)
    image = _mix(planes, mapping or _default_mapping(channels, count), channels)
    return image if sensor.layout == "chw" else image.transpose(1, 2, 0)


def _default_mapping(channels: int, planes: int) -> Sequence[int]:
    # Grey comes as RGB, and is the plain mean of the three.
    return [0, 0, 0] if channels == 1 and planes >= 3 else range(channels)


def _mix(planes: Array, mapping: Sequence[int], channels: int) -> Array:
    """Each channel is the mean of the planes that map to it. -1 drops a plane."""
    sources: dict[int, list[int]] = {}
    for plane, channel in enumerate(mapping):
        if channel >= 0:
            sources.setdefault(channel, []).append(plane)
    if sorted(sources) != list(range(channels)):
        raise ImageError(f"its channel mapping does not fill exactly {channels} channels")
    if all(source == [channel] for channel, source in sources.items()):
        return planes[:channels]
    means = np.stack([planes[sources[channel]].mean(axis=0) for channel in range(channels)])
    return np.rint(means).astype(np.uint8) if planes.dtype == np.uint8 else means


def _split(data: bytes) -> Iterator[bytes]:
    """Walk the chunks, since the signature can also occur inside compressed data."""
    start = 0
    while start < len(data):
        if not data.startswith(_SIGNATURE, start):
            raise ImageError("it is not a PNG")
        at = start + len(_SIGNATURE)
        kind = b""
        while kind != b"IEND":
            kind = data[at + 4 : at + 8]
            at += int.from_bytes(data[at : at + 4], "big") + _CHUNK_OVERHEAD
            if at > len(data):
                raise ImageError("the PNG is cut short")
        yield data[start:at]
        start = at


def _planes(png: bytes, height: int, width: int) -> Array:
    try:
        # Opening reads no pixels, so a PNG cannot take more memory than its sensor declares.
        image = PngImagePlugin.PngImageFile(io.BytesIO(png))
        if image.size != (width, height):
            found = f"{image.height} high and {image.width} wide"
            raise ImageError(f"the PNG is {found}, and the sensor declares {height} by {width}")
        _, _, _, depth, colour = _HEADER.unpack_from(png)
        if depth != 8 or colour not in _PLANES:
            return np.asarray(image.convert("RGB")).transpose(2, 0, 1)
        return np.asarray(image).reshape(height, width, _PLANES[colour]).transpose(2, 0, 1)
    except ImageError:
        raise
    except Exception as error:  # Pillow reports damage with many types, SyntaxError among them
        raise ImageError(f"the PNG is damaged ({error})") from error
