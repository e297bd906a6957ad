"""The reset decision: make Unity begin an episode only if no suitable one exists.

`EndEpisode()` has already begun the next episode by the time its terminal arrives, and every RESET
after the first can run a zero action. So the best reset is usually no command at all.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from unitybridge._episodes.roster import Order
from unitybridge._episodes.table import ACTED_IN, FRESH
from unitybridge._pool.interrupts import Call, guard
from unitybridge._pool.reset_options import ResetOptions
from unitybridge._pool.seat import Seat
from unitybridge._pool.shared import Shared
from unitybridge._values.seeds import fold_seed

_SEED_RELAUNCHES_BEFORE_WARNING: Final = 4
_CUT_SHORT_BEFORE_WARNING: Final = 3


class Plan(enum.Enum):
    ADOPT = enum.auto()  # take the episodes that have begun, or are about to
    RESTART = enum.auto()  # through the C# package
    RESET = enum.auto()
    RELAUNCH = enum.auto()


class Unplayed(enum.Enum):
    """What to do with episodes that nobody has acted in."""

    KEEP = enum.auto()  # scripts on the stock interface reset once just to read the specs
    RESAMPLE = enum.auto()  # restart those that an earlier reset gave: people sample starts so
    RESTART = enum.auto()


@dataclass(frozen=True)
class Request:
    """`seeds` has one entry for each of the player's slots."""

    seeds: Sequence[int | None]
    options: ResetOptions
    unplayed: Unplayed


class Resetter:
    """Resets one seat, whose player must be waiting for our reply."""

    def __init__(self, seat: Seat, shared: Shared) -> None:
        self.sends = 0  # since the last reset
        self.cut_off = False  # the wait for that reset's episodes failed, so the next is a retry
        self._call = Call()  # likewise, if the call that made that reset never returned
        self._seat = seat
        self._shared = shared
        self._count = 0
        self._cut_short = 0
        self._seed_relaunches = 0

    @property
    def has_package(self) -> bool:
        talk = self._seat.talk
        return talk.roster.present and all(tracker.hooked for tracker in talk.shown)

    def reset(self, request: Request) -> tuple[Plan, bool]:
        """Returns what was done, and whether the seed took effect."""
        seat, talk, package = self._seat, self._seat.talk, self.has_package
        seed = None if request.seeds[0] is None else fold_seed(request.seeds[0])
        states = {state for tracker in talk.shown for state in tracker.states}
        acted = not states.isdisjoint(ACTED_IN)
        again = request.unplayed is Unplayed.RESAMPLE and self._count > 0 and not self.sends
        insists = request.unplayed is Unplayed.RESTART or (again and FRESH in states)
        unwanted = acted or (insists and not self.cut_off and not self._call.cut_off)
        plan = (
            self._plan_with_package(request, unwanted)
            if package
            else self._plan(request, seed, unwanted)
        )
        seeded = package or plan is Plan.RELAUNCH or (plan is Plan.ADOPT and self._has(seed))
        self._cut_short += acted and self.sends == 1
        self._count, self.sends, self.cut_off = self._count + 1, 0, False
        self._call = guard.call()
        talk.held.clear()
        seat.mailbox.post(request.options.parameters)
        if plan is Plan.RELAUNCH:
            assert seed is not None
            self._seed_relaunches += 1
            seat.relaunch(seed)
        elif plan is Plan.RESET:
            seat.send_reset()
        elif plan is Plan.RESTART:
            talk.abandon(talk.roster.members)
        if package and (plan is Plan.RESTART or _is_specific(request)):
            shown = [agent for each in talk.shown for agent in (*each.open, *each.idle)]
            order = Order(request.seeds, request.options.for_package(), shown)
            talk.roster.place(order, after_reset=plan is Plan.RESET)
        return plan, seeded

    def warn(self, request: Request, plan: Plan, seeded: bool) -> None:
        warn, options = self._shared.notices.warn, self._shared.options
        if request.seeds[0] is not None and not seeded:
            warn(
                "The seed was not applied: ML-Agents takes one only when it connects, and this "
                "player is not ours to launch again. Set `seed` where you create it, or add the "
                "unitybridge Unity package to the scene.",
                once="unseeded",
            )
        if request.options.left_out and not (self.has_package and plan is not Plan.RELAUNCH):
            warn(
                f"The options {request.options.left_out} were not sent: an unmodified build takes "
                "only numbers with ASCII names. For the rest, add the unitybridge Unity package.",
                once="options",
            )
        if self._seed_relaunches >= _SEED_RELAUNCHES_BEFORE_WARNING:
            warn(
                "Each reset(seed=...) relaunches the player, which is slow. Seed the first reset "
                "only, or add the unitybridge Unity package, which seeds single episodes.",
                once="seed relaunches",
            )
        habit = self._cut_short >= max(_CUT_SHORT_BEFORE_WARNING, self._count / 3)
        if habit and not options.single_step:
            warn(
                "This loop keeps resetting after one action, before its terminal has come. If an "
                "episode is one action, pass single_step=True: step() then waits for the terminal.",
                once="single step",
            )

    def _has(self, seed: int | None) -> bool:
        talk = self._seat.talk
        return talk.seed == seed and not talk.touched and talk.decoder.package is not None

    def _needs_command(self) -> bool:
        """Whether no episode will do, not even one that the package restarts."""
        seat = self._seat
        rebuilds = self._shared.options.scene_reset and (self._count > 0 or seat.talk.touched)
        # With mail queued, the held episode began under the old values.
        return rebuilds or seat.talk.error is not None or seat.mailbox.has_mail()

    def _plan_with_package(self, request: Request, unwanted: bool) -> Plan:
        if self._needs_command():
            return Plan.RESET
        return Plan.RESTART if unwanted or _is_specific(request) else Plan.ADOPT

    def _plan(self, request: Request, seed: int | None, unwanted: bool) -> Plan:
        stale = self._needs_command() or bool(request.options.parameters)
        if self._has(seed) and not stale:
            return Plan.ADOPT
        if seed is not None and self._seat.source._launches:
            return Plan.RELAUNCH
        return Plan.RESET if stale or unwanted else Plan.ADOPT


def _is_specific(request: Request) -> bool:
    seeded = any(seed is not None for seed in request.seeds)
    return seeded or bool(request.options.parameters or request.options.left_out)
