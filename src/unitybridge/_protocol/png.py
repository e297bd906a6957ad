"""PNG files as planes of bytes. libspng decodes them, after their checksums and sizes pass."""

from __future__ import annotations

import struct
import zlib
from typing import Final

import pyspng

from unitybridge._values.steps import Array

_START: Final = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"  # the signature, and the first chunk's prefix
_SIGNATURE_BYTES: Final = 8
_HEADER: Final = struct.Struct(">16xIIB")  # width, height and bit depth
_CHUNK: Final = struct.Struct(">I4s")  # the body's length, and the chunk's kind
_CHECKSUM: Final = struct.Struct(">I")  # of the kind and the body


class ImageError(ValueError):
    """What is wrong with an image. The caller knows whose it is."""


def size(data: bytes) -> tuple[int, int] | None:
    """Height and width, read from the header alone."""
    if len(data) < _HEADER.size or not data.startswith(_START):
        return None
    width, height, _ = _HEADER.unpack_from(data)
    return height, width


def find_end(data: bytes, start: int) -> int:
    """Where the PNG that begins at `start` ends, since Unity joins several end to end.

    The signature can occur inside a PNG, so only its chunks tell. Their checksums are compared
    here, since libspng stops reading once it has the pixels.
    """
    if not data.startswith(_START, start):
        raise ImageError("it is not a PNG")
    at, kind = start + _SIGNATURE_BYTES, b""
    try:
        while kind != b"IEND":
            length, kind = _CHUNK.unpack_from(data, at)
            body_end = at + _CHUNK.size + length
            if _CHECKSUM.unpack_from(data, body_end)[0] != zlib.crc32(data[at + 4 : body_end]):
                raise ImageError(f"the PNG is damaged (its {kind!r} chunk fails its checksum)")
            at = body_end + _CHECKSUM.size
    except struct.error:
        raise ImageError("the PNG is cut short") from None
    return at


def planes(file: bytes, height: int, width: int) -> Array:
    """A PNG that `find_end` has checked, as `[planes, height, width]`."""
    found_width, found_height, depth = _HEADER.unpack_from(file)
    if (found_height, found_width) != (height, width):  # first, as it bounds the memory taken
        raise ImageError(
            f"the PNG is {found_height} high and {found_width} wide, and the sensor declares "
            f"{height} by {width}"
        )
    try:
        pixels: Array = pyspng.load(file, None if depth == 8 else "RGB")
    except RuntimeError as error:
        raise ImageError(f"the PNG is damaged ({str(error).rpartition(': ')[2]})") from error
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)
