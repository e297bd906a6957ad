"""What changes for an agent on every step, in arrays, so that a message moves all at once."""

from __future__ import annotations

import numpy as np

from unitybridge._values.steps import Array


class Columns(dict[int, int]):
    """Maps each agent to its place in the arrays. A new one gets a place when it is looked up.

    Attributes:
        state: its `State`, as bytes, which Python reads one by one faster than an array.
        states: the same memory, as an array.
        agent, episode: its id, and that of its open episode.
        message, row: the `Rows` that hold that episode's latest record, and its index there.
    """

    def __init__(self) -> None:
        self.state = bytearray()
        self.states: Array = np.zeros(0, np.uint8)
        self.agent: Array = np.zeros(0, np.int32)
        self.episode: Array = np.zeros(0, np.int64)
        self.message: Array = np.zeros(0, object)
        self.row: Array = np.zeros(0, np.intp)
        self._free: list[int] = []

    def __missing__(self, agent: int) -> int:
        if not self._free:
            self._grow()
        place = self[agent] = self._free.pop()
        self.agent[place] = agent
        return place

    def places(self, agents: list[int]) -> Array:
        return np.fromiter(map(self.__getitem__, agents), np.intp, len(agents))

    def forget(self, agent: int) -> None:
        """For an agent that is IDLE."""
        self._free.append(self.pop(agent))

    def _grow(self) -> None:
        size = len(self.state)
        more = max(size, 1)
        self.state = self.state + bytes(more)
        self.states = np.frombuffer(self.state, np.uint8)
        self.agent, self.episode, self.message, self.row = (
            np.concatenate((each, np.zeros(more, each.dtype)))
            for each in (self.agent, self.episode, self.message, self.row)
        )
        self._free += reversed(range(size, size + more))
