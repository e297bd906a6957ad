"""Reads the records of a behavior whose sensors all send floats, without protobuf.

C# writes an `AgentInfoProto` in field order and leaves out zeros:

    [reward] [done] [max_step_reached] [id] [action_mask] observations... [group_id] [group_reward]

Its observations are the same bytes in every record, apart from the floats. A reader here either
gives exactly what `decode_rows` would, or raises `Surprise`.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from unitybridge._protocol import images, wire
from unitybridge._protocol.cursors import Cursors
from unitybridge._protocol.rows import Rows
from unitybridge._protocol.wire import Surprise
from unitybridge._values.specs import BehaviorSpec, SensorSpec
from unitybridge._values.steps import Array

# From about this many records, numpy's cost for each call is less than Python's for each record.
MANY: Final = 80
_RECORD, _REWARD, _ID, _GROUP, _GROUP_REWARD = b"\x0a\x3d\x50\x70\x7d"
_DONE, _INTERRUPTED = b"\x40\x01", b"\x48\x01"
_ABSENT: Final = bytes(4)  # reads as zero, both as a float and as a varint
_MOST_BYTES_AROUND: Final = 64  # in a record, besides its mask and observations


class Template:
    """What one behavior's records look like."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._sensors = spec.observed
        self._sizes = [4 * math.prod(sensor.declared_shape) for sensor in self._sensors]
        self._mask_size = sum(spec.actions.branches)
        self._mask_opening = wire.opening(11, self._mask_size)
        # The bytes before, between and after the sensors' floats.
        self._fixed = [b""]
        for sensor in spec.sensors:
            before, after = _around_floats(sensor)
            self._fixed[-1] += before + after if sensor.empty else before
            self._fixed += [] if sensor.empty else [after]
        self._length = sum(self._sizes) + sum(map(len, self._fixed))
        self._match = re.compile(self._pattern(), re.DOTALL).fullmatch

    @staticmethod
    def fits(spec: BehaviorSpec) -> bool:
        return bool(spec.observed) and not any(sensor.compressed for sensor in spec.sensors)

    def read(self, data: bytes, start: int, end: int) -> Rows:
        """From the serialized `ListAgentInfoProto` in `data[start:end]`."""
        few = end - start < MANY * (self._length + self._mask_size)
        return (self.read_each if few else self.read_all)(data, start, end)

    def read_each(self, data: bytes, start: int, end: int) -> Rows:
        """One record after another, by a regular expression."""
        records = []
        for field, first, last in wire.spans(data, start, end):
            found = self._match(data, first, last)
            if found is None or field != 1:
                raise Surprise
            records.append(found.groups(_ABSENT))
        reward, done, interrupted, agent, mask, *floats, group, group_reward = zip(
            *records, strict=True
        )
        count = len(records)
        values = np.frombuffer(bytearray().join(sum(floats, reward + group_reward)), "<f4")
        _require_finite(values)
        parts, at = [], 2 * count
        for size in self._sizes:
            parts.append(values[at : (at := at + count * size // 4)].reshape(count, -1))
        return Rows(
            agent=list(map(_varint_value, agent)),
            done=np.array([each is not _ABSENT for each in done]),
            interrupted=np.array([each is not _ABSENT for each in interrupted]),
            reward=values[:count],
            group_reward=values[count : 2 * count],
            group=np.fromiter(map(_varint_value, group), np.int32, count),
            obs=self._observations(parts),
            allowed=self._allowed(mask) if self._mask_size else None,
        )

    def read_all(self, data: bytes, start: int, end: int) -> Rows:
        """Each field of all records at once.

        The observations are found by their fixed bytes. That is a guess until the fields around
        them are seen to fill each record exactly, and the records the whole list.
        """
        slack = self._length + self._mask_size + _MOST_BYTES_AROUND
        cursors = Cursors(memoryview(data)[start:end], slack)
        bodies = cursors.find(self._fixed, self._sizes)
        parts = []
        for fixed, size in zip(self._fixed, self._sizes, strict=False):
            cursors.at = cursors.at + len(fixed)
            parts.append(_require_finite(cursors.take(size).view("<f4").reshape(len(bodies), -1)))
        cursors.at = bodies + self._length
        group, group_reward = cursors.varint(_GROUP), _require_finite(cursors.float(_GROUP_REWARD))
        ends = cursors.at
        cursors.at = np.concatenate(([0], ends[:-1]))
        lengths = cursors.varint(_RECORD)
        if ends[-1] != end - start or np.count_nonzero((cursors.at + lengths) - ends):
            raise Surprise
        reward = _require_finite(cursors.float(_REWARD))
        done, interrupted = cursors.skip(_DONE), cursors.skip(_INTERRUPTED)
        agent = cursors.varint(_ID)
        allowed = ~cursors.flags(self._mask_opening, self._mask_size) if self._mask_size else None
        if np.count_nonzero(cursors.at - bodies):
            raise Surprise
        return Rows(
            agent=agent.tolist(),
            done=done,
            interrupted=interrupted,
            reward=reward,
            group_reward=group_reward,
            group=group.astype(np.int32),
            obs=self._observations(parts),
            allowed=allowed,
        )

    def _pattern(self) -> bytes:
        def optional(opening: Sequence[int], value: bytes) -> bytes:
            return b"(?:%b(%b)|)" % (re.escape(bytes(opening)), value)

        varint = rb"[\x80-\xff]{0,3}[\x00-\x7f]"
        floats = [b"(.{%d})" % size for size in self._sizes]
        fixed = map(re.escape, self._fixed)
        return b"".join(
            [
                optional([_REWARD], b"...."),
                optional(_DONE, b""),
                optional(_INTERRUPTED, b""),
                optional([_ID], varint),
                optional(self._mask_opening, rb"[\x00\x01]{%d}" % self._mask_size),
                *(a + b for a, b in zip(fixed, [*floats, b""], strict=True)),
                optional([_GROUP], varint),
                optional([_GROUP_REWARD], b"...."),
            ]
        )

    def _observations(self, parts: list[Array]) -> Any:
        if len(parts) == 1:
            return images.from_floats(parts[0], self._sensors[0])
        pairs = zip(parts, self._sensors, strict=True)
        return {sensor.key: images.from_floats(part, sensor) for part, sensor in pairs}

    def _allowed(self, masks: Sequence[bytes]) -> Array:
        none = bytes(self._mask_size)
        forbidden = b"".join([none if mask is _ABSENT else mask for mask in masks])
        return ~np.frombuffer(forbidden, bool).reshape(len(masks), -1)


def _around_floats(sensor: SensorSpec) -> tuple[bytes, bytes]:
    """One of a record's `ObservationProto`s, up to its floats and from there on."""

    def packed(field: int, values: Sequence[int]) -> bytes:
        body = b"".join(wire.varint(value % 2**64) for value in values)
        return wire.nested(field, body) if body else b""

    size = 0 if sensor.empty else 4 * math.prod(sensor.declared_shape)
    data = wire.opening(1, size) if size else b""
    before = packed(1, sensor.declared_shape) + wire.opening(4, len(data) + size) + data
    after = packed(6, sensor.dimension_properties) + wire.number(7, sensor.observation_type % 2**64)
    if sensor.name:
        after += wire.nested(8, sensor.name.encode())
    return wire.opening(13, len(before) + size + len(after)) + before, after


@functools.lru_cache(maxsize=256)
def _varint_value(data: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data))


def _require_finite(values: Array) -> Array:
    if np.count_nonzero(np.isfinite(values)) < values.size:
        raise Surprise
    return values
