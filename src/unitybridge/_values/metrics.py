"""Figures gathered between two calls of `metrics()`, in memory that does not grow with time."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Final, Protocol

# Two of ML-Agents' StatAggregationMethods. Any other, such as a histogram, gives its mean.
MOST_RECENT, SUM = 1, 2
MOST_KEYS: Final = 10_000


@dataclass(slots=True)
class Finished:
    """Totals over finished episodes. `grouped` counts those that `group_returns` is about."""

    count: int = 0
    returns: float = 0.0
    lengths: int = 0
    grouped: int = 0
    group_returns: float = 0.0

    def add(self, total: float, length: int, group_return: float | None) -> None:
        self.count += 1
        self.returns += total
        self.lengths += length
        if group_return is not None:
            self.grouped += 1
            self.group_returns += group_return


class Watcher(Protocol):
    """Follows the play as it happens, as a curriculum does, and has figures of its own."""

    def on_episode(self, behavior: str, own_return: float) -> None: ...

    def on_message(self) -> None: ...

    def metrics(self) -> dict[str, float]: ...


class Metrics:
    """The game's statistics, and the episodes' totals.

    Attributes:
        finished: by the full name of the behavior.
        overflowed: a key was left out, because `MOST_KEYS` others were held.
        watchers: they are kept here so that, like the rest, they see nothing of an evaluation.
    """

    def __init__(self) -> None:
        self.finished: defaultdict[str, Finished] = defaultdict(Finished)
        self.overflowed = False
        self.watchers: list[Watcher] = []
        self._totals: dict[str, tuple[float, int]] = {}

    def add(self, key: str, value: float, method: int) -> None:
        """Take in a value of the game's `StatsRecorder`."""
        if key not in self._totals and len(self._totals) >= MOST_KEYS:
            self.overflowed = True
            return
        before, counted = (0.0, 0) if method == MOST_RECENT else self._totals.get(key, (0.0, 0))
        self._totals[key] = before + value, 1 if method == SUM else counted + 1

    def take(self, *, by_behavior: bool) -> dict[str, float]:
        means = {key: total / count for key, (total, count) in self._totals.items()}
        finished = self.finished.values()
        if count := sum(each.count for each in finished):
            means["episode/return"] = sum(each.returns for each in finished) / count
            means["episode/length"] = sum(each.lengths for each in finished) / count
        if count := sum(each.grouped for each in finished):
            means["episode/group_return"] = sum(each.group_returns for each in finished) / count
        for name, each in self.finished.items() if by_behavior else ():
            means[f"episode/return/{name}"] = each.returns / each.count
        for watcher in self.watchers:
            means |= watcher.metrics()
        self._totals.clear()
        self.finished.clear()
        return means
