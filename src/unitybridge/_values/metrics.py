"""Figures gathered between two calls of `metrics()`, in memory that does not grow with time."""

from __future__ import annotations

from typing import Final

# The values of ML-Agents' StatAggregationMethod. Any other, such as a histogram, gives its mean.
AVERAGE, MOST_RECENT, SUM = 0, 1, 2
MOST_KEYS: Final = 10_000


class Metrics:
    """`overflowed` says that a key was left out, because `MOST_KEYS` others were held."""

    def __init__(self) -> None:
        self.overflowed = False
        self._totals: dict[str, tuple[float, int]] = {}

    def add(self, key: str, total: float, count: int = 1, method: int = AVERAGE) -> None:
        """Take in `count` values that add up to `total`."""
        if key not in self._totals and len(self._totals) >= MOST_KEYS:
            self.overflowed = True
            return
        before, counted = (0.0, 0) if method == MOST_RECENT else self._totals.get(key, (0.0, 0))
        self._totals[key] = before + total, 1 if method == SUM else counted + count

    def take(self) -> dict[str, float]:
        totals, self._totals = self._totals, {}
        return {key: total / count for key, (total, count) in totals.items()}
