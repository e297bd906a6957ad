"""Which agent a reset's seeds are for, and whether each one arrived."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unitybridge._engine.identity import Identity
from unitybridge._values.errors import UsageError
from unitybridge._values.seeds import check_seed, nth_seed
from unitybridge._values.steps import Info


def share_seeds(seed: Any, counts: Sequence[int]) -> list[Sequence[int | None] | None]:
    """For each player, a seed for each of its slots. One seed counts up over all of them."""
    seeds: Sequence[int | None]
    if seed is None:
        return [None] * len(counts)
    if isinstance(seed, list | tuple):
        seeds = [None if each is None else check_seed(each) for each in seed]
        if len(seeds) != sum(counts):
            raise UsageError(f"Got {len(seeds)} seeds. Pass one, or {sum(counts)} in a list.")
    else:
        seeds = range(check_seed(seed), check_seed(seed) + sum(counts))
    return [seeds[sum(counts[:at]) :][:count] for at, count in enumerate(counts)]


@dataclass
class ResetSeeds:
    """One player's seeds, until the episodes that their reset gives have opened.

    Attributes:
        seeds: by place. It is a range if the caller gave one seed for all.
        places: the place of each agent, by its first id.
        taken: the player has taken the first seed, in its handshake or through the Unity package.
        ordered: all the seeds that the package may hand out for this reset. Empty without it.
        ignored: a seed that the player had no way to take, though it took others.
    """

    seeds: Sequence[int | None]
    places: Mapping[int, int]
    taken: bool
    ordered: set[int | None]
    ignored: int | None = None

    def mark(self, agent: Identity, info: Info) -> None:
        """Write into an episode's first info whether it began with its seed."""
        place = self.places.get(agent.first_id, len(self.seeds))
        listed = min(place, len(self.seeds) - 1)
        first, own = self.seeds[0], self.seeds[listed]
        # Where the seeds count up from the first, that one decides them all.
        counts_up = first is not None and own == first + listed
        has_no_slot = place >= len(self.seeds)
        if own is None:
            info["seeded"] = False
        elif not self.ordered:
            info["seeded"] = self.taken and (counts_up or has_no_slot)
        elif has_no_slot or isinstance(self.seeds, range) or (counts_up and "arena" in info):
            info["seeded"] = info.get("episode_seed") in self.ordered
        else:
            info["seeded"] = info.get("episode_seed") == nth_seed(self.seeds, place)
        if not (info["seeded"] or counts_up or has_no_slot) and (self.taken or first is None):
            self.ignored = own if self.ignored is None else self.ignored
