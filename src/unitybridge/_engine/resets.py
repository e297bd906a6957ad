"""Carries out a reset's plan in one player, and restarts single agents."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from unitybridge._engine import table
from unitybridge._engine.connection import Connection
from unitybridge._engine.context import Context
from unitybridge._engine.package import Order
from unitybridge._engine.plan import Command, Facts, Plan, Unplayed, decide
from unitybridge._engine.reset_options import ResetOptions
from unitybridge._engine.side_channels import Outgoing
from unitybridge._engine.supervisor import Supervisor
from unitybridge._values.errors import UsageError
from unitybridge._values.seeds import check_seed, nth_seed
from unitybridge._values.steps import Info, StepKind, Steps


class Seeds:
    """Tells whether a reset's seeds reached the episodes that it gave.

    Attributes:
        players: by player, its slots' seeds, if the reset had any, and whether it took them.
    """

    def __init__(self, context: Context) -> None:
        self.players: dict[int, tuple[Sequence[int | None], bool]] = {}
        self._given: dict[int, set[int | None]] = {}  # all that the package may have handed out
        self._context = context

    def add(self, player: Supervisor, seeds: Sequence[int | None], plan: Plan) -> None:
        self.players[player.index] = seeds, plan.seeded
        if plan.order:
            connection = player.connection
            count = len(seeds) + len(connection.served_agents()) + len(connection.package.members)
            self._given[player.index] = {nth_seed(seeds, place) for place in range(count)}

    def took(self, player: int, index: int, info: Info) -> bool:
        """Whether the agent with this index and this first info began with its seed."""
        seeds, took = self.players.get(player, ((None,), False))
        first, own = seeds[0], seeds[min(index, len(seeds) - 1)]
        if own is None:
            return False
        # One seed counts up over the slots, so there the first slot's seed decides them all.
        counts_up = first is not None and own == first + min(index, len(seeds) - 1)
        if player in self._given:
            seed = info.get("episode_seed")
            reached = seed in self._given[player] if counts_up else seed == nth_seed(seeds, index)
        else:
            reached = took and counts_up
        if not reached and (took or first is None) and not (counts_up and player in self._given):
            self._context.warn(
                f"The seed {own} did not reach its agent, so its info['seeded'] is false. An "
                "unmodified build takes only the seed of its first slot, and so does an arena. "
                "Pass one seed, or give each agent the Unity package's EpisodeAgent.",
                once="ignored seeds",
            )
        return reached

    def mark(self, steps: Steps) -> None:
        """Put `seeded` in the info of those FIRST rows that the reset gave."""
        if not self.players:
            return
        for row, info in steps._notes.items():
            if steps.kind[row] == StepKind.FIRST and steps.player.item(row) in self.players:
                info["seeded"] = self.took(steps.player.item(row), steps._index.item(row), info)


def share_seeds(seed: Any, counts: Sequence[int]) -> list[Sequence[int | None]]:
    """For each player, a seed for each of its slots. One seed counts up over all of them."""
    seeds: Sequence[int | None]
    if seed is None:
        return [(None,)] * len(counts)
    if isinstance(seed, list | tuple):
        seeds = [None if each is None else check_seed(each) for each in seed]
        if len(seeds) != sum(counts):
            raise UsageError(f"Got {len(seeds)} seeds. Pass one, or {sum(counts)} in a list.")
    else:
        seeds = range(check_seed(seed), check_seed(seed) + sum(counts))
    return [seeds[sum(counts[:at]) :][:count] for at, count in enumerate(counts)]


def has_package(connection: Connection) -> bool:
    """Whether all the served agents have the Unity package."""
    return connection.package.present and all(each.starts.hooked for each in connection.served)


def reset(
    player: Supervisor,
    seeds: Sequence[int | None],
    slots: Sequence[int],
    options: ResetOptions,
    unplayed: Unplayed,
    context: Context,
) -> Plan:
    """Decide how to reset a player that waits for our reply, and do it.

    The agents in `slots` get the first seeds.
    """
    connection, history = player.connection, player.history
    states = b"".join([tracker.agents.states for tracker in connection.served])
    acted = table.PLAYING in states or table.REPEATING in states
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
        fresh=table.FRESH in states,
        failed=connection.error is not None,
        messages=messages,
        settings=settings,
        touched=connection.touched,
        package=has_package(connection),
        launchable=player.source._launches,
        launch_seed=None if connection.decoder.package is None else connection.seed,
    )
    plan = decide(facts, history)
    history.resets, history.sends, history.retry = history.resets + 1, 0, False
    history.outdated = False
    history.resets_for_messages += plan.for_messages
    player.channels.queued += map(Outgoing, options.parameters)
    if plan.command is Command.RELAUNCH:
        assert facts.seed is not None
        history.seed_relaunches += 1
        player.relaunch(facts.seed)
    elif plan.command is Command.RESET:
        player.send_reset()
    elif plan.command is Command.BEGIN:
        connection.abandon(connection.package.members)
    player.release()
    if plan.order:
        served = connection.served_agents()
        others = {a for t in connection.trackers.values() if not t.served for a in t.who.index}
        places, later = {agent: at for at, agent in enumerate(slots)}, itertools.count(len(slots))
        owed = {places[each.id] if each.id in places else next(later): each for each in served}
        together = connection.pace.together
        connection.package.order = Order(
            seeds, options.for_package(), options.by_slot, owed, others, together
        )
        if plan.command is Command.BEGIN:  # after a RESET, the next message shows who is left
            connection.package.serve_order()
    return plan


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
        if agent not in player.connection.package.members:
            raise UsageError(
                f"Episode {episode} cannot be restarted by itself: ML-Agents can only reset all of "
                f"a player's agents, and agent {agent} has no EpisodeHooks. Add that component "
                "from the unitybridge Unity package, or call reset(). Nothing was sent."
            )
        by_player.setdefault(player, {})[agent] = nth_seed(seeds, place)
    for player, agents in by_player.items():
        player.connection.touched = True
        player.connection.abandon(agents)
        player.connection.package.begin(agents, checked)
        player.let_go()


def _owner(players: Sequence[Supervisor], episode: int) -> tuple[Supervisor, int]:
    # While a player runs, what it says next may already have overtaken the request.
    for player in (each for each in players if each.connection.holding):
        for tracker in player.connection.served:
            if (agent := tracker.agents.id_in(episode)) is not None:
                return player, agent
    raise UsageError(
        f"Episode {episode} cannot be restarted now. Call restart() right after recv(), in "
        "place of send(), for an agent's current episode, or for its last if the next has not "
        "begun. Nothing was sent."
    )
