"""All that is kept of one agent in one launch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from unitybridge._engine.table import IDLE, TRANSITIONS
from unitybridge._protocol.rows import Rows
from unitybridge._values.actions import CheckedActions
from unitybridge._values.steps import Info


@dataclass(slots=True, eq=False)
class TrackedAgent:
    """The episode meant here is the open one, or the last one while the agent is IDLE.

    Attributes:
        length, reward, group_reward: totals over the episode's records after its first.
        began, ended: when the episode's first and last records came.
        parameters: what Unity had been sent at the last end, or RESET. The open or the next
            episode began then, or later if an end went unreported.
        first_parameters: what the episode began with, or None if that cannot be known.
        has_new_id: its id has had no terminal yet, so it may have begun at any time.
        must_end: a reset is waiting for its next terminal.
        has_repeated: under single_step, it decided again in the episode that it last ended.
        first_info: the info of the episode's FIRST row. That row holds this very dict.
        action: the one to repeat, under single_step.
        message, record: where the episode's latest decision is. An ABORT repeats it.
    """

    index: int
    parameters: Mapping[str, Any]
    state: int = IDLE
    episode: int = -1
    length: int = 0
    reward: float = 0.0
    group_reward: float = 0.0
    began: float = 0.0
    ended: float = 0.0
    first_parameters: Mapping[str, Any] | None = None
    has_new_id: bool = True
    must_end: bool = False
    has_repeated: bool = False
    first_info: Info = field(default_factory=dict)
    action: CheckedActions | None = None
    message: Rows | None = None
    record: int = 0

    def advance(self, event: str) -> int:
        """The only place where a state changes. Returns what to report."""
        self.state, kind = TRANSITIONS[self.state, event]
        return kind

    def open(self, episode: int, now: float) -> None:
        self.episode, self.began = episode, now
        self.length, self.reward, self.group_reward = 0, 0.0, 0.0

    def close(self, now: float) -> None:
        self.ended, self.message = now, None
