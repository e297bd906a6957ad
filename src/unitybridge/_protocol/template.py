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
from unitybridge._protocol.cursors import Cursors, FixedBytes, as_words
from unitybridge._protocol.rows import Rows
from unitybridge._protocol.wire import Surprise
from unitybridge._values.specs import BehaviorSpec, SensorSpec
from unitybridge._values.steps import Array, all_finite

# From about this many records on, numpy is faster than a loop in Python.
MANY: Final = 70
_REWARD, _DONE, _INTERRUPTED, _ID, _GROUP, _GROUP_REWARD = b"\x3d\x40\x48\x50\x70\x7d"
_ZERO: Final = bytes(4)
_NOT: Final = bytes.maketrans(b"\x00\x01", b"\x01\x00")
_MOST_BYTES_AROUND: Final = 64  # in a record, besides its mask and observations


class Template:
    """What one behavior's records look like."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._sensors = spec.observed
        self._sizes = [4 * math.prod(sensor.declared_shape) for sensor in self._sensors]
        self._mask_size = sum(spec.actions.branches)
        self._mask_prefix = wire.prefix(11, self._mask_size)
        # The bytes before, between and after the sensors' floats.
        self._fixed = [b""]
        for sensor in spec.sensors:
            before, after = _around_floats(sensor)
            self._fixed[-1] += before + after if sensor.empty else before
            self._fixed += [] if sensor.empty else [after]
        self._fixed_bytes = FixedBytes(self._fixed, self._sizes)
        self._length = self._fixed_bytes.size
        self._find_records = re.compile(self._pattern(), re.DOTALL).findall
        self._grouped = False
        # A record opens with its tag and length. This maps each such prefix to the record's size.
        lengths = range(self._length, self._length + self._mask_size + _MOST_BYTES_AROUND)
        self._size_after = {(head := wire.prefix(1, each)): len(head) + each for each in lengths}
        # This finds the prefix from the number of bytes that are not observations.
        heads = {size - self._length: head for head, size in self._size_after.items()}
        self._prefixes = as_words([heads.get(size) for size in range(max(heads) + 1)])

    @staticmethod
    def fits(spec: BehaviorSpec) -> bool:
        return bool(spec.observed) and not any(sensor.compressed for sensor in spec.sensors)

    def read(self, data: bytes, start: int, end: int) -> Rows:
        """Decode the serialized `ListAgentInfoProto` in `data[start:end]`."""
        few = end - start < MANY * (self._length + self._mask_size)
        return (self.read_each if few else self.read_all)(data, start, end)

    def read_each(self, data: bytes, start: int, end: int) -> Rows:
        """One record after another, by a regular expression."""
        records = self._find_records(data, start, end)
        if not records:
            raise Surprise
        whole, head, reward, done, interrupted, agent, mask, *floats, group, group_reward = zip(
            *records, strict=True
        )
        sizes = list(map(len, whole))
        if sum(sizes) != end - start or sizes != list(map(self._size_after.get, head)):
            raise Surprise
        count = len(records)
        pieces = [each or _ZERO for each in reward + group_reward]
        for part in floats:
            pieces += part
        values = _require_finite(np.frombuffer(bytearray().join(pieces), "<f4"))
        parts, at = [], 2 * count
        for size in self._sizes:
            parts.append(values[at : (at := at + count * size // 4)].reshape(count, -1))
        flags = np.frombuffer(bytearray(map(bool, done + interrupted)), bool)
        groups = np.zeros(count, np.int32)
        if any(group):
            groups[:] = list(map(_varint_value, group))
        return Rows(
            np.fromiter(map(_varint_value, agent), np.int32, count),
            flags[:count],
            flags[count:],
            values[:count],
            values[count : 2 * count],
            groups,
            self._observations(parts),
            self._allowed(mask) if self._mask_size else None,
        )

    def read_all(self, data: bytes, start: int, end: int) -> Rows:
        """Each field of all records at once."""
        if not self._grouped:  # reading group fields costs a copy, so try without them first
            try:
                return self._read_all(Cursors(data), start, end)
            except (Surprise, IndexError):
                self._grouped = True
        padded = data[:end] + bytes(self._mask_size + _MOST_BYTES_AROUND)
        try:
            return self._read_all(Cursors(padded), start, end)
        except IndexError:
            raise Surprise from None

    def _read_all(self, cursors: Cursors, start: int, end: int) -> Rows:
        # The observations are found by their fixed bytes. That is a guess until the fields around
        # them are seen to fill each record exactly, and the records the whole list.
        bodies = cursors.find(self._fixed_bytes, start, end)
        count = len(bodies)
        parts = [
            _require_finite(cursors.floats(size, bodies, offset))
            for offset, size in self._fixed_bytes.gaps
        ]
        cursors.at = ends = bodies + self._fixed_bytes.length
        if self._grouped:
            group = cursors.varint(_GROUP, cursors.varint_ends(_GROUP))
            group_reward = _require_finite(cursors.float(_GROUP_REWARD))
            ends = cursors.at
        else:
            group, group_reward = np.zeros(count, np.int32), np.zeros(count, np.float32)
        if ends.item(-1) != end:
            raise Surprise
        cursors.at = starts = np.empty(count, np.intp)
        starts[0], starts[1:] = start, ends[:-1]
        around = ends - starts - self._length if self._grouped else bodies - starts
        cursors.skip(self._prefixes, around)
        reward = _require_finite(cursors.float(_REWARD))
        done, interrupted = cursors.flag(_DONE), cursors.flag(_INTERRUPTED)
        allowed = None
        if self._mask_size:
            forbidden, bodies = cursors.flags_before(self._mask_prefix, self._mask_size, bodies)
            allowed = ~forbidden
        agent = cursors.varint(_ID, bodies)
        obs = self._observations(parts)
        return Rows(agent, done, interrupted, reward, group_reward, group, obs, allowed)

    def _pattern(self) -> bytes:
        def optional(prefix: Sequence[int], value: bytes) -> bytes:
            return b"(?:%b(%b)|)" % (re.escape(bytes(prefix)), value)

        varint = rb"[\x80-\xff]{0,3}[\x00-\x7f]"
        floats = [b"(.{%d})" % size for size in self._sizes]
        fixed = map(re.escape, self._fixed)
        fields = [
            optional([_REWARD], b"...."),
            optional([_DONE], b"\x01"),
            optional([_INTERRUPTED], b"\x01"),
            optional([_ID], varint),
            optional(self._mask_prefix, rb"[\x00\x01]{%d}" % self._mask_size),
            *(a + b for a, b in zip(fixed, [*floats, b""], strict=True)),
            optional([_GROUP], varint),
            optional([_GROUP_REWARD], b"...."),
        ]
        return b"((\x0a%b)%b)" % (varint, b"".join(fields))

    def _observations(self, parts: list[Array]) -> Any:
        if len(parts) == 1:
            return images.from_floats(parts[0], self._sensors[0])
        return {
            sensor.key: images.from_floats(part, sensor)
            for part, sensor in zip(parts, self._sensors, strict=True)
        }

    def _allowed(self, masks: Sequence[bytes]) -> Array:
        if not all(masks):
            masks = [mask or bytes(self._mask_size) for mask in masks]
        allowed = bytearray().join(masks).translate(_NOT)
        return np.ndarray((len(masks), self._mask_size), bool, allowed)


def _around_floats(sensor: SensorSpec) -> tuple[bytes, bytes]:
    """One of a record's `ObservationProto`s, up to its floats and from there on."""

    def packed(field: int, values: Sequence[int]) -> bytes:
        body = b"".join(wire.varint(value % 2**64) for value in values)
        return wire.nested(field, body) if body else b""

    size = 0 if sensor.empty else 4 * math.prod(sensor.declared_shape)
    data = wire.prefix(1, size) if size else b""
    before = packed(1, sensor.declared_shape) + wire.prefix(4, len(data) + size) + data
    after = packed(6, sensor.dimension_properties) + wire.number(7, sensor.observation_type % 2**64)
    if sensor.name:
        after += wire.nested(8, sensor.name.encode())
    return wire.prefix(13, len(before) + size + len(after)) + before, after


@functools.lru_cache(maxsize=256)
def _varint_value(data: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data))


def _require_finite(values: Array) -> Array:
    if not all_finite(values):
        raise Surprise
    return values
