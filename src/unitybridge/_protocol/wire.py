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


def opening(field: int, size: int) -> bytes:
    """What precedes `size` bytes of a message, a string or a packed list."""
    if size < 0x80:
        return bytes((field << 3 | 2, size))
    return bytes((field << 3 | 2,)) + varint(size)


def nested(field: int, body: bytes) -> bytes:
    return opening(field, len(body)) + body


def spans(data: bytes, at: int, end: int) -> list[tuple[int, int, int]]:
    """The number, start and end of each field in `data[at:end]`. All must have a length."""
    found = []
    while at < end:
        if at + 2 > end or data[at] & 0x87 != 2:
            raise Surprise
        field, size, shift = data[at] >> 3, data[at + 1], 7
        at += 2
        while size >> shift:
            if at == end or shift > 21:
                raise Surprise
            size += (data[at] - 1) << shift  # the 1 is the previous byte's "more follows" bit
            at += 1
            shift += 7
        if at + size > end:
            raise Surprise
        found.append((field, at, at + size))
        at += size
    return found


def only(field: int, data: bytes, at: int, end: int) -> tuple[int, int]:
    """The start and end of this field, which must be all of `data[at:end]`."""
    found = spans(data, at, end)
    if len(found) != 1 or found[0][0] != field:
        raise Surprise
    return found[0][1:]
