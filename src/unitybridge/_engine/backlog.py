"""Rows that have arrived and are not yet delivered."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from unitybridge._values.steps import StepKind, Steps, join


class _Batch(NamedTuple):
    parts: dict[str, list[Steps]]  # by behavior
    news: list[tuple[str, int]]  # which of the parts are not ABORTs


class Backlog(deque[_Batch]):
    """Batches, oldest first. No batch holds an episode twice."""

    def add(self, behavior: str, steps: Steps) -> None:
        if not self:
            self.append(_Batch({}, []))
        parts = self[-1].parts.setdefault(behavior, [])
        self[-1].news.append((behavior, len(parts)))
        parts.append(steps)

    def add_aborts(self, behavior: str, aborts: Steps) -> None:
        """Add ABORTs after any undelivered MID rows of the same episodes.

        An episode whose FIRST row has not been delivered is removed, and gets no ABORT.
        """
        clash = not self
        for batch in self:
            for name, at in [each for each in batch.news if each[0] == behavior]:
                part = batch.parts[name][at]
                hit = np.isin(part.episode, aborts.episode)
                unseen = hit & (part.kind == StepKind.FIRST)
                part.waiting[hit] = False
                clash |= bool((hit & ~unseen).any())
                if unseen.any():
                    aborts = aborts[~np.isin(aborts.episode, part.episode[unseen])]
                    batch.parts[name][at] = part[~unseen]
                if unseen.all():
                    batch.news.remove((name, at))
        if clash:
            self.append(_Batch({}, []))
        self[-1].parts.setdefault(behavior, []).append(aborts)
        for batch in list(self):
            if not any(map(len, batch.parts.get(behavior, ()))):
                batch.parts.pop(behavior, None)
            if not batch.parts:
                self.remove(batch)

    def has_news(self) -> bool:
        """Whether any row is not an ABORT."""
        return any(batch.news for batch in self)

    def waiting(self) -> int:
        """How many rows need an action."""
        parts = (batch.parts[name][at] for batch in self for name, at in batch.news)
        return sum(int(np.count_nonzero(part.waiting)) for part in parts)

    def peek(self) -> dict[str, Steps]:
        return {behavior: join(parts) for behavior, parts in self[0].parts.items()}
