"""Which environment parameters an agent began with, when its id is new to its tracker.

Unity does not say when an agent began. One that is enabled in mid-run decides at once, but one that
was there at the RESET may decide several messages later, as with a Decision Step or in a game of
turns. Ids count up, so the highest one of the first round of decisions tells the two apart.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Final

from unitybridge._protocol.rows import Rows

_MORE_IDS_REMEMBERED: Final = 64


class Opening:
    """What a launch has shown since its last RESET.

    Attributes:
        over: an agent has decided for the second time.
    """

    def __init__(self) -> None:
        self.restart({})

    def restart(self, parameters: dict[str, Any]) -> None:
        self.over = False
        self._parameters, self._highest = parameters, -1
        self._decided: set[int] = set()
        self._between: dict[int, Any] = {}

    def read(self, batches: Iterable[Rows]) -> None:
        ids = {agent for rows in batches for agent in rows.agent[~rows.done].tolist()}
        self.over = not ids.isdisjoint(self._decided)
        self._decided |= ids
        if not self.over:
            self._highest = max(self._decided, default=-1)

    def keep(self, agent: int, parameters: Any) -> None:
        """For an id that has begun again with these, and has no index to keep them under."""
        self._between[agent] = parameters
        if len(self._between) > len(self._decided) + _MORE_IDS_REMEMBERED:
            del self._between[next(iter(self._between))]

    def parameters_of(self, agent: int, newest: dict[str, Any]) -> Any:
        return self._between.pop(agent, self._parameters if agent <= self._highest else newest)
