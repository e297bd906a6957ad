"""Carries out a reset's plan in one player, and restarts single agents."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Final

from unitybridge._engine import checks
from unitybridge._engine.connection import Connection
from unitybridge._engine.context import Context
from unitybridge._engine.identity import Identity
from unitybridge._engine.package import Order
from unitybridge._engine.plan import Command, Facts, Plan, Unplayed, decide
from unitybridge._engine.reset_options import ResetOptions
from unitybridge._engine.reset_seeds import ResetSeeds
from unitybridge._engine.source_channels import Outgoing
from unitybridge._engine.supervisor import Supervisor
from unitybridge._values.errors import SceneError, UsageError
from unitybridge._values.seeds import check_seed, nth_seed

_LAUNCHES_TO_WARN: Final = 4


def has_package(connection: Connection) -> bool:
    """Whether all the served agents have the Unity package."""
    return connection.package.present and all(each.starts.all_hooked for each in connection.served)


class Reset:
    """One reset of one player. It takes a second plan if the first is to play out.

    Attributes:
        plan: the latest.
    """

    plan: Plan

    def __init__(
        self,
        player: Supervisor,
        seeds: Sequence[int | None] | None,
        slots: Sequence[tuple[str, int]],
        options: ResetOptions,
        unplayed: Unplayed,
        context: Context,
    ) -> None:
        """The agents in `slots` get the first seeds. `seeds` is None if no player gets any."""
        self.player = player
        self._is_seeded, self._seeds = seeds is not None, seeds or (None,)
        self._slots, self._options, self._unplayed = slots, options, unplayed
        self._context = context

    def make_plan(self) -> None:
        """Decide, and refuse what cannot be done right. Nothing is sent."""
        player, connection = self.player, self.player.connection
        player.raise_new_error()  # a reset recovers from one, but must not hide it
        if connection.play_out and connection.play_out.given_up:
            player.history.cannot_play_out = True
        self._facts = self._find_facts()
        self.plan = decide(self._facts, player.history)
        if self._facts.package:
            self._options.for_package()
        if not self._context.options.quick_reset:
            self._refuse_losses()
        self._refuse_to_skip_the_scenes_reset()

    def carry_out(self) -> None:
        player, history, command = self.player, self.player.history, self.plan.command
        places = _places(player.connection, self._slots)
        if not self._context.options.quick_reset:
            player.channels.keep_queued()
        player.channels.queued += map(Outgoing, self._options.parameters)
        history.outdated = history.needs_launch = False
        history.retry = command is Command.PLAY_OUT
        if command is Command.PLAY_OUT:
            player.connection.start_play_out(all_must_end=self._facts.episodes_missed)
            player.release()
            return
        history.resets, history.sends = history.resets + 1, 0
        if command is Command.RELAUNCH:
            history.launches += 1
            player.relaunch(self._launch_seed())
        elif command is Command.RESET:
            player.send_reset(mid_game=self.plan.inexact and self._facts.loose_groups)
        elif command is Command.BEGIN:
            player.connection.abandon(player.connection.package.hooked)
        player.connection.play_out = None
        player.release()
        if self.plan.order:
            self._give_order(places)
        player.connection.expect_seeds(self._expected_seeds(places))

    def warn(self) -> None:
        player, context, plan = self.player, self._context, self.plan
        if self._facts.seed is not None and not plan.seeded:
            context.warn(checks.UNSEEDED, once="unseeded")
        if self._options.left_out and not self._facts.package:
            context.warn(f"{self._options.why_left_out()} So they were left out.", once="options")
        if plan.inexact:
            context.warn(checks.INEXACT_RESET, once="inexact reset")
        if plan.command is Command.RELAUNCH and player.history.launches >= _LAUNCHES_TO_WARN:
            checks.warn_of_launches(player.history.launches, player.launch_seconds, context)

    def _find_facts(self) -> Facts:
        player, connection, options = self.player, self.player.connection, self._context.options
        channels, package = player.channels, has_package(connection)
        messages, settings = channels.pending()
        due, has_commands = channels.due(self._options.parameters)
        # The package says which agents have left, and those will begin anew if they come back.
        began_with = (
            agent.parameters
            for tracker in connection.trackers.values()
            for agent in tracker.agents
            if not package or tracker.id_of(agent) in connection.package.hooked
        )
        episodes_missed = channels.parameters != due or any(each != due for each in began_with)
        scene_missed = has_commands or channels.parameters_at_reset != due
        return Facts(
            seed=nth_seed(self._seeds, 0),
            later_seeds=any(seed is not None for seed in self._seeds[1:]),
            parameters=bool(self._options.parameters),
            other_options=bool(self._options.left_out),
            unplayed=self._unplayed,
            scene_reset=options.scene_reset,
            quick_reset=options.quick_reset,
            acted=any(tracker.has_acted() for tracker in connection.served)
            or bool(connection.play_out and connection.play_out.given_up),
            fresh=any(tracker.fresh() for tracker in connection.served),
            failed=connection.error is not None,
            played=connection.played,
            played_out=connection.play_out is not None,
            messages=messages,
            settings=settings,
            episodes_missed=has_commands or episodes_missed,
            scene_missed=scene_missed and (options.scene_reset or player.subscribes is not False),
            package=package,
            loose_groups=any(
                agent.traits.group and not connection.package.arena_of(agent)
                for agent in connection.served_agents()
            ),
            launchable=player.source._launches,
            launch_seed=None if connection.link.borrowed else connection.seed,
        )

    def _refuse_losses(self) -> None:
        if self._options.left_out and not self._facts.package:
            raise UsageError(f"{self._options.why_left_out()} Nothing was sent.")
        lost = self.player.channels.lost_by_a_launch()
        if lost and self.plan.command is Command.RELAUNCH:
            raise UsageError(
                f"This reset() has to launch the player again, and the new one would miss what "
                f"your {lost[0]} sent in the middle of episodes. Those messages may have been "
                "one-off commands, so they are not repeated. Queue what a new player needs on that "
                "channel before reset(), or add the unitybridge Unity package, or pass "
                "quick_reset=True. The player is still open."
            )

    def _refuse_to_skip_the_scenes_reset(self) -> None:
        is_first = not (self.player.history.resets or self._facts.played)
        skips = self.plan.command not in (Command.RESET, Command.RELAUNCH) and not is_first
        if skips and self._context.options.asks_for_scene_reset and self.player.subscribes:
            raise SceneError(
                "This game subscribes to OnEnvironmentReset, which the stock reset() runs each "
                "time, and this reset() would not. Pass scene_reset=True if the game rebuilds or "
                "refills itself there: each reset() then sends RESET, as the stock library does, "
                "zero action included. Pass scene_reset=False if its episodes set themselves up "
                "in OnEpisodeBegin: they are then exact, and that event runs only at a launch."
            )

    def _launch_seed(self) -> int:
        if self._facts.seed is not None:
            return self._facts.seed
        return self.player.next_seed() if self._facts.played else self.player.connection.seed

    def _give_order(self, places: dict[int, Identity]) -> None:
        connection, options = self.player.connection, self._options
        others = {a for t in connection.trackers.values() if not t.served for a in t.who.index}
        together = connection.pace.together
        connection.package.order = Order(
            self._seeds, options.for_package(), options.by_slot, dict(places), others, together
        )
        if self.plan.command is Command.BEGIN:  # otherwise the next message shows who is there
            connection.package.serve_order()

    def _expected_seeds(self, places: dict[int, Identity]) -> ResetSeeds | None:
        if not self._is_seeded:
            return None
        count = len(self._seeds) + len(places) + len(self.player.connection.package.hooked)
        ordered = {nth_seed(self._seeds, at) for at in range(count)} if self.plan.order else set()
        first_ids = {agent.first_id: place for place, agent in places.items()}
        return ResetSeeds(self._seeds, first_ids, self.plan.seeded, ordered)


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
