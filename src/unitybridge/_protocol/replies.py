"""What Python says to a player, as serialized `UnityMessageProto`s.

Written straight from arrays: building a protobuf object for each agent costs a thousand times more.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, Final

import numpy as np

from unitybridge._protocol.wire import nested, number, prefix
from unitybridge._protocol.wire import varint as varint
from unitybridge._values.actions import CheckedActions
from unitybridge._values.steps import Array

PROTOCOL_VERSION: Final = "1.5.0"
# The Python release whose protocol this is. Packages from 2.0 on only report it, but package 1.0.8
# refuses to connect to it.
_LIBRARY_VERSION: Final = "1.1.0"
_CAPABILITIES: Final = 7  # every field of UnityRLCapabilitiesProto
_RESET: Final = 1
_CONTINUOUS, _DISCRETE = 6, 7  # the fields of an AgentActionProto
_FLOAT, _BYTE = np.dtype("<f4"), np.dtype(np.uint8)
OK: Final = nested(1, number(1, 200))
GOODBYE: Final = nested(1, number(1, 400))


def greeting(seed: int, num_areas: int) -> bytes:
    capabilities = b"".join(number(field + 1, 1) for field in range(_CAPABILITIES))
    body = (
        number(1, seed)
        + nested(2, PROTOCOL_VERSION.encode())
        + nested(3, _LIBRARY_VERSION.encode())
        + nested(4, capabilities)
        + number(5, int(num_areas))
    )
    return OK + nested(3, nested(2, body))


def reset(side_data: bytes) -> bytes:
    return _rl_input([number(4, _RESET)], side_data)


def step(actions: Mapping[str, CheckedActions], side_data: bytes) -> bytes:
    """`actions` answers each behavior's decisions in wire order."""
    pieces: list[bytes | bytearray] = []
    for name, each in actions.items():
        records = _agent_records(each)
        pieces += _entry_prefix(name, len(records)), records
    return _rl_input(pieces, side_data)


def _rl_input(pieces: list[bytes | bytearray], side_data: bytes) -> bytes:
    if side_data:
        pieces.append(nested(5, side_data))
    return b"".join([_message_prefix(sum(map(len, pieces))), *pieces])


@functools.lru_cache(maxsize=64)
def _message_prefix(size: int) -> bytes:
    inner = prefix(1, size)
    return OK + prefix(3, len(inner) + size) + inner


@functools.lru_cache(maxsize=64)
def _entry_prefix(name: str, size: int) -> bytes:
    inner = nested(1, name.encode()) + prefix(2, size)
    return prefix(1, len(inner) + size) + inner


def _agent_records(actions: CheckedActions) -> bytearray:
    """Every record has the same length, so a field is an array that strides over them."""
    continuous, discrete = actions
    parts: list[tuple[int, Array, np.dtype[Any]]] = []
    if continuous.size:
        parts.append((_CONTINUOUS, continuous, _FLOAT))
    if discrete.size:
        parts.append((_DISCRETE, _varints(discrete), _BYTE))
    sizes = [(field, values.shape[1] * kind.itemsize) for field, values, kind in parts]
    blank, starts = _blank_record(*sizes)
    records = blank * len(continuous)
    for (_, values, kind), start in zip(parts, starts, strict=True):
        np.ndarray(values.shape, kind, records, start, (len(blank), kind.itemsize))[...] = values
    return records


@functools.lru_cache(maxsize=256)
def _blank_record(*sizes: tuple[int, int]) -> tuple[bytearray, list[int]]:
    """A record with these fields and sizes, and where each one's values start."""
    body, starts = b"", []
    for field, size in sizes:
        body += nested(field, bytes(size))
        starts.append(len(body) - size)
    lead = len(prefix(1, len(body)))
    return bytearray(nested(1, body)), [lead + start for start in starts]


def _varints(values: Array) -> Array:
    if 1 not in (values > 0x7F).tobytes():
        return values
    width = len(varint(int(values.max())))
    # A varint may be longer than it needs to be, which keeps the records equal in length.
    groups: Array = values[..., None] >> (7 * np.arange(width)) & 0x7F
    groups[..., :-1] |= 0x80
    return groups.reshape(len(values), -1)
