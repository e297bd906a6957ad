"""Carries out a reset's plan in one player, and restarts single agents."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from unitybridge._engine.connection import Connection
from unitybridge._engine.context import Context
from unitybridge._engine.identity import Identity
from unitybridge._engine.package import Order
from unitybridge._engine.plan import Command, Facts, Plan, Unplayed, decide
from unitybridge._engine.reset_options import ResetOptions
from unitybridge._engine.reset_seeds import ResetSeeds
from unitybridge._engine.source_channels import Outgoing
from unitybridge._engine.supervisor import Supervisor
from unitybridge._values.errors import UsageError
from unitybridge._values.seeds import check_seed, nth_seed


def has_package(connection: Connection) -> bool:
    """Whether all the served agents have the Unity package."""
    return connection.package.present and all(each.starts.all_hooked for each in connection.served)


def reset(
    player: Supervisor,
    seeds: Sequence[int | None],
    slots: Sequence[tuple[str, int]],
    options: ResetOptions,
    unplayed: Unplayed,
    context: Context,
    *,
    seeded: bool,
) -> Plan:
    """Decide how to reset a player that waits for our reply, and do it.

    The agents in `slots` get the first seeds. `seeded` says whether any player is given one.
    """
    connection, history = player.connection, player.history
    places = _places(connection, slots)
    first_ids = {agent.first_id: place for place, agent in places.items()}
    acted = any(tracker.has_acted() for tracker in connection.served)
    history.resets_after_one_action += acted and history.sends == 1
    messages, settings = player.channels.pending()
    facts = Facts(
        seed=nth_seed(seeds, 0),
        later_seeds=seeds[1:].count(None) < len(seeds) - 1,
        parameters=bool(options.parameters),
        other_options=bool(options.left_out),
        unplayed=unplayed,
        scene_reset=context.options.scene_reset,
        single_step=context.options.single_step,
        acted=acted,
        fresh=any(tracker.fresh() for tracker in connection.served),
        failed=connection.error is not None,
        messages=messages,
        settings=settings,
        played=connection.played,
        package=has_package(connection),
        launchable=player.source._launches,
        launch_seed=None if connection.decoder.package is None else connection.seed,
    )
    plan = decide(facts, history)
    history.resets, history.sends, history.retry = history.resets + 1, 0, False
    history.outdated = history.needs_launch = False
    history.resets_for_messages += plan.for_messages
    player.channels.queued += map(Outgoing, options.parameters)
    if plan.command is Command.RELAUNCH:
        history.seed_relaunches += facts.seed is not None
        player.relaunch(player.next_seed() if facts.seed is None else facts.seed)
    elif plan.command is Command.RESET:
        player.send_reset()
    elif plan.command is Command.BEGIN:
        connection.abandon(connection.package.hooked)
    player.release()
    if plan.order:
        others = {a for t in connection.trackers.values() if not t.served for a in t.who.index}
        player.connection.package.order = Order(
            seeds, options.for_package(), options.by_slot, places, others, connection.pace.together
        )
        if plan.command is Command.BEGIN:  # after a RESET, the next message shows who is left
            connection.package.serve_order()
    expected = None
    if seeded:
        count = len(seeds) + len(places) + len(connection.package.hooked) if plan.order else 0
        ordered = {nth_seed(seeds, place) for place in range(count)}
        expected = ResetSeeds(seeds, first_ids, plan.seeded, ordered)
    player.connection.expect_seeds(expected)
    return plan


def _places(connection: Connection, slots: Sequence[tuple[str, int]]) -> dict[int, Identity]:
    """The served agents, by their place in a list of seeds."""
    agents = (connection.served_agent(*each) for each in slots)
    listed = {id(agent): place for place, agent in enumerate(agents)}
    later = itertools.count(len(slots))
    return {
        listed[id(agent)] if id(agent) in listed else next(later): agent
        for agent in connection.served_agents()
    }


def restart(
    players: Sequence[Supervisor],
    episodes: Sequence[int],
    seed: int | None,
    options: Mapping[str, Any] | None,
) -> None:
    """Begin these episodes' agents anew through the Unity package. The i-th gets `seed + i`."""
    seeds = [None if seed is None else check_seed(seed)]
    checked = ResetOptions(options).for_package()
    by_player: dict[Supervisor, dict[int, int | None]] = {}
    for place, episode in enumerate(episodes):
        player, agent = _owner(players, episode)
        if agent not in player.connection.package.hooked:
            raise UsageError(
                f"Episode {episode} cannot be restarted by itself: ML-Agents can only reset all of "
                f"a player's agents, and agent {agent} has no EpisodeHooks. Add that component "
                "from the unitybridge Unity package, or call reset(). Nothing was sent."
            )
        by_player.setdefault(player, {})[agent] = nth_seed(seeds, place)
    for player, agents in by_player.items():
        player.connection.played = True
        player.connection.abandon(agents)
        player.connection.package.begin(agents, checked)
        player.let_go()


def _owner(players: Sequence[Supervisor], episode: int) -> tuple[Supervisor, int]:
    # While a player runs, what it says next may already have overtaken the request.
    for player in (each for each in players if each.connection.holding):
        for tracker in player.connection.served:
            for agent in tracker.agents:
                if agent.episode == episode >= 0:
                    return player, tracker.id_of(agent)
    raise UsageError(
        f"Episode {episode} cannot be restarted now. Call restart() right after recv(), in "
        "place of send(), for an agent's current episode, or for its last if the next has not "
        "begun. Nothing was sent."
    )
