"""Images, from either generation of the package, compressed or not."""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Final, TypeAlias

import numpy as np
from PIL import Image, PngImagePlugin

from unitybridge._values.specs import Layout, SensorSpec
from unitybridge._values.steps import Array

Chunks: TypeAlias = list[tuple[bytes, bytes]]  # each one's kind and body

_SIGNATURE: Final = b"\x89PNG\r\n\x1a\n"
_HEADER: Final = struct.Struct(">8s8xIIBB")
_CHUNK_OVERHEAD: Final = 12
_CHUNK: Final = struct.Struct(">I4s")
_PLAIN_RGB: Final = struct.Struct(">II5s")
# These say how to display the pixels, and Pillow leaves the pixels as they are.
_HINTS: Final = frozenset({b"sRGB", b"gAMA", b"cHRM", b"pHYs"})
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
    for png, chunks in split_pngs(data):
        rgb = plain_rgb(chunks, height, width)
        parts.append(_planes(png, chunks, height, width) if rgb is None else rgb)
        count += len(parts[-1])
        if count >= wanted:
            break  # Unity pads the last PNG to three planes; more would only cost memory
    if 0 < count < wanted <= 3 * channels and sensor.name.startswith("StackingSensor_size"):
        # Before 4.1.0 a stack's blank frame is one PNG, whatever its channels. Those come first.
        parts.insert(0, np.zeros((wanted - count, height, width), np.uint8))
    elif count < wanted:
        raise ImageError(f"it holds {count} planes where {wanted} are needed")
    planes = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if sensor.dtype == "float32":
        planes = planes.astype(np.float32) / np.float32(255)
    if not mapping and channels == 1 and count >= 3:
        mapping = [0, 0, 0]  # grey comes as RGB, and is the plain mean of the three
    image = _mix(planes, mapping, channels) if mapping else planes[:channels]
    return image if sensor.layout == "chw" else image.transpose(1, 2, 0)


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


def split_pngs(data: bytes) -> Iterator[tuple[bytes, Chunks]]:
    """Each PNG and its chunks, which are walked since the signature can occur inside of one."""
    start = 0
    while start < len(data):
        if not data.startswith(_SIGNATURE, start):
            raise ImageError("it is not a PNG")
        at = start + len(_SIGNATURE)
        kind, chunks = b"", []
        while kind != b"IEND":
            if at + _CHUNK_OVERHEAD > len(data):
                raise ImageError("the PNG is cut short")
            size, kind = _CHUNK.unpack_from(data, at)
            end = at + size + _CHUNK_OVERHEAD
            if end > len(data):
                raise ImageError("the PNG is cut short")
            body = data[at + _CHUNK.size : end - 4]
            if zlib.crc32(body, zlib.crc32(kind)) != int.from_bytes(data[end - 4 : end], "big"):
                raise ImageError(f"the PNG is damaged (its {kind!r} chunk fails its checksum)")
            chunks.append((kind, body))
            at = end
        yield data[start:at], chunks
        start = at


def plain_rgb(chunks: Chunks, height: int, width: int) -> Array | None:
    """What Unity's EncodeToPNG writes, straight through Pillow's decoder. None for all else."""
    header = _PLAIN_RGB.pack(width, height, b"\x08\x02\x00\x00\x00")
    pixels = [body for kind, body in chunks if kind == b"IDAT"]
    hints = chunks[1 : -1 - len(pixels)]
    if chunks[0] != (b"IHDR", header) or not all(kind in _HINTS for kind, _ in hints):
        return None
    try:
        image = Image.frombytes("RGB", (width, height), b"".join(pixels), "zip", "RGB")
    except ValueError:
        return None
    # With each line's planes apart, channel-first order costs a copy of lines and not of bytes.
    lines = np.frombuffer(image.tobytes("raw", "RGB;L"), np.uint8)
    if not np.count_nonzero(lines[-3 * width :]) and _lacks_lines(chunks, height, width * 24):
        return None
    return lines.reshape(height, 3, width).transpose(1, 0, 2)


def _lacks_lines(chunks: Chunks, height: int, bits_in_line: int) -> bool:
    """Where the pixels stop between two lines, Pillow leaves the rest black and says nothing."""
    size = height * (1 + (bits_in_line + 7) // 8)
    pixels = b"".join(body for kind, body in chunks if kind == b"IDAT")
    try:
        return len(zlib.decompressobj().decompress(pixels, size)) < size
    except zlib.error:
        return True


def _planes(png: bytes, chunks: Chunks, height: int, width: int) -> Array:
    try:
        # Opening reads no pixels, so a PNG cannot take more memory than its sensor declares.
        image = PngImagePlugin.PngImageFile(io.BytesIO(png))
        if image.size != (width, height):
            found = f"{image.height} high and {image.width} wide"
            raise ImageError(f"the PNG is {found}, and the sensor declares {height} by {width}")
        _, _, _, depth, colour = _HEADER.unpack_from(png)
        if _lacks_lines(chunks, height, width * depth * _PLANES.get(colour, 1)):
            raise ImageError("the PNG is damaged (its pixels end early)")
        if depth != 8 or colour not in _PLANES:
            return np.asarray(image.convert("RGB")).transpose(2, 0, 1)
        return np.asarray(image).reshape(height, width, _PLANES[colour]).transpose(2, 0, 1)
    except ImageError:
        raise
    except Exception as error:  # Pillow reports damage with many types, SyntaxError among them
        raise ImageError(f"the PNG is damaged ({error})") from error
