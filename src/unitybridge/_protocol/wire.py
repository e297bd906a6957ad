"""The few pieces of protobuf's wire format that we read and write by hand."""

from __future__ import annotations

from typing import Final

RECORDING_MAGIC: Final = b"unitybridge recording "  # how a file of recorded messages starts


class Surprise(Exception):
    """The bytes are not as ML-Agents usually writes them. Only the plain decoder can judge them."""


def varint(value: int) -> bytes:
    if value < 0x80:
        return bytes((value,))
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def number(field: int, value: int) -> bytes:
    return varint(field << 3) + varint(value) if value else b""


def prefix(field: int, size: int) -> bytes:
    """What precedes `size` bytes of a message, a string or a packed list."""
    if size < 0x80:
        return bytes((field << 3 | 2, size))
    return bytes((field << 3 | 2,)) + varint(size)


def nested(field: int, body: bytes) -> bytes:
    return prefix(field, len(body)) + body


def span(data: bytes, at: int, field: int) -> tuple[int, int]:
    """The start and end of what follows this field's `prefix`. IndexError if that is cut short."""
    if data[at] != field << 3 | 2:
        raise Surprise
    size, shift = data[at + 1], 7
    at += 2
    while size >> shift:
        if shift > 21:
            raise Surprise
        size += (data[at] - 1) << shift  # the 1 is the previous byte's "more follows" bit
        at += 1
        shift += 7
    return at, at + size
