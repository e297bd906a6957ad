"""Which environment parameters an agent began with, when its id is new to its tracker.

Unity does not say when an agent began. One that is enabled in mid-run decides at once, but one that
was there at the RESET may decide several messages later, as with a Decision Step or in a game of
turns. Ids count up, so the highest one of the first round of decisions tells the two apart.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Final

from unitybridge._protocol.rows import Rows

_MORE_IDS_REMEMBERED: Final = 64


class FirstRound:
    """What a launch has shown since its last RESET.

    Attributes:
        decided: the ids of the first round of decisions.
        highest: the highest of them.
        late: those that first decided with or after an end. None until one has ended.
        over: one of them has decided again, or a late one has ended, as when each episode has one
            action and a new id.
    """

    def __init__(self) -> None:
        self.restart({})

    def restart(self, parameters: dict[str, Any]) -> None:
        self.decided: set[int] = set()
        self.late: set[int] | None = None
        self.over, self.highest = False, -1
        self._parameters = parameters
        self._between: dict[int, Any] = {}

    def note(self, message: Collection[Rows]) -> None:
        if self.over:
            return
        deciding = {agent for rows in message for agent in rows.agent[~rows.done].tolist()}
        ending = {agent for rows in message for agent in rows.agent[rows.done].tolist()}
        self.over = bool(deciding & self.decided or ending & (self.late or set()))
        if not self.over:
            if self.late is not None or ending & self.decided:
                self.late = deciding.union(self.late or ())
            self.decided |= deciding
            self.highest = max([self.highest, *deciding])

    def keep(self, agent: int, parameters: Any) -> None:
        """Remember the parameters of an id that has begun again, and has no index."""
        self._between[agent] = parameters
        if len(self._between) > len(self.decided) + _MORE_IDS_REMEMBERED:
            del self._between[next(iter(self._between))]

    def parameters_of(self, agent: int, newest: dict[str, Any]) -> Any:
        return self._between.pop(agent, self._parameters if agent <= self.highest else newest)
