"""Restarting single agents, which only the C# package can do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from unitybridge._episodes.roster import Order
from unitybridge._pool.claims import refuse_repeats
from unitybridge._pool.core import PoolCore
from unitybridge._pool.reset_options import ResetOptions
from unitybridge._pool.seat import Seat
from unitybridge._values.errors import UsageError
from unitybridge._values.seeds import check_seed


def restart(
    core: PoolCore, ids: Sequence[int], seed: int | None, options: Mapping[str, Any] | None
) -> None:
    """The i-th episode's agent gets `seed + i`."""
    refuse_repeats(ids)
    seeds = [None if seed is None else check_seed(seed)]
    order = Order(seeds, ResetOptions(options).for_package())
    by_seat: dict[Seat, dict[int, int]] = {}
    for place, episode in enumerate(ids):
        seat, agent = _owner(core, episode)
        if agent not in seat.talk.roster.members:
            raise UsageError(
                f"Episode {episode} cannot be restarted by itself: ML-Agents can only reset all of "
                f"a player's agents, and agent {agent} has no EpisodeHooks. Add that component "
                "from the unitybridge Unity package, or call reset(). Nothing was sent."
            )
        by_seat.setdefault(seat, {})[agent] = order.seed(place)
    for seat, agents in by_seat.items():
        seat.talk.touched = True
        seat.talk.abandon(agents)
        seat.talk.roster.begin(agents, order.options)
        core.let_go(seat)


def _owner(core: PoolCore, episode_id: int) -> tuple[Seat, int]:
    if episode := core.shared.ledger.episodes.get(episode_id):
        owners = [(core.seats[episode.player], episode.agent)]
    else:
        owners = [
            (seat, agent)
            for seat in core.seats
            for tracker in seat.talk.trackers.values()
            for agent, last in tracker.idle.items()
            if last == episode_id
        ]
    # While the player runs, what it says next may already have overtaken the request.
    if not owners or not owners[0][0].talk.holding:
        raise UsageError(
            f"Episode {episode_id} cannot be restarted now. Call restart() right after recv(), in "
            "place of send(), for an agent's current episode, or for its last if the next has not "
            "begun. Nothing was sent."
        )
    return owners[0]
