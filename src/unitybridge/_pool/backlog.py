"""Rows that have arrived and are not yet delivered."""

from __future__ import annotations

from collections import deque

import numpy as np

from unitybridge._values.steps import StepKind, Steps, join


class Backlog:
    """Batches by behavior, oldest first. No batch holds an episode twice."""

    def __init__(self) -> None:
        self._batches: deque[dict[str, list[Steps]]] = deque()
        self._holds_aborts = False

    def __bool__(self) -> bool:
        return bool(self._batches)

    def add(self, behavior: str, steps: Steps) -> None:
        if not self._batches:
            self._batches.append({})
        self._batches[-1].setdefault(behavior, []).append(steps)

    def add_aborts(self, behavior: str, aborts: Steps) -> None:
        """An undelivered MID still comes first. An episode that nobody has seen just vanishes."""
        clash = False
        for batch in self._batches:
            for at, part in enumerate(batch.get(behavior, ())):
                hit = np.isin(part.episode, aborts.episode)
                unseen = hit & (part.kind == StepKind.FIRST)
                part.waiting[hit] = False
                clash |= bool((hit & ~unseen).any())
                if unseen.any():
                    aborts = aborts[~np.isin(aborts.episode, part.episode[unseen])]
                    batch[behavior][at] = part[~unseen]
        if clash:
            self._batches.append({})
        self.add(behavior, aborts)
        self._holds_aborts = True
        self._prune()

    def more_than_aborts(self) -> bool:
        if not self._holds_aborts:
            return bool(self._batches)
        parts = (part for batch in self._batches for each in batch.values() for part in each)
        return any((part.kind != StepKind.ABORT).any() for part in parts)

    def peek(self) -> dict[str, Steps]:
        return {behavior: join(parts) for behavior, parts in self._batches[0].items()}

    def drop(self) -> None:
        self._holds_aborts &= len(self._batches) > 1
        del self._batches[0]  # last, and no call: after a call Python would raise a pending Ctrl-C

    def _prune(self) -> None:
        batches = (
            {name: kept for name, parts in batch.items() if (kept := list(filter(len, parts)))}
            for batch in self._batches
        )
        self._batches = deque(filter(None, batches))
