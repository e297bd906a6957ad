"""Running totals of a pool."""

from __future__ import annotations

from dataclasses import dataclass, field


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
        early_decisions: decisions that a re-enabled agent asked for before the others did,
            which were answered with zeros.
        exceptions: that the game has written to a log that we can read, which the Editor's is not.
            The log is read four times a second, and on closing.
        unity_seconds: spent waiting for players, since the first reset.
        bridge_seconds: spent in unitybridge's own work.
        user_seconds: spent between calls, and in the functions of `others`.
    """

    begun: int = 0
    finished: int = 0
    aborted: int = 0
    phantoms: int = 0
    resets: int = 0
    relaunches: int = 0
    messages: int = 0
    early_decisions: int = 0
    unity_seconds: float = field(default=0.0, compare=False)
    bridge_seconds: float = field(default=0.0, compare=False)
    user_seconds: float = field(default=0.0, compare=False)
    exceptions: int = 0
