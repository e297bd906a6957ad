"""Reads protobuf fields at many places of one buffer at once, with numpy."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from unitybridge._protocol.wire import Surprise
from unitybridge._values.steps import Array

_LONGEST_VARINT: Final = 4  # 28 bits, which no int32 overflows
_NUMBERS: Final = {size: f"<u{size}" for size in (2, 4, 8)}  # faster than strings of that size


class Cursors:
    """A read moves each cursor past its field. One that stands at another field reads as zero.

    A read beyond the buffer is an IndexError.

    Attributes:
        at: where the cursors stand. Reads change it in place.
    """

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._bytes = np.frombuffer(data, np.uint8)
        self.at: Array = np.zeros(0, np.intp)

    def find(self, fixed: Sequence[bytes], gaps: Sequence[int], start: int, end: int) -> Array:
        """Where in `start:end` these pieces follow each other, with these gaps between."""
        size = sum(map(len, fixed)) + sum(gaps)
        # In pairs of bytes there is half as much to search. A find may begin one byte before one.
        start += start % 2
        pairs = np.frombuffer(self._data, "<u2", max(end - size - start + 3, 0) // 2, start)
        straddles = pairs == int.from_bytes(fixed[0][1:3], "little")
        found = (straddles | (pairs == int.from_bytes(fixed[0][:2], "little"))).nonzero()[0]
        found = found + found + start - straddles[found]
        found = found[self.items(8, found) == int.from_bytes(fixed[0][:8], "little")]
        offset = 0
        for piece, gap in zip(fixed, [*gaps, 0], strict=True):
            if piece:
                seen = self.items(len(piece), found + offset)
                if seen.tobytes() != piece * len(found):
                    found = found[seen == np.frombuffer(piece, seen.dtype)]
            offset += len(piece) + gap
        # Overlapping finds could make a read take far more memory than the message does.
        if not 0 < len(found) * size <= end - start + 1:
            raise Surprise
        bodies: Array = found
        return bodies

    def items(self, size: int, at: Array) -> Array:
        """Copies `size` bytes from each place, out of a view with an item at every byte."""
        if size > len(self._data):
            raise IndexError
        everywhere = np.ndarray(len(self._data) - size + 1, _item(size), self._data, 0, (1,))
        items: Array = everywhere[at]
        return items

    def flag(self, tag: int) -> Array:
        present: Array = self._bytes.take(self.at) == tag
        if len(rows := present.nonzero()[0]):
            self.at[rows] = after = self.at[rows] + 2
            if self._bytes.take(after - 1).tobytes() != b"\x01" * len(rows):
                raise Surprise
        return present

    def float(self, tag: int) -> Array:
        present = self._bytes.take(self.at) == tag
        if not np.count_nonzero(present):
            return np.zeros(len(present), np.float32)
        bits = self.items(4, self.at + 1)
        bits *= present
        self.at += 5 * present
        values: Array = bits.view("<f4")
        return values

    def varint(self, tag: int) -> Array:
        present = self._bytes.take(self.at) == tag
        if not np.count_nonzero(present):
            return np.zeros(len(present), np.intp)
        self.at += present
        values = self._bytes.take(self.at).astype(np.intp)
        values *= present
        self.at += present
        rows = (values >> 7).nonzero()[0]
        for place in range(1, _LONGEST_VARINT):
            if not len(rows):
                break
            at = self.at[rows]
            byte = self._bytes.take(at).astype(np.intp)
            values[rows] += byte - 1 << 7 * place  # the 1 is the previous "more follows" bit
            self.at[rows] = at + 1
            rows = rows[byte > 0x7F]
        if len(rows):
            raise Surprise
        return values

    def flags(self, opening: bytes, count: int) -> Array:
        """A packed list of `count` booleans."""
        heads = self.items(len(opening), self.at)
        present = heads == np.frombuffer(opening, heads.dtype)
        values = np.zeros((len(present), count), np.uint8)
        rows = present.nonzero()[0]
        at = self.at[rows] + len(opening)
        values[rows] = self.items(count, at).view(np.uint8).reshape(-1, count)
        if values.max() > 1:
            raise Surprise
        self.at[rows] = at + count
        flags: Array = values.view(bool)
        return flags


@functools.lru_cache(maxsize=256)
def _item(size: int) -> np.dtype[Any]:
    return np.dtype(_NUMBERS.get(size, f"S{size}"))
