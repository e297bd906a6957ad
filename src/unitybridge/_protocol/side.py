"""The framing that all side channels share, and the stock messages that we write ourselves."""

from __future__ import annotations

import struct
import uuid
from collections.abc import Iterable
from typing import Final, TypeAlias

from unitybridge._values.errors import PlayerError

SideMessage: TypeAlias = tuple[uuid.UUID, bytes]

ENGINE: Final = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS: Final = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
FLOAT_PROPERTIES: Final = uuid.UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7")
STATS: Final = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")

_HEAD: Final = struct.Struct("<16si")
_RESOLUTION, _QUALITY_LEVEL, _TIME_SCALE, _TARGET_FRAME_RATE, _CAPTURE_FRAME_RATE = range(5)
_PLAIN_FLOAT: Final = 0


def pack(messages: Iterable[SideMessage]) -> bytes:
    return b"".join(_HEAD.pack(channel.bytes_le, len(body)) + body for channel, body in messages)


def unpack(data: bytes) -> list[SideMessage]:
    messages = []
    at = 0
    while at < len(data):
        start = at + _HEAD.size
        channel, size = _HEAD.unpack_from(data, at) if start <= len(data) else (b"", -1)
        if not 0 <= size <= len(data) - start:
            raise PlayerError(
                f"The player's side-channel data is cut short or garbled at byte {at} of "
                f"{len(data)}. Check that it runs an unmodified ML-Agents package."
            )
        at = start + size
        messages.append((uuid.UUID(bytes_le=channel), data[start:at]))
    return messages


def time_scale(value: float) -> SideMessage:
    return ENGINE, struct.pack("<if", _TIME_SCALE, value)


def time_scale_in(message: SideMessage) -> float | None:
    """The time scale that a message sets, if it sets one."""
    if setting_key(message) != setting_key(time_scale(1)) or len(message[1]) != 8:
        return None
    return float(struct.unpack("<if", message[1])[1])


def resolution(width: int, height: int) -> SideMessage:
    return ENGINE, struct.pack("<iii", _RESOLUTION, width, height)


def quality_level(level: int) -> SideMessage:
    return ENGINE, struct.pack("<ii", _QUALITY_LEVEL, level)


def target_frame_rate(rate: int) -> SideMessage:
    return ENGINE, struct.pack("<ii", _TARGET_FRAME_RATE, rate)


def capture_frame_rate(rate: int) -> SideMessage:
    return ENGINE, struct.pack("<ii", _CAPTURE_FRAME_RATE, rate)


def parameter(name: str, value: float) -> SideMessage:
    key = name.encode("ascii")
    return PARAMETERS, struct.pack("<i", len(key)) + key + struct.pack("<if", _PLAIN_FLOAT, value)


def setting_key(message: SideMessage) -> SideMessage | None:
    """What a message sets, if a later one with the same key replaces it."""
    channel, body = message
    if channel == ENGINE:
        return channel, body[:4]
    if channel in (PARAMETERS, FLOAT_PROPERTIES):
        return channel, body[: 4 + int.from_bytes(body[:4], "little")]
    return None


def statistic(body: bytes) -> tuple[str, float, int] | None:
    """A `StatsRecorder`'s key, value and aggregation method. None if the message is garbled."""
    size = int.from_bytes(body[:4], "little")
    if len(body) < size + 12:
        return None
    value, method = struct.unpack_from("<fi", body, 4 + size)
    return body[4 : 4 + size].decode(errors="replace"), value, method
