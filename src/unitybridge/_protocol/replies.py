"""What Python says to a player, as serialized `UnityMessageProto`s.

Written straight from arrays: building a protobuf object for each agent costs a thousand times more.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

import numpy as np

from unitybridge._values.actions import Actions
from unitybridge._values.steps import Array

PROTOCOL_VERSION: Final = "1.5.0"
# The Python release whose protocol this is. Unity only shows it in warnings.
_LIBRARY_VERSION: Final = "1.1.0"
_CAPABILITIES: Final = 7  # every field of UnityRLCapabilitiesProto
_RESET: Final = 1


def varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def _number(field: int, value: int) -> bytes:
    return varint(field << 3) + varint(value) if value else b""


def _opening(field: int, size: int) -> bytes:
    return bytes([field << 3 | 2]) + varint(size)


def _nested(field: int, body: bytes) -> bytes:
    return _opening(field, len(body)) + body


_OK: Final = _nested(1, _number(1, 200))
GOODBYE: Final = _nested(1, _number(1, 400))


def greeting(seed: int, num_areas: int) -> bytes:
    capabilities = b"".join(_number(field + 1, 1) for field in range(_CAPABILITIES))
    body = (
        _number(1, seed)
        + _nested(2, PROTOCOL_VERSION.encode())
        + _nested(3, _LIBRARY_VERSION.encode())
        + _nested(4, capabilities)
        + _number(5, int(num_areas))
    )
    return _OK + _nested(3, _nested(2, body))


def reset(side_data: bytes) -> bytes:
    return _rl_input(_number(4, _RESET), side_data)


def step(actions: Mapping[str, Actions], side_data: bytes, *, legacy: bool) -> bytes:
    """`actions` answers each behavior's decisions in wire order.

    With `legacy` they also go in the single float vector that packages before 1.7 read.
    """
    entries = [
        _nested(1, _nested(1, name.encode()) + _nested(2, _agent_records(each, legacy)))
        for name, each in actions.items()
    ]
    return _rl_input(b"".join(entries), side_data)


def _rl_input(body: bytes, side_data: bytes) -> bytes:
    if side_data:
        body += _nested(5, side_data)
    return _OK + _nested(3, _nested(1, body))


def _agent_records(actions: Actions, legacy: bool) -> bytes:
    """Every record has the same length, so together they are the rows of one byte matrix."""
    fields = {}
    if legacy:
        fields[1] = _floats(np.concatenate(actions, axis=1))
    if actions.continuous.size:
        fields[6] = _floats(actions.continuous)
    if actions.discrete.size:
        fields[7] = _varints(actions.discrete)
    openings = [_opening(field, data.shape[1]) for field, data in fields.items()]
    size = sum(map(len, openings)) + sum(data.shape[1] for data in fields.values())
    template = _opening(1, size)
    starts = []
    for opening, data in zip(openings, fields.values(), strict=True):
        starts.append(len(template) + len(opening))
        template += opening + bytes(data.shape[1])
    records = bytearray(template * len(actions.continuous))
    matrix = np.frombuffer(records, np.uint8).reshape(-1, len(template))
    for start, data in zip(starts, fields.values(), strict=True):
        matrix[:, start : start + data.shape[1]] = data
    return bytes(records)


def _floats(values: Array) -> Array:
    return np.ascontiguousarray(values, "<f4").view(np.uint8)


def _varints(values: Array) -> Array:
    width = len(varint(int(values.max())))
    if width == 1:
        return values
    # A varint may be longer than it needs to be, which keeps the records equal in length.
    groups: Array = values[..., None] >> (7 * np.arange(width)) & 0x7F
    groups[..., :-1] |= 0x80
    return groups.reshape(len(values), -1)
