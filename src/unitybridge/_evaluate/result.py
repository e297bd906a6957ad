"""What `evaluate` returns."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from unitybridge._values.steps import Array, Info


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One entry for each episode, in the cases' order. Printing it gives the mean and its interval.

    Attributes:
        returns: the sums of the rewards, as the env that was passed gave them.
        lengths: the numbers of actions.
        infos: each episode's last info, with the keys that only its first one had.
        inexact: by index, why an episode is not exactly the one that was asked for.
        notes: what else to know when reading the figures.
        time_scale: Unity's, which can change a game's physics. None if Python did not set it, or
            cannot see the players, or they differ in it.
    """

    returns: Array
    lengths: Array
    infos: list[Info]
    inexact: dict[int, str]
    notes: list[str]
    time_scale: float | None = None

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """The mean's 95% confidence interval, by Student's t. One episode gives no bounds."""
        count = len(self.returns)
        if count < 2:
            return -math.inf, math.inf
        half = _critical_t(count - 1) * float(self.returns.std(ddof=1)) / math.sqrt(count)
        return self.mean - half, self.mean + half

    def __repr__(self) -> str:
        count, (low, high) = len(self.returns), self.interval
        bounds = f"95% interval {low:.4g} to {high:.4g}" if count > 1 else "no interval"
        scale = "" if self.time_scale is None else f", at time scale {self.time_scale:g}"
        lines = [
            f"Mean return {self.mean:.4g} ({bounds}) over {count:,} episode{'s' * (count > 1)}, "
            f"of mean length {self.lengths.mean():.4g}{scale}."
        ]
        for why, times in Counter(self.inexact.values()).items():
            lines.append(f"Inexact in {times:,} of them: {why}.")
        return "\n".join(lines + self.notes)


def _critical_t(freedom: int) -> float:
    """Student's t for a 95% interval, by integrating its density.

    With t = sqrt(freedom) * tan(angle), that density is a power of the angle's cosine.
    """
    edges = np.linspace(0, min(math.pi / 2, 10 / math.sqrt(freedom)), 4001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
