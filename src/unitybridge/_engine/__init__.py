"""Exact episodes from any number of players. Front ends use the names below, and nothing else."""

from unitybridge._engine.baseline import Baseline
from unitybridge._engine.behaviors import Behaviors, Policy
from unitybridge._engine.identity import Traits, match
from unitybridge._engine.plan import Unplayed
from unitybridge._engine.pool import Pool
from unitybridge._engine.reset_options import BY_SLOT
from unitybridge._engine.retry import Retry
from unitybridge._engine.sources import Source
from unitybridge._protocol.channel import Level

__all__ = [
    "BY_SLOT",
    "Baseline",
    "Behaviors",
    "Level",
    "Policy",
    "Pool",
    "Retry",
    "Source",
    "Traits",
    "Unplayed",
    "match",
]
