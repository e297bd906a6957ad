"""What Python says to a player, as serialized `UnityMessageProto`s.

Written straight from arrays: building a protobuf object for each agent costs a thousand times more.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Final

import numpy as np

from unitybridge._protocol.wire import nested, number, opening
from unitybridge._protocol.wire import varint as varint
from unitybridge._values.actions import Actions
from unitybridge._values.steps import Array

PROTOCOL_VERSION: Final = "1.5.0"
# The Python release whose protocol this is. Unity only shows it in warnings.
_LIBRARY_VERSION: Final = "1.1.0"
_CAPABILITIES: Final = 7  # every field of UnityRLCapabilitiesProto
_RESET: Final = 1
_ACTION_FIELDS: Final = (1, 6, 7)  # the legacy vector, continuous actions, discrete actions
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
    return _rl_input(number(4, _RESET), side_data)


def step(actions: Mapping[str, Actions], side_data: bytes, *, legacy: bool) -> bytes:
    """`actions` answers each behavior's decisions in wire order.

    With `legacy` they also go in the single float vector that packages before 1.7 read.
    """
    entries = [
        nested(1, nested(1, name.encode()) + nested(2, _agent_records(each, legacy)))
        for name, each in actions.items()
    ]
    return _rl_input(b"".join(entries), side_data)


def _rl_input(body: bytes, side_data: bytes) -> bytes:
    if side_data:
        body += nested(5, side_data)
    return OK + nested(3, nested(1, body))


def _agent_records(actions: Actions, legacy: bool) -> bytes:
    """Every record has the same length, so together they are the rows of one byte matrix."""
    continuous, discrete = actions
    parts = (
        _floats(np.concatenate(actions, axis=1)) if legacy else None,
        _floats(continuous) if continuous.size else None,
        _varints(discrete) if discrete.size else None,
    )
    blank, places = _blank_record(*[None if part is None else part.shape[1] for part in parts])
    records = bytearray(blank) * len(continuous)
    matrix = np.ndarray((len(continuous), len(blank)), np.uint8, records)
    for index, columns in places:
        matrix[:, columns] = parts[index]
    return bytes(records)


@functools.lru_cache(maxsize=256)
def _blank_record(*sizes: int | None) -> tuple[bytes, list[tuple[int, slice]]]:
    """A record whose fields have these sizes or are absent, and where each one's values go."""
    body, ends = b"", {}
    for index, (field, size) in enumerate(zip(_ACTION_FIELDS, sizes, strict=True)):
        if size is not None:
            body += nested(field, bytes(size))
            ends[index] = len(body), size
    lead = len(opening(1, len(body)))
    places = [(index, slice(lead + end - size, lead + end)) for index, (end, size) in ends.items()]
    return nested(1, body), places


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
