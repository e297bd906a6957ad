"""An open episode, and the pool's record of them all."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from unitybridge._values.actions import Actions
from unitybridge._values.stats import Stats
from unitybridge._values.steps import Info


@dataclass(eq=False, slots=True)
class Episode:
    """What changes on every step is not here, but at `place` in its tracker's `Columns`."""

    id: int
    player: int
    behavior: str
    agent: int
    place: int
    first_info: Info
    # single_step: the action to repeat, how often that was done, and the rewards on the way
    action: Actions | None = None
    repeats: int = 0
    reward: float = 0.0
    group_reward: float = 0.0


@dataclass
class Ledger:
    """What all trackers of one pool share: the open episodes by id, new ids, and totals."""

    episodes: dict[int, Episode] = field(default_factory=dict)
    ids: Iterator[int] = field(default_factory=itertools.count)
    stats: Stats = field(default_factory=Stats)
