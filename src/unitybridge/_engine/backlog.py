"""Rows that have arrived and are not yet delivered."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from unitybridge._values.steps import StepKind, Steps, join


class _Batch(NamedTuple):
    parts: list[tuple[str, Steps]]
    news: list[int]  # which of the parts are not ABORTs


class Backlog(deque[_Batch]):
    """Batches, oldest first. No batch holds an episode twice."""

    def add(self, behavior: str, steps: Steps) -> None:
        if not self:
            self.append(_Batch([], []))
        parts, news = self[-1]
        news.append(len(parts))
        parts.append((behavior, steps))

    def add_aborts(self, behavior: str, aborts: Steps) -> None:
        """An undelivered MID still comes first. An episode that nobody has seen just vanishes."""
        clash = False
        for batch in list(self):
            for at in list(batch.news):
                name, part = batch.parts[at]
                hit = np.isin(part.episode, aborts.episode)
                unseen = hit & (part.kind == StepKind.FIRST)
                part.waiting[hit] = False
                clash |= bool((hit & ~unseen).any())
                if unseen.any():
                    aborts = aborts[~np.isin(aborts.episode, part.episode[unseen])]
                    batch.parts[at] = name, part[~unseen]
                if unseen.all():
                    batch.news.remove(at)
            if not any(len(part) for _, part in batch.parts):
                self.remove(batch)
        if len(aborts):
            if clash or not self:
                self.append(_Batch([], []))
            self[-1].parts.append((behavior, aborts))

    def has_news(self) -> bool:
        """Whether there are more than ABORTs."""
        return any(batch.news for batch in self)

    def waiting(self) -> int:
        """How many rows need an action."""
        return sum(part.waiting.tobytes().count(1) for batch in self for _, part in batch.parts)

    def peek(self) -> dict[str, Steps]:
        by_behavior: dict[str, list[Steps]] = {}
        for behavior, part in self[0].parts:
            if len(part.episode):
                by_behavior.setdefault(behavior, []).append(part)
        return {behavior: join(parts) for behavior, parts in by_behavior.items()}
