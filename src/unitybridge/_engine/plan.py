"""The reset decision: the cheapest way to episodes in which nothing has run yet.

`EndEpisode()` has already begun the next episode by the time its terminal arrives, so the best
reset is usually no command at all. Every RESET after the first lands in the middle of a step and
disturbs the episodes that it begins, so it is sent only where it is asked for, where the Unity
package begins them again after it, or where nothing else is left.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple


class Command(enum.Enum):
    ADOPT = enum.auto()  # take the episodes that have begun, or are about to
    BEGIN = enum.auto()  # restart the agents through the Unity package
    PLAY_OUT = enum.auto()  # answer the episodes with zeros until they end, and then decide again
    RELAUNCH = enum.auto()
    RESET = enum.auto()


class Unplayed(enum.Enum):
    """What to do with episodes that nobody has acted in."""

    KEEP = enum.auto()  # scripts on the stock interface reset once just to read the specs
    RESAMPLE = enum.auto()  # restart those that an earlier reset gave: people sample starts so
    RESTART = enum.auto()


@dataclass
class History:
    """What the decision needs to know of a player's earlier calls."""

    resets: int = 0  # before this one
    sends: int = 0  # since the last of those
    retry: bool = False  # the caller has not been given the episodes that were last begun for it
    outdated: bool = False  # the episodes that have begun have an evaluation's parameters
    needs_launch: bool = False  # one of those had no value before, and only a launch unsets it
    cannot_play_out: bool = False  # that was tried once, and given up
    launches: int = 0  # those that resets have made

    def will_retry(self) -> None:
        self.retry = True


class Facts(NamedTuple):
    """What was asked of one player, what is open there, and what it can do."""

    seed: int | None = None  # that of its first slot
    later_seeds: bool = False  # another slot has one
    parameters: bool = False  # some options are numbers, which any build takes
    other_options: bool = False
    unplayed: Unplayed = Unplayed.RESAMPLE
    scene_reset: bool = False
    quick_reset: bool = False

    acted: bool = False  # an open episode has had an action
    fresh: bool = False  # an open episode has had none
    failed: bool = False  # the scene's error allows no further step
    played: bool = False  # an action or a second RESET has gone to this launch
    played_out: bool = False  # this reset has done that already, or has tried to
    messages: bool = False  # something is queued on the user's side channels
    settings: bool = False  # something of set_parameters is queued
    episodes_missed: bool = False  # an episode began before a parameter or message that is due
    scene_missed: bool = False  # so did the last RESET, and the scene may read them only there

    package: bool = False  # all its agents have the Unity package
    loose_groups: bool = False  # some are in a group whose manager is no EpisodeArena
    launchable: bool = True
    launch_seed: int | None = None  # if we made the handshake


class Plan(NamedTuple):
    """What to do, and what will come of it.

    Attributes:
        order: the package is to begin each agent with the seeds and options.
        seeded: the player takes the first seed.
        inexact: the episodes will be disturbed, though nobody asked for a RESET.
    """

    command: Command
    order: bool
    seeded: bool
    inexact: bool


def decide(facts: Facts, past: History) -> Plan:
    again = facts.unplayed is Unplayed.RESAMPLE and past.resets and not past.sends and facts.fresh
    replace = (again or facts.unplayed is Unplayed.RESTART) and not past.retry
    unwanted = facts.acted or past.outdated or replace
    rebuilds = facts.scene_reset and (past.resets > 0 or facts.played)
    quick = facts.quick_reset or rebuilds
    specific = (
        facts.seed is not None or facts.later_seeds or facts.parameters or facts.other_options
    )
    has_seed = facts.seed is not None and facts.seed == facts.launch_seed and not facts.played

    if past.needs_launch:
        command = Command.RELAUNCH
    elif quick:
        command = _quick(facts, unwanted, specific, has_seed, rebuilds)
    else:
        command = _exact(facts, past, unwanted, specific, has_seed)

    cleans_up = command is Command.RESET and not quick  # the package begins the agents once more
    order = facts.package and (command is Command.BEGIN or specific or cleans_up)
    in_handshake = has_seed if command is Command.ADOPT else command is Command.RELAUNCH
    seeded = facts.package or (facts.seed is not None and in_handshake)
    inexact = cleans_up and (facts.loose_groups or not facts.package)
    return Plan(command, order, seeded, inexact)


def _exact(facts: Facts, past: History, unwanted: bool, specific: bool, has_seed: bool) -> Command:
    needs_begin = unwanted or facts.episodes_missed
    needs_scene = facts.failed or facts.scene_missed
    # The package restarts agents and arenas, but it cannot reach any other manager.
    if facts.package and not (facts.loose_groups and (needs_begin or needs_scene)):
        if needs_scene:
            return Command.RESET
        return Command.BEGIN if needs_begin or specific else Command.ADOPT
    if facts.seed is not None and facts.launchable and not facts.package:
        is_as_launched = has_seed and not (facts.settings or facts.episodes_missed or needs_scene)
        return Command.ADOPT if is_as_launched else Command.RELAUNCH
    if not (needs_begin or needs_scene):
        return Command.ADOPT
    # Agents that have not spoken yet began too, and nothing would show when their episodes end.
    misses_first = facts.episodes_missed and not facts.played and facts.launchable
    if not (needs_scene or misses_first or facts.played_out or past.cannot_play_out):
        return Command.PLAY_OUT
    return Command.RELAUNCH if facts.launchable else Command.RESET


def _quick(facts: Facts, unwanted: bool, specific: bool, has_seed: bool, rebuilds: bool) -> Command:
    needs_scene = rebuilds or facts.failed or facts.messages
    if facts.package:
        if needs_scene:
            return Command.RESET
        return Command.BEGIN if unwanted or specific else Command.ADOPT
    if has_seed and not (needs_scene or facts.parameters or facts.settings):
        return Command.ADOPT
    if facts.seed is not None and facts.launchable:
        return Command.RELAUNCH
    return Command.RESET if needs_scene or facts.parameters or unwanted else Command.ADOPT
