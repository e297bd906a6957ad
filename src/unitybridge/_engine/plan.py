"""The reset decision: make Unity begin an episode only if no suitable one exists.

`EndEpisode()` has already begun the next episode by the time its terminal arrives, and every RESET
after the first can run a zero action. So the best reset is usually no command at all.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Final, NamedTuple

_SEED_RELAUNCHES_BEFORE_WARNING: Final = 4
_HABIT: Final = 3


class Command(enum.Enum):
    ADOPT = enum.auto()  # take the episodes that have begun, or are about to
    BEGIN = enum.auto()  # restart the agents through the Unity package
    RESET = enum.auto()
    RELAUNCH = enum.auto()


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
    retry: bool = False  # that one was cut short, so the caller never got its episodes
    outdated: bool = False  # the episodes that have begun have an evaluation's parameters
    needs_launch: bool = False  # one of those had no value before, and only a launch unsets it
    seed_relaunches: int = 0
    resets_after_one_action: int = 0  # this one included
    resets_for_messages: int = 0  # earlier ones whose only reason for a RESET was `messages`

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
    single_step: bool = False

    acted: bool = False  # an open episode has had an action
    fresh: bool = False  # an open episode has had none
    failed: bool = False  # the scene's error allows nothing but a RESET
    messages: bool = False  # side-channel messages are queued, which the open episodes missed
    settings: bool = False  # so is something of set_parameters, which only a seed must wait for
    played: bool = False  # an action or a second RESET has gone to this launch

    package: bool = False  # all its agents have the Unity package
    launchable: bool = True
    launch_seed: int | None = None  # if we made the handshake


class Plan(NamedTuple):
    """`order` says whether the package is to begin each agent with the seeds and options."""

    command: Command
    order: bool
    seeded: bool
    for_messages: bool  # without the queued messages, no RESET would be needed
    warnings: tuple[str, ...]


def decide(facts: Facts, past: History) -> Plan:
    again = facts.unplayed is Unplayed.RESAMPLE and past.resets and not past.sends and facts.fresh
    unwanted = facts.acted or ((again or facts.unplayed is Unplayed.RESTART) and not past.retry)
    unwanted = unwanted or past.outdated
    rebuilds = facts.scene_reset and (past.resets > 0 or facts.played)
    stale = rebuilds or facts.failed or facts.messages
    seeds = facts.seed is not None or facts.later_seeds
    specific = seeds or facts.parameters or facts.other_options
    has_seed = facts.seed is not None and facts.seed == facts.launch_seed and not facts.played

    if past.needs_launch:
        command = Command.RELAUNCH
    elif facts.package:
        command = Command.RESET if stale else Command.ADOPT
        command = Command.BEGIN if not stale and (unwanted or specific) else command
    elif has_seed and not (stale or facts.parameters or facts.settings):
        command = Command.ADOPT
    elif facts.seed is not None and facts.launchable:
        command = Command.RELAUNCH
    else:
        command = Command.RESET if stale or facts.parameters or unwanted else Command.ADOPT

    launches_for_seed = command is Command.RELAUNCH and facts.seed is not None
    seeded = facts.package or launches_for_seed or (command is Command.ADOPT and has_seed)
    other_reason = unwanted or rebuilds or facts.failed or specific
    for_messages = command is Command.RESET and not other_reason
    order = facts.package and (command is Command.BEGIN or specific)

    warnings: tuple[str, ...] = ()
    if facts.seed is not None and not seeded:
        warnings += ("unseeded",)
    if facts.other_options and not facts.package:
        warnings += ("options",)
    if past.seed_relaunches + launches_for_seed >= _SEED_RELAUNCHES_BEFORE_WARNING:
        warnings += ("seed relaunches",)
    if not facts.single_step and _is_habit(past.resets_after_one_action, past):
        warnings += ("single step",)
    if for_messages and _is_habit(past.resets_for_messages + 1, past):
        warnings += ("messages",)
    return Plan(command, order, seeded, for_messages, warnings)


def _is_habit(times: int, past: History) -> bool:
    """Whether it has happened often, and in a third of all resets."""
    return times >= _HABIT and times >= (past.resets + 1) / 3


WARNINGS: Final = {
    "unseeded": "The seed was not applied: ML-Agents takes one only when it connects, and this "
    "player is not ours to launch again. Set `seed` where you create it, or add the unitybridge "
    "Unity package to the scene.",
    "options": "The options {options!r:.200} were not sent: an unmodified build takes only numbers "
    "with ASCII names. For the rest, add the unitybridge Unity package.",
    "seed relaunches": "Each reset(seed=...) relaunches the player, which is slow. Seed the first "
    "reset only, or add the unitybridge Unity package, which seeds single episodes.",
    "single step": "This loop keeps resetting after one action, before its terminal has come. If "
    "an episode is one action, pass single_step=True: step() then waits for the terminal.",
    "messages": "This loop queues a side-channel message before most resets. The episode that "
    "Unity has begun missed it, so each of those resets sends RESET and begins another. For "
    "environment parameters use set_parameters(), which begins nothing. Send other messages "
    "one step earlier, before the step() that ends the episode.",
}
