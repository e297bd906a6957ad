"""What changes for an agent on every step, in arrays, so that a message moves all at once."""

from __future__ import annotations

import numpy as np

from unitybridge._protocol.rows import Rows
from unitybridge._values.steps import Array


class Columns(dict[int, int]):
    """Maps each agent to its place in the arrays. A new one gets a place when it is looked up.

    Attributes:
        state: its `State`, as bytes, which Python reads one by one faster than an array.
        states: the same memory, as an array.
        episode: the id of its open episode.
    """

    def __init__(self) -> None:
        self.state = bytearray()
        self.states: Array = np.zeros(0, np.uint8)
        self.episode: Array = np.zeros(0, np.int64)
        self._message: Array = np.zeros(0, object)
        self._row: Array = np.zeros(0, np.intp)
        self._unwritten: tuple[Array, Rows] | None = None
        self._free: list[int] = []

    def __missing__(self, agent: int) -> int:
        if not self._free:
            self._grow()
        place = self[agent] = self._free.pop()
        return place

    @property
    def message(self) -> Array:
        """The `Rows` that hold each open episode's latest record."""
        if self._unwritten:
            self._write(*self._unwritten)
        return self._message

    @property
    def row(self) -> Array:
        """That record's index there."""
        if self._unwritten:
            self._write(*self._unwritten)
        return self._row

    def places(self, agents: Array) -> Array:
        return np.fromiter(map(self.__getitem__, agents.tolist()), np.intp, len(agents))

    def point_to_last(self, places: Array, rows: Rows) -> None:
        """The latest records of all open episodes end `rows`. Usually nobody asks for them."""
        self._unwritten = places, rows

    def forget(self, agent: int) -> None:
        """For an agent that is IDLE."""
        self._free.append(self.pop(agent))

    def _write(self, places: Array, rows: Rows) -> None:
        self._unwritten, count = None, len(rows.agent)
        self._message[places], self._row[places] = rows, np.arange(count - len(places), count)

    def _grow(self) -> None:
        size = len(self.state)
        more = max(size, 1)
        self.state = self.state + bytes(more)
        self.states = np.frombuffer(self.state, np.uint8)
        self.episode, self._message, self._row = (
            np.concatenate((each, np.zeros(more, each.dtype)))
            for each in (self.episode, self._message, self._row)
        )
        self._free += reversed(range(size, size + more))
