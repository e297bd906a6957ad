"""What all players of one pool have in common."""

from __future__ import annotations

import inspect
import warnings
from dataclasses import dataclass, field

from unitybridge._engine.backlog import Backlog
from unitybridge._engine.behaviors import Behaviors
from unitybridge._links.bell import Bell
from unitybridge._values.errors import BridgeWarning
from unitybridge._values.options import Options
from unitybridge._values.stats import Stats


@dataclass
class Context:
    options: Options
    behaviors: Behaviors
    players: int
    next_episode: int = 0
    bell: Bell = field(default_factory=Bell)
    stats: Stats = field(default_factory=Stats)
    backlog: Backlog = field(default_factory=Backlog)
    _warned: set[str] = field(default_factory=set)

    def warn(self, text: str, *, once: str | None) -> None:
        """Point at the user's line. `once` names the cause, and None warns every time."""
        if once in self._warned:
            return
        if once is not None:
            self._warned.add(once)
        frame, level = inspect.currentframe(), 1
        while frame and frame.f_globals.get("__name__", "").startswith("unitybridge."):
            frame, level = frame.f_back, level + 1
        warnings.warn(text, BridgeWarning, stacklevel=level)
