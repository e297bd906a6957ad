"""What all players of one pool have in common."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from unitybridge._engine.backlog import Backlog
from unitybridge._engine.behaviors import Behaviors
from unitybridge._links.bell import Bell
from unitybridge._links.log_text import LoggedException
from unitybridge._values.metrics import Metrics
from unitybridge._values.options import Options
from unitybridge._values.stats import Stats
from unitybridge._values.warn import warn


@dataclass
class Context:
    options: Options
    behaviors: Behaviors
    players: int
    shows_parameters: bool = False  # set_parameters has been called
    phantom_statistics: bool = False  # the game's statistics may count phantoms
    ignored_seed: int | None = None  # one of a reset's list that could not reach its agent
    metrics: Metrics = field(default_factory=Metrics)
    bell: Bell = field(default_factory=Bell)
    stats: Stats = field(default_factory=Stats)
    exceptions: Counter[LoggedException] = field(default_factory=Counter)
    backlog: Backlog = field(default_factory=Backlog)
    _episodes: Iterator[int] = field(default_factory=itertools.count)
    _warned: set[str] = field(default_factory=set)

    def new_episode(self) -> int:
        return next(self._episodes)

    def warn(self, text: str, *, once: str | None) -> None:
        """Warn once for the cause that `once` names, or every time if it is None."""
        if once in self._warned:
            return
        if once is not None:
            self._warned.add(once)
        warn(text)
