"""PNG files to planes of bytes. Pillow does the decoding, and we notice what it lets pass."""

from __future__ import annotations

import contextlib
import io
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Final, TypeAlias

import numpy as np
from PIL import Image, PngImagePlugin

from unitybridge._protocol.wire import Surprise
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
_ZLIB_HEADER: Final = b"\x78\x01"
_STORED_BLOCK: Final = struct.Struct("<xHH")
_LONGEST_BLOCK: Final = 0xFFFF


class ImageError(ValueError):
    """What is wrong with an image. The caller knows whose it is."""


def size(data: bytes) -> tuple[int, int] | None:
    """Height and width, read from the header alone."""
    if len(data) < _HEADER.size or not data.startswith(_SIGNATURE):
        return None
    _, width, height, _, _ = _HEADER.unpack_from(data)
    return height, width


def split(data: bytes) -> Iterator[tuple[bytes, Chunks]]:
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
            length, kind = _CHUNK.unpack_from(data, at)
            end = at + length + _CHUNK_OVERHEAD
            if end > len(data):
                raise ImageError("the PNG is cut short")
            body = data[at + _CHUNK.size : end - 4]
            if zlib.crc32(body, zlib.crc32(kind)) != int.from_bytes(data[end - 4 : end], "big"):
                raise ImageError(f"the PNG is damaged (its {kind!r} chunk fails its checksum)")
            chunks.append((kind, body))
            at = end
        yield data[start:at], chunks
        start = at


def planes(png: bytes, chunks: Chunks, height: int, width: int) -> Array:
    """Of any kind of PNG, as `[planes, height, width]`."""
    with contextlib.suppress(Surprise):
        plain: Array = plain_planes([plain_rgb(chunks, height, width)], height, width)[0]
        return plain
    try:
        # Opening reads no pixels, so a PNG cannot take more memory than its sensor declares.
        image = PngImagePlugin.PngImageFile(io.BytesIO(png))
        if image.size != (width, height):
            found = f"{image.height} high and {image.width} wide"
            raise ImageError(f"the PNG is {found}, and the sensor declares {height} by {width}")
        _, _, _, depth, colour = _HEADER.unpack_from(png)
        line = 1 + (width * depth * _PLANES.get(colour, 1) + 7) // 8
        # Where the pixels stop between two lines, Pillow leaves the rest black and says nothing.
        if _inflate(_pixels(chunks), height * line) is None:
            raise ImageError("the PNG is damaged (its pixels end early)")
        if depth != 8 or colour not in _PLANES:
            return np.asarray(image.convert("RGB")).transpose(2, 0, 1)
        return np.asarray(image).reshape(height, width, _PLANES[colour]).transpose(2, 0, 1)
    except ImageError:
        raise
    except Exception as error:  # Pillow reports damage with many types, SyntaxError among them
        raise ImageError(f"the PNG is damaged ({error})") from error


def plain_rgb(chunks: Chunks, height: int, width: int) -> bytes:
    """The compressed pixels of what Unity's EncodeToPNG writes. Any other PNG is a `Surprise`."""
    if chunks[0] != (b"IHDR", _PLAIN_RGB.pack(width, height, b"\x08\x02\x00\x00\x00")):
        raise Surprise
    first = 1
    while chunks[first][0] in _HINTS:
        first += 1
    if any(kind != b"IDAT" for kind, _ in chunks[first:-1]):
        raise Surprise
    return _pixels(chunks)


def plain_planes(pixels: Sequence[bytes], height: int, width: int) -> Array:
    """Several of `plain_rgb`'s, as `[n, 3, height, width]`. Damage is a `Surprise`.

    Pillow inflates line by line, which is slow, and its copies hold the GIL. So it gets them
    inflated and as one tall picture in our memory, and only undoes the lines' filters.
    """
    # A line's filter may refer to the one above, which for a picture's first is black.
    black = bytes(1 + 3 * width)
    stream, after = [_ZLIB_HEADER], _stored(black)
    for each in pixels:
        if (lines := _inflate(each, height * len(black))) is None:
            raise Surprise
        stream += _stored(lines) + after
    tall = np.empty((len(pixels), height + 1, width, 4), np.uint8)
    tall[-1, -1, -1, 0] = 1  # black, once Pillow has written all the way to here
    shape = width, len(pixels) * (height + 1)
    image = Image.frombuffer("RGBX", shape, tall, "raw", "RGBX", 0, 1)
    try:
        image.frombytes(b"".join(stream), "zip", "RGB")
    except ValueError:
        raise Surprise from None
    if tall.item(-4):
        raise Surprise
    return tall[:, :-1, :, :3].transpose(0, 3, 1, 2)


def _stored(data: bytes) -> list[bytes]:
    """As deflate's blocks without compression."""
    pieces: list[bytes] = []
    for at in range(0, len(data), _LONGEST_BLOCK):
        block = data[at : at + _LONGEST_BLOCK]
        pieces += _STORED_BLOCK.pack(len(block), _LONGEST_BLOCK - len(block)), block
    return pieces


def _pixels(chunks: Chunks) -> bytes:
    return b"".join(body for kind, body in chunks if kind == b"IDAT")


def _inflate(pixels: bytes, length: int) -> bytes | None:
    try:
        lines = zlib.decompressobj().decompress(pixels, length)
    except zlib.error:
        return None
    return lines if len(lines) == length else None
