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
        found = found[self._holds(fixed[0][:8], found)]
        offset = 0
        for piece, gap in zip(fixed, [*gaps, 0], strict=True):
            if piece and self._items(len(piece), found + offset).tobytes() != piece * len(found):
                found = found[self._holds(piece, found + offset)]
            offset += len(piece) + gap
        # Overlapping finds could make a read take far more memory than the message does.
        if not 0 < len(found) * offset <= self._size:
            raise Surprise
        self.at = found
        return found

    def take(self, size: int) -> Array:
        """The next `size` bytes of each cursor, as one item each."""
        items = self._items(size, self.at)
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
        bits = self._items(4, self.at + 1)
        bits *= present
        self.at = self.at + 5 * present
        values: Array = bits.view("<f4")
        return values

    def varint(self, tag: int) -> Array:
        present = self._bytes.take(self.at) == tag
        if not np.count_nonzero(present):
            return np.zeros(len(present), np.intp)
        more = present.astype(np.intp)  # one type throughout, since casts cost more than the sums
        self.at, values = self.at + more, np.zeros(len(more), np.intp)
        for place in range(_LONGEST_VARINT):
            byte = self._bytes.take(self.at).astype(np.intp)
            self.at = self.at + more
            values += (byte & 0x7F) * more << 7 * place
            more &= byte >> 7
            if not np.count_nonzero(more):
                return values
        raise Surprise

    def flags(self, opening: bytes, count: int) -> Array:
        """A packed list of `count` booleans."""
        present = self.skip(opening)
        values = self._items(count, self.at).view(np.uint8).reshape(-1, count)
        values[~present] = 0
        if values.max() > 1:
            raise Surprise
        self.at = self.at + count * present
        flags: Array = values.view(bool)
        return flags

    def _holds(self, piece: bytes, at: Array) -> Array:
        kind = _NUMBERS.get(len(piece), f"S{len(piece)}")
        same: Array = self._items(len(piece), at).view(kind) == np.frombuffer(piece, kind)
        return same

    def _items(self, size: int, at: Array) -> Array:
        """Copies `size` bytes from each place, out of a view with an item at every byte."""
        everywhere = np.ndarray(len(self._data) - size + 1, _item(size), self._data, 0, (1,))
        items: Array = everywhere[at]
        return items


@functools.lru_cache(maxsize=256)
def _item(size: int) -> np.dtype[Any]:
    return np.dtype(_NUMBERS.get(size, f"V{size}"))
