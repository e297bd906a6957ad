"""Reads protobuf fields at many places of one buffer at once, with numpy.

With a few hundred places, the time goes into making numpy calls and not into their work. Each new
kind of call costs extra, because waiting for the player has emptied the CPU's caches. So few kinds
are used: each field is read as one 8-byte word, and what its tag implies is looked up in a table.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Final, TypeAlias

import numpy as np

from unitybridge._protocol.wire import Surprise
from unitybridge._values.steps import Array

Table: TypeAlias = tuple[Array, ...]  # one array for each column

_LONGEST_VARINT: Final = 4  # 28 bits, which no int32 overflows
_PAIR, _FLOAT, _INT, _WORD = map(np.dtype, ("<u2", "<f4", "<i4", "<i8"))
_NOTHING: Final = -1, 0, 0  # bits that no word has under this mask
_NUMBERS: Final = {size: f"<u{size}" for size in (2, 4, 8)}  # faster than strings of that size
# As arrays, which numpy takes faster than Python's numbers.
_ONE, _TWO, _EIGHT, _SIXTEEN, _FOLD = map(np.array, (1, 2, 8, 16, 2**16 - 2**14))
_FIRST, _FIRST_TWO, _ODD_BYTES = map(np.array, (0xFF, 0xFFFF, 0x7F007F00))  # of a word's bytes


class FixedBytes:
    """The bytes that are the same in every record, as pieces with gaps of known sizes between.

    The first piece must have eight bytes or more.
    """

    def __init__(self, pieces: Sequence[bytes], gaps: Sequence[int]) -> None:
        self.size = len(pieces[0])
        self.pieces = [(0, pieces[0])]  # the offset and bytes of each that is not empty
        self.gaps: list[tuple[int, int]] = []  # each one's offset and size
        for gap, piece in zip(gaps, pieces[1:], strict=True):
            self.gaps.append((self.size, gap))
            self.pieces += [(self.size + gap, piece)] if piece else []
            self.size += gap + len(piece)
        self.length = np.array(self.size)
        self.word = np.ndarray((), _WORD, pieces[0])
        self.pair = np.ndarray((), _PAIR, pieces[0])
        self.next_pair = np.ndarray((), _PAIR, pieces[0][1:])


class Cursors:
    """One position in each record. A read moves each past its field, or gives 0 if that is absent.

    A read near the buffer's end, or of an impossible size, may raise IndexError.

    Attributes:
        at: where the cursors stand. Reads change it in place.
    """

    at: Array

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._words = np.ndarray(max(len(data) - 7, 0), _WORD, data, 0, (1,))

    def find(self, fixed: FixedBytes, start: int, end: int) -> Array:
        """Each place in `start:end` where the fixed bytes begin."""
        # Comparing two bytes at a time halves the search. A match at an odd offset is found by its
        # second and third bytes.
        start += start % 2
        pairs = np.ndarray(max(end - fixed.size - start + 3, 0) // 2, _PAIR, self._data, start)
        straddles = pairs == fixed.next_pair
        either = pairs == fixed.pair
        either |= straddles
        found = either.nonzero()[0]
        found += found + np.array(start) - straddles[found].astype(_WORD)
        found = found[(self._words[found] == fixed.word).nonzero()[0]]
        for offset, piece in fixed.pieces:
            seen = self.items(len(piece), found, offset)
            if seen.tobytes() != piece * len(found):
                found = found[seen == np.frombuffer(piece, seen.dtype)]
        # Overlapping matches could make a read take far more memory than the message does.
        if not 0 < len(found) * fixed.size <= end - start + 1:
            raise Surprise
        places: Array = found
        return places

    def items(self, size: int, at: Array, offset: int = 0) -> Array:
        """Copies `size` bytes from `offset` past each place."""
        if (count := len(self._data) - offset - size + 1) < 1:
            raise IndexError
        items: Array = np.ndarray(count, _item(size), self._data, offset, (1,))[at]
        return items

    def floats(self, size: int, at: Array, offset: int) -> Array:
        """As `items`, with a row of floats for each place."""
        return np.ndarray((len(at), size // 4), _FLOAT, self.items(size, at, offset))

    def skip(self, choices: Table, choice: Array) -> None:
        """Move each cursor past the bytes that `choice` picks for it, which must be there."""
        bits, masks, sizes = choices
        if (self._words[self.at] & masks[choice]).tobytes() != bits[choice].tobytes():
            raise Surprise
        self.at += sizes[choice]

    def flag(self, tag: int) -> Array:
        present: Array = self._words[self.at] & _FIRST_TWO == _set_flag(tag)
        if 1 in present.tobytes():
            self.at += present.astype(_WORD) * _TWO
        return present

    def float(self, tag: int) -> Array:
        masks, sizes = _float_table(tag)
        words = self._words[self.at]
        tags = words & _FIRST
        self.at += sizes[tags]
        words >>= _EIGHT
        words &= masks[tags]
        return np.ndarray(len(words), _FLOAT, words.astype(_INT))

    def varint(self, tag: int, ends: Array) -> Array:
        """The varint between each cursor and its end, or 0 where the two are at one place."""
        bits, masks, payloads = _varint_table(tag)
        room, words = ends - self.at, self._words[self.at]
        if 0xFF in room.tobytes():  # a negative size would count from the table's end
            raise Surprise
        if (words & masks[room]).tobytes() != bits[room].tobytes():
            raise Surprise
        self.at = ends
        words &= payloads[room]
        words >>= _EIGHT
        words -= (words & _ODD_BYTES) >> _ONE  # joins four groups of 7 bits into two of 14
        words -= (words >> _SIXTEEN) * _FOLD
        return words.astype(_INT)

    def varint_ends(self, tag: int) -> Array:
        ends = self.at.copy()
        going = self._words[ends] & _FIRST == tag
        ends += going
        for _ in range(_LONGEST_VARINT):
            more = self._words[ends] & _FIRST > 0x7F
            ends += going
            going &= more
            if not np.count_nonzero(going):
                break
        return ends

    def flags_before(self, prefix: bytes, count: int, ends: Array) -> tuple[Array, Array]:
        """A packed list of `count` booleans that stops at `ends`, if any, and where it starts."""
        starts = ends - (len(prefix) + count)
        heads = self.items(len(prefix), np.maximum(starts, self.at))
        present = (heads == np.frombuffer(prefix, heads.dtype)) & (starts >= self.at)
        values = np.zeros((len(present), count), np.uint8)
        rows = present.nonzero()[0]
        packed = self.items(count, starts[rows], len(prefix))
        values[rows] = packed.view(np.uint8).reshape(-1, count)
        if values.max() > 1:
            raise Surprise
        return values.view(bool), np.where(present, starts, ends)


def as_words(choices: Sequence[bytes | None]) -> Table:
    """For `Cursors.skip`: the bits, mask and size of each. None matches nothing."""
    words = [
        _NOTHING if each is None else (_number(each), 256 ** len(each) - 1, len(each))
        for each in choices
    ]
    return _table(words)


@functools.cache
def _set_flag(tag: int) -> Array:
    return np.array(_number(bytes([tag, 1])))


@functools.cache
def _varint_table(tag: int) -> Table:
    """By the field's size: the bits that it must have, their mask, and its value's."""
    table: list[tuple[int, ...]] = [(0, 0, 0), _NOTHING]
    for size in range(1, _LONGEST_VARINT + 1):
        more = b"\x80" * (size - 1)
        fields = bytes([tag]) + more, b"\xff\x80" + more, b"\x00" + b"\x7f" * size
        table.append(tuple(map(_number, fields)))
    return _table(table)


@functools.cache
def _float_table(tag: int) -> Table:
    """By a field's first byte: the mask of the value that follows, and the size of both."""
    return _table([(2**32 - 1, 5) if byte == tag else (0, 0) for byte in range(256)])


def _table(rows: Sequence[Sequence[int]]) -> Table:
    return tuple(np.array(rows, np.int64).T.copy())


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")


@functools.lru_cache(maxsize=256)
def _item(size: int) -> np.dtype[Any]:
    return np.dtype(_NUMBERS.get(size, f"S{size}"))
