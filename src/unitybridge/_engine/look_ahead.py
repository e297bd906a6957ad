"""Finds out whether an agent that decides alone in a launch's first step is really alone.

Before ML-Agents 2.3, `Agent` has no execution order. The first agent to wake creates the Academy,
so its FixedUpdate runs before the Academy's step, and the other agents' run after it. If they ask
for decisions there, as in GridWorld, the first message has one agent, and every later one has all.
Only the second message can tell, so the first decision gets zeros, as any early decision does. If
the agent then proves to be alone, those zeros were wrong, and the player is launched again.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from unitybridge._protocol.rows import Rows

_HAS_EXECUTION_ORDER: Final = (2, 3)


class LookAhead:
    """That of one source, over all its launches.

    Attributes:
        failed: the agent of the current launch was alone, so a new launch is needed.
    """

    def __init__(self, *, wanted: bool) -> None:
        self._wanted, self.failed = wanted, False
        self._lone: set[int] = set()

    def launched(self) -> None:
        self._wanted &= not self.failed
        self._lone, self.failed = set(), False

    def first_step(self, batches: Mapping[str, Rows], version: tuple[int, ...] | None) -> set[int]:
        """The id whose decision is taken to be early, if any."""
        ids = _deciding(batches)
        if self._wanted and len(ids) == 1 and version and version < _HAS_EXECUTION_ORDER:
            self._lone = ids
        return self._lone

    def later_step(self, batches: Mapping[str, Rows]) -> None:
        if self._lone:
            self.failed, self._lone = not _deciding(batches) > self._lone, set()


def _deciding(batches: Mapping[str, Rows]) -> set[int]:
    return {agent for rows in batches.values() for agent in rows.agent[~rows.done].tolist()}
