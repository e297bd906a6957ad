"""Running totals of a pool."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Stats:
    """What has happened so far, over all players.

    Attributes:
        begun: episodes whose first decision has arrived.
        finished: episodes that ended in a terminal of their own.
        aborted: episodes cut off by a reset, a restart or a relaunch.
        phantoms: episodes that ended before any action of ours, and were dropped.
        resets: RESET commands, the one that starts each player included.
        relaunches: players replaced after a crash or a hang.
        messages: messages received after the handshake.
    """

    begun: int = 0
    finished: int = 0
    aborted: int = 0
    phantoms: int = 0
    resets: int = 0
    relaunches: int = 0
    messages: int = 0
