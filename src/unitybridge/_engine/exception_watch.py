"""Counts the exceptions in one launch's log, and warns of the first of each kind.

Unity logs an exception and carries on, and ML-Agents tells Python nothing of it.
"""

from __future__ import annotations

import math
from typing import Final

from unitybridge._engine.context import Context
from unitybridge._links import log_text
from unitybridge._links.link import Link

_READ_SECONDS: Final = 0.25


class ExceptionWatch:
    def __init__(self, link: Link, context: Context) -> None:
        self._link = link
        self._context = context
        self._unfinished = ""
        self._next_read = 0.0
        self._has_spoken = False

    def poll(self, now: float) -> None:
        # Until a player has spoken, a log that the user named may still be an earlier run's.
        self._has_spoken = self._has_spoken or self._link.message is not None
        if self._has_spoken and now >= self._next_read:
            self._next_read = now + _READ_SECONDS
            text = self._unfinished + self._link.read_log()
            finished, self._unfinished = log_text.split_unfinished(text)
            self._count(finished)

    def finish(self) -> None:
        """Read for the last time. What a game throws while it quits does a run no harm."""
        if self._has_spoken and self._next_read < math.inf:
            self._next_read = math.inf
            self._count(self._unfinished + self._link.read_log())

    def _count(self, text: str) -> None:
        found = log_text.exceptions(text)
        self._context.exceptions.update(found)
        self._context.stats.exceptions += found.total()
        for each in found:
            self._context.warn(
                f"The game threw {str(each)!r}. Unity skipped the rest of that call, so rewards "
                "and ends may be missing. Fix it in the game. `stats.exceptions` counts them all, "
                "and Player(log_dir=...) keeps the log.",
                once=f"{each.type} at {each.place}",
            )
