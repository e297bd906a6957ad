"""Says whether two samples differ by more than chance, and by enough to matter."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np


def far_apart(one: Sequence[float], other: Sequence[float], *, share: float, z: float) -> bool:
    """Whether the means differ by `share` of the larger, and the ranks by `z` standard errors."""
    if not one or not other:
        return False
    means = float(np.mean(one)), float(np.mean(other))
    # The spread stands in where both means are near 0, and a share of them would be nothing.
    scale = max(*map(abs, means), float(np.std(other)))
    return abs(means[0] - means[1]) > share * scale and abs(_rank_z(one, other)) > z


def _rank_z(one: Sequence[float], other: Sequence[float]) -> float:
    """Mann and Whitney's test. With the usual correction for ties, one rare reward would pass."""
    ordered, pairs = np.sort(other), len(one) * len(other)
    wins = (np.searchsorted(ordered, one, "left") + np.searchsorted(ordered, one, "right")) / 2
    return float(wins.sum() - pairs / 2) / math.sqrt(pairs * (len(one) + len(other) + 1) / 12)
