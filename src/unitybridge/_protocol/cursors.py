"""Reads protobuf fields at many places of one buffer at once, with numpy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

import numpy as np

from unitybridge._protocol.wire import Surprise
from unitybridge._values.steps import Array

_LONGEST_VARINT: Final = 4  # 28 bits, which no int32 overflows


class Cursors:
    """A read moves each cursor past its field. One that stands at another field reads as zero.

    `slack` is how far the caller may let a cursor overshoot before it checks.

    Attributes:
        at: where the cursors stand. Replaced by each read, never changed in place.
    """

    def __init__(self, data: memoryview, slack: int) -> None:
        self._size = len(data)
        self._data = b"".join((data, bytes(slack)))
        self._bytes = np.frombuffer(self._data, np.uint8)
        self.at: Array = np.zeros(0, np.intp)

    def find(self, fixed: Sequence[bytes], gaps: Sequence[int]) -> Array:
        """Put a cursor wherever these pieces follow each other, with these gaps between."""
        found: Array = (self._bytes[: self._size] == fixed[0][0]).nonzero()[0]
        found = found[self._bytes[1:].take(found) == fixed[0][1]]
        offset = 0
        for piece, gap in zip(fixed, [*gaps, 0], strict=True):
            if piece:
                found = found[self._holds(piece, found + offset)]
            offset += len(piece) + gap
        # Overlapping finds could make a read take far more memory than the message does.
        if not 0 < len(found) * offset <= self._size:
            raise Surprise
        self.at = found
        return found

    def take(self, size: int) -> Array:
        """The next `size` bytes of each cursor, as one item each."""
        items: Array = self._everywhere(f"V{size}")[self.at]
        self.at = self.at + size
        return items

    def skip(self, piece: bytes) -> Array:
        """Which cursors stood at these bytes."""
        present = self._holds(piece, self.at)
        if np.count_nonzero(present):
            self.at = self.at + len(piece) * present
        return present

    def float(self, tag: int) -> Array:
        present = self._bytes.take(self.at) == tag
        if not np.count_nonzero(present):
            return np.zeros(len(present), np.float32)
        bits = self._everywhere("<u4")[self.at + 1]
        bits *= present
        self.at = self.at + 5 * present
        values: Array = bits.view("<f4")
        return values

    def varint(self, tag: int) -> Array:
        more = self._bytes.take(self.at) == tag
        values = np.zeros(len(more), np.intp)
        at, place = self.at + more, 0
        while np.count_nonzero(more):
            if place == _LONGEST_VARINT:
                raise Surprise
            byte = self._bytes.take(at) * more
            values += (byte & 0x7F).astype(np.intp) << 7 * place
            at += more
            more, place = byte > 0x7F, place + 1
        self.at = at
        return values

    def flags(self, opening: bytes, count: int) -> Array:
        """A packed list of `count` booleans."""
        present = self.skip(opening)
        values = self._everywhere(f"V{count}")[self.at].view(np.uint8).reshape(-1, count)
        values[~present] = 0
        if values.max() > 1:
            raise Surprise
        self.at = self.at + count * present
        flags: Array = values.view(bool)
        return flags

    def _holds(self, piece: bytes, at: Array) -> Array:
        if len(piece) == 2:  # numbers compare faster than strings
            same: Array = self._everywhere("<u2")[at] == int.from_bytes(piece, "little")
        else:
            same = self._everywhere(f"S{len(piece)}")[at] == piece
        return same

    def _everywhere(self, dtype: str) -> Array:
        """A view with an item that starts at each byte."""
        kind = np.dtype(dtype)
        return np.ndarray((len(self._data) - kind.itemsize + 1,), kind, self._data, strides=(1,))
